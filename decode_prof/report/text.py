"""Text that is safe to print, and streams that are safe to print to."""

import os
from typing import IO


def printable(text: str) -> str:
    """Control characters written out, so that text from a trace or a model cannot drive the terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def discard(stream: IO[str]) -> None:
    """From now on, for a stream that has failed."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

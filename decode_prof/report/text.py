"""Text that is safe to print."""


def printable(text: str) -> str:
    """Control characters written out, so that text from a trace or a model cannot drive the terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

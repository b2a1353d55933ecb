"""The errors that reach a user as a message and an exit status."""

from collections.abc import Iterator
from contextlib import contextmanager


class DecodeProfError(Exception):
    """A fault whose message names its cause and its fix."""

    exit_status: int


class CheckError(DecodeProfError):
    """A check that the user asked for failed."""

    exit_status = 1


class InputError(DecodeProfError):
    """A config, model, path or file that cannot be used."""

    exit_status = 2


class TooLargeError(InputError):
    """A workload that does not fit in the device's memory."""


class CaptureError(DecodeProfError):
    """A capture whose numbers cannot be trusted."""

    exit_status = 3


@contextmanager
def failing_to(action: str, advice: str = "", kind: type[Exception] = Exception) -> Iterator[None]:
    """Reports a file system's error as bad input. Each remote one raises kinds of its own."""
    try:
        yield
    except DecodeProfError:
        raise
    except kind as error:
        raise InputError(f"cannot {action}: {getattr(error, 'strerror', None) or error}. {advice}".strip()) from error

"""The errors that reach a user as a message and an exit status."""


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

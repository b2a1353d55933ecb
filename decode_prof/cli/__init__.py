"""The command line: calls a command, and turns errors into a message and an exit status."""

import contextlib
import gc
import signal
import sys
from collections.abc import Sequence

from decode_prof.cli.arguments import parse
from decode_prof.errors import DecodeProfError, InputError
from decode_prof.report.text import discard, printable

_INTERRUPTED = 130  # as a shell reports SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    try:
        from decode_prof.cli import reading, running

        getattr(running if "config" in arguments else reading, arguments.command)(arguments)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except DecodeProfError as error:
        return _report(error)
    except OSError as error:  # such as a full disk under the temporary folder
        return _report(InputError(f"{error.filename or 'reading or writing failed'}: {error.strerror or error}."))
    except UnicodeEncodeError as error:
        return _report(InputError(f"{error.object!r} cannot be a path in this locale. Set PYTHONUTF8=1."))
    return 0


def as_process(argv: Sequence[str] | None = None) -> int:
    """`main`, with the settings that only the owner of the process may change."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's end of a job keeps what Ctrl-C keeps
    gc.set_threshold(50_000)  # importing and tracing make many objects and little garbage
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        return main(argv)
    finally:
        gc.freeze()  # spares the interpreter a last search for garbage, which is 5% of a short command
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would try again on leaving, and print a traceback
                discard(stream)


def _report(error: DecodeProfError) -> int:
    with contextlib.suppress(OSError):
        print(f"error: {printable(str(error))}", file=sys.stderr)
    return error.exit_status

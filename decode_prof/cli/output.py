"""The terminal: results go to stdout, and progress to stderr."""

import logging
import shutil
from collections.abc import Iterable

from rich.console import Console
from rich.segment import Segment, Segments

from decode_prof.report.text import discard, printable

_PIPE_WIDTH = 160


class Screen(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has had enough, such as `head`, changes neither the files nor the exit status."""
        discard(self.file)


def width() -> int:
    return shutil.get_terminal_size((_PIPE_WIDTH, 0)).columns


def lines(styled: Iterable[tuple[str, str]], stderr: bool = False) -> None:
    screen = Screen(stderr=stderr)
    segments = [Segment(f"{printable(text)}\n", screen.get_style(style or "none")) for text, style in styled]
    screen.print(Segments(segments), crop=False)


def tell(text: str, stderr: bool = False) -> None:
    lines([(text, "")], stderr)


def log_progress() -> None:
    """Our own progress goes to stderr through absl's handler, as plain lines. Libraries stay at warnings."""
    from absl import flags
    from absl import logging as absl_logging

    class Plain(logging.Formatter):
        def formatMessage(self, record: logging.LogRecord) -> str:
            return printable(record.message)

    flags.FLAGS.mark_as_parsed()  # absl's own stay at their defaults
    absl_logging.use_absl_handler()
    absl_logging.get_absl_handler().setFormatter(Plain())
    absl_logging.set_verbosity(absl_logging.WARNING)
    logging.getLogger("decode_prof").setLevel(logging.INFO)

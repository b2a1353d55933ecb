"""`view`: TensorBoard on the loopback address, with a link to each timeline."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from decode_prof import run_folder
from decode_prof.errors import InputError

_HOST = "127.0.0.1"


def view(run: str, port: int | None, say: Callable[[str], None]) -> None:
    """Serves until interrupted. With no port, TensorBoard takes the first free one from 6006."""
    folder = Path(run).expanduser()
    captures = sorted({path.parent for path in folder.glob(f"**/{run_folder.CAPTURES}/*/*.xplane.pb")})
    if not captures:
        raise InputError(
            f"{folder} has no trace under {run_folder.CAPTURES}, where TensorBoard looks. "
            "Name a run folder that was made with profiler=xplane."
        )
    with tempfile.NamedTemporaryFile(prefix="tensorboard-", suffix=".log") as log, _stderr_to(log.fileno()):
        url = _launch(folder, port)
        for capture in captures:
            name = (capture.parents[2].relative_to(folder) / capture.name).as_posix()
            say(f"Timeline of {name}: {url}?run={quote(name)}&tag=trace_viewer@#profile")
        say(f"Press Ctrl-C to stop. TensorBoard logs to {log.name} meanwhile.")
        threading.Event().wait()


@contextmanager
def _stderr_to(descriptor: int) -> Iterator[None]:
    """The profile plugin logs a screenful for each page, partly from C++, which would bury the links."""
    saved = os.dup(2)
    os.dup2(descriptor, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _launch(folder: Path, port: int | None) -> str:
    try:
        from tensorboard import program
    except ImportError as error:
        raise InputError(
            f"view needs TensorBoard ({error}): pip install tensorboard tensorboard-plugin-profile"
        ) from error
    board = program.TensorBoard()
    # load_fast would start a second server, which only reads event files.
    board.configure(logdir=str(folder.resolve()), host=_HOST, port=port, load_fast="false")
    try:
        return str(board.launch())
    except program.TensorBoardServerException as error:
        raise InputError(f"{error.msg}. Choose another with --port.") from error

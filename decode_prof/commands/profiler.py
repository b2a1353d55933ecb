"""`Profiler`: the capture of any JAX loop, with its switches and the built-in post-processing."""

import logging
import os
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import jax
import msgspec

from decode_prof import names, peaks, record, run_folder, span_file
from decode_prof.capture import options, tracers
from decode_prof.capture.profiler import Hook, LoopProfiler, Setup
from decode_prof.commands.worker import python
from decode_prof.errors import CaptureError, InputError

if TYPE_CHECKING:
    from decode_prof.analysis.results import Profile

_PREFIX = "DECODE_PROF_"
_RANKS_TIMEOUT_S = 120
_MANY_SPANS_BYTES = 8 << 20  # reading more would swell the user's process
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_log = logging.getLogger(__name__)


class _Switches(msgspec.Struct):
    path: Annotated[str, msgspec.Meta(min_length=1)]
    steps: _Count
    skip: _Count
    period: _Count
    profiler: Literal["xplane", "nsys", "", "none"]
    profile_shapes: bool
    profile_python: bool
    background: bool
    peaks_file: str
    rank: _Count | None
    ranks: _Count | None


class Profiler(LoopProfiler):
    """Times every step of a loop, traces `steps` generate steps, and writes the tables and the report on leaving.

    Each argument but `post_process` can be overridden from the environment, as `DECODE_PROF_STEPS` overrides `steps`.
    docs/python.md describes them.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        steps: int = 5,
        *,
        skip: int = 0,
        period: int = 0,
        post_process: Sequence[Hook] = (),
        background: bool = False,
        profiler: Literal["xplane", "nsys", ""] = "xplane",
        profile_shapes: bool = False,
        profile_python: bool = False,
        peaks_file: str | os.PathLike[str] = "",
        rank: int | None = None,
        ranks: int | None = None,
    ) -> None:
        super().__init__(self._claim)
        given = {name: value for name, value in locals().items() if name in _Switches.__struct_fields__}
        self._switches = _switches(given | {"path": os.fspath(path), "peaks_file": os.fspath(peaks_file)})
        self._user_hooks = [post_process] if callable(post_process) else list(post_process)
        self._profile: Profile | None = None
        self._worker = ThreadPoolExecutor(1, "decode_prof post_process")

    @property
    def profile(self) -> "Profile":
        """The result, once the profiler has been left. It raises what stood in the way of one."""
        from decode_prof.commands.analyze import analyze

        if self._running or not self._entered:
            raise InputError("the profile is ready only after the `with` block.")
        self.wait()
        self._profile = self._profile or analyze(self.folder)
        return self._profile

    def wait(self) -> None:
        """Waits for the post-processing that has been started in the background."""
        self._worker.submit(lambda: None).result()

    def _claim(self) -> Setup:
        switches = self._switches
        joined = jax.distributed.is_initialized()
        rank = switches.rank if switches.rank is not None else jax.process_index() if joined else 0
        several = joined or switches.rank is not None
        tracer = tracers.choose(
            switches.profiler, options.default_options(switches.profile_python), rank if several else None
        )
        own_peaks = peaks.read(switches.peaks_file) if switches.peaks_file else {}
        wanted = Path(switches.path).expanduser().resolve()
        if (folder := run_folder.join(wanted, rank, _is_over)) != wanted:
            _log.warning("%s already holds a run, so this one is in %s", wanted, folder)
        return Setup(
            folder,
            record.Window(switches.steps, switches.skip, switches.period),
            tracer,
            rank,
            switches.profile_shapes,
            own_peaks,
            hooks=() if rank else [self._in_background] if switches.background else [self._tables, *self._user_hooks],
            describe=lambda _: {"processes": self._ranks()},
            after_window=self._after_window if switches.background and not several else lambda _: None,
        )

    def _ranks(self) -> int:
        return max(self._switches.ranks or 1, len(run_folder.spans_files(self.folder)))

    def _tables(self, folder: Path) -> None:
        from decode_prof.commands.analyze import post_process

        self._await_ranks()
        if sum(path.stat().st_size for path in run_folder.spans_files(folder)) > _MANY_SPANS_BYTES:
            _post_process_elsewhere(folder)
            return
        self._profile = post_process(folder)
        for check in self._profile.checks:
            if check.id in ("compilation", "window", "untimed_steps") and check.status != "ok":
                _log.warning("decode_prof: %s", check.message)

    def _await_ranks(self) -> None:
        deadline = time.monotonic() + _RANKS_TIMEOUT_S
        while self._ranks() > 1 and time.monotonic() < deadline:
            if sum(map(span_file.is_closed, run_folder.spans_files(self.folder))) == self._ranks():
                return
            time.sleep(0.1)

    def _after_window(self, capture: str) -> None:
        def window_tables(folder: Path) -> None:
            _post_process_elsewhere(folder / run_folder.CAPTURES / capture)

        self._worker.submit(self._call_hooks, [window_tables])

    def _in_background(self, _: Path) -> None:
        def tables(folder: Path) -> None:
            self._await_ranks()
            _post_process_elsewhere(folder)

        self._worker.submit(self._call_hooks, [tables, *self._user_hooks])


def _is_over(folder: Path) -> bool:
    """Whether the folder holds a run that no rank may join: one that has ended, and no longer waits for any."""
    path = folder / run_folder.RECORD
    try:
        run = record.parse(path.read_bytes(), str(path))
    except FileNotFoundError:
        return False
    except InputError:
        return True
    waiting = (
        run.processes > len(run_folder.spans_files(folder)) and time.time() < path.stat().st_mtime + _RANKS_TIMEOUT_S
    )
    return run.status != "running" and not waiting


def _post_process_elsewhere(path: Path) -> None:
    command, environment = python("decode_prof", "analyze", "--tracks", str(path))
    done = subprocess.run(command, capture_output=True, text=True, env=environment, errors="replace")
    if done.returncode:
        raise CaptureError(done.stderr.strip().removeprefix("error: ") or f"analyze exited with {done.returncode}")


def _switches(given: dict[str, Any]) -> _Switches:
    values = {}
    for field in msgspec.structs.fields(_Switches):
        variable = _PREFIX + field.name.upper()
        text = os.environ.get(variable)
        name, value = (field.name, given[field.name]) if text is None else (variable, text.strip())
        if text is not None and field.type is bool:
            value = names.BOOLEANS.get(value.lower() or "no", value)
        try:
            values[field.name] = msgspec.convert(getattr(value, "item", lambda v=value: v)(), field.type, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"Profiler: {name}={value!r}: {error}.") from error
    switches = _Switches(**values)
    if "://" in switches.path:
        raise InputError(f"Profiler: {switches.path} must be a local folder. Upload it in a post_process hook.")
    if 0 < switches.period < switches.steps:
        raise InputError(f"Profiler: period ({switches.period}) must be 0, or at least steps ({switches.steps}).")
    return switches

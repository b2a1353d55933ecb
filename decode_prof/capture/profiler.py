"""`Profiler`: marks and times every step of a loop, traces those in the window, and then calls the hooks."""

import collections
import datetime
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

import jax

from decode_prof import names, record, run_folder
from decode_prof.capture import environment
from decode_prof.capture.clock import StepClock, Timing
from decode_prof.capture.options import default_options
from decode_prof.errors import CaptureError, DecodeProfError
from decode_prof.names import Phase

Hook = Callable[[Path], object]
_Outputs = TypeVar("_Outputs")

_log = logging.getLogger(__name__)


class Step:
    """One step of the loop, while its marker is open."""

    def __init__(self, clock: StepClock, phase: Phase, capture: str | None, details: dict[str, int]) -> None:
        self._clock = clock
        self.phase, self.capture, self.details = phase, capture, details
        self.timing: Timing = clock.launch()

    def result(self, outputs: _Outputs) -> _Outputs:
        """Names the outputs that mark the step's end, and returns them without waiting."""
        self._clock.finish(self.timing, [leaf for leaf in jax.tree.leaves(outputs) if isinstance(leaf, jax.Array)])
        return outputs


class Profiler:
    """Traces the first prefill and the generate steps of `window`; with no window it only times.

    `folder` must be a fresh run folder. On leaving, even through an exception, the trace and the run record are
    written and each hook is called with the folder. `describe` gives further fields of the run record,
    for the number of steps that have finished. `meet` waits for the other hosts after a capture has started or stopped,
    so that the time which the slowest takes over that is in no step.
    """

    def __init__(
        self,
        folder: Path,
        window: record.Window | None,
        *,
        options: jax.profiler.ProfileOptions | None = None,
        post_process: Sequence[Hook] = (),
        describe: Callable[[int], dict[str, Any]] = lambda steps: {},
        meet: Callable[[], None] = lambda: None,
        peaks: dict[str, record.Peaks] | None = None,
    ) -> None:
        self.folder = folder
        self.hook_errors: list[Exception] = []
        self._window = window
        self._options = options or default_options()
        self._hooks = post_process
        self._describe = describe
        self._meet = meet
        self._own_peaks = peaks or {}
        self._peaks: record.Peaks | None = None
        self._steps: list[Step] = []
        self._counts: collections.Counter[Phase] = collections.Counter()
        self._captures: list[str] = []
        self._open_capture: str | None = None

    def __enter__(self) -> Self:
        self._started = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        self._versions = environment.versions()
        self._clock = StepClock()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        try:
            self._stop()
        finally:
            self._clock.close()
            self._peaks = environment.device_peaks(self._own_peaks) if self._captures else None
            self._save("complete" if kind is None else "interrupted" if kind is KeyboardInterrupt else "failed")
        for hook in self._hooks:
            try:
                hook(self.folder)
            except Exception as failure:
                self.hook_errors.append(failure)
                if not isinstance(failure, DecodeProfError):
                    _log.exception("post_process hook %s failed", getattr(hook, "__name__", hook))

    def prefill(self, **details: int) -> AbstractContextManager[Step]:
        """Marks a prefill. The details are any of `batch`, `tokens` and `cache_length`."""
        return self._step(names.PREFILL, details)

    def generate(self, **details: int) -> AbstractContextManager[Step]:
        return self._step(names.GENERATE, details)

    @contextmanager
    def _step(self, phase: Phase, details: dict[str, int]) -> Iterator[Step]:
        index = self._counts[phase]
        capture = self._capture_for(phase, index)
        if capture != self._open_capture:
            self._stop()
            self._start(capture)
            self._meet()
        details = {names.STEP: index, **details}
        with jax.profiler.StepTraceAnnotation(phase, step_num=index, **details):
            step = Step(self._clock, phase, capture, details)
            self._steps.append(step)
            self._counts[phase] += 1
            yield step

    def _capture_for(self, phase: Phase, index: int) -> str | None:
        """The window's arithmetic: the name of the capture that this step belongs in, if any."""
        if self._window is None:
            return None
        skip, steps = self._window.skip, self._window.steps
        traced = skip <= index < skip + steps if phase == names.GENERATE else index == 0
        if not traced:
            return None
        return phase if skip else "decode"

    def _start(self, capture: str | None) -> None:
        if capture is None:
            return
        self._clock.drain()  # earlier steps must leave no ops in this capture
        run_folder.ensure_writable(self.folder / run_folder.CAPTURES)  # a failed export wedges JAX's profiler
        self._options.session_id = capture
        try:
            jax.profiler.start_trace(self.folder, profiler_options=self._options)
        except RuntimeError as error:
            raise CaptureError(f"JAX could not start the trace: {error}") from error
        self._open_capture = capture
        self._captures.append(capture)

    def _stop(self) -> None:
        if self._open_capture is None:
            return
        self._open_capture = None
        try:
            self._clock.drain()
            self._save("running")  # stopping a GPU trace has been known to crash the process
        finally:
            _log.info("Saving the trace")
            try:
                jax.profiler.stop_trace()
            except RuntimeError as error:
                raise CaptureError(f"JAX could not save the trace in {self.folder}: {error}") from error

    def _save(self, status: record.Status) -> None:
        steps = [
            record.Step(phase=step.phase, capture=step.capture, wall_ns=step.timing.wall_ns, **step.details)
            for step in self._steps
            if step.timing.wall_ns is not None
        ]
        run = record.RunRecord(
            status=status,
            started=self._started,
            versions=self._versions,
            flags=environment.flags(),
            devices=environment.devices(self._peaks),
            processes=jax.process_count(),
            window=self._window,
            captures=self._captures,
            steps=steps,
            **self._describe(0 if status == "running" else len(steps)),  # a copy from the device would be traced
        )
        record.save(run, self.folder)

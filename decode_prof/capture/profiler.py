"""Marks and times every step of a loop, traces those in a window, and then calls the hooks."""

import collections
import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import jax

from decode_prof import names, record, run_folder, spans
from decode_prof.capture import environment, machine, recorder, tracers
from decode_prof.capture.clock import StepClock
from decode_prof.capture.schedule import Schedule
from decode_prof.capture.step import Shapes, Step, whole_numbers
from decode_prof.capture.windows import Owner, Windows
from decode_prof.errors import DecodeProfError, InputError
from decode_prof.names import Phase

Hook = Callable[[Path], object]
_COMPILATION = "/jax/core/compile/backend_compile_duration"
_log = logging.getLogger(__name__)
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Setup:
    folder: Path  # a run folder that this rank has claimed
    window: record.Window
    tracer: tracers.Tracer | None  # None only times the steps
    rank: int = 0  # only rank 0 writes the run record
    shapes: bool = False
    peaks: dict[str, record.Peaks] = field(default_factory=dict)
    hooks: Sequence[Hook] = ()
    # Further fields of the run record, for the number of steps that have finished.
    describe: Callable[[int], dict[str, Any]] = lambda steps: {}
    # Waits for the other hosts after a capture starts or stops, so that the slowest one's delay is in no step.
    meet: Callable[[], None] = lambda: None
    after_window: Callable[[str], None] = lambda capture: None


class LoopProfiler:
    """On leaving, even through an exception, the trace and the run record are written and each hook is called.

    Once it is entered, its own faults never reach the loop: they are logged, and listed in `errors` and `hook_errors`.
    """

    def __init__(self, prepare: Callable[[], Setup]) -> None:
        """`prepare` is called on entering, once it is known that no other profiler is running."""
        self.errors: list[Exception] = []
        self.hook_errors: list[Exception] = []
        self._prepare = prepare
        self._entered = self._running = False
        self._lock = threading.RLock()
        self._steps: list[record.Step] = []
        self._counts: collections.Counter[Phase] = collections.Counter()
        self._open_steps: list[tuple[int, record.Step]] = []  # with their threads
        self._shapes = Shapes()
        self._peaks: record.Peaks | None = None
        self._probing: machine.SpeedProbe | None = None
        self._probe: record.Probe | None = None

    def __enter__(self) -> Self:
        if self._entered:
            raise InputError("a Profiler can be entered only once. Make a new one for each run.")
        if not _one_at_a_time.acquire(blocking=False):
            raise InputError("another Profiler is running in this process. Leave it first, or use its request().")
        with contextlib.ExitStack() as resources:
            resources.callback(_one_at_a_time.release)
            if tracers.jax_is_tracing():
                raise InputError("JAX's profiler is already running. Call jax.profiler.stop_trace() first.")
            self._setup = setup = self._prepare()
            self.folder = setup.folder
            self._started = record.now()
            self._versions = environment.versions()
            self._recorder = resources.enter_context(recorder.recording())
            with run_folder.writing(self.folder):
                self._recorder.attach(run_folder.spans_file(self.folder, setup.rank), setup.rank)
            self._clock = resources.enter_context(contextlib.closing(StepClock()))
            owner = Owner(self._reporting, self._checkpoint, self._lose, setup.meet, setup.after_window)
            self._windows = Windows(Schedule(setup.window), setup.tracer, self.folder, self._clock, owner)
            jax.monitoring.register_event_duration_secs_listener(self._note_compilation)
            resources.callback(jax.monitoring.unregister_event_duration_listener, self._note_compilation)
            self._resources = resources.pop_all()
        self._entered = self._running = True
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        with self._resources, self._lock:
            self._running = False
            try:
                self._windows.stop()
                self._clock.drain()
            finally:
                with self._reporting():
                    self._probe = self._probing.finish() if self._probing else None
                    self._peaks = environment.device_peaks(self._setup.peaks) if self._windows.saved else None
                self._save("complete" if kind is None else "interrupted" if kind is KeyboardInterrupt else "failed")
                self._recorder.close()
        self.errors += filter(None, [self._recorder.error])
        self._call_hooks(self._setup.hooks)

    def prefill(self, **details: Any) -> AbstractContextManager[Step]:
        """Marks a prefill. The tables use the details in `names.DETAILS`; any others only go on the marker."""
        return self._step(names.PREFILL, details)

    def generate(self, **details: Any) -> AbstractContextManager[Step]:
        return self._step(names.GENERATE, details)

    def mixed(self, **details: Any) -> AbstractContextManager[Step]:
        """Marks a step that both prefills and generates. The window counts it as a generate step."""
        return self._step(names.MIXED, details)

    def request(self, steps: int = 5) -> None:
        """Opens a window at the next step that is in none. Any thread may call this, and so may a signal handler."""
        if not self._entered or not isinstance(steps, int) or steps < 1:
            raise InputError(f"request({steps!r}) needs 1 step or more, and a Profiler that has been entered.")
        self._windows.schedule.request(steps)

    @contextlib.contextmanager
    def _step(self, phase: Phase, details: dict[str, Any]) -> Iterator[Step]:
        if not self._entered:
            raise InputError("enter the Profiler before marking steps: `with Profiler(...) as profiler:`.")
        known = whole_numbers(details)
        with self._lock:
            if not self._counts and jax.default_backend() == "cpu":
                with self._reporting():
                    self._probing = machine.SpeedProbe()
            capture = self._windows.join(phase) if self._running else None
            entry = record.Step(phase, self._counts[phase], capture, None, **known)  # type: ignore[arg-type]
            self._counts[phase] += 1
            self._steps += [entry] * self._running
            self._open_steps.append(opened := (threading.get_ident(), entry))
        tracer = self._setup.tracer if entry.capture else None
        step = Step(entry, self._clock, tracer, self._shapes if self._setup.shapes else None)
        try:
            if tracer:
                others = {name: value for name, value in details.items() if isinstance(value, str | int | float)}
                step.marker = tracer.mark(phase, others | known | {"step_num": entry.step, names.STEP: entry.step})
            with step.marker or spans.NOTHING:
                yield step
        finally:
            with self._lock:
                self._open_steps.remove(opened)
                if capture:
                    self._windows.leave()

    def _checkpoint(self) -> None:
        self._save("running")
        self._recorder.flush()

    def _lose(self, capture: str) -> None:
        for entry in self._steps:
            entry.capture = None if entry.capture == capture else entry.capture

    def _note_compilation(self, event: str, duration_secs: float, **details: str | int) -> None:
        if event == _COMPILATION:
            for thread, entry in self._open_steps[:]:
                if thread == threading.get_ident():
                    entry.compiled += (str(details.get("fun_name", "a function")),)

    def _save(self, status: record.Status) -> None:
        steps = self._steps[:]
        if status in ("failed", "interrupted") and steps and steps[-1].wall_ns is None:
            steps.pop()  # the one that was cut short
        with self._reporting():
            fields = self._setup.describe(0 if status == "running" else len(steps))  # a copy from the device is an op
            run = record.RunRecord(
                status=status,
                started=self._started,
                versions=self._versions,
                flags=environment.flags(),
                devices=environment.devices(self._peaks) if steps else [],
                window=self._setup.window if self._setup.tracer and self._setup.tracer.saves else None,
                captures=self._windows.saved,
                steps=steps,
                shapes=self._shapes.launches,
                probe=self._probe,
                faults=[str(error) for error in (*self.errors, self._recorder.error) if error],
                **fields,
            )
            if self._setup.rank == 0:
                record.save(run, self.folder)

    def _call_hooks(self, hooks: Sequence[Hook]) -> None:
        for hook in hooks:
            try:
                hook(self.folder)
            except Exception as failure:
                self.hook_errors.append(failure)
                name = getattr(hook, "__name__", type(hook).__name__)
                _log.error("post_process hook %s failed: %s", name, failure, exc_info=_is_unexpected(failure))

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.errors.append(error)
            _log.error("decode_prof: %s", error, exc_info=_is_unexpected(error))


def _is_unexpected(error: Exception) -> bool:
    return not isinstance(error, DecodeProfError | OSError)

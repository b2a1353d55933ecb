"""Opens and closes the tracer around the steps that the schedule chooses."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import jax

from decode_prof import run_folder
from decode_prof.capture.clock import StepClock, became_ready
from decode_prof.capture.schedule import Schedule
from decode_prof.capture.tracers import Tracer
from decode_prof.names import Phase

_log = logging.getLogger(__name__)


class Owner(NamedTuple):
    """What the windows need of the profiler."""

    reporting: Callable[[], AbstractContextManager[None]]  # keeps a fault from the loop
    save: Callable[[], None]  # the run record
    lose: Callable[[str], None]  # this capture's steps were not traced after all
    meet: Callable[[], None]
    after: Callable[[str], None]


class Windows:
    """Its methods are called under the profiler's lock."""

    def __init__(self, schedule: Schedule, tracer: Tracer | None, folder: Path, clock: StepClock, owner: Owner) -> None:
        self.schedule = schedule
        self.saved: list[str] = []
        self._tracer, self._folder, self._clock, self._owner = tracer, folder / run_folder.CAPTURES, clock, owner
        self._open: str | None = None
        self._inside = 0  # steps that have joined it and not yet left their markers
        self._ending = False
        self._failed: set[str] = set()

    def join(self, phase: Phase) -> str | None:
        """The capture that traces the next step. It stays open until the last of its steps, on any thread, has left."""
        if not self._tracer or (self._open and self._ending):
            return None
        capture, last = self.schedule.take(phase)
        if self._open and capture != self._open:
            self._ending = True
            self._end_if_due()
        if capture and not self._open and capture not in self._failed:
            self._start(self._tracer, capture)
        if capture is None or capture != self._open:
            return None
        self._ending = last
        self._inside += 1
        return capture

    def leave(self) -> None:
        self._inside -= 1
        self._end_if_due()

    def stop(self) -> None:
        if not (capture := self._open) or not (tracer := self._tracer):
            return
        self._open = None
        self.saved += [capture] * tracer.saves
        self._failed.add(capture)
        try:
            self._wait_for_device()
            self._owner.save()  # stopping a GPU trace has been known to crash the process
        finally:
            _log.info("Saving the trace")
            with self._owner.reporting():
                tracer.stop(self._folder / capture)
                self._failed.remove(capture)
        if capture in self._failed:
            self.saved = [each for each in self.saved if each != capture]
            self._owner.lose(capture)

    def _end_if_due(self) -> None:
        if (capture := self._open) and self._ending and not self._inside:
            self.stop()
            with self._owner.reporting():
                self._owner.meet()
                if capture in self.saved:
                    self._owner.after(capture)

    def _start(self, tracer: Tracer, capture: str) -> None:
        self._failed.add(capture)
        with self._owner.reporting():
            self._wait_for_device()  # earlier steps must leave no ops in this capture
            tracer.start(self._folder / capture)
            self._failed.remove(capture)
            self._open, self._ending = capture, False
        with self._owner.reporting():
            self._owner.meet()

    def _wait_for_device(self) -> None:
        """For all that was launched, and not only what the steps named as their results."""
        self._clock.drain()
        for array in jax.live_arrays():
            became_ready(array)

"""Times steps by when the device finishes them, without making the host wait."""

import collections
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import jax

from decode_prof import record

_RECHECK_S = 0.05  # the loop wakes nobody when it takes the last end itself


@dataclass(slots=True)
class Timing:
    entry: record.Step  # whose time stays None if its end is not seen
    launched_ns: int
    start_ns: int | None = None


class StepClock:
    """A step ends when its outputs are ready. It starts at the end of the step before, or at its launch if later.

    A thread waits for each end. The loop looks too as it passes: it may hold the GIL for a long launch after it wakes.
    """

    def __init__(self, now_ns: Callable[[], int] = time.perf_counter_ns) -> None:
        self._now_ns = now_ns
        self._last_end_ns = 0
        self._lost = False  # the end of the step before was not seen, so this one's start is not known
        self._closed = False
        self._pending: collections.deque[tuple[Timing, list[jax.Array]]] = collections.deque()
        self._changed = threading.Condition()
        self._waiter = threading.Thread(target=self._wait_in_turn, name="decode_prof clock", daemon=True)
        self._waiter.start()

    def launch(self, entry: record.Step) -> Timing:
        self._stamp_ready()
        return Timing(entry, self._now_ns())

    def finish(self, timing: Timing, outputs: list[jax.Array]) -> None:
        """Ends the step when these arrays are ready. A further call for the same step moves its end."""
        with self._changed:
            self._pending.append((timing, outputs))
            self._stamp_ready()
            if self._pending:  # if the loop waited itself, waking a thread would only add noise
                self._changed.notify_all()

    def drain(self) -> None:
        """Waits until every finished call has its time."""
        with self._changed:
            while self._pending:
                self._changed.wait(_RECHECK_S)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._waiter.join()

    def _stamp_ready(self) -> None:
        with self._changed:
            while self._pending and all(map(_is_ready, self._pending[0][1])):
                self._stamp(self._pending.popleft()[0])

    def _stamp(self, timing: Timing) -> None:
        end_ns = self._now_ns()
        if timing.start_ns is None and not self._lost:
            timing.start_ns = max(timing.launched_ns, self._last_end_ns)
        if timing.start_ns is not None:
            timing.entry.wall_ns = end_ns - timing.start_ns
        self._last_end_ns, self._lost = end_ns, False

    def _wait_in_turn(self) -> None:
        while oldest := self._oldest():
            seen = sum(map(became_ready, oldest[1])) or not oldest[1]
            with self._changed:
                if self._pending and self._pending[0] is oldest:
                    if seen:
                        self._stamp(oldest[0])
                    self._lost = not seen
                    self._pending.popleft()
                self._changed.notify_all()
            del oldest

    def _oldest(self) -> tuple[Timing, list[jax.Array]] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._pending or self._closed)
            return self._pending[0] if self._pending else None


def _is_ready(array: jax.Array) -> bool:
    try:
        return bool(array.is_ready())  # type: ignore[attr-defined]
    except Exception:
        return False


def became_ready(array: jax.Array) -> bool:
    try:
        array.block_until_ready()
    except Exception:  # a later step took it by donation, or its own failed and the loop will hear of that
        return False
    return True

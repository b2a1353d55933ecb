"""Times steps by when the device finishes them, without making the host wait."""

import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import jax

from decode_prof import record


@dataclass(slots=True)
class Timing:
    entry: record.Step  # whose time stays None if its end is not seen
    launched_ns: int
    start_ns: int | None = None


class StepClock:
    """A step ends when its outputs are ready. It starts at the end of the step before, or at its launch if later."""

    def __init__(self, now_ns: Callable[[], int] = time.perf_counter_ns) -> None:
        self._now_ns = now_ns
        self._last_end_ns = 0
        self._lost = False  # the end of the step before was not seen, so this one's start is not known
        self._pending: queue.Queue[tuple[Timing, list[jax.Array]] | None] = queue.Queue()
        self._waiter = threading.Thread(target=self._wait_in_turn, name="decode_prof clock", daemon=True)
        self._waiter.start()

    def launch(self, entry: record.Step) -> Timing:
        return Timing(entry, self._now_ns())

    def finish(self, timing: Timing, outputs: list[jax.Array]) -> None:
        """Ends the step when these arrays are ready. A further call for the same step moves its end."""
        if not self._pending.unfinished_tasks and all(map(_is_ready, outputs)):
            self._stamp(timing)  # the loop waited itself, and waking a thread would only add noise
        else:
            self._pending.put((timing, outputs))

    def drain(self) -> None:
        """Waits until every finished call has its time."""
        self._pending.join()

    def close(self) -> None:
        self._pending.put(None)
        self._waiter.join()

    def _stamp(self, timing: Timing) -> None:
        end_ns = self._now_ns()
        if timing.start_ns is None and not self._lost:
            timing.start_ns = max(timing.launched_ns, self._last_end_ns)
        if timing.start_ns is not None:
            timing.entry.wall_ns = end_ns - timing.start_ns
        self._last_end_ns, self._lost = end_ns, False

    def _wait_in_turn(self) -> None:
        while item := self._pending.get():
            timing, outputs = item
            if sum(map(became_ready, outputs)) or not outputs:
                self._stamp(timing)
            else:
                self._lost = True
            del item, outputs
            self._pending.task_done()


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

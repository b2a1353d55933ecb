"""Times steps by when the device finishes them, without making the host wait."""

import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import jax


@dataclass(slots=True)
class Timing:
    launched_ns: int
    wall_ns: int | None = None  # stays None if the step failed


class StepClock:
    """A step ends when its outputs are ready. It starts at the end of the step before, or at its launch if later."""

    def __init__(self, now_ns: Callable[[], int] = time.perf_counter_ns) -> None:
        self._now_ns = now_ns
        self._last_end_ns = 0
        self._pending: queue.Queue[tuple[Timing, list[jax.Array]] | None] = queue.Queue()
        self._waiter = threading.Thread(target=self._wait_in_turn, name="decode_prof clock", daemon=True)
        self._waiter.start()

    def launch(self) -> Timing:
        return Timing(self._now_ns())

    def finish(self, timing: Timing, outputs: list[jax.Array]) -> None:
        """Ends the step when these arrays are ready."""
        if not self._pending.unfinished_tasks and all(array.is_ready() for array in outputs):  # type: ignore[attr-defined]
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
        timing.wall_ns = end_ns - max(timing.launched_ns, self._last_end_ns)
        self._last_end_ns = end_ns

    def _wait_in_turn(self) -> None:
        while item := self._pending.get():
            timing, outputs = item
            if any(map(_became_ready, outputs)):  # one is enough: a program's outputs are ready together
                self._stamp(timing)
            del item, outputs
            self._pending.task_done()


def _became_ready(array: jax.Array) -> bool:
    try:
        array.block_until_ready()
    except RuntimeError:  # a later step took it by donation, or its own failed and the loop will hear of that
        return False
    return True

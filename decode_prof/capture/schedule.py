"""The window's arithmetic: which steps are traced, and in which capture."""

import collections

from decode_prof import names, run_folder
from decode_prof.names import Phase
from decode_prof.record import Window

_MOST_PREFILLS = 32  # in one window, so that a server which only prefills cannot grow a trace without end


class Schedule:
    """A window lasts for a number of generate or mixed steps, and takes in the prefills among them."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._requests: collections.deque[int] = collections.deque()  # its append is safe in a signal handler
        self._decodes = self._prefills = 0
        self._next_start: int | None = window.skip if window.steps else None
        self._capture: str | None = None
        self._decodes_left = self._prefills_left = 0
        self._used: set[str] = set()

    def request(self, steps: int) -> None:
        self._requests.append(steps)

    def take(self, phase: Phase) -> tuple[str | None, bool]:
        """The capture that the next step belongs in, if any, and whether that step is its last."""
        prefill = phase == names.PREFILL
        if not self._decodes_left:
            self._open(prefill)
        self._prefills += prefill
        self._decodes += not prefill
        if not self._decodes_left:  # the first prefill is traced even if the window comes later
            alone = prefill and self._prefills == 1 and self._next_start == self._window.skip
            return (self._name(names.PREFILL), True) if alone else (None, False)
        if prefill and not self._prefills_left:
            self._capture = None
            return None, False
        self._prefills_left -= prefill
        self._decodes_left -= not prefill
        self._capture = self._capture or self._name(self._stem)
        return self._capture, not self._decodes_left

    def _open(self, prefill: bool) -> None:
        window, start = self._window, self._next_start
        if start is not None and self._decodes >= start and not (prefill and start):
            self._decodes_left = window.steps
            self._stem = "decode" if start == 0 else names.GENERATE if start == window.skip else self._dated()
            periods = (self._decodes - window.skip) // window.period + 1 if window.period else None
            self._next_start = periods and window.skip + periods * (window.period or 0)
        elif self._requests:
            self._decodes_left, self._stem = self._requests.popleft(), self._dated()
        self._capture, self._prefills_left = None, _MOST_PREFILLS

    def _dated(self) -> str:
        return f"step-{self._decodes:07d}"

    def _name(self, stem: str) -> str:
        name = next(name for name in run_folder.numbered(stem) if name not in self._used)
        self._used.add(name)
        return name

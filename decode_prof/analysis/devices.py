"""Each device's part in the steps of a phase, and where it takes longer than the others."""

import collections
import statistics
from collections.abc import Sequence

import numpy as np

from decode_prof import names
from decode_prof.analysis.ledger import Ledger
from decode_prof.analysis.placing import Placing
from decode_prof.analysis.results import DeviceRow
from decode_prof.analysis.timing import TimedStep, microseconds

_Device = tuple[str, str]  # its host and its name


def rows(timed: Sequence[TimedStep], book: Ledger, placing: Placing) -> list[DeviceRow]:
    """`work_us` leaves out exposed collectives, in which fast devices wait for the slowest and look as busy as it."""
    found = []
    for phase in dict.fromkeys(each.step.phase for each in timed):
        mine, groups = [each for each in timed if each.step.phase == phase], collections.defaultdict(list)
        for each in mine:
            for work in each.step.work:
                busy, exposed = work.busy_ps, work.exposed_comm_ps
                groups[work.host, work.device].append((busy, each.wall_ps - busy, exposed, busy - exposed))
        steps = {device: len(times) for device, times in groups.items()}
        excess = _excess([each.step.index for each in mine], steps, book, placing) if len(groups) > 1 else {}
        for device, times in groups.items():
            busy_us, idle_us, exposed_us, work_us = map(_mean_us, zip(*times, strict=True))
            where = excess.get(device, ("", None))
            found.append(DeviceRow(phase, *device, len(times), busy_us, idle_us, exposed_us, work_us, *where))
    return found


def _mean_us(times_ps: Sequence[int]) -> float:
    return microseconds(statistics.fmean(times_ps))


def _excess(
    indices: Sequence[int], steps: dict[_Device, int], book: Ledger, placing: Placing
) -> dict[_Device, tuple[str, float]]:
    """The module, or else the op, in which each device is furthest above the median of the others."""
    codes: dict[str, int] = {}
    labels = (
        "" if op.category == "collective" else names.folded("/".join(placing.label(index))) or op.name
        for index, op in enumerate(placing.ops)
    )
    code = np.array([codes.setdefault(label, len(codes)) for label in labels]).repeat(np.diff(placing.first_slot))
    sums_ps = {device: np.zeros(len(codes)) for device in steps}
    for booked in book.booked:
        if (device := (booked.host, booked.timeline.device)) in steps:
            counted = np.isin(booked.steps, indices)[booked.timeline.marker]
            sums_ps[device] += np.bincount(code, np.bincount(booked.slot, booked.share_ps * counted, len(code)))
    times_ps = np.array([sums_ps[device] / count for device, count in steps.items()]) * np.array([*map(bool, codes)])
    # Without one device, the median of the rest is one of the two middle values.
    ordered, middle = np.sort(times_ps, axis=0), (len(steps) - 2) // 2
    above_ps = times_ps - np.where(times_ps > ordered[middle], ordered[middle], ordered[middle + 1])
    return {
        device: (list(codes)[int(mine.argmax())], microseconds(mine.max()))
        for device, mine in zip(steps, above_ps, strict=True)
        if mine.max() > 0
    }

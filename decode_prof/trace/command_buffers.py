"""Maps the kernels inside XLA's command buffers back to their instructions, where names and order allow it.

A fusion's kernel is named after it, but identical fusions share the first one's kernel. So the events of a family of
identical instructions go to its members in the order of the schedule. The kernels of libraries, sorts and copies have
names of their own, and go to the instructions that the schedule has between their neighbours. Whatever does not come
out even stays hidden.
"""

import collections
import itertools
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from decode_prof.trace import columns
from decode_prof.trace.form import FREE, Gap, Instruction, Ints, Op, Program
from decode_prof.trace.hlo import Programs

_UNKNOWN = -1


def resolve(
    ops: list[Op], hidden: NDArray[np.bool_], op: Ints, marker: Ints, programs: Programs
) -> tuple[list[Op], Ints, int]:
    """From one device's events in order: its new ops, each event's index among them, and how many are still hidden."""
    by_program = collections.defaultdict(list)
    for index, each in enumerate(ops):
        by_program[each.program, each.program_id].append(index)
    found = np.full(len(op), _UNKNOWN)
    names: list[str] = []
    for key, indices in by_program.items():
        program = (
            programs.find(*key, [ops[i].name for i in indices if not hidden[i]]) if hidden[indices].any() else None
        )
        if program:
            schedule = _Schedule(program, {i: ops[i] for i in indices}, hidden)
            rows = np.flatnonzero(np.isin(op, indices))
            for _, step in columns.rows_by(marker[rows]):
                place = np.array(schedule.places(tuple(op[rows[step]].tolist())))
                found[rows[step]] = np.where(hidden[op[rows[step]]] & (place >= 0), place + len(names), _UNKNOWN)
            names += [instruction.name for instruction in schedule.launches]
    group, first = columns.group(op, found)
    resolved = [ops[op[row]] if found[row] < 0 else ops[op[row]]._replace(name=names[found[row]]) for row in first]
    return resolved, group, int((hidden[op] & (found < 0)).sum())


class _Schedule:
    """A place is an index into `launches`, where each computation's instructions stand together and in order."""

    def __init__(self, program: Program, ops: dict[int, Op], hidden: NDArray[np.bool_]) -> None:
        self.launches: list[Instruction] = []
        self._extent: list[range] = []  # of each place's computation
        for schedule in program.schedules:
            launches = [instruction for instruction in schedule if instruction.opcode not in FREE]
            self._extent += [range(len(self.launches), len(self.launches) + len(launches))] * len(launches)
            self.launches += launches
        by_name = {_plain(instruction.name): place for place, instruction in enumerate(self.launches)}
        self._namesake = {index: by_name.get(_plain(op.name), _UNKNOWN) for index, op in ops.items()}
        self._hidden = hidden
        visible = {place for index, place in self._namesake.items() if not hidden[index]}
        families = collections.defaultdict(list)
        for place, instruction in enumerate(self.launches):
            if place not in visible:
                families[_fingerprint(instruction)].append(place)
        self._family = {place: tuple(places) for places in families.values() for place in places}
        named = {member for place in self._namesake.values() for member in self._family.get(place, (place,))}
        self._nameless = {place for place, each in enumerate(self.launches) if place not in named and not each.calls}
        self._known: dict[tuple[int, ...], list[int]] = {}

    def places(self, events: tuple[int, ...]) -> list[int]:
        if events not in self._known:
            self._known[events] = self._by_neighbours(events, self._by_adjacency(events, self._by_family(events)))
        return self._known[events]

    def _by_family(self, events: Sequence[int]) -> list[int]:
        places = [_UNKNOWN if self._hidden[op] else self._namesake[op] for op in events]
        turns = collections.defaultdict(list)
        for turn, op in enumerate(events):
            if self._hidden[op] and self._namesake[op] in self._family:
                turns[self._family[self._namesake[op]]].append(turn)
        for family, mine in turns.items():
            if len(mine) % len(family) or self._is_scattered(family):
                continue
            given = dict(zip(mine, itertools.cycle(family)))
            namesakes = {self._namesake[events[turn]] for turn in mine}
            if all(place == self._namesake[events[turn]] for turn, place in given.items() if place in namesakes):
                for turn, place in given.items():
                    places[turn] = place
        return places

    def _is_scattered(self, family: Sequence[int]) -> bool:
        return self._extent[family[0]] != self._extent[family[-1]]

    def _by_adjacency(self, events: Sequence[int], places: list[int]) -> list[int]:
        """Members inside and outside a loop do not take turns, so each is known by the op before or after it."""
        for side in (1, -1):
            for known, turn in itertools.pairwise(range(len(events))[::side]):
                if places[turn] == _UNKNOWN != places[known] and self._hidden[events[turn]]:
                    family, place = self._family.get(self._namesake[events[turn]], ()), places[known] + side
                    if place in family and place in self._extent[places[known]] and self._is_scattered(family):
                        places[turn] = place
        return places

    def _by_neighbours(self, events: Sequence[int], places: list[int]) -> list[int]:
        known = [turn for turn, place in enumerate(places) if place != _UNKNOWN]
        for before, after in itertools.pairwise([-1, *known, len(places)] if known else ()):
            turns = range(before + 1, after)
            if not turns or not all(self._hidden[events[t]] and self._namesake[events[t]] < 0 for t in turns):
                continue
            between = self._between(
                places[before] if before >= 0 else None, places[after] if after < len(places) else None
            )
            if len(between) in (1, len(turns)) and self._nameless.issuperset(between):
                places[turns.start : turns.stop] = between * (len(turns) // len(between))
        return places

    def _between(self, before: int | None, after: int | None) -> list[int]:
        extents = {self._extent[place] for place in (before, after) if place is not None}
        if len(extents) > 1:
            return []
        extent = extents.pop()
        start, stop = extent.start if before is None else before + 1, extent.stop if after is None else after
        return list(range(start, stop)) if start <= stop else [*range(start, extent.stop), *range(extent.start, stop)]


def _plain(name: str) -> str:
    """`fusion.3` has the kernel `fusion_3`, or on AMD `fusion_3.kd`."""
    return re.sub(r"\W", "_", name.removesuffix(".kd"))


def _fingerprint(instruction: Instruction) -> object:
    parts = instruction.body or instruction.operands
    inner = tuple((part.opcode if instruction.body else "", part.shape.text) for part in parts)
    return instruction.opcode, instruction.target, instruction.shape.text, inner


def gaps(hidden: int, mapped: int) -> list[Gap]:
    found = []
    if hidden:
        message = (
            f"{hidden} kernels ran inside XLA command buffers and could not be mapped to ops; they are listed by "
            "kernel name. To see the ops, record again with XLA_FLAGS=--xla_gpu_enable_command_buffer= (empty)."
        )
        found.append(Gap("hidden_ops", message))
    if mapped:
        message = f"{mapped} kernels ran inside XLA command buffers. Their ops were inferred from names and order."
        found.append(Gap("mapped_ops", message))
    return found

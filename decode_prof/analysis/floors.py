"""The cost of each op of a phase, and the least time that the device's peaks allow for it."""

import collections
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from decode_prof.analysis.costs import Cost, Costs, Load
from decode_prof.analysis.placing import Placing
from decode_prof.analysis.results import Bound
from decode_prof.peaks import tflops
from decode_prof.record import Peaks
from decode_prof.trace.form import Instruction, Marker, Op, Program, bits


@dataclass(slots=True)
class Bill:
    """Costs that add up. Each is None once a part of it is unknown."""

    flops: float | None = 0
    bytes: float | None = 0
    needed_bytes: float | None = 0
    compute_us: float | None = 0

    def add(self, other: "Bill", times: float = 1) -> None:
        self.flops = None if self.flops is None or other.flops is None else self.flops + times * other.flops
        self.bytes = None if self.bytes is None or other.bytes is None else self.bytes + times * other.bytes
        if self.needed_bytes is None or other.needed_bytes is None:
            self.needed_bytes = self.compute_us = None
        else:
            self.needed_bytes += times * other.needed_bytes
            self.compute_us = (self.compute_us or 0) + times * (other.compute_us or 0)

    def floor(self, peaks: Peaks | None) -> tuple[float | None, Bound | None]:
        if peaks is None or self.needed_bytes is None or self.compute_us is None:
            return None, None
        memory_us = self.needed_bytes / peaks.bandwidth_gb_per_s / 1e3
        if not memory_us and not self.compute_us:
            return 0.0, None
        return round(max(memory_us, self.compute_us), 6), "memory" if memory_us >= self.compute_us else "compute"


@dataclass(slots=True)
class Priced:
    bill: Bill  # for one execution
    executions_per_call: float = 1
    cost: Cost | None = None
    weights: list[Instruction] = field(default_factory=list)


def load_of(markers: Sequence[Marker]) -> Load:
    def mean(values: Sequence[float | None]) -> float | None:
        known = [value for value in values if value is not None and value > 0]
        return statistics.fmean(known) if len(known) == len(values) else None

    queries = [marker.tokens / marker.batch if marker.tokens and marker.batch else None for marker in markers]
    return Load(mean([m.cache_length for m in markers]), mean(queries) or 1, mean([m.experts for m in markers]))


def price(placing: Placing, calls: Mapping[int, float], load: Load, peaks: Peaks | None) -> dict[int, Priced]:
    """`calls` has the number of events of each op of the phase."""
    priced = {}
    by_program: dict[Program, dict[int, Instruction]] = collections.defaultdict(dict)
    for index in calls:
        if (op := placing.ops[index]).hlo:
            by_program[op.hlo][index] = op.hlo.instructions[op.name]
        else:
            priced[index] = Priced(Bill() if _is_frame(op) else Bill(op.flops, op.bytes, None, None))
    for program, ran in by_program.items():
        origins = placing.graphs[program].origins
        costs = Costs(origins, load, set(ran.values()))
        executions = _executions(placing.ops, ran, calls)
        found = {index: costs.of(instruction) for index, instruction in ran.items()}
        runs = max((executions[index] for index, each in ran.items() if not each.caller), default=0)
        once = _once(found, executions, runs)
        for index, cost in found.items():
            priced[index] = Priced(_bill(placing.ops[index], cost, once, peaks), executions[index] / calls[index], cost)
            priced[index].weights += filter(origins.is_weight, cost.needed if cost else ())
    return priced


def _is_frame(op: Op) -> bool:
    """A loop's body has its cost, and so has the done of an async pair."""
    return op.category == "control" or op.name.rstrip(".0123456789").endswith("-start")


def _executions(ops: Sequence[Op], ran: Mapping[int, Instruction], calls: Mapping[int, float]) -> dict[int, float]:
    """The instructions of a computation run equally often, so one with more events has several kernels."""
    own = {index: calls[index] / ops[index].events_per_call for index in ran}
    siblings = collections.defaultdict(list)
    for index, instruction in ran.items():
        if ops[index].kernels:
            siblings[instruction.caller].append(own[index])
    usual = {caller: statistics.median_low(counts) for caller, counts in siblings.items()}
    branching = {caller for caller in usual if caller and caller.opcode == "conditional"}
    return {
        index: own[index] if each.caller in branching else min(own[index], usual.get(each.caller, own[index]))
        for index, each in ran.items()
    }


def _once(costs: Mapping[int, Cost | None], executions: Mapping[int, float], runs: float) -> dict[Instruction, float]:
    """For each argument, the share of its traffic that is needed: a second reading may come from a cache."""
    traffic: dict[Instruction, float] = collections.defaultdict(float)
    for index, cost in costs.items():
        for argument, size in cost.needed.items() if cost else ():
            traffic[argument] += size * executions[index]
    return {each: min(each.shape.bytes * runs / size, 1) if size and runs else 1 for each, size in traffic.items()}


def _bill(op: Op, cost: Cost | None, once: Mapping[Instruction, float], peaks: Peaks | None) -> Bill:
    """A TPU's own counts of FLOPs and bytes are those that XProf shows, so they come first."""
    if cost is None:
        return Bill(op.flops, op.bytes, None, None)
    if _is_frame(op) and not cost.bytes:
        return Bill()
    flops, moved = cost.flops if op.flops is None else op.flops, cost.bytes if op.bytes is None else op.bytes
    needed = sum(size * once[argument] for argument, size in cost.needed.items())
    dtype = cost.dtype or "f32"
    return Bill(flops, moved, needed, flops / tflops(peaks, bits(dtype), "f" in dtype) / 1e6 if peaks else 0)

"""The FLOPs and bytes of one execution of an op, from its shapes. docs/floors.md has the rules."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from decode_prof.analysis.origins import UPDATES, Origins
from decode_prof.trace.form import FREE, Instruction, Product, Shape, bits

_SLICES = ("slice", "dynamic-slice", "gather")
_PARTIAL = frozenset((*_SLICES, *UPDATES, "fusion"))  # these may touch only a part of an operand
_ARITHMETIC = frozenset((
    "add", "subtract", "multiply", "divide", "maximum", "minimum", "negate", "abs", "power", "remainder", "clamp",
    "exponential", "exponential-minus-one", "log", "log-plus-one", "logistic", "tanh", "erf", "sqrt", "rsqrt", "cbrt",
    "sine", "cosine", "tan", "atan2", "floor", "ceil", "round-nearest-even", "round-nearest-afz",
))  # fmt: skip
_PLAIN_CALLS = ("TopK", "__gpu$TopK", "__cub$DeviceRadixSort")  # they read and write what their shapes say
_FREE_CALLS = ("AllocateBuffer", "ConcatBitcast")


class Load(NamedTuple):
    """What shapes cannot tell, as means over the traced steps of a phase."""

    cache_length: float | None = None
    queries: float = 1  # tokens taken in for each sequence
    experts: float | None = None  # the distinct ones that a layer chose


@dataclass(slots=True)
class Cost:
    flops: float = 0
    bytes: float = 0
    dtype: str = ""  # in which its products are computed
    needed: dict[Instruction, float] = field(default_factory=dict)  # the bytes of each argument that it must touch
    copies: Literal["", "weights", "cache"] = ""  # what it writes out again, whole
    unfilled: float = 0  # the share of its bytes that are empty slots of a cache

    def need(self, argument: Instruction, size: float) -> None:
        self.needed[argument] = self.needed.get(argument, 0) + size


class _UnknownError(Exception):
    pass


def flops(part: Instruction) -> float:
    """Of an instruction that wraps no others. Only floating-point arithmetic counts, apart from products."""
    if part.product:
        if part.product.flops is None:
            return 0
        # A product with a row of ones is a way to write a sum.
        return part.product.flops / (1 + (part.opcode == "dot" and any(map(_is_uniform, part.operands))))
    if part.opcode in _ARITHMETIC:
        return part.shape.elements if "f" in part.shape.dtype else 0
    if part.opcode in ("reduce", "reduce-window") and part.operands:
        return (shape := part.operands[0].shape).elements * ("f" in shape.dtype)
    return 0


def _is_uniform(value: Instruction) -> bool:
    while value.passed or (value.opcode == "bitcast" and value.operands):
        value = value.passed or value.operands[0]
    parts = value.body or (value, *value.operands)
    return all(part.opcode in ("broadcast", "bitcast") or part.shape.elements == 1 for part in parts)


class Costs:
    """`ran` holds the instructions that have events. A call whose body has none is charged for the body."""

    def __init__(self, origins: Origins, load: Load, ran: Collection[Instruction]) -> None:
        self._origins, self._load, self._ran = origins, load, ran

    def of(self, instruction: Instruction) -> Cost | None:
        cost = Cost()
        if instruction.opcode.endswith(("-start", "-update")) and any(user in self._ran for user in instruction.users):
            return cost
        try:
            self._add(cost, instruction, 1)
        except (_UnknownError, IndexError, RecursionError):  # the last two: a program that is not well formed
            return None
        return cost

    def _add(self, cost: Cost, instruction: Instruction, times: int) -> None:
        result = instruction
        while instruction.opcode.endswith(("-done", "-update")):
            instruction = instruction.operands[0]
        if instruction.calls:
            self._add_hidden_body(cost, instruction, times)
        elif instruction.opcode not in FREE and instruction.target not in _FREE_CALLS:
            if result.opcode.endswith("-start"):
                result = result.users[0]
            self._add_traffic(cost, instruction, instruction.body[-1] if instruction.body else result, times)

    def _add_hidden_body(self, cost: Cost, caller: Instruction, times: int) -> None:
        if caller in self._ran and (caller.opcode != "call" or any(each in self._ran for each in caller.inside())):
            return
        if (trips := 1 if caller.opcode == "call" else caller.trips) is None:
            raise _UnknownError
        for each in caller.calls[0]:
            self._add(cost, each, times * trips)

    def _add_traffic(self, cost: Cost, instruction: Instruction, result: Instruction, times: int) -> None:
        outputs = list(_outputs(result, bool(instruction.body)))
        in_place = {update for _, update in outputs if update}
        shares = self._reads(cost, instruction, 1, in_place, times)
        cost.bytes += times * sum(written.bytes for written, _ in outputs)
        for written, update in outputs:
            if update and (origin := self._origins.of(update)):
                cost.need(origin.argument, times * written.bytes)
        written_elements = sum(written.elements for written, _ in outputs)
        unfilled, follows = 0.0, instruction.product and instruction.product.follows_cache
        for operand, share in zip(instruction.operands, shares, strict=True):
            cost.bytes += (size := times * share * operand.shape.bytes)
            if not size or not (origin := self._origins.of(operand)):
                continue
            argument, elements = origin.argument, share * operand.shape.elements
            filled = 1 if follows else self._filled(self._origins.caches.get(argument, 0))
            unfilled += size * (1 - filled)
            if not origin.copied:
                cost.need(argument, size * filled)
            if written_elements >= 0.9 * elements > max(argument.shape.dims, default=1) and _only_moves(instruction):
                cost.copies = "cache" if argument in self._origins.caches else "weights"
        cost.unfilled = unfilled / (cost.bytes or 1)

    def _filled(self, slots: int) -> float:
        return min(self._load.cache_length / slots, 1) if slots and self._load.cache_length else 1

    def _reads(
        self, cost: Cost, part: Instruction, wanted: float, in_place: Collection[Instruction], times: int
    ) -> Sequence[float]:
        """Adds the FLOPs for the wanted share of the part's result, and gives the share read of each operand."""
        operands = part.operands
        if part.body:
            return self._fused_reads(cost, part, wanted, in_place, times)
        if part.product or part.target:
            return self._product_reads(cost, part, times)
        cost.flops += times * wanted * flops(part)
        if part.opcode in _SLICES:
            return [min(wanted * part.shape.elements / (operands[0].shape.elements or 1), 1), *[1] * len(operands[1:])]
        if part in in_place:
            return [0, *[1] * len(operands[1:])]
        return [wanted if operand.shape.elements == part.shape.elements else 1 for operand in operands]

    def _fused_reads(
        self, cost: Cost, fusion: Instruction, wanted: float, in_place: Collection[Instruction], times: int
    ) -> Sequence[float]:
        if wanted == 1 and not any(part.opcode in _PARTIAL or part.product or part.target for part in fusion.body):
            cost.flops += times * sum(map(flops, fusion.body))
            return [1] * len(fusion.operands)
        shares, demand = [0.0] * len(fusion.operands), {fusion.body[-1]: wanted}
        for part in reversed(fusion.body):
            if not (share := demand.get(part)):
                continue
            if part.passed:
                shares[part.element] = share
            elif part.operands or part.body:
                for operand, taken in zip(part.operands, self._reads(cost, part, share, in_place, times), strict=True):
                    demand[operand] = min(demand.get(operand, 0) + taken, 1)
        return shares

    def _product_reads(self, cost: Cost, part: Instruction, times: int) -> Sequence[float]:
        shares, product = [1.0] * len(part.operands), part.product
        if part.target in _PLAIN_CALLS:
            return shares
        if product is None or product.flops is None:
            raise _UnknownError
        arrays = [index for index, operand in enumerate(part.operands) if len(operand.shape.dims) > 2]
        done = flops(part)
        if product.keys:
            read, seen = self._keys(product)
            shares[arrays[1]] = shares[arrays[2]] = read
            done *= seen
        if product.experts:
            if self._load.experts is None:
                raise _UnknownError
            shares[1] = min(self._load.experts / product.experts, 1)
        cost.flops += times * done
        factors = [part.operands[index] for index in (arrays if product.keys else range(2))]
        cost.dtype = max((factor.shape.dtype for factor in factors), key=bits)
        return shares

    def _keys(self, attention: Product) -> tuple[float, float]:
        """The share of the slots that an attention kernel reads, and that the mean query sees."""
        if attention.follows_cache and self._load.cache_length is None:
            raise _UnknownError
        read = self._filled(attention.keys) if attention.follows_cache else 1
        queries = self._load.queries if attention.follows_cache else attention.queries
        return read, max(read - attention.causal * (queries - 1) / 2 / attention.keys, read / 2)


def _only_moves(instruction: Instruction) -> bool:
    return not any(part.product or part.target or part.opcode == "gather" for part in instruction.parts())


def _outputs(result: Instruction, fused: bool) -> Iterator[tuple[Shape, Instruction | None]]:
    """What is written for each result, and the update if it is made in place.

    XLA puts a copy before an update that cannot be in place, or fuses it with whatever makes its operand.
    """
    value = _unwrapped(result)
    if value.opcode == "tuple":
        for part in value.operands:
            yield from _outputs(part, fused)
    elif value.opcode in UPDATES and (not fused or _unwrapped(value.operands[0]).opcode == "parameter"):
        yield value.operands[1 if value.opcode == "dynamic-update-slice" else -1].shape, value
    elif value.product and value.shape.parts:
        yield value.shape.parts[0], None  # the rest is a library's scratch space
    else:
        yield result.shape, None


def _unwrapped(value: Instruction) -> Instruction:
    while value.opcode == "bitcast":
        value = value.operands[0]
    return value

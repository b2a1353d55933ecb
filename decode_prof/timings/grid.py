"""Chooses what to measure: a model of a few layers, and the calls to run it with."""

import bisect
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import msgspec

from decode_prof.model.spec import Spec
from decode_prof.timings.footprint import Footprint
from decode_prof.timings.ops import Call

_LEAST_LAYERS = 4
_LEAST_BYTES = 256 << 20  # read in a step. Several times any accelerator's cache, and most processors'
_USUAL_BATCH = _USUAL_CONTEXT = 128
_OVERSHOOT = 2
_LARGEST = 1 << 24
# Close together where kernels change their tiling, and far apart where time is proportional to size.
_BATCHES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, *(4**power for power in range(4, 12)))
_LENGTHS = tuple(2**power for power in range(1, 24))
_FEW_BATCHES = (1, 4, 16, 64)  # beyond these, the time of attention is in proportion to the batch
_CONTEXTS = tuple(32 * 4**power for power in range(10))
_CHUNKS = (128, 512, 2048)


def shortened(spec: Spec, cache_bytes: int) -> Spec:
    """With just enough layers that a step's weights cannot stay in a cache of this size. A small model stays whole."""
    model = spec.model
    period = len(model.sliding_window_pattern) if model.sliding_window_size else 1
    for layers in range(_LEAST_LAYERS, model.base_num_decoder_layers):
        short = dataclasses.replace(spec, model=msgspec.structs.replace(model, base_num_decoder_layers=layers))
        enough = Footprint(short).total(Call(1, 1, 1)).bytes >= max(_LEAST_BYTES, 4 * cache_bytes)
        if enough and (layers - 1) % period == 0:  # the first layer is set aside, and the rest are a fair mix
            return short
    return spec


def calls(whole: Spec, short: Spec, memory_bytes: int) -> list[Call]:
    """Each ladder ends where the whole model, with its cache and activations, fills the memory or its positions end."""
    models = [(Footprint(short), memory_bytes / 2)]  # the measurement itself leaves room for a wrong estimate
    if Footprint(whole).weight_bytes() < 0.9 * memory_bytes:
        models.append((Footprint(whole), memory_bytes))
    positions = whole.model.max_position_embeddings or _LARGEST

    def fits(call: Call) -> bool:
        return call.context <= positions and all(
            each.cache_bytes(call.batch, call.context) + each.activation_bytes(call)
            <= (1 - each.weight_bytes() / memory_bytes) * room
            for each, room in models
        )

    def ladder(sizes: Sequence[int], call: Callable[[int], Call]) -> Iterator[Call]:
        largest = bisect.bisect(range(1, _LARGEST), False, key=lambda size: not fits(call(size)))
        largest -= largest % 128 if largest > 128 else 0
        rungs = [size for size in sizes if size <= largest]
        return map(call, rungs + [largest] * (bool(rungs) and largest > 1.25 * rungs[-1]))

    usual = max(min(_USUAL_CONTEXT, positions), 2)
    found = [*ladder(_BATCHES, lambda batch: Call(batch, 1, usual - 1)), *ladder(_LENGTHS, lambda n: Call(1, n))]
    for batch in _FEW_BATCHES:
        found += ladder(_CONTEXTS, lambda context: Call(batch, 1, context - 1))  # noqa: B023
        found += ladder((8, *_CONTEXTS), lambda length: Call(batch, length))  # noqa: B023
    for chunk in _CHUNKS:
        contexts = [context for context in _CONTEXTS if context > chunk]
        found += ladder(contexts, lambda context: Call(1, chunk, context - chunk))  # noqa: B023
    return list(dict.fromkeys(found))


def is_beyond(call: Call, times_ms: Mapping[Call, float], limit_ms: float) -> bool:
    """Whether a smaller call took longer than the limit, or so long that this one would take several times that."""
    return not _is_basic(call) and any(
        time_ms > limit_ms or (growth <= 4 and growth * time_ms > _OVERSHOOT * limit_ms)
        for each, time_ms in times_ms.items()
        if call.batch >= each.batch and call.length >= each.length and call.context >= each.context
        for growth in [call.batch * call.context / (each.batch * each.context)]
    )


def _is_basic(call: Call) -> bool:
    """Tables are of no use without these."""
    return call.tokens <= 4 and call.context <= _USUAL_CONTEXT


def undisturbed(calls: Collection[Call]) -> list[Call]:
    """Those that speak for the ops outside attention. A long cache pushes their weights out of the processor's."""
    shortest: dict[tuple[int, bool], int] = {}
    for call in sorted(calls, key=lambda call: call.context):
        shortest.setdefault((call.tokens, call.batch == 1), call.context)
    return [call for call in calls if call.context <= max(shortest[call.tokens, call.batch == 1], 4 * _USUAL_CONTEXT)]


def is_crowded(call: Call, calls: Collection[Call]) -> bool:
    """Whether it has so many sequences that attention slows the ops beside it, and a prefill has as many tokens."""
    return call.batch > _USUAL_BATCH and any(
        1 < each.batch <= _USUAL_BATCH and each.tokens >= call.tokens for each in calls
    )

"""Adds up a step from the tables, and from the device's peaks where they are silent."""

from collections.abc import Sequence
from typing import get_args

import msgspec

from decode_prof import names, peaks
from decode_prof.config.schema import Config
from decode_prof.errors import InputError
from decode_prof.model.spec import Spec
from decode_prof.record import Peaks
from decode_prof.timings import footprint, ops
from decode_prof.timings.footprint import Footprint, Need
from decode_prof.timings.ops import Call
from decode_prof.timings.results import Memory, Method, Part
from decode_prof.timings.tables import Tables


class NoPeaksError(InputError):
    """A time was needed that neither tables nor peaks give."""


class Predictor:
    def __init__(self, config: Config, spec: Spec, tables: Tables, limits: Peaks | None) -> None:
        """`config` is resolved."""
        self._config, self._spec, self._tables, self._limits = config, spec, tables, limits
        self._model = Footprint(spec)

    def prefill(self) -> list[Part]:
        calls = footprint.prefill_calls(self._config)
        return self._parts(names.PREFILL, calls, hidden=False)

    def generate(self) -> list[Part]:
        hidden = (self._config.steps_in_flight or 1) > 1
        return self._parts(names.GENERATE, [footprint.generate_call(self._config)], hidden)

    def memory(self, device_bytes: int | None) -> Memory:
        config, model = self._config, self._model
        calls = [*footprint.prefill_calls(config), footprint.generate_call(config)]
        activations = max(model.activation_bytes(self._as_run(call)) for call in calls)
        sizes = model.weight_bytes(), model.cache_bytes(calls[0].batch, config.max_target_length), activations
        return Memory(*sizes, sum(sizes), device_bytes)

    def _as_run(self, call: Call) -> Call:
        """Plain products pass over the whole cache, filled or not, unless the prompt comes in one piece."""
        continues = call.phase == names.GENERATE or len(self._config.prefill_chunks) > 1
        whole = continues and self._spec.kernel == "dot_product"
        return call._replace(cached=self._config.max_target_length - call.length) if whole else call

    def _parts(self, phase: names.Phase, calls: Sequence[Call], hidden: bool) -> list[Part]:
        """`hidden`: the host launches this step while the device runs the one before."""
        reduces = [ops.ALL_REDUCE] * (self._spec.shards > 1)
        parts = [self._part(phase, op, calls) for op in (ops.EMBED, *ops.OF_A_LAYER, *reduces, *ops.HEAD)]
        if host := self._tables.of(ops.HOST, calls[0], 0):
            time_ms = max(host.ms - hidden * sum(part.ms for part in parts), 0)
            parts.append(Part(phase, ops.HOST, 0, time_ms, "extrapolated" if host.extrapolated else "interpolated", 0))
        return [msgspec.structs.replace(part, ms=round(part.ms, 6)) for part in parts]

    def _part(self, phase: names.Phase, op: str, calls: Sequence[Call]) -> Part:
        layers = self._model.layers * (op in (*ops.OF_A_LAYER, ops.ALL_REDUCE))
        times = (layers or 1) * (2 if op == ops.ALL_REDUCE else 1)
        times_ms, methods, floors_ms = zip(*(self._one(op, call) for call in calls), strict=True)
        floor_ms = None if None in floors_ms else round(times * sum(floors_ms), 6)
        scope = f"layer_{names.ALL}/{op}" if layers else op
        return Part(phase, scope, layers, times * sum(times_ms), worst(methods), floor_ms)

    def _one(self, op: str, call: Call) -> tuple[float, Method, float | None]:
        floor_ms = self._floor_ms(self._model.needs(call).get(op, Need()))
        reduced_bytes = call.tokens * self._spec.model.base_emb_dim * footprint.ITEM_BYTES[self._spec.dtype]
        found = self._tables.of(op, self._as_run(call), reduced_bytes)
        if found is None:
            if floor_ms is None:
                raise NoPeaksError(op)
            return floor_ms, "floor", floor_ms
        if found.extrapolated:
            return max(found.ms, floor_ms or 0), "extrapolated", floor_ms
        return found.ms, "interpolated", floor_ms

    def _floor_ms(self, need: Need) -> float | None:
        if self._limits is None:
            return None
        tflops = peaks.tflops(self._limits, 8 * footprint.ITEM_BYTES[self._spec.dtype])
        return max(need.bytes / self._limits.bandwidth_gb_per_s / 1e6, need.flops / tflops / 1e9)


def method_of(parts: Sequence[Part]) -> Method:
    """Of a phase. Extrapolated parts count once they are a twentieth of it."""
    slight = 20 * sum(part.ms for part in parts if part.method == "extrapolated") < sum(part.ms for part in parts)
    return worst(["interpolated" if slight and part.method == "extrapolated" else part.method for part in parts])


def worst(methods: Sequence[Method]) -> Method:
    """`floor` only if all are."""
    mixed: list[Method] = ["partly floor" if each == "floor" else each for each in methods]
    return "floor" if set(methods) == {"floor"} else max(mixed, key=get_args(Method).index)

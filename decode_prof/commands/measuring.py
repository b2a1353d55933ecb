"""Runs the trials of a calibration, traced and untraced."""

import dataclasses
import logging
import math
import statistics
import tempfile
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
from jax.sharding import Mesh

from decode_prof import names, run_folder
from decode_prof.analysis.profile import Account
from decode_prof.analysis.results import Profile
from decode_prof.capture import options, tracers
from decode_prof.commands.analyze import account_of
from decode_prof.commands.progress import track
from decode_prof.commands.sources import find
from decode_prof.config.schema import Config
from decode_prof.engine import devices, trials
from decode_prof.engine.engine import NO_COMMAND_BUFFERS
from decode_prof.engine.trials import ShortModel, Step, StepTrial
from decode_prof.errors import CaptureError, InputError, TooLargeError
from decode_prof.model.shapes import Weights
from decode_prof.model.spec import Spec
from decode_prof.timings import grid, ops, samples
from decode_prof.timings.ops import Call, Samples
from decode_prof.trace.markers import MarkerRules

ROUNDS = 4  # over the whole grid, so that no point is timed only while the machine is busy
_VISIT_MS = 100  # of untraced steps, for one point in one round
_MOST_STEPS = 30
_LONG_MS = 150  # a longer step needs no warming, and fewer repeats
_REFUSALS = NotImplementedError, ValueError, jax.errors.JaxRuntimeError  # of a shape, by a fused kernel
_log = logging.getLogger(__name__)


@dataclass
class _Point:
    trial: StepTrial
    weights: Weights
    traced: samples.Traced
    walls_ms: list[float]


class Bench:
    def __init__(self, short: Spec, mesh: Mesh, config: Config, whole_layers: int) -> None:
        self._short, self._limit_ms = short, config.calibration_max_step_ms
        self._models = {
            alone: ShortModel(dataclasses.replace(short, one_row=alone), mesh, config, whole_layers)
            for alone in (True, False)
        }
        self._weights: dict[Hashable, Weights] = {}

    def measure(self, calls: Sequence[Call]) -> dict[Call, Samples]:
        points = dict(self._first_round(calls))
        if len({call.phase for call in points}) < 2:
            raise InputError("not even the smallest prefill and generate both ran. Try attention=dot_product.")
        for number in range(1, ROUNDS):
            for point in track(list(points.values()), f"Round {number + 1} of {ROUNDS}", announce=True):
                usual_ms = statistics.median(point.walls_ms)
                if usual_ms < _LONG_MS or (number % 2 and usual_ms < 2 * self._limit_ms):
                    point.walls_ms += _visit(point.trial.ready(point.weights), usual_ms)
        layers, on_cpu = self._short.model.base_num_decoder_layers, self._short.platform == "cpu"
        return {call: samples.per_layer(each.traced, each.walls_ms, layers, on_cpu) for call, each in points.items()}

    def _first_round(self, calls: Sequence[Call]) -> Iterator[tuple[Call, _Point]]:
        times_ms: dict[Call, float] = {}
        for call in track(calls, "Compiling and tracing", announce=True):
            if grid.is_beyond(call, times_ms, self._limit_ms):
                times_ms[call] = math.inf
                continue
            try:
                with devices.within_memory():
                    point = self._point(call)
            except (TooLargeError, *_REFUSALS) as error:
                if not times_ms:
                    raise
                times_ms[call] = math.inf if isinstance(error, TooLargeError) else 0
                _log.warning("Left out %s: %s", call, str(error).partition("\n")[0])
            else:
                times_ms[call] = statistics.median(point.walls_ms)
                _log.debug("%s took %.1f ms", call, times_ms[call])
                yield call, point

    def _point(self, call: Call) -> _Point:
        model = self._models[call.batch == 1]
        trial = StepTrial(model, *call)
        if model.identity not in self._weights:
            self._weights[model.identity] = model.load()
        step = trial.ready(weights := self._weights[model.identity])
        walls_ms = _visit(step, *_time(step, 1))
        count = 5 if statistics.median(walls_ms) < _LONG_MS else 2
        account, profile, traced_ms = _trace(step, count)
        device_ms = samples.device_ms(account)
        if any(check.id == "hidden_ops" for check in profile.checks):
            trial.compile(NO_COMMAND_BUFFERS)
            step()
            account, profile, _ = _trace(step, count)
            trial.compile({})
        by_op = samples.by_op(profile.breakdowns[names.GENERATE])
        return _Point(trial, weights, samples.Traced(by_op, device_ms, statistics.median(traced_ms)), walls_ms)


def network(collective: str, count: int, dtype: str, limit_ms: float) -> Iterator[tuple[int, list[float]]]:
    """For each size in bytes, the milliseconds of one collective in each of several chains."""
    size, most = 1 << 10, devices.memory_bytes(devices.mesh(1, count)) // 32
    while size <= most:
        step = trials.collectives(collective == ops.ALL_REDUCE, count, size, dtype)
        _time(step, 2)
        _, profile, walls_ms = _trace(step, 5)
        yield size, [(row.exposed_comm_us or 0) / trials.CHAIN / 1e3 for row in profile.steps]
        if statistics.median(walls_ms) > limit_ms / 4 and size > 1 << 10:
            return
        size *= 4


def _time(step: Step, count: int) -> list[float]:
    times_ms = []
    for _ in range(count):
        start_ns = time.perf_counter_ns()
        step()
        times_ms.append((time.perf_counter_ns() - start_ns) / 1e6)
    return times_ms


def _visit(step: Step, expected_ms: float) -> list[float]:
    if expected_ms > _LONG_MS:
        return _time(step, 1)
    count = min(max(round(_VISIT_MS / expected_ms), 2), _MOST_STEPS)
    return _time(step, count + (warming := 1 + count // 4))[warming:]


def _trace(step: Step, count: int) -> tuple[Account, Profile, list[float]]:
    tracer, walls_ms = tracers.Xplane(options.default_options(python=False), None), []
    with tempfile.TemporaryDirectory(prefix="decode_prof-") as folder:
        tracer.start(capture := Path(folder, run_folder.CAPTURES, "trial"))
        try:
            for number in range(count):
                with tracer.mark(names.GENERATE, {"step_num": number}):
                    walls_ms += _time(step, 1)
        finally:
            tracer.stop(capture)
        account = account_of(find(capture), MarkerRules(()))
    profile = account.profile(None, None)
    if profile.errors or names.GENERATE not in profile.breakdowns:
        raise CaptureError(" ".join(check.message for check in profile.checks if check.status != "ok"))
    return account, profile, walls_ms

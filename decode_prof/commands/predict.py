"""`predict`: the times and the memory of a config that was not run, and on request their error on real runs."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from decode_prof import names, peaks
from decode_prof.commands import forecast
from decode_prof.config import grid
from decode_prof.config.load import Overrides, load
from decode_prof.config.schema import Config
from decode_prof.config.sizes import PREFILL_REPEATS
from decode_prof.errors import InputError
from decode_prof.timings.results import Figures, Prediction, Trial

# The config itself, and neighbours that are on no grid: sequences added to each replica, and a factor for the lengths.
_NEIGHBOURS = ((0, 1), (0, 0.6), (4, 0.8), (9, 0.4))


def predict(config: str | Path, overrides: Overrides = (), *, check: bool = False) -> Prediction:
    """With `check`, the config and three neighbours are also run on this machine, as a sweep with no trace."""
    settings = load(config, overrides)
    prediction = forecast.of(settings)
    return _checked(settings, prediction) if check else prediction


def _checked(config: Config, prediction: Prediction) -> Prediction:
    from decode_prof.commands.sweep import run_points
    from decode_prof.commands.worker import device_kind

    here, wanted = device_kind(), prediction.device_kind
    if here != wanted and peaks.packaged(here) != (peaks.packaged(wanted) or wanted):
        raise InputError(f"--check runs the model, so it needs {wanted}, and JAX finds {here or 'no device'} here.")
    predicted = list(_neighbours(config, prediction))
    points = [grid.Point({"point": str(number)}, each) for number, (each, _) in enumerate(predicted, 1)]
    found: list[Trial] = []
    notes = list(prediction.notes)
    for (_, expected), point in zip(predicted, run_points(points, plots=False).points, strict=True):
        if point.figures.status != "ok":
            notes.append(f"A run at batch {expected.batch} failed: {point.figures.error}")
        else:
            found += against(expected, point.figures)
    return msgspec.structs.replace(prediction, trials=found, notes=notes)


def _neighbours(config: Config, prediction: Prediction) -> Iterator[tuple[Config, Prediction]]:
    devices = prediction.data_parallelism * prediction.tensor_parallelism
    for more, factor in _NEIGHBOURS:
        prompt = max(round(factor * config.max_prefill_predict_length), 1)
        near = msgspec.structs.replace(
            config,
            profiler="",
            prompt="",
            autoregressive_decode_assert="",
            prefill_repeats=config.prefill_repeats or PREFILL_REPEATS,
            per_device_batch_size=(prediction.batch + more * prediction.data_parallelism) / devices,
            max_prefill_predict_length=prompt,
            max_target_length=prompt + max(round(factor * config.generate_steps), 1),
        )
        with contextlib.suppress(InputError):
            yield near, forecast.of(near)


def against(expected: Prediction, measured: Figures) -> Sequence[Trial]:
    pairs: dict[names.Phase, tuple[float, float]] = {
        names.PREFILL: (expected.prefill_ms, measured.prefill_ms or 0),
        names.GENERATE: (expected.generate_ms, measured.generate_ms or 0),
    }
    sizes = expected.batch, expected.prompt_length, expected.target_length
    return [
        Trial(phase, *sizes, ours, real, round(100 * (ours / real - 1), 2)) for phase, (ours, real) in pairs.items()
    ]

"""`sweep`: a run for each point of a grid, with one table and plots over all of them."""

import hashlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import msgspec

from decode_prof import record, run_folder
from decode_prof.commands.worker import Worker
from decode_prof.config import grid
from decode_prof.config.load import Overrides, local_base
from decode_prof.config.schema import Config
from decode_prof.errors import InputError
from decode_prof.report import sweep as report
from decode_prof.timings.results import Figures, SweepPoint
from decode_prof.units import milliseconds

_SWEEPS, _STATE, TABLE = "sweeps", "sweep.json", "sweep.csv"
_ENVIRONMENT = (*record.FLAGS, "JAX_PLATFORMS", "JAX_NUM_CPU_DEVICES", "CUDA_VISIBLE_DEVICES")
_MOST_NAME = 120
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    folder: Path
    points: list[SweepPoint]

    def best(self, budget_ms: float) -> SweepPoint | None:
        """The point with the most tokens/s among those whose generate steps have a p90 within the budget."""
        within = (each for each in self.points if 0 < (each.figures.generate_p90_ms or 0) <= budget_ms)
        return max(within, key=lambda each: each.figures.tokens_per_s or 0, default=None)


class _State(msgspec.Struct, kw_only=True):
    format_version: int = record.FORMAT_VERSION
    key: str  # of the points and the software, so that only the same sweep resumes
    finished: bool = False
    done: dict[int, Figures] = {}


def sweep(config: str | Path, overrides: Overrides = ()) -> Sweep:
    """`overrides` is a list of `key=a,b` texts, or a mapping with lists. An unfinished sweep of them goes on."""
    return run_points(grid.points(config, overrides))


def run_points(points: Sequence[grid.Point], plots: bool = True) -> Sweep:
    valid = {index: point.config for index, point in enumerate(points) if isinstance(point.config, Config)}
    if not valid:
        raise InputError(str(points[0].config))
    first = next(iter(valid.values()))
    for config in valid.values():
        base = local_base(config, "sweep", runs=True)
    with _claimed(base / _SWEEPS, first.run_name, _key(points)) as (folder, state):
        if state.done:
            _log.info("Resuming %s, where %d of %d points are done", folder, len(state.done), len(points))
        invalid = (index for index in range(len(points)) if index not in valid)
        state.done |= {index: Figures(status="failed", error=str(points[index].config)) for index in invalid}
        _run(points, {index: config for index, config in valid.items() if index not in state.done}, folder, state)
        done = _finished(points, state)
        for name, content in report.plots(done).items() if plots else ():
            run_folder.write_file(folder / name, content)
        state.finished = True
        _save(points, folder, state)
    if not any(point.figures.status == "ok" for point in done):
        raise InputError(f"every point in {folder / TABLE} failed. The first: {done[0].figures.error}")
    return Sweep(folder, done)


def _run(points: Sequence[grid.Point], waiting: dict[int, Config], folder: Path, state: _State) -> None:
    worker, started = Worker(), time.monotonic()
    _save(points, folder, state)
    try:
        for turn, index in enumerate(sorted(waiting, key=lambda index: _weights_of(waiting[index])), 1):
            label = report.label(points[index].values)
            name = run_folder.folder_name(
                f"{folder.name}-{index + 1}-{label}".encode()[:_MOST_NAME].decode(errors="ignore")
            )
            state.done[index] = figures = worker.run(msgspec.structs.replace(waiting[index], run_name=name))
            _save(points, folder, state)
            left_s = (time.monotonic() - started) / turn * (len(waiting) - turn)
            outcome = figures.error or f"{milliseconds(figures.generate_ms)} a step"
            _log.info("[%d/%d, %.0f s left] %s: %s", len(state.done), len(points), left_s, label, outcome)
    except BaseException:
        worker.close(interrupt=True)
        _log.warning("%d of %d points are in %s. The same command resumes it", len(state.done), len(points), folder)
        raise
    worker.close()


def _weights_of(config: Config) -> str:
    """Points that can share their weights run one after another."""
    model = config.model_name, config.random_weights, config.init_weights_seed, config.model_keys
    stored = config.weight_dtype or config.dtype, config.quantization, config.scan_layers, config.dtype
    alone = (config.per_device_batch_size or 0) * config.ici_tensor_parallelism <= 1
    return str((model, config.ici_tensor_parallelism, config.ici_data_parallelism, stored, not alone))


def _key(points: Sequence[grid.Point]) -> str:
    configs = [(values, config if isinstance(config, Config) else None) for values, config in points]
    software = metadata.version("jaxlib"), [os.environ.get(name) for name in _ENVIRONMENT]
    return hashlib.sha256(msgspec.json.encode((configs, software))).hexdigest()


@contextmanager
def _claimed(parent: Path, name: str, key: str) -> Iterator[tuple[Path, _State]]:
    """The folder of an unfinished sweep with this key, unless it is still running, or else a new one."""
    for path in sorted(parent.glob(f"*/{_STATE}"), reverse=True):
        try:
            state = record.decode(path.read_bytes(), _State, str(path))
        except (OSError, ValueError, InputError):
            continue
        if state.key == key and not state.finished:
            with run_folder.locked(path.parent, wait=False) as mine:
                if mine:
                    yield path.parent, state
                    return
    with run_folder.locked(folder := run_folder.claim(parent / (name or run_folder.dated()))):
        yield folder, _State(key=key)


def _finished(points: Sequence[grid.Point], state: _State) -> list[SweepPoint]:
    return [SweepPoint(point.values, state.done[index]) for index, point in enumerate(points) if index in state.done]


def _save(points: Sequence[grid.Point], folder: Path, state: _State) -> None:
    run_folder.write_file(folder / _STATE, record.encode(state))
    run_folder.write_file(folder / TABLE, report.table(list(points[0].values), _finished(points, state)))

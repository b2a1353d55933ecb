"""`calibrate`: measures a model's ops on this device, and files the tables."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from decode_prof import peaks, record, run_folder
from decode_prof.config.load import Overrides, load, local_base
from decode_prof.config.schema import Config, Dtype
from decode_prof.errors import InputError
from decode_prof.model.source import ModelSource, resolve
from decode_prof.timings import grid, ops
from decode_prof.timings.calibration import Calibration, Session, Settings
from decode_prof.timings.store import Store, model_name
from decode_prof.timings.vidur import write

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from decode_prof.model.spec import Spec

_log = logging.getLogger(__name__)


def calibrate(config: str | Path, overrides: Overrides = ()) -> list[Path]:
    """Returns the tables that it wrote. The weights are random, whatever the model."""
    settings = msgspec.structs.replace(load(config, overrides), random_weights=True, per_device_batch_size=None)
    source, base = resolve(settings), local_base(settings, "calibrate", runs=True)
    own_peaks = peaks.read(settings.peaks_file) if settings.peaks_file else {}
    run_folder.ensure_writable(base)

    import jax

    from decode_prof.capture import environment
    from decode_prof.engine import build, devices

    settings, _, spec = build.settle(settings, source)
    mesh, kind = devices.mesh(1, spec.shards), jax.local_devices()[0].device_kind
    store = _store(base, settings.device, kind)
    made = Calibration(
        settings=Settings.of(settings),
        kernel=spec.kernel,
        device_kind=kind,
        platform=spec.platform,
        devices=jax.device_count(),
        memory_bytes=devices.memory_bytes(devices.mesh(1, 1)),
        peaks=environment.device_peaks(own_peaks),
    )
    made, written = _compute(store, made, settings, source, spec, mesh)
    return written + _network(store, made, settings) + store.save_dense(made, spec)


def _store(base: Path, name: str, kind: str) -> Store:
    """Refuses to file one kind of device under the name of another."""
    store = Store(base, run_folder.folder_name(name or kind))
    kinds = {each.device_kind for each in store.records if each.device_kind} | {peaks.kind_named(name or kind) or kind}
    if other := {each for each in kinds if each != kind and (peaks.packaged(each) or each) != peaks.packaged(kind)}:
        raise InputError(f"device={store.device} stands for {min(other)}, but JAX runs on {kind}. Choose another name.")
    return store


def _session(method: str) -> Session:
    from decode_prof.capture import environment

    return Session(record.now(), environment.versions(), environment.flags(), method)


def _compute(
    store: Store, made: Calibration, config: Config, source: ModelSource, spec: "Spec", mesh: "Mesh"
) -> tuple[Calibration, list[Path]]:
    from decode_prof.capture import machine
    from decode_prof.commands import measuring
    from decode_prof.engine import devices

    short = grid.shortened(spec, machine.cache_bytes() * (spec.platform == "cpu"))
    layers, kept = (each.model.base_num_decoder_layers for each in (spec, short))
    calls = grid.calls(spec, short, devices.memory_bytes(mesh))
    if len({call.phase for call in calls}) < 2:
        raise InputError(f"{kept} layers of {source.label} leave no room for a step. Raise ici_tensor_parallelism.")
    _log.info("Measuring %s on %s, with %d of its %d layers", source.label, store.device, kept, layers)
    measured = measuring.Bench(short, mesh, config, layers).measure(calls)
    method = (
        f"Each of {len(measured)} shapes ran as the engine's own step, with {kept} of {layers} layers and random "
        f"weights. Ops were read from a trace, and the step was timed without one in up to {measuring.ROUNDS} rounds. "
        f"The grid ended at the memory, the model's positions, or a step of {config.calibration_max_step_ms:g} ms."
    )
    made = msgspec.structs.replace(
        made,
        model=source.label,
        architecture=spec.model,
        changed={key: str(value) for key, value in source.changed.items()},
        measured={spec.shards: _session(method)},
    )
    overheads = write.overhead_rows(spec, model_name(source.label), measured)
    return made, store.save(made, write.compute_rows(spec, measured), overheads)


def _network(store: Store, made: Calibration, config: Config) -> list[Path]:
    """Only for numbers of devices that have no rows yet: they depend on neither the model nor its settings."""
    from decode_prof.commands import measuring
    from decode_prof.engine.trials import CHAIN

    total = made.devices or 1
    dtype: Dtype = "float32" if made.platform == "cpu" else "bfloat16"
    counts = {
        n for n in (*(2**power for power in range(1, 12)), total, config.ici_tensor_parallelism) if 1 < n <= total
    }
    if not counts:
        _log.info("There is one device, so there are no collectives to measure")
    rows: dict[str, list[write.Row]] = {ops.ALL_REDUCE: [], ops.SEND_RECV: []}
    sessions = {}
    for collective, wanted in ((ops.ALL_REDUCE, counts), (ops.SEND_RECV, counts & {2})):
        for count in sorted(wanted - write.degrees(store.network_file(collective))):
            _log.info("Measuring %s on %d devices", collective, count)
            for size, times_ms in measuring.network(collective, count, dtype, config.calibration_max_step_ms):
                rows[collective].append(write.network_row(collective, count, size, total, times_ms))
            sessions[count] = _session(f"The collectives' own time in a trace of {CHAIN} in one program.")
    record_of_links = Calibration(
        settings=Settings(dtype=dtype, weight_dtype=dtype), device_kind=made.device_kind, measured=sessions
    )
    return store.save_network(record_of_links, rows) if sessions else []

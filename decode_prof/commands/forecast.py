"""Finds the tables and the peaks for a config, and predicts from them."""

import contextlib

import msgspec

from decode_prof import peaks, record, run_folder
from decode_prof.config import sizes
from decode_prof.config.load import local_base
from decode_prof.config.schema import Config
from decode_prof.errors import InputError
from decode_prof.model.source import ModelSource, resolve
from decode_prof.model.spec import FUSED, Spec
from decode_prof.timings import ops, store
from decode_prof.timings.calibration import Settings
from decode_prof.timings.prediction import NoPeaksError, Predictor, method_of, worst
from decode_prof.timings.results import Memory, Part, Prediction
from decode_prof.timings.store import Entry, Store
from decode_prof.timings.tables import Tables
from decode_prof.units import amount

_ANY_DEVICES = 2**40


def of(config: Config) -> Prediction:
    """From the tables of the config's `device`, or where there are none, from its peaks."""
    device = _Device(config)
    known = {each.model: each.architecture for each in device.store.records if each.architecture and not each.changed}
    source = resolve(msgspec.structs.replace(config, random_weights=True), known)
    config = device.resolved(config)
    entry, tables, notes = device.tables(config, source)
    measured = entry.record if entry else None
    fused = FUSED["tpu" if device.kind.startswith("TPU") else "cuda"]
    kernel = (
        measured.kernel if measured else "dot_product" if device.is_cpu or config.attention == "dot_product" else fused
    )
    spec = Spec.of(config, source.architecture, "cpu" if device.is_cpu else "accelerator", kernel)
    predictor = Predictor(config, spec, tables, device.peaks(config))
    try:
        prefill, generate = predictor.prefill(), predictor.generate()
    except NoPeaksError as error:
        raise InputError(
            f"{' '.join(notes)} Nothing gives the time of {error}, since the peaks of {device.kind} are not known. "
            "Run decode-prof calibrate on it, or name a peaks_file."
        ) from error
    prefill_ms, generate_ms = (round(sum(part.ms for part in parts), 6) for parts in (prefill, generate))
    memory = predictor.memory(device.memory_bytes(config))
    return Prediction(
        prefill_ms=prefill_ms,
        generate_ms=generate_ms,
        method=worst([method_of(prefill), method_of(generate)]),
        prefill_method=method_of(prefill),
        generate_method=method_of(generate),
        tokens_per_s=round(1e3 * config.batch / (generate_ms or float("inf")), 3),
        memory=memory,
        model=source.label,
        device=device.store.device,
        device_kind=device.kind,
        dtype=spec.dtype,
        data_parallelism=config.ici_data_parallelism,
        tensor_parallelism=spec.shards,
        batch=config.batch,
        prompt_length=config.max_prefill_predict_length,
        target_length=config.max_target_length,
        tables=str(device.store.compute / entry.name) if entry else None,
        layers=prefill + generate,
        notes=notes + (_gaps(prefill + generate) if entry else []) + _caveats(config, memory, device.is_cpu),
    )


class _Device:
    """What is known of the device that a config names."""

    def __init__(self, config: Config) -> None:
        base = local_base(config, "predict")
        with_tables = store.devices(base)
        if not config.device and len(with_tables) != 1:
            raise InputError(
                f"several devices have tables under {base}. Choose one: device={' or '.join(with_tables)}."
                if with_tables
                else f"there are no tables under {base}. Run decode-prof calibrate, or for the floor of a device, "
                f"give one of these as device=NAME: {', '.join(peaks.kinds())}."
            )
        wanted = run_folder.folder_name(config.device or with_tables[0]).lower()
        same = [name for name in with_tables if name.lower() == wanted]
        same += [name for name in with_tables if peaks.packaged(name) == (peaks.packaged(wanted) or wanted)]
        self.store = Store(base, same[0] if same else run_folder.folder_name(config.device))
        self._facts = next((each for each in self.store.records if each.device_kind), None)
        self.kind = self._facts.device_kind if self._facts else peaks.kind_named(wanted) or self.store.device
        self.is_cpu = self.kind.lower() == "cpu"

    def resolved(self, config: Config) -> Config:
        count = self._facts and self._facts.devices
        fills = -1 in (config.ici_data_parallelism, config.ici_tensor_parallelism)
        if fills and not count:
            raise InputError(f"a parallelism of -1 needs the number of devices, which no record of {self.kind} gives.")
        return sizes.resolved(config, count if fills and count else _ANY_DEVICES, self.is_cpu)

    def memory_bytes(self, config: Config) -> int | None:
        """A CPU's is shared among its devices."""
        total = self._facts.memory_bytes if self._facts else None
        return total and total // self._sharing(config)

    def peaks(self, config: Config) -> record.Peaks | None:
        table = peaks.read(config.peaks_file) if config.peaks_file else {}
        own = peaks.look_up(table, self.store.device) or peaks.look_up(table, self.kind)
        found = own or (self._facts and self._facts.peaks) or peaks.packaged(self.kind) or self._peaks_of_a_run()
        return found and peaks.divided(found, self._sharing(config))

    def _sharing(self, config: Config) -> int:
        return config.ici_data_parallelism * config.ici_tensor_parallelism if self.is_cpu else 1

    def _peaks_of_a_run(self) -> record.Peaks | None:
        runs = (self.store.base / self.store.device).glob(f"*/*/{run_folder.RECORD}")
        for path in sorted(runs, key=lambda path: -path.stat().st_mtime):
            with contextlib.suppress(InputError, OSError, IndexError):
                if found := record.parse(path.read_bytes(), str(path)).devices[0].peaks:
                    return found
        return None

    def tables(self, config: Config, source: ModelSource) -> tuple[Entry | None, Tables, list[str]]:
        wanted, shards, near = Settings.of(config), config.ici_tensor_parallelism, []
        for entry in self.store.of_model(source.label, source.architecture):
            if differences := _differences(entry, wanted):
                near.append(f"{entry.name} is for {', '.join(differences)}")
                continue
            tables = self.store.read(entry, source.architecture, shards, config.network_device)
            if tables.by_tokens.get(ops.EMBED):
                assumed = f"{entry.name} has no calibration.json, so it was taken to be 16-bit, with fused attention."
                return entry, tables, [] if entry.record else [assumed]
            near.append(f"{entry.name} has no rows for ici_tensor_parallelism={shards}")
        note = f"No tables in {self.store.compute} are for this config{': ' * bool(near)}{'; '.join(near)}."
        return None, Tables(), [note, "The floor is the least that the device's peaks allow. A real step takes longer."]


def _differences(entry: Entry, wanted: Settings) -> list[str]:
    if entry.record:
        return [] if entry.record.serves(wanted) else entry.record.settings.differences(wanted)
    narrow = "float32" not in (wanted.dtype, wanted.weight_dtype) and not wanted.quantization
    usual = narrow and not wanted.quantize_kvcache and wanted.attention != "dot_product"
    return [] if usual else ["16 bits and fused attention, since it has no calibration.json"]


def _gaps(parts: list[Part]) -> list[str]:
    notes = []
    for method, text in (("floor", "Not in the tables, and so at their floor"), ("extrapolated", "Beyond the tables")):
        if scopes := dict.fromkeys(part.scope.rpartition("*/")[2] for part in parts if part.method == method):
            notes.append(f"{text}: {', '.join(scopes)}.")
    return notes + ["The tables lack the host's overhead."] * all(part.scope != ops.HOST for part in parts)


def _caveats(config: Config, memory: Memory, on_cpu: bool) -> list[str]:
    notes = []
    if memory.device_bytes and memory.total_bytes > memory.device_bytes:
        notes.append(f"This does not fit in the device's {amount(memory.device_bytes, 'B')}.")
    if on_cpu and config.ici_data_parallelism > 1:
        notes.append("The times are for one replica alone. On a CPU the replicas share its cores, and take longer.")
    return notes

"""Where tables are filed under `base_output_directory`: finds those for a config, and adds new ones."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from decode_prof import record, run_folder
from decode_prof.config.schema import Architecture
from decode_prof.errors import InputError
from decode_prof.model.spec import Spec
from decode_prof.timings import calibration
from decode_prof.timings.calibration import Calibration, Settings
from decode_prof.timings.tables import Tables
from decode_prof.timings.vidur import columns, dense, read, write

_COMPUTE, _NETWORK, _OVERHEAD = "compute", "network", "cpu_overhead"
_VARIANT = "@"


class Entry(NamedTuple):
    name: str  # its path under the device's folder
    record: Calibration | None  # None for tables from elsewhere


def devices(base: Path) -> list[str]:
    return sorted(folder.name for folder in (base / _COMPUTE).glob("*") if _model_folders(folder))


def _model_folders(device: Path) -> list[Path]:
    """A Hugging Face id keeps its slash, as in Vidur."""
    return sorted({path.parent for depth in ("*", "*/*") for path in device.glob(f"{depth}/{columns.MLP}*")})


def model_name(label: str) -> str:
    return "/".join(map(run_folder.folder_name, label.split("/", 1)))


class Store:
    """The tables of one device."""

    def __init__(self, base: Path, device: str) -> None:
        self.base, self.device, self.compute = base, device, base / _COMPUTE / device

    @functools.cached_property
    def entries(self) -> list[Entry]:
        folders = _model_folders(self.compute)
        return [Entry(folder.relative_to(self.compute).as_posix(), calibration.read(folder)) for folder in folders]

    @property
    def records(self) -> list[Calibration]:
        return [entry.record for entry in self.entries if entry.record]

    def of_model(self, label: str, model: Architecture) -> list[Entry]:
        """Those under its own name first, and then any others whose layers have its shape."""
        named = [entry for entry in self.entries if entry.name.partition(_VARIANT)[0] == model_name(label)]
        others = [entry for entry in self.entries if entry not in named]
        found = [entry for entry in named if not (entry.record and entry.record.other_shape(model))]
        found += [entry for entry in others if self._fits(entry, model)]
        for name, measured in () if found else named:
            self._check_shape(name, model)
            path, key = self.compute / name / run_folder.CALIBRATION, measured and measured.other_shape(model)
            raise InputError(f"{path}: {key} is that of another model. Move the folder, or calibrate this one.")
        return found

    def _check_shape(self, name: str, model: Architecture) -> None:
        read.check_shape(read.found(self.compute / name, columns.MLP) or self.compute / name / columns.MLP, model)

    def _fits(self, entry: Entry, model: Architecture) -> bool:
        if entry.record and entry.record.architecture:
            return not entry.record.other_shape(model)
        if model.num_experts == 1 and model.head_dim * model.base_num_query_heads == model.base_emb_dim:
            with contextlib.suppress(read.OtherModelError):  # Vidur's columns cannot tell any other kind apart
                self._check_shape(entry.name, model)
                return True
        return False

    def read(self, entry: Entry, model: Architecture, shards: int, network_device: str) -> Tables:
        network = self._network(network_device) if shards > 1 else None
        return read.tables(self.compute / entry.name, self._overheads(entry.name), network, model, shards)

    def _overheads(self, name: str) -> Path:
        return self.base / _OVERHEAD / self.device / name

    def _network(self, wanted: str) -> Path | None:
        folders = {folder.name: folder for folder in (self.base / _NETWORK).glob("*") if folder.is_dir()}
        if (wanted or self.device) in folders:
            return folders[wanted or self.device]
        near = sorted(folders if wanted else (name for name in folders if name.startswith(f"{self.device}_")))
        if wanted or len(near) > 1:
            raise InputError(f"network_device must be one of the folders in {self.base / _NETWORK}: {', '.join(near)}.")
        return folders[near[0]] if near else None

    def network_file(self, collective: str) -> Path:
        return self.base / _NETWORK / self.device / f"{collective}.csv"

    def _place_for(self, made: Calibration) -> str:
        """The folder that has the same settings, or else a new one."""
        return next(name for name in _names(made) if _takes(self.compute / name, made))

    def save(
        self, made: Calibration, compute: Mapping[str, Sequence[write.Row]], overheads: Sequence[write.Row]
    ) -> list[Path]:
        with run_folder.locked(self.compute):
            folder = self.compute / (name := self._place_for(made))
            rows = {self._overheads(name) / columns.OVERHEADS: overheads}
            rows |= {folder / file: each for file, each in reversed(list(compute.items()))}  # mlp.csv makes it visible
            return _write(folder, made, rows)

    def save_dense(self, made: Calibration, spec: Spec) -> list[Path]:
        with run_folder.locked(self.compute):
            entry = Entry(self._place_for(made), made)
            rows = dense.rows(self.read(entry, spec.model, spec.shards, ""), spec)
            folder = self.compute / entry.name
            return _write(folder, made, {folder / file: each for file, each in rows.items()})

    def save_network(self, made: Calibration, rows: Mapping[str, Sequence[write.Row]]) -> list[Path]:
        with run_folder.locked(self.compute):
            files = {self.network_file(collective): each for collective, each in rows.items()}
            return _write(self.base / _NETWORK / self.device, made, files)


def _takes(folder: Path, made: Calibration) -> bool:
    if not any(folder.glob("[!.]*")):
        return True
    there = calibration.read(folder)
    if not (there and there.measured and made.architecture):  # tables from elsewhere are never replaced
        return False
    return (there.settings, there.kernel) == (made.settings, made.kernel) and not there.other_shape(made.architecture)


def _names(made: Calibration) -> Iterator[str]:
    yield (name := model_name(made.model))
    usual = Settings(dtype=made.settings.dtype, weight_dtype=made.settings.dtype)
    tag = "-".join([made.settings.dtype, *made.settings.differences(usual)]).replace("=true", "")
    yield from run_folder.numbered(f"{name}{_VARIANT}{run_folder.folder_name(tag)}")


def _write(folder: Path, made: Calibration, rows: Mapping[Path, Sequence[write.Row]]) -> list[Path]:
    """Everything is made before anything is written, and the record comes first, so no table is ever without it."""
    earlier = calibration.read(folder)
    made = msgspec.structs.replace(made, measured=(earlier.measured if earlier else {}) | made.measured)
    contents = {path: write.merged(path, each) for path, each in rows.items() if each}
    for path, content in {folder / run_folder.CALIBRATION: record.encode(made), **contents}.items():
        run_folder.write_file(path, content)
    return sorted(contents)

"""Writes a profile's files into a folder, and never over a file that we did not write."""

import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path

from decode_prof import run_folder
from decode_prof.analysis.results import Profile
from decode_prof.errors import InputError
from decode_prof.report.outputs import OUTPUTS

_WRITTEN = ".decode_prof"  # the SHA-256 of each file that we wrote in its folder


def select(only: Collection[str]) -> list[str]:
    """The files to write, from names such as `ops` or `ops.csv`; all of them if there are none."""
    files = {name: file for file in OUTPUTS for name in (file, Path(file).stem)}
    for name in only:
        if name not in files:
            raise InputError(f"--only: {name!r} is not one of {', '.join(Path(file).stem for file in OUTPUTS)}.")
    return [files[name] for name in only] or list(OUTPUTS)


def write(profile: Profile, folder: Path, files: Collection[str]) -> None:
    write_files(folder, {name: OUTPUTS[name](profile) for name in wanted(profile, files)})


def wanted(profile: Profile, files: Collection[str]) -> list[str]:
    return [name for name in files if name != "spans.csv" or profile.spans]


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    contents = {folder / name: content for name, content in files.items()}
    with run_folder.writing(folder):
        ours = set((folder / _WRITTEN).read_bytes().split()) if (folder / _WRITTEN).is_file() else set()
        ours.update(map(_digest, contents.values()))
        for path in contents:
            if path.exists() and _digest(path.read_bytes()) not in ours:
                raise InputError(
                    f"{path} was not written by decode_prof, or has been edited. Move it, or use --out DIR."
                )
    run_folder.write_file(folder / _WRITTEN, b"\n".join(sorted(ours)))
    for path, content in contents.items():
        run_folder.write_file(path, content)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()

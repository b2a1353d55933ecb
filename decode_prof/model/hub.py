"""The files of a checkpoint, in a local folder or on the Hugging Face Hub."""

import difflib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from decode_prof.config.files import PACKAGED
from decode_prof.errors import InputError

PRESETS = PACKAGED / "models"


@dataclass(frozen=True)
class Repository:
    name: str  # a Hub id, or a folder's absolute path
    local: bool

    @classmethod
    def named(cls, name: str) -> "Repository":
        folder = Path(name).expanduser()
        if folder.is_dir():
            return cls(str(folder.resolve()), local=True)
        if folder.is_absolute() or name.startswith("."):
            raise InputError(f"model_name: the folder {folder} does not exist.")
        return cls(name, local=False)

    def find(self, filename: str) -> Path | None:
        """The file on this machine, downloaded if need be; None if the checkpoint has no such file."""
        if self.local:
            path = Path(self.name, filename)
            return path if path.is_file() else None
        return self._download(filename)

    def require(self, filename: str, advice: str = "") -> Path:
        path = self.find(filename)
        if path is None:
            raise InputError(f"model {self.name} has no {filename}. {advice}".strip())
        return path

    def read_json(self, filename: str, advice: str = "") -> dict[str, Any]:
        path = self.require(filename, advice)
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {path}: {error}.") from error
        if not isinstance(content, dict):
            raise InputError(f"{path} must hold a JSON object.")
        return content

    def _download(self, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            return Path(hf_hub_download(self.name, filename))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.GatedRepoError as error:
            raise InputError(
                f"model {self.name} is gated: accept its terms on huggingface.co and run `hf auth login`."
            ) from error
        except (errors.HFValidationError, OSError) as error:
            if isinstance(error, errors.LocalEntryNotFoundError) and try_to_load_from_cache(self.name, filename):
                return None  # offline, and the cache remembers that there is no such file
            presets = sorted(path.stem for path in PRESETS.glob("*.yml"))
            nearest = difflib.get_close_matches(self.name, presets)
            raise InputError(
                f"model_name {self.name!r} is not a preset or a folder, and its {filename} could not be fetched from "
                f"Hugging Face ({str(error).strip().splitlines()[0]}). Presets: {', '.join(nearest or presets)}."
            ) from error

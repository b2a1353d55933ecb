"""Gets the files of every host into one run folder, which may be behind an fsspec URL."""

import logging
import posixpath
import secrets
import shutil
import tempfile
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import fsspec
import jax
import numpy as np
from jax.experimental import multihost_utils

from decode_prof import run_folder
from decode_prof.engine.devices import meet
from decode_prof.errors import InputError, failing_to

_NAME_BYTES = 1024
_OF_EACH_HOST = (f"{run_folder.CAPTURES}/*/*", f"{run_folder.SPANS}/*")
_log = logging.getLogger(__name__)


class Destination:
    """A process writes into `local`: the run folder itself for process 0 with a local path, and otherwise staging."""

    def __init__(self, base: str, *parts: str) -> None:
        """Checks that runs can be written under `base/parts`."""
        self.leads = jax.process_index() == 0
        self._base = base
        with self._reporting():
            self._system, path = fsspec.core.url_to_fs(base)
            self._remote = not getattr(self._system, "local_file", False)
            self._parent = "/".join((path.rstrip("/") if "://" in base else str(Path(base).expanduser()), *parts))
            if self._remote:
                self._system.makedirs(self._parent, exist_ok=True)
                self._system.pipe_file(probe := f"{self._parent}/.{secrets.token_hex(8)}", b"")
                self._system.rm_file(probe)
            else:
                run_folder.ensure_writable(Path(self._parent))

    def claim(self, run_name: str) -> None:
        name = from_leader(self._free_name(run_name) if self.leads else "")
        if run_name and name != run_name and self.leads:
            _log.warning("The run %s exists, so this one is %s", run_name, name)
        self._path = f"{self._parent}/{name}"
        self.folder: Path | str = self._system.unstrip_protocol(self._path) if self._remote else Path(self._path)
        self._staged = self._remote or not self.leads
        self.local = Path(tempfile.mkdtemp(prefix="decode_prof-") if self._staged else self._path)
        self._sent: dict[Path, int] = {}  # with their sizes: a trace grows by its layer track

    def gather(self, together: bool, inner: str = "") -> None:
        """Sends this host's traces and spans and, for process 0, fetches the others'.

        `together`: all hosts get this far. `inner` is the folder of a run within this one.
        """
        several = jax.process_count() > 1
        with suppress(InputError):  # the local copy can still be analysed, and `finish` tries again and reports
            self._send()
        if several and together:
            meet()
        if several and self.leads and self._remote:
            with self._reporting():
                for part in (run_folder.CAPTURES, run_folder.SPANS):
                    for remote in self._system.find(posixpath.join(self._path, inner, part)):
                        file = self.local / posixpath.relpath(remote.lstrip("/"), self._path.lstrip("/"))
                        if not file.exists():
                            self._system.get_file(remote, str(file))
                            self._sent[file] = file.stat().st_size

    def finish(self) -> None:
        """Sends what is left. The local copy goes only once all of it has arrived."""
        self._send()
        if self._staged:
            shutil.rmtree(self.local)

    def _send(self) -> None:
        if not self._staged:
            return
        with self._reporting(f"This host's files are kept in {self.local}."):
            for file in sorted(
                file for pattern in (("*",) if self.leads else _OF_EACH_HOST) for file in self.local.rglob(pattern)
            ):
                if file.is_file() and self._sent.get(file) != file.stat().st_size:
                    target = f"{self._path}/{file.relative_to(self.local).as_posix()}"
                    self._system.makedirs(target.rpartition("/")[0], exist_ok=True)
                    self._system.put_file(str(file), target)
                    self._sent[file] = file.stat().st_size

    def _free_name(self, run_name: str) -> str:
        now = run_folder.dated()
        if not self._remote:
            return run_folder.claim(Path(self._parent, run_name or now)).name
        # An object store has no atomic mkdir, so a default name carries a random part, and a file holds the place.
        wanted = run_name or f"{now}-{secrets.token_hex(3)}"
        with self._reporting():
            names = run_folder.numbered(wanted)
            name = next(name for name in names if not self._system.exists(f"{self._parent}/{name}"))
            self._system.makedirs(f"{self._parent}/{name}", exist_ok=True)
            self._system.pipe_file(f"{self._parent}/{name}/{run_folder.CONFIG}", b"")
        return name

    def _reporting(self, consolation: str = "") -> AbstractContextManager[None]:
        return failing_to(f"write to {self._base}", consolation)


def from_leader(text: str) -> str:
    if jax.process_count() == 1:
        return text
    sent = np.frombuffer(text.encode().ljust(_NAME_BYTES, b"\0"), np.uint8)
    return bytes(np.asarray(multihost_utils.broadcast_one_to_all(sent), np.uint8)).rstrip(b"\0").decode()

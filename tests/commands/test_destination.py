"""Several hosts, and run folders behind a URL."""

import json
import os
import re
import socket
import subprocess
import sys

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import decode_prof
from tests.support import SMALL, table

# A file system that the hosts share but that counts as remote, as a bucket does. Process 0 is the last to finish.
HOST = """
import sys, fsspec
from fsspec.implementations.local import LocalFileSystem
class Bucket(LocalFileSystem):
    protocol, local_file = "bucket", False
    _strip_protocol = classmethod(lambda cls, path: str(path).removeprefix("bucket://"))
fsspec.register_implementation("bucket", Bucket)
import time
from decode_prof import cli, record
save = record.save
record.save = lambda *arguments: (save(*arguments), time.sleep(0.5 * ("process_id=0" in sys.argv)))
sys.exit(cli.main(sys.argv[1:]))
"""


@pytest.mark.parametrize(("scheme", "axis"), [("", "tensor"), ("bucket://", "data")])
@pytest.mark.slow
def test_two_processes_fill_one_run_folder(tmp_path, scheme, axis):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    keys = SMALL | {
        "base_output_directory": f"{scheme}{tmp_path}/out",
        "coordinator_address": address,
        "num_processes": 2,
    }
    keys |= {f"ici_{axis}_parallelism": 2, "per_device_batch_size": 1}
    command = [sys.executable, "-c", HOST, "decode", "base.yml", *(f"{key}={value}" for key, value in keys.items())]
    (staging := tmp_path / "staging").mkdir()
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "TMPDIR": str(staging)}
    hosts = [subprocess.Popen([*command, f"process_id={rank}"], env=environment) for rank in range(2)]
    try:
        assert [host.wait(120) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    (folder,) = tmp_path.glob("out/*/*/*")
    assert sorted(path.name[:2] for path in folder.glob("plugins/profile/decode/*.xplane.pb")) == ["p0", "p1"]
    assert [row["devices"] for row in table(folder / "steps.csv") if row["traced"] == "true"] == ["2"] * 6
    assert {row["phase"] for row in table(folder / "ops.csv")} == {"prefill", "generate"}
    assert {row["name"]: row["count"] for row in table(folder / "spans.csv")}["forward"] == "18"
    alone = decode_prof.run("base.yml", SMALL | {"base_output_directory": tmp_path, "per_device_batch_size": 2})
    assert json.loads((folder / "run.json").read_text())["tokens"] == alone.tokens
    assert not list(staging.glob("decode_prof-*"))
    next(folder.glob("plugins/profile/decode/p1*.xplane.pb")).unlink()
    with pytest.raises(decode_prof.CaptureError, match="1 of 2 hosts"):
        decode_prof.analyze(folder)


def test_a_run_is_uploaded_and_never_over_another():
    keys = SMALL | {"base_output_directory": "memory://runs", "run_name": "a"}
    hook = lambda folder: (folder / "mine.txt").write_text("from a hook")  # noqa: E731
    first, second = (decode_prof.run("base.yml", keys, post_process=[hook]) for _ in range(2))
    assert second.folder == f"{first.folder}-2"
    assert decode_prof.analyze(first.folder).ops == first.profile.ops
    assert fsspec.filesystem("memory").cat(f"{first.folder}/mine.txt") == b"from a hook"


def test_a_failed_upload_keeps_the_local_copy(monkeypatch, tmp_path):
    def refuse(*_, **__):
        raise ConnectionError("the network is down")

    monkeypatch.setattr(MemoryFileSystem, "put_file", refuse)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(decode_prof.InputError, match="network is down") as caught:
        decode_prof.run("base.yml", SMALL | {"base_output_directory": "memory://lost"})
    kept = re.search(r"kept in (.*)\.$", str(caught.value))[1]
    assert len(decode_prof.analyze(kept).ops) == len(table(f"{kept}/ops.csv")) > 0

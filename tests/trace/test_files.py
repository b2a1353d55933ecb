"""Files that are not traces, or are no longer whole."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import decode_prof
from decode_prof import DecodeProfError, InputError
from tests.built import Event, Plane, gpu_trace, save_json, xspace
from tests.trace.test_cpu import op
from tests.trace.test_gpu import METADATA
from tests.trace.test_markers import kineto
from tests.trace.test_tpu import decode_loop

WHOLE = xspace(METADATA, *gpu_trace())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (WHOLE[:-9], "cut short"),
        (gzip.compress(WHOLE)[:-20], "cut short"),
        (b'{"traceEvents": [{"ph": "X"}, {"ph', "cut short"),
        (WHOLE.decode(errors="replace").encode(), "conversion to text"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (bytes.fromhex("83af70d10d884a3f") + bytes(56), "Riegeli.*fewer steps"),
        (b"PK\x03\x04", "archive"),
        (b"op,count\n", "not an xplane"),
        (b'{"model_type": "gpt2"}', "no traceEvents"),
        (b'{"traceEvents": [3]}', "not laid out as a Chrome trace"),
        (b'{"traceEvents": [], "x": ' + b"[" * 100_000, "nests"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_message_names_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "my trace").write_bytes(content)
    with pytest.raises(InputError, match=f"my trace.*{cause}"):
        decode_prof.analyze(tmp_path / "my trace")


def test_the_limit_on_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr("decode_prof.trace.files.MAX_BYTES", 1 << 20)
    (tmp_path / "t").write_bytes(gzip.compress(b"{" + b" " * (8 << 20)))
    with pytest.raises(InputError, match="holds more than"):
        decode_prof.analyze(tmp_path / "t")


def test_packing_marks_and_names_change_nothing(tmp_path):
    exported = save_json(tmp_path / "t", *gpu_trace()).read_bytes()
    forms = [WHOLE, gzip.compress(WHOLE), exported, gzip.compress(exported), b"\xef\xbb\xbf" + exported]
    forms.append(json.dumps(json.loads(exported)["traceEvents"], indent=2).replace("\n", "\r\n").encode())
    for content in forms:
        (tmp_path / "t").write_bytes(content)
        assert [(op.phase, op.total_us) for op in decode_prof.analyze(tmp_path / "t").ops] == [
            ("prefill", 100),
            ("generate", 200),
        ]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    cpu = [
        Event("generate", 0, 9),
        Event("PjitFunction(f)", 1, 5),
        op("dot.1", 20, 9, 1),
        Event("end: dot.1", 50, 0, {"_c": 1}),
    ]
    return {
        "gpu": WHOLE,
        "tpu": xspace(*decode_loop()),
        "cpu": xspace(METADATA, Plane("/host:CPU", {"python": cpu})),
        "json": save_json(folder / "t", *decode_loop((100,))).read_bytes(),
        "kineto": kineto(folder / "t", [("generate", 0, 9)], [5]).read_bytes(),
        "gzip": gzip.compress(WHOLE),
    }


@pytest.mark.parametrize("name", ["gpu", "tpu", "cpu", "json", "kineto", "gzip"])
@settings(max_examples=250)
@given(st.randoms(use_true_random=True), st.integers(0, 3))
def test_damage_gives_a_message_or_a_table(samples, tmp_path, name, random, changes):
    content = bytearray(samples[name])
    for _ in range(changes):
        content[random.randrange(len(content))] = random.choice([0, 0x22, 0xFF, ord("9"), random.randrange(256)])
    (path := tmp_path / "damaged").write_bytes(content if changes else content[: random.randrange(len(content))])
    try:
        profile = decode_prof.analyze(path, tmp_path / "out")
    except DecodeProfError as error:
        assert "damaged" in str(error)  # the file's name
    else:
        assert profile.ops
        assert all(row.self_us >= 0 and row.per_step_us >= 0 for row in profile.ops)

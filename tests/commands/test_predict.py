"""`predict` on planted tables, whose answers follow from their formulas."""

import csv
import io
import json
import lzma
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import decode_prof
from decode_prof import InputError, cli
from tests.support import command
from tests.timings import planted


def predict(base, **keys):
    return decode_prof.predict("base.yml", {"base_output_directory": base, "model_name": "llama2-7b"} | keys)


def from_tables(result, phase):
    return sum(part.ms for part in result.layers if part.phase == phase and part.method != "floor")


@pytest.fixture
def folder(tmp_path):
    return planted.bring(tmp_path)


@pytest.mark.parametrize("shards", [1, 2])
def test_vidur_s_tables_give_the_sum_of_their_ops(tmp_path, folder, shards):
    keys = {"max_prefill_predict_length": 300, "max_target_length": 400, "ici_tensor_parallelism": shards}
    result = predict(tmp_path, per_device_batch_size=5 / shards, **keys)
    for phase, tokens, attention_ms in (
        ("prefill", 1500, 5 * planted.prefill_ms(300, 300)),
        ("generate", 5, planted.decode_ms(5, 351)),
    ):
        layer_ms = (planted.PER_TOKEN * tokens + attention_ms) / shards
        layer_ms += 2 * planted.all_reduce_ms(tokens * 4096 * 2) * (shards > 1)
        assert from_tables(result, phase) == pytest.approx(32 * layer_ms + planted.RATES["emb"] * tokens / shards, 1e-4)
    head = next(part for part in result.layers if (part.phase, part.scope) == ("generate", "lm_head"))
    assert (head.method, head.ms) == ("floor", pytest.approx(32000 * 4096 * 2 / shards / 3350e6, 1e-3))
    assert result.generate_ms == pytest.approx(sum(part.ms for part in result.layers if part.phase == "generate"))
    assert (result.generate_method, result.tables) == ("partly floor", str(folder))


def test_chunks_depth_and_replicas(tmp_path, folder):
    keys = {"max_prefill_predict_length": 600, "max_target_length": 700, "base_num_decoder_layers": 3}
    result = predict(tmp_path, use_chunked_prefill=True, ici_data_parallelism=4, per_device_batch_size=1, **keys)
    attention_ms = sum(planted.prefill_ms(*sizes) for sizes in ((256, 256), (256, 512), (88, 600)))
    expected_ms = 3 * (600 * planted.PER_TOKEN + attention_ms) + 600 * planted.RATES["emb"]
    assert from_tables(result, "prefill") == pytest.approx(expected_ms, 1e-4)
    assert result.tokens_per_s == pytest.approx(4000 / result.generate_ms, 1e-4)


def test_beyond_the_tables_is_said(tmp_path, folder):
    result = predict(tmp_path, per_device_batch_size=100, max_prefill_predict_length=256, max_target_length=300)
    assert (result.method, result.prefill_method, result.generate_method) == ("extrapolated",) * 2 + ("partly floor",)
    up = next(part for part in result.layers if part.scope == "layer_*/mlp/up")
    assert up.ms == pytest.approx(32 * 25600 * planted.RATES["mlp_up_proj"])


@pytest.mark.parametrize("keys", [{"dtype": "f32"}, {"quantization": "int8"}, {"ici_tensor_parallelism": 4}])
def test_tables_for_other_settings_are_not_used(tmp_path, folder, keys):
    result = predict(tmp_path, **keys)
    assert (result.method, result.tables) == ("floor", None) and "Llama-2-7b-hf" in result.notes[0]


def test_a_mixture_with_the_same_widths_is_another_model(tmp_path):
    planted.bring(tmp_path, folder="mistralai/Mistral-7B-v0.1", preset="mistral-7b")
    assert predict(tmp_path, model_name="mistral-7b").tables
    assert predict(tmp_path, model_name="mixtral-8x7b").method == "floor"


def test_the_floor_of_a_named_device_needs_neither_tables_nor_jax(tmp_path):
    arguments = "predict", "base.yml", "device=tpu v5e", "--json", "out.json", "model_name=llama3.1-8b"
    done = command("decode_prof", *arguments, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    result = json.loads((tmp_path / "out.json").read_text())
    assert result["generate_ms"] == pytest.approx(2 * (8.03e9 - 128256 * 4096) / 819e6, 0.01)
    assert result["memory"]["weight_bytes"] == pytest.approx(2 * 8.03e9, 0.001)
    assert "(floor)" in done.stdout and "numpy" in done.stderr and " jax" not in done.stderr


def test_a_cpu_s_peaks_come_from_its_runs(default_run):
    result = decode_prof.predict("base.yml", {"base_output_directory": default_run[0].parents[2], "device": "cpu"})
    summary = json.loads((default_run[0] / "summary.json").read_text())
    assert result.generate_ms == pytest.approx(summary["phases"]["generate"]["floor_us"] / 1e3, 0.02)


def test_check_refuses_another_device_before_it_runs_anything(tmp_path, folder):
    with pytest.raises(InputError, match=r"needs NVIDIA H100.*finds cpu"):
        decode_prof.predict("base.yml", {"base_output_directory": tmp_path, "model_name": "llama2-7b"}, check=True)


def test_the_device_must_be_clear(tmp_path):
    with pytest.raises(InputError, match=r"no tables.*TPU v5e"):
        predict(tmp_path)
    with pytest.raises(InputError, match="peaks of abacus are not known"):
        predict(tmp_path, device="abacus")
    for device in ("h100", "a100"):
        planted.bring(tmp_path, device)
    with pytest.raises(InputError, match="device=a100 or h100"):
        predict(tmp_path)
    assert predict(tmp_path, device="NVIDIA H100 80GB HBM3").device == "h100"
    shutil.copytree(tmp_path / "network/h100_dgx", tmp_path / "network/h100_pairwise_nvlink")
    with pytest.raises(InputError, match=r"network_device.*h100_dgx, h100_pairwise_nvlink"):
        predict(tmp_path, device="h100", ici_tensor_parallelism=2)
    assert predict(tmp_path, device="h100", ici_tensor_parallelism=2, network_device="h100_dgx").tables


@settings(max_examples=15)
@given(st.sampled_from(",;\t"), st.booleans(), st.booleans(), st.sampled_from(["\n", "\r\n", "\r"]), st.randoms())
def test_a_spreadsheet_changes_nothing(tmp_path_factory, delimiter, commas, packed, newline, random):
    folder = planted.bring(base := tmp_path_factory.mktemp("sheets"))
    clean = predict(base)
    for path in folder.glob("*.csv"):
        header, *rows = csv.reader(path.read_text().splitlines())
        rows = [[cell.upper().replace(".", "," if commas else ".") for cell in row] for row in rows]
        order, text = random.sample(range(len(header)), len(header)), io.StringIO()
        lines = [header, *random.sample(rows + [[""] * len(header)] * 3, len(rows) + 3)]
        csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows(
            [row[i] for i in order] for row in lines
        )
        path.unlink()
        content = text.getvalue().encode("utf-8-sig")
        path.with_suffix(".csv.xz" if packed else ".csv").write_bytes(lzma.compress(content) if packed else content)
    assert predict(base) == clean


@pytest.mark.parametrize(
    "file, old, new, message",
    [
        ("mlp.csv", "num_tokens", "tokens", "row 1: the column num_tokens is missing"),
        ("mlp.csv", "mlp_act.median", "mlp_act.middle", "row 1: the column time_stats.mlp_act.median is missing"),
        ("mlp.csv", ",30.0,30.0,", ",30.0,-30.0,", "row 4: time_stats.attn_pre_proj.median is '-30.0'"),
        ("mlp.csv", ",30.0,30.0,", ",-30.0,30.0,", "row 4: time_stats.attn_pre_proj.mean is '-30.0'"),
        ("mlp.csv", ",30.0,30.0,", ",30.0,nan,", "row 4: time_stats.attn_pre_proj.median is 'nan'"),
        ("mlp.csv", ",30.0,30.0,", ",30.0,,", "row 4: time_stats.attn_pre_proj.median is empty"),
        ("mlp.csv", ",30.0,30.0,", ',30.0,"1,030",', "row 4: time_stats.attn_pre_proj.median is '1,030', but other"),
        ("mlp.csv", ",30.0,30.0,", ",30,0,30,0,", "row 4: it has 30 cells"),
        ("mlp.csv", "True,1000,", "True,1.000,", "row 4: num_tokens is '1.000'"),
        ("mlp.csv", "True,1000,", "WAHR,1000,", "row 4: use_gated_mlp is 'WAHR'"),
        ("mlp.csv", "11008,32768,True,64,", "14336,32768,True,64,", "row 5: n_expanded_embd is 14336"),
        ("mlp.csv", "n_embd", "n_head", "row 1: there are two columns n_head"),
        ("attention.csv", "32,4096,32,", "8,4096,32,", "row 2: n_kv_head is 8"),
    ],
)
def test_a_bad_table_is_refused_by_file_and_row(tmp_path, capsys, file, old, new, message):
    path = planted.bring(tmp_path, folder="llama2-7b") / file
    path.write_text(path.read_text().replace(old, new, 1))
    assert cli.main(["predict", "base.yml", "model_name=llama2-7b", f"base_output_directory={tmp_path}"]) == 2
    assert f"{path}, {message}" in capsys.readouterr().err

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from decode_prof import InputError
from decode_prof.config.load import load, to_yaml
from decode_prof.config.schema import KEYS, MODEL_KEYS
from tests.support import ROOT


@pytest.fixture
def saved(tmp_path):
    def save(content, name="config.yml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def test_base_has_every_key_and_leaves_the_model_to_its_preset():
    base = yaml.safe_load((ROOT / "configs/base.yml").read_text())
    assert base.keys() == KEYS.keys()
    assert all(base[key] is None for key in MODEL_KEYS)


def test_precedence(saved, monkeypatch):
    saved("profiler_steps: 1\ninit_weights_seed: 1\nrun_name: parent\nprompt: parent", "parent.yml")
    child = saved("base_config: parent.yml\nprofiler_steps: 2\ninit_weights_seed: 2\nrun_name: file")
    monkeypatch.setenv("M_PROFILER_STEPS", "3")
    monkeypatch.setenv("M_INIT_WEIGHTS_SEED", "3")
    config = load(child, ["profiler_steps=4"])
    assert (config.profiler_steps, config.init_weights_seed, config.run_name, config.prompt) == (4, 3, "file", "parent")
    assert config.profiler == "xplane"


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("prompt=no", "no"),
        ("prompt=007", "007"),
        ("prompt=a: b # c=d ${e} é", "a: b # c=d ${e} é"),
        ("prompt=[INST] hi [/INST]", "[INST] hi [/INST]"),
        ("prompt=[MASK]", "[MASK]"),
        ("prompt={a: b}", "{a: b}"),
        ('prompt=["a, b", c]', ("a, b", "c")),
        ("decode_sampling_temperature=1e-5", 1e-5),
        ("profile_python=True", True),
        ("dtype=bf16", "bfloat16"),
        ("dtype=None", None),
        ("profiler=", ""),
        ("profiler=none", ""),
        ("profiler_host_tracer_level=0", 0),
        ("profiler_advanced_configuration={a: 1, b: true, c: x}", {"a": 1, "b": True, "c": "x"}),
    ],
)
def test_text_is_read_by_its_key(line, value):
    assert getattr(load("base.yml", [line]), line.partition("=")[0]) == value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(saved, encoding):
    config = load(saved("prompt: no\r\nrun_name: café\r\nprofiler:\r\n".encode(encoding)))
    assert (config.prompt, config.run_name, config.profiler) == ("no", "café", "")


@pytest.mark.parametrize(
    ("written", "doubtful"), [("the # of cats", True), ("the  # a note", False), ("'the' # a", False)]
)
def test_a_comment_that_may_be_part_of_the_prompt_is_pointed_out(saved, caplog, written, doubtful):
    assert load(saved(f"prompt: {written}")).prompt == "the"
    assert ("line 1: this prompt ends at the #" in caplog.text) == doubtful


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("profiler_step: 5", "line 1: unknown key 'profiler_step'. Did you mean profiler_steps"),
        ("\nprofiler_steps: five", "line 2: profiler_steps must be a whole number from 1"),
        ("profiler_steps: 0", "profiler_steps must be"),
        ("profiler_steps: 2.5", "profiler_steps must be"),
        ("decode_sampling_temperature: nan", "must be a number above 0"),
        ("dtype: float8", "one of 'bfloat16'"),
        ("prompt: a\nprompt: b", "line 2: prompt is set twice"),
        ("prompt: a\n\trun_name: b", "line 2"),
        ("prompt: a: b", "line 1"),
        ("prompt: Issue #5 is", "line 1: YAML would change this prompt"),
        ("\nprompt: [MASK]", "line 2: YAML would change this prompt"),
        ("prompt: &c and so on", "Put quotes"),
        ("prompt: !important note", "Put quotes"),
        ("prompt:a", "key: value"),
        ("mlp_activations: [[a]]", "flat"),
        ("base_config: config.yml", "line 1: base_config leads in a circle"),
        ("base_config: gone.yml", "gone.yml does not exist"),
        ("max_target_length: 64", "must exceed max_prefill_predict_length"),
        ("skip_first_n_steps_for_profiler: 64", "skips all 64"),
        ("decode_sampling_strategy: topk", "decode_sampling_top_k"),
        ("decode_sampling_strategy: nucleus", "decode_sampling_nucleus_p"),
        ("ici_fsdp_parallelism: 4", "ici_fsdp_parallelism=4 is not supported"),
        ("load_parameters_path: gs://bucket/0/items", "load_parameters_path.* come from model_name"),
        ("megablox: true", "unknown key 'megablox'"),
        ("ici_data_parallelism: 0", "ici_data_parallelism=0"),
        ("ici_data_parallelism: 2\nper_device_batch_size: 1.5", "whole batch"),
        ("coordinator_address: 127.0.0.1:9", "num_processes"),
        ("run_name: ../up", "one folder's name"),
        (b"prompt: caf\xe9 au lait", "not YAML in UTF-8"),
    ],
)
def test_bad_files_name_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        load(saved(content))


@pytest.mark.parametrize("prompt", ["007", "1e5", "a=b, ${x} C# 10:30", "'Q: é #1'  # a comment", '"[MASK]"'])
def test_a_prompt_in_a_file_stays_text(saved, monkeypatch, prompt):
    monkeypatch.setenv("HOME", str(saved(f"prompt: {prompt}\ndtype: BF16 #short\n", "my config.yaml").parent))
    config = load("~/my config.yaml")
    assert (config.prompt, config.dtype) == (prompt.split("  #")[0].strip("'\""), "bfloat16")


def test_a_packaged_config_needs_no_path_and_a_missing_one_says_how_to_start():
    assert load("gpt2") == load("gpt2.yml") == load(ROOT / "configs/gpt2.yml")
    with pytest.raises(InputError, match=r"config\.yml does not exist.*model_name: llama-tiny"):
        load("config.yml")


def test_a_url_s_credentials_are_not_written():
    config = load("base.yml", ["base_output_directory=abfs://me:hunter2@host/runs?sig=hunter2"])
    assert "base_output_directory: abfs://host/runs\n" in to_yaml(config)


def test_a_maxtext_command_line(caplog):
    line = "model_name=llama2-7b per_device_batch_size=1 async_checkpointing=false ici_fsdp_parallelism=1 steps=10 "
    line += "ici_autoregressive_parallelism=1 ici_tensor_parallelism=-1 scan_layers=false weight_dtype=bfloat16"
    assert load("base.yml", line.split()).ici_tensor_parallelism == -1
    assert [record.args for record in caplog.records] == [
        ("async_checkpointing, ici_fsdp_parallelism, steps, ici_autoregressive_parallelism",)
    ]


def test_an_override_needs_an_equals_sign():
    with pytest.raises(InputError, match="key=value"):
        load("base.yml", ["profiler_steps", "5"])


@given(st.one_of(st.text(), st.tuples(st.text(), st.text()), st.sampled_from(["null", "~", "no", "1e3", "a\x85b"])))
def test_a_written_config_reads_back_the_same(tmp_path, prompt):
    config = msgspec.structs.replace(load("base.yml"), prompt=prompt, model_keys={"mlp_activations": ("relu",)})
    (tmp_path / "c.yml").write_text(to_yaml(config), encoding="utf-8")
    assert load(tmp_path / "c.yml") == config


@given(st.sampled_from(sorted(KEYS)), st.text("01-.e[]{},:'\" anulx", max_size=8))
def test_any_override_is_taken_or_refused(key, text):
    try:
        config = load("base.yml", [f"{key}={text}"])
    except InputError as error:
        assert key in str(error)
    else:
        assert config.generate_steps > 0

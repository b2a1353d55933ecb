"""The programs for TPU and CUDA, lowered without the hardware."""

import jax
import pytest
from jax.sharding import AbstractMesh, AxisType

from decode_prof.config.load import load
from decode_prof.engine.programs import Programs
from decode_prof.model.decoder import Decoder
from decode_prof.model.source import resolve
from decode_prof.model.spec import Spec

CASES = {
    "llama3.1-70b": {"scan_layers": True, "use_chunked_prefill": True},
    "gemma2-9b": {"base_num_decoder_layers": 2, "quantization": "int8"},
    "qwen3-30b-a3b": {"base_num_decoder_layers": 1},
    "gpt2-124m": {"base_num_decoder_layers": 1, "quantize_kvcache": True},
}


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("model", CASES)
def test_prefill_and_generate_lower(model, platform):
    keys = {"model_name": model, "dtype": "bfloat16", "weight_dtype": "bfloat16", "per_device_batch_size": 0.125}
    keys |= {"ici_tensor_parallelism": 8, "max_prefill_predict_length": 512, "max_target_length": 1000}
    config = load("base.yml", keys | CASES[model])
    fused = platform == "tpu" and not config.quantize_kvcache
    spec = Spec.of(config, resolve(config).architecture, platform, "flash" if fused else "dot_product")
    programs = Programs(Decoder(spec), AbstractMesh((2, 8), ("data", "tensor"), (AxisType.Auto,) * 2), 2, config)
    prefill = programs.step("prefill", config.prefill_chunks[0], config.use_chunked_prefill)
    for function, arguments in (prefill, programs.step("generate", 1, True)):
        exported = jax.export.export(function, platforms=[platform])(*arguments)
        text = exported.mlir_module()
        assert (exported.nr_devices, "all_reduce" in text, "tpu_custom_call" in text) == (16, True, fused)
        assert "i,io->o" not in text and "ui16" not in text  # the forms that only a CPU needs

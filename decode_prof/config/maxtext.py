"""MaxText's keys that we lack: those that are harmless, and advice for common ones that are not."""

import logging
import re

from decode_prof.config.schema import KEYS
from decode_prof.errors import InputError

# Training, checkpoint writing, logging, and the vision tower, which text never reaches.
IGNORED = re.compile(
    r"enable_dropout|dropout_rate|steps|learning_rate|dataset_type|dataset_path|remat_policy|enable_checkpointing"
    r"|async_checkpointing|checkpoint_period|log_config|enable_tensorboard|hardware|tokenizer_type|logical_axis_rules"
    r"|override_model_config|skip_jax_distributed_system|upload_all_profiler_results|profile_cleanly"
    r"|normalize_embedding_logits|\w+_for_vit|vision_encoder_block|image_placeholder"
)
# Keys that are harmless with the value that describes what we do anyway.
_ONLY = {
    "ici_fsdp_parallelism": "1",
    "ici_autoregressive_parallelism": "1",
    "ici_expert_parallelism": "1",
    "kv_quant_dtype": "int8",
    "use_multimodal": "false",
    "load_parameters_path": "",
    "tokenizer_path": "",
}
_FROM_MODEL_NAME = "Weights and tokenizer come from model_name: give a Hugging Face id or folder, or drop the key."
ADVICE = {
    "load_parameters_path": _FROM_MODEL_NAME,
    "tokenizer_path": _FROM_MODEL_NAME,
    "inference_microbenchmark_prefill_lengths": "Use decode-prof sweep CONFIG max_prefill_predict_length=64,128,256.",
    "inference_microbenchmark_loop_iters": "prefill_repeats and max_target_length set the numbers of steps.",
    "hf_access_token": "Run `hf auth login`, or set HF_TOKEN, so that the token stays out of the run folder.",
}
# MaxText's Gemma 2 files count a local and a global layer as one. By width, the numbers that they give.
_GEMMA2_PAIRS = {2304: 13, 3584: 21, 4608: 23}

_log = logging.getLogger(__name__)


def has_no_effect(key: str, value: object, where: str) -> bool:
    if key in _ONLY and str("" if value is None else value).lower() != _ONLY[key]:
        advice = ADVICE.get(key, f"Only {_ONLY[key]} is.")
        raise InputError(f"{where}: {key}={value} is not supported. {advice}")
    return key in _ONLY or IGNORED.fullmatch(key) is not None


def without_foreign_keys(values: dict[str, object]) -> dict[str, object]:
    if foreign := [key for key in values if key not in KEYS]:
        _log.warning("These MaxText keys have no effect here: %s", ", ".join(foreign))
    values = {key: value for key, value in values.items() if key in KEYS}
    pairs = _GEMMA2_PAIRS.get(values.get("base_emb_dim"))  # type: ignore[call-overload]
    from_maxtext = values.get("decoder_block") == "gemma2" and not values.get("sliding_window_pattern")
    if pairs and from_maxtext and values.get("base_num_decoder_layers") == pairs:
        _log.warning("MaxText counts Gemma 2's layers in pairs, so its %d are run as %d", pairs, 2 * pairs)
        values["base_num_decoder_layers"] = 2 * pairs
    return values

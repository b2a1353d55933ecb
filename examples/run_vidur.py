"""Runs the Vidur simulator (0.0.26 from PyPI) on tables from `decode-prof calibrate`, with no fork and no network.

    python run_vidur.py profiles/compute/DEVICE/MODEL [Vidur's own flags]

Run it in Vidur's environment; it needs nothing of decode_prof. Vidur knows only the models and devices in its source,
and fetches its tables from Hugging Face. This file declares one more of each from the tables' record, and points Vidur
at the dense_* files. Vidur's training and arithmetic stay as they are: docs/simulators.md says what they leave out.
"""

import json
import os
import sys
from dataclasses import field, make_dataclass
from pathlib import Path

NAME = "calibrated"
FOREST = "--random_forrest_execution_time_predictor_config_"


def declare(base, lookup, **values):
    """Vidur finds its configs among the subclasses."""
    fields = [(name, type(value), field(default=value)) for name, value in values.items()]
    return make_dataclass(
        f"Calibrated{base.__name__}", fields, bases=(base,), namespace={lookup: staticmethod(lambda: NAME)}
    )


def declare_all(record):
    from vidur.config.device_sku_config import BaseDeviceSKUConfig
    from vidur.config.model_config import BaseModelConfig
    from vidur.config.node_sku_config import BaseNodeSKUConfig
    from vidur.types import ActivationType, NormType

    model, rates = record["architecture"], (record["peaks"] or {"tflops": {"": float("nan")}})["tflops"]
    gated, wide = len(model["mlp_activations"]) > 1, record["settings"]["weight_dtype"] == "float32"
    return (
        declare(
            BaseModelConfig,
            "get_name",
            num_layers=model["base_num_decoder_layers"],
            num_q_heads=model["base_num_query_heads"],
            num_kv_heads=model["base_num_kv_heads"],
            embedding_dim=model["base_emb_dim"],
            mlp_hidden_dim=(model["num_experts"] > 1 and model["base_moe_mlp_dim"]) or model["base_mlp_dim"],
            max_model_len=model["max_position_embeddings"] or 2**20,
            use_gated_mlp=gated,
            use_bias=model["mlp_bias"],
            use_qkv_bias=model["attention_bias"],
            activation=ActivationType.SILU if gated else ActivationType.GELU,
            norm=NormType.LAYER_NORM if model["decoder_block"] == "gpt2" else NormType.RMS_NORM,
            post_attn_norm=True,
            vocab_size=model["vocab_size"],
        ),
        declare(
            BaseDeviceSKUConfig,
            "get_type",
            fp16_tflops=max(rates.get("bf16", 0), min(rates.values())),
            total_memory_gb=record["memory_bytes"] / 2**30 / (1 + wide),  # Vidur takes every value for 2 bytes
        ),
        declare(BaseNodeSKUConfig, "get_type", num_devices_per_node=record["devices"]),
    )


def defaults(tables, record):
    """A forest cannot extrapolate, so Vidur is limited to the sizes that were measured, and fails beyond them."""
    import pandas as pd

    mlp, attention = (pd.read_csv(tables / name) for name in ("mlp.csv", "attention.csv"))
    context = attention.kv_cache_size + attention.prefill_chunk_size.clip(lower=1)
    chunk, batch = attention.prefill_chunk_size.max(), attention.batch_size.max()
    flags = {
        **{f"--replica_config_{name}": NAME for name in ("model_name", "device", "network_device")},
        "--replica_config_tensor_parallel_size": min(map(int, record["measured"])),
        "--replica_config_num_pipeline_stages": 1,
        "--replica_scheduler_config_type": "sarathi",
        "--sarathi_scheduler_config_chunk_size": min(chunk, 512),
        "--sarathi_scheduler_config_batch_size_cap": min(batch, 128),
        "--fixed_request_length_generator_config_prefill_tokens": min(context.max() // 2, 512),
        "--fixed_request_length_generator_config_decode_tokens": min(context.max() // 4, 128),
        f"{FOREST}prediction_max_tokens_per_request": min(mlp.num_tokens.max(), context.max()),
        f"{FOREST}prediction_max_prefill_chunk_size": chunk,
        f"{FOREST}prediction_max_batch_size": min(batch, 128),
        f"{FOREST}kv_cache_prediction_granularity": 32,
        f"{FOREST}attention_decode_batching_overhead_fraction": 0,  # these two stand for costs that our tables hold
        f"{FOREST}nccl_cpu_launch_overhead_ms": 0,
        f"{FOREST}num_estimators": 100,  # one setting in place of a search over 27
        f"{FOREST}max_depth": 16,
        f"{FOREST}min_samples_split": 2,
        f"{FOREST}k_fold_cv_splits": 2,
        f"{FOREST}num_training_job_threads": 1,
    }
    # Vidur's cache is not keyed by the tables' contents.
    return [
        *(str(word) for flag in flags.items() for word in flag),
        f"{FOREST}no_cache",
        "--no-metrics_config_store_plots",
    ]


def main():
    tables = Path(sys.argv[1] if sys.argv[1:] else "").expanduser().resolve()
    if not (tables / "calibration.json").is_file() or "compute" not in tables.parts:
        sys.exit(f"{tables} is not a folder that decode-prof calibrate wrote.\n\n{__doc__}")
    os.environ.update(WANDB_MODE="disabled", HF_HUB_OFFLINE="1")

    import vidur.main
    from vidur.execution_time_predictor.sklearn_execution_time_predictor import SklearnExecutionTimePredictor

    record = json.loads((tables / "calibration.json").read_bytes())
    device = next(folder for folder in tables.parents if folder.parent.name == "compute")
    network = device.parents[1] / "network" / device.name
    files = *(tables / f"dense_{name}.csv" for name in ("mlp", "attention", "all_reduce")), network / "send_recv.csv"
    declared = declare_all(record)  # noqa: F841  (a class lives only while something refers to it)
    SklearnExecutionTimePredictor._get_input_files = lambda self: tuple(map(str, files))
    SklearnExecutionTimePredictor._load_predictions_from_hf = lambda self: self._predict_from_models(
        self._train_models()
    )
    print("Vidur leaves out the head and the host, and rounds a step's tokens up to a multiple of 8.", file=sys.stderr)
    sys.argv[1:] = defaults(tables, record) + sys.argv[2:]
    vidur.main.main()


if __name__ == "__main__":
    main()

"""The engine's logits for given tokens."""

import jax
import numpy as np

from decode_prof.config.load import load
from decode_prof.engine.build import Plan
from decode_prof.model import weights
from decode_prof.model.cache import Cursor
from decode_prof.model.checkpoint import Checkpoint
from decode_prof.model.source import resolve


def our_logits(keys, sequences, prefill):
    """Pads on the left, prefills the first slots, and feeds the rest one by one: [batch, calls, vocab]."""
    length = max(map(len, sequences))
    sizes = {
        "max_prefill_predict_length": prefill,
        "max_target_length": length,
        "per_device_batch_size": len(sequences),
    }
    config = load("base.yml", keys | sizes)
    source = resolve(config)
    plan = Plan(config, source, [])
    checkpoint = source.checkpoint and Checkpoint(source.checkpoint, source.architecture)
    loaded, cache = (
        weights.load(plan.decoder, plan.mesh, checkpoint, 0),
        jax.tree.map(weights.zeros, plan.programs.cache),
    )
    padding = np.array([length - len(sequence) for sequence in sequences], np.int32)
    tokens = np.array([[0] * pad + sequence for pad, sequence in zip(padding, sequences, strict=True)], np.int32)
    forward, results = jax.jit(plan.programs.logits), []
    for slot in (None, *range(prefill, length)):
        part = tokens[:, :prefill] if slot is None else tokens[:, slot : slot + 1]
        logits, cache = forward(loaded, cache, part, Cursor(None if slot is None else np.int32(slot), padding))
        results.append(logits)
    return np.stack(results, axis=1)

"""One run's figures for a sweep: those of MaxText's microbenchmark, with their spread."""

import statistics

from decode_prof import names
from decode_prof.analysis import steadiness
from decode_prof.analysis.results import Profile
from decode_prof.config.schema import Config
from decode_prof.model.spec import Spec
from decode_prof.timings import footprint, ops
from decode_prof.timings.results import Figures


def of(profile: Profile, config: Config, spec: Spec, run: str) -> Figures:
    """Rates are at the median step."""
    prefill, generate = (profile.phases[phase].usual_steps for phase in (names.PREFILL, names.GENERATE))
    work, model = profile.workload, footprint.Footprint(spec)
    assert prefill and generate and work
    calls, step = footprint.prefill_calls(config), footprint.generate_call(config)
    flops = sum(model.total(call).flops for call in calls)
    inserts = [row for row in profile.layers if row.phase == names.PREFILL and row.scope.endswith(ops.CACHE_UPDATE)]

    def deviation_ms(phase: names.Phase) -> float | None:
        walls = [
            row.wall_us / 1e3 for row in steadiness.usual(profile.steps, phase, profile.device_kind) if row.wall_us
        ]
        return statistics.stdev(walls) if len(walls) > 1 else None

    return Figures(
        status="ok",
        device=profile.device_kind,
        batch=config.batch,
        prompt_length=config.max_prefill_predict_length,
        target_length=config.max_target_length,
        prefill_ms=prefill.median_us / 1e3,
        prefill_min_ms=prefill.min_us / 1e3,
        prefill_max_ms=prefill.max_us / 1e3,
        prefill_std_ms=deviation_ms(names.PREFILL),
        prefill_steps=prefill.steps,
        prefill_tokens_per_s=1e6 * (profile.steps[0].tokens or 0) / prefill.median_us,
        prefill_flops_per_device=round(flops),
        prefill_tflops_per_s_per_device=flops / prefill.median_us / 1e6,
        insert_ms=sum(row.per_step_us for row in inserts) / 1e3 if inserts else None,
        generate_ms=generate.median_us / 1e3,
        generate_min_ms=generate.min_us / 1e3,
        generate_p90_ms=generate.p90_us / 1e3,
        generate_p99_ms=generate.p99_us / 1e3,
        generate_max_ms=generate.max_us / 1e3,
        generate_std_ms=deviation_ms(names.GENERATE),
        generate_steps=generate.steps,
        generate_ms_per_sequence=generate.median_us / 1e3 / config.batch,
        tokens_per_s=1e6 * config.batch / generate.median_us,
        bandwidth_gb_per_s_per_device=model.total(step).bytes / generate.median_us / 1e3,
        parameters=work.parameters,
        weight_bytes=work.weight_bytes,
        cache_bytes=work.cache_bytes,
        prefill_cache_bytes=model.cache_bytes(step.batch, config.max_prefill_predict_length),
        logits_bytes=4 * step.batch * spec.model.vocab_size,
        warnings=" ".join(check.id for check in profile.checks if check.status == "warning"),
        run=run,
    )

"""JAX's profiler options, from the config's keys."""

import jax

from decode_prof.config.schema import Config

_TPU_KEYS = (
    "tpu_trace_mode",
    "tpu_num_chips_to_profile_per_task",
    "tpu_num_sparse_cores_to_trace",
    "tpu_num_sparse_core_tiles_to_trace",
)


def default_options(python: bool) -> jax.profiler.ProfileOptions:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = int(python)
    options.raise_error_on_start_failure = True
    return options


def options_from(config: Config) -> jax.profiler.ProfileOptions:
    options = default_options(config.profile_python)
    options.host_tracer_level = config.profiler_host_tracer_level
    options.enable_hlo_proto = config.profiler_hlo_proto
    tpu = {key: value for key in _TPU_KEYS if (value := getattr(config, key)) is not None}
    options.advanced_configuration = config.profiler_advanced_configuration | tpu
    return options

"""The mesh, the batch and the types that a config asks for."""

import msgspec

from decode_prof.config.schema import Config
from decode_prof.errors import InputError

PREFILL_REPEATS = 5


def check(config: Config) -> None:
    """All that can be checked before the devices are known."""
    data, tensor = config.ici_data_parallelism, config.ici_tensor_parallelism
    if 0 in (data, tensor) or data == tensor == -1:
        raise InputError(f"{_mesh(config)}: each must be 1 or more, and only one may be -1.")
    if -1 not in (data, tensor):
        _batch(config, data, tensor)


def resolved(config: Config, devices: int, on_cpu: bool, several_hosts: bool = False) -> Config:
    """With nothing left to the machine."""
    data, tensor = config.ici_data_parallelism, config.ici_tensor_parallelism
    must_fill = several_hosts or -1 in (data, tensor)
    data, tensor = (devices // tensor, tensor) if data == -1 else (data, devices // data if tensor == -1 else tensor)
    if data * tensor > devices or (must_fill and data * tensor != devices):
        raise InputError(
            f"{_mesh(config)} does not {'fill' if must_fill else 'fit'} the {devices} devices that there are."
        )
    dtype = config.dtype or ("float32" if on_cpu else "bfloat16")
    return msgspec.structs.replace(
        config,
        ici_data_parallelism=data,
        ici_tensor_parallelism=tensor,
        per_device_batch_size=_batch(config, data, tensor) / (data * tensor),
        dtype=dtype,
        weight_dtype=config.weight_dtype or dtype,
        steps_in_flight=config.steps_in_flight or (1 if on_cpu else 2),
        prefill_repeats=config.prefill_repeats or (None if on_cpu else PREFILL_REPEATS),
    )


def _mesh(config: Config) -> str:
    return (
        f"ici_data_parallelism={config.ici_data_parallelism} by ici_tensor_parallelism={config.ici_tensor_parallelism}"
    )


def _batch(config: Config, data: int, tensor: int) -> int:
    prompts, each = len(config.prompts), config.per_device_batch_size
    if each is None:
        return -(-max(prompts, 1) // data) * data
    batch = round(each * data * tensor)
    if not batch or abs(batch / (data * tensor) - each) > 0.005 or batch % data:  # 0.33 on 3 devices is a batch of 1
        raise InputError(
            f"per_device_batch_size ({each:g}) on {data * tensor} devices must give a whole batch "
            f"that ici_data_parallelism ({data}) divides."
        )
    if batch < prompts:
        raise InputError(f"per_device_batch_size ({each:g}) gives a batch of {batch}, too few for {prompts} prompts.")
    return batch

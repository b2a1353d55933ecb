"""Starts JAX as the config says, on one host or several, and builds the mesh."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
import psutil
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import AxisType, Mesh

from decode_prof.config.schema import Config
from decode_prof.errors import InputError, TooLargeError
from decode_prof.model.layout import DATA, TENSOR

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_SAVING = (
    "For weights, use ici_tensor_parallelism, weight_dtype or quantization=int8; for the cache, "
    "per_device_batch_size, max_target_length or quantize_kvcache; for activations, use_chunked_prefill."
)
_MEETINGS = itertools.count()
_MEETING_TIMEOUT_MS = 3_600_000  # saving or uploading a large trace takes many minutes


def start(config: Config) -> None:
    if config.jax_cache_dir:
        jax.config.update("jax_compilation_cache_dir", os.path.expanduser(config.jax_cache_dir))  # noqa: PTH111  (or a URL)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()  # JAX looks for a cache only once, and may have compiled already
    # Otherwise a hit in any compile cache, the environment's too, brings back the scope names of an older program.
    jax.config.update("jax_compilation_cache_include_metadata_in_key", True)
    if config.coordinator_address and not jax.distributed.is_initialized():
        address = None if config.coordinator_address == "auto" else config.coordinator_address
        try:
            jax.distributed.initialize(
                address,
                config.num_processes,
                config.process_id,
                coordinator_bind_address=address,  # JAX would listen on every interface
                cluster_detection_method="deactivate" if address else None,
            )
        except (RuntimeError, ValueError) as error:
            raise InputError(f"coordinator_address={config.coordinator_address}: {error}") from error


def meet() -> None:
    """Waits for the other hosts. JAX's public barrier runs a program on the devices, which a trace would show."""
    if jax.process_count() > 1:
        from jax._src.distributed import global_state

        assert global_state.client
        global_state.client.wait_at_barrier(f"decode_prof {next(_MEETINGS)}", _MEETING_TIMEOUT_MS)


def mesh(data: int, tensor: int) -> Mesh:
    used = jax.devices()[: data * tensor]
    try:
        return jax.make_mesh((data, tensor), (DATA, TENSOR), (AxisType.Auto,) * 2, devices=used)
    except (ValueError, NotImplementedError, AssertionError) as error:
        raise InputError(f"a mesh of {data} by {tensor} does not fit how the devices are wired: {error}") from error


def memory_bytes(mesh: Mesh) -> int:
    """Of one device. Those of a CPU share the host's."""
    own = (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit")
    return int(own or _host_memory() // len(mesh.local_devices))


@contextmanager
def within_memory() -> Iterator[None]:
    """For an allocation that fails although `check_memory` passed."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise TooLargeError(f"out of memory: {str(error).partition(chr(10))[0]} {_SAVING}") from error


def check_memory(mesh: Mesh, weight_bytes: int, cache_bytes: int, scratch_bytes: int = 0) -> None:
    """The sizes are for one device."""
    if weight_bytes + cache_bytes + scratch_bytes > (limit := memory_bytes(mesh)):
        scratch = f" and {scratch_bytes / 1e9:.1f} GB for activations" * bool(scratch_bytes)
        raise TooLargeError(
            f"each device needs {weight_bytes / 1e9:.1f} GB for weights, {cache_bytes / 1e9:.1f} GB for the cache"
            f"{scratch}, but has {limit / 1e9:.1f} GB. {_SAVING}"
        )


def _host_memory() -> int:
    allowed = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else ""
    installed = int(psutil.virtual_memory().total)
    return min(installed, int(allowed)) if allowed.isdigit() else installed

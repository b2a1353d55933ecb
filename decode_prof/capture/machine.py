"""Measures the peaks of the host's processor, which no table can hold."""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from decode_prof.record import Peaks

_LEAST_BYTES, _MOST_BYTES = 192 << 20, 1 << 30
_SIDE = 768  # of a matrix that keeps two cores busy. More cores get more rows
_FRESH_S = 3
_readings: list[tuple[float, float]] = []  # of the bandwidth: when, and GB/s


def peaks() -> Peaks:
    """Each is the best of several tries and ways, since a peak that is too low would put a floor too high.

    A shared machine's bandwidth changes from minute to minute, so a later call measures it again and keeps the best.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    f32, bf16 = _tflops("float32", cores), _tflops("bfloat16", cores)
    if not _readings or time.monotonic() > _readings[-1][0] + _FRESH_S:
        _readings.append((time.monotonic(), round(_bandwidth(cores), 2)))
    return Peaks(max(rate for _, rate in _readings), {"f32": f32, "bf16": max(f32, bf16)}, "measured by this run")


def _best_s(work: Callable[[], object], tries: int) -> float:
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@functools.cache
def _tflops(dtype: str, cores: int) -> float:
    rows = _SIDE * max(cores // 2, 1)
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        left, right = (jax.device_put(np.ones((count, _SIDE), jnp.dtype(dtype))) for count in (rows, _SIDE))
        multiply = jax.jit(functools.partial(jnp.dot, preferred_element_type=jnp.float32))
        seconds = _best_s(lambda: multiply(left, right).block_until_ready(), 6)
    return round(2 * rows * _SIDE**2 / seconds / 1e12, 4)


def _bandwidth(cores: int) -> float:
    """GB/s of reading an array several times the size of the caches, a part on each core."""
    size = min(max(_LEAST_BYTES, 4 * _cache_bytes()), _MOST_BYTES)
    with ThreadPoolExecutor(cores) as pool:
        parts = list(pool.map(lambda _: np.ones((size // cores // 16384, 4096), np.float32), range(cores)))
        vector = np.ones(4096, np.float32)
        ways: tuple[Callable[[], object], ...] = (
            lambda: [part @ vector for part in parts],
            lambda: list(pool.map(np.max, parts)),
        )
        return sum(part.nbytes for part in parts) / min(_best_s(way, 8) for way in ways) / 1e9


def _cache_bytes() -> int:
    with contextlib.suppress(OSError, ValueError):
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index3/size").read_text().strip().removesuffix("K")) << 10
    return 0

"""Measures the host's processor: its peaks, which no table can hold, and its speed at the time of a run."""

import contextlib
import functools
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from decode_prof.record import Peaks, Probe

_LEAST_BYTES, _MOST_BYTES = 192 << 20, 1 << 30
_SIDE = 768  # of a matrix that keeps two cores busy. More cores get more rows
_PROBE_BYTES = 96 << 20
_TICK_S = 0.02  # the error in the kernel's count of the cores' time
_FRESH_S, _SETTLED_S = 3, 30  # how long the first reading serves, and each later one
_readings: list[tuple[float, float]] = []  # of the bandwidth: when, and GB/s


def peaks() -> Peaks:
    """Each is the best of several tries and ways, since a peak that is too low would put a floor too high.

    A shared machine's bandwidth changes from minute to minute, so a later call measures it again and keeps the best.
    """
    cores = _cores()
    f32, bf16 = _tflops("float32", cores), _tflops("bfloat16", cores)
    if not _readings or time.monotonic() > _readings[-1][0] + (_SETTLED_S if _readings[1:] else _FRESH_S):
        _readings.append((time.monotonic(), round(_bandwidth(cores), 2)))
    return Peaks(max(rate for _, rate in _readings), {"f32": f32, "bf16": max(f32, bf16)}, "measured by this run")


class SpeedProbe:
    """Unlike a peak, this takes the usual try and not the best, so that it feels what the steps felt."""

    def __init__(self) -> None:
        self._readings = [_reading()]
        self._started = time.perf_counter(), _others_s()

    def finish(self) -> Probe:
        passed_s, others_s = time.perf_counter() - self._started[0], _others_s() - self._started[1]
        memory_ns, compute_ns = map(list, zip(*self._readings, _reading(), strict=True))
        share = (others_s - _TICK_S) / passed_s / (os.cpu_count() or 1)
        return Probe(memory_ns, compute_ns, round(min(max(share, 0), 1), 3))


def _others_s() -> float:
    times = psutil.cpu_times()
    return (
        float(times.user + times.system + sum(getattr(times, name, 0) for name in ("nice", "steal")))
        - time.process_time()
    )


def _reading() -> tuple[int, int]:
    with ThreadPoolExecutor(cores := _cores()) as pool:
        large = list(pool.map(lambda _: np.ones(_PROBE_BYTES // 4 // cores, np.float32), range(cores)))
        small = [np.ones(1 << 17)] * cores
        memory_s, compute_s = (
            statistics.median(_times_s(lambda: list(pool.map(task, parts)), 7))  # noqa: B023
            for task, parts in ((np.max, large), (np.sin, small))
        )
    return round(1e9 * memory_s), round(1e9 * compute_s)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _times_s(work: Callable[[], object], tries: int) -> list[float]:
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return times


@functools.cache
def _tflops(dtype: str, cores: int) -> float:
    rows = _SIDE * max(cores // 2, 1)
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        left, right = (jax.device_put(np.ones((count, _SIDE), jnp.dtype(dtype))) for count in (rows, _SIDE))
        multiply = jax.jit(functools.partial(jnp.dot, preferred_element_type=jnp.float32))
        seconds = min(_times_s(lambda: multiply(left, right).block_until_ready(), 6))
    return round(2 * rows * _SIDE**2 / seconds / 1e12, 4)


def _bandwidth(cores: int) -> float:
    """GB/s of reading an array several times the size of the caches, a part on each core."""
    size = min(max(_LEAST_BYTES, 4 * cache_bytes()), _MOST_BYTES)
    with ThreadPoolExecutor(cores) as pool:
        parts = list(pool.map(lambda _: np.ones((size // cores // 16384, 4096), np.float32), range(cores)))
        vector = np.ones(4096, np.float32)
        ways: tuple[Callable[[], object], ...] = (
            lambda: [part @ vector for part in parts],
            lambda: list(pool.map(np.max, parts)),
        )
        return sum(part.nbytes for part in parts) / min(min(_times_s(way, 8)) for way in ways) / 1e9


def cache_bytes() -> int:
    with contextlib.suppress(OSError, ValueError):
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index3/size").read_text().strip().removesuffix("K")) << 10
    return 0

"""What a run records about the software and the devices."""

import os
import platform
from importlib import metadata

import jax

from decode_prof.record import Device

_PACKAGES = ("decode-prof", "jax", "jaxlib", "flax", "libtpu")
_FLAGS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")  # named one by one, since the environment also holds secrets


def versions() -> dict[str, str]:
    found = {name: package.version for name in _PACKAGES for package in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **found}


def flags() -> dict[str, str]:
    return {name: os.environ.get(name, "") for name in _FLAGS}


def devices() -> list[Device]:
    return [
        Device(device.id, device.platform, device.device_kind, (device.memory_stats() or {}).get("peak_bytes_in_use"))
        for device in jax.local_devices()
    ]

"""What a run records about the software and the devices."""

import os
import platform
from importlib import metadata

import jax

from decode_prof import peaks
from decode_prof.capture import machine
from decode_prof.record import FLAGS, STALE_NAMES, Device, Peaks
from decode_prof.version import __version__

_PACKAGES = ("jax", "jaxlib", "flax", "libtpu")


def versions() -> dict[str, str]:
    found = {name: package.version for name in _PACKAGES for package in metadata.distributions(name=name)}
    return {"python": platform.python_version(), "decode-prof": __version__, **found}


def flags() -> dict[str, str]:
    settings = jax.config.values
    stale = settings["jax_compilation_cache_dir"] and not settings["jax_compilation_cache_include_metadata_in_key"]
    return {name: os.environ.get(name, "") for name in FLAGS} | ({STALE_NAMES: "true"} if stale else {})


def device_peaks(table: dict[str, Peaks]) -> Peaks | None:
    """From the user's table, or else from the packaged one or a measurement."""
    device = jax.local_devices()[0]
    own = peaks.look_up(table, device.device_kind)
    return own or (machine.peaks() if device.platform == "cpu" else peaks.packaged(device.device_kind))


def devices(limits: Peaks | None) -> list[Device]:
    return [
        Device(each.id, each.platform, each.device_kind, (each.memory_stats() or {}).get("peak_bytes_in_use"), limits)
        for each in jax.local_devices()
    ]

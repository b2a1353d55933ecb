"""What records the device during a window: JAX's profiler, or Nsight Systems."""

import contextlib
import ctypes
import socket
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import jax
from jax._src import profiler as jax_profiler

from decode_prof import names, run_folder
from decode_prof.errors import CaptureError, InputError

_CUDA_RUNTIMES = ("libcudart.so.13", "libcudart.so.12", "libcudart.so")
_SEPARATORS = str.maketrans("#,=", "_;:")  # of the arguments in an annotation's text


class Tracer(Protocol):
    saves: bool  # whether it leaves a capture in the run folder

    def start(self, capture: Path) -> None: ...
    def stop(self, capture: Path) -> None: ...
    def mark(self, name: str, details: dict[str, Any]) -> AbstractContextManager[Any]: ...


def _jax_session() -> Any:
    state = vars(jax_profiler._profile_state)
    return state.get("profile_session") or getattr(state.get("session"), "_raw_session", None)  # the second from 0.12.2


def jax_is_tracing() -> bool:
    return _jax_session() is not None


class Xplane:
    saves = True

    def __init__(self, options: jax.profiler.ProfileOptions, rank: int | None) -> None:
        """`rank` is given if there are several, since processes on one machine share its name."""
        self._options = options
        self._file = run_folder.trace_name(socket.gethostname(), rank)

    def start(self, capture: Path) -> None:
        run_folder.ensure_writable(capture.parent)
        try:
            jax.profiler.start_trace(capture.parents[2], profiler_options=self._options)
        except RuntimeError as error:
            raise CaptureError(f"JAX could not start the trace: {error}") from error

    def stop(self, capture: Path) -> None:
        """Not through `stop_trace`, which spends most of its time on a JSON copy, and wedges JAX if a write fails."""
        with jax_profiler._profile_state.lock:
            if (session := _jax_session()) is None:
                raise CaptureError("other code called jax.profiler.stop_trace inside the window, which ended it.")
            try:
                content = session.stop()
            except RuntimeError as error:
                raise CaptureError(f"JAX could not end the trace: {error}") from error
            finally:
                jax_profiler._profile_state.reset()
        if not content:
            raise CaptureError("the trace is empty, as happens when it passes protobuf's 2 GB. Trace fewer steps.")
        try:
            run_folder.write_file(capture / self._file, content)
        finally:
            with contextlib.suppress(OSError):
                capture.rmdir()  # if it is empty, TensorBoard would still list it

    def mark(self, name: str, details: dict[str, Any]) -> AbstractContextManager[Any]:
        safe = {
            key: value if isinstance(value, int) else str(value).translate(_SEPARATORS)
            for key, value in details.items()
        }
        annotation = jax.profiler.StepTraceAnnotation if "step_num" in details else jax.profiler.TraceAnnotation
        return annotation(name, **safe)


class Nsys:
    """For `nsys profile --capture-range=cudaProfilerApi`, which writes its own report."""

    saves = False

    def __init__(self) -> None:
        if names.platform(jax.local_devices()[0]) != "cuda":
            raise InputError(f"profiler=nsys needs CUDA, and JAX runs on {jax.default_backend()}. Use profiler=xplane.")
        try:
            import nvtx
        except ImportError as error:
            raise InputError("profiler=nsys needs NVTX: pip install nvtx") from error
        self._nvtx, self._runtime = nvtx, _cuda_runtime()

    def start(self, capture: Path) -> None:
        self._call("cudaProfilerStart")

    def stop(self, capture: Path) -> None:
        self._call("cudaProfilerStop")

    def mark(self, name: str, details: dict[str, Any]) -> AbstractContextManager[Any]:
        annotation: AbstractContextManager[Any] = self._nvtx.annotate(name)
        return annotation

    def _call(self, function: str) -> None:
        if status := getattr(self._runtime, function)():
            raise CaptureError(f"{function} failed with CUDA error {status}.")


def choose(name: str, options: jax.profiler.ProfileOptions, rank: int | None) -> Tracer | None:
    return Xplane(options, rank) if name == "xplane" else Nsys() if name == "nsys" else None


def _cuda_runtime() -> ctypes.CDLL:
    """JAX has loaded one of these already."""
    for name in _CUDA_RUNTIMES:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    raise InputError("profiler=nsys needs the CUDA runtime, and libcudart.so could not be loaded.")

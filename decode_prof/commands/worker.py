"""Runs configs one after another in a second process, which keeps weights and programs, and may be killed."""

import gc
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO

import msgspec

from decode_prof.config.schema import Config
from decode_prof.errors import DecodeProfError, TooLargeError
from decode_prof.timings.results import Figures

_SAVING_S = 60  # for an interrupted run to save what it has


def python(module: str, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that run one of this installation's modules, and none from the working folder."""
    return [sys.executable, "-P", "-m", module, *arguments], os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}


def device_kind() -> str:
    """Of this machine, from a process that lets go of the device again. Empty if JAX cannot start."""
    command = [sys.executable, "-P", "-c", "import jax; print(jax.local_devices()[0].device_kind)"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.strip().rpartition("\n")[2]


class Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, config: Config) -> Figures:
        if self._process is None:
            command, environment = python(__name__)
            # In a session of its own, so that it gets a Ctrl-C once, from `close`.
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
            )
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode(config) + b"\n")
            self._process.stdin.flush()
        if answer := self._process.stdout.readline():
            return msgspec.json.decode(answer, type=Figures)
        status = self.close()
        if status == -signal.SIGKILL:
            return Figures(status="out_of_memory", error="the process was killed, as happens when memory runs out.")
        return Figures(status="failed", error=f"the process crashed, with status {status}.")

    def close(self, interrupt: bool = False) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        try:
            if interrupt:
                process.send_signal(signal.SIGINT)
            process.communicate(timeout=_SAVING_S)
        except subprocess.TimeoutExpired:
            pass
        finally:
            process.kill()
        return process.wait()


def _serve(answers: IO[bytes]) -> None:
    from decode_prof.commands import job
    from decode_prof.engine.devices import within_memory
    from decode_prof.engine.kept import Kept
    from decode_prof.timings import figures

    kept = Kept()

    def point(config: Config) -> Figures:
        try:
            with within_memory():
                run, plan = job.execute(config, (), kept)
        except Exception as error:
            text = str(error) if isinstance(error, DecodeProfError) else f"{type(error).__name__}: {error}"
            return Figures(status="out_of_memory" if isinstance(error, TooLargeError) else "failed", error=text)
        assert run.profile
        return figures.of(run.profile, plan.config, plan.decoder.spec, str(run.folder))

    for line in sys.stdin.buffer:
        answers.write(msgspec.json.encode(point(msgspec.json.decode(line, type=Config))) + b"\n")
        answers.flush()
        gc.collect()  # so that its cache is free before the next is made


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError), os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # what a library prints is no answer
        _serve(pipe)

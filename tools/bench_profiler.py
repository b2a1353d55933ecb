"""Times the profiler's own cost against its targets. The settings take turns within one run.

python tools/bench_profiler.py [spans] [memory] [steps] [closing]
"""

import contextlib
import json
import logging
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import psutil

from decode_prof import trace_scope
from decode_prof.capture import options, tracers
from decode_prof.capture.profiler import LoopProfiler, Setup
from decode_prof.config.load import load
from decode_prof.engine.build import Plan
from decode_prof.model.source import resolve
from decode_prof.record import Window


def profiler(scratch, steps=0):
    """`Profiler` without its post-processing, which comes after all that is timed here."""
    tracer = tracers.Xplane(options.default_options(python=False), None)
    return LoopProfiler(lambda: Setup(Path(tempfile.mkdtemp(dir=scratch)), Window(steps), tracer))


def each_ns(loop, count=100_000):
    start = time.perf_counter_ns()
    loop(range(count))
    return (time.perf_counter_ns() - start) / count


@contextlib.contextmanager
def empty():
    yield


def empty_blocks(turns):
    for _ in turns:
        with empty():
            pass


def span_blocks(turns):
    for _ in turns:
        with trace_scope("engine.step", "compute"):
            pass


def spans_with_arguments(turns):
    for turn in turns:
        with trace_scope("engine.step", "compute", request=turn):
            pass


def dumped_events(turns):
    lock = threading.Lock()
    for _ in turns:
        where = {"ts": time.perf_counter_ns() // 1000, "dur": 12, "pid": 1, "tid": threading.get_ident()}
        with lock:
            json.dumps({"name": "engine.step", "cat": "compute", "ph": "X", **where})


def spans(scratch):
    turns = []
    for _ in range(9):
        turn = [each_ns(empty_blocks), each_ns(span_blocks), each_ns(dumped_events)]
        with profiler(scratch):
            turns.append([*turn, each_ns(span_blocks), each_ns(spans_with_arguments)])
    block, off, dumped, recorded, with_arguments = map(statistics.median, zip(*turns, strict=True))
    print(f"A span, off:              {off:5.0f} ns, {off / block:.2f} of an empty contextmanager block (target 0.33)")
    print(f"Recorded, with its write: {recorded:5.0f} ns, {recorded / dumped:.2f} of a locked json.dumps (target 0.25)")
    print(f"The same, with arguments: {with_arguments:5.0f} ns, {with_arguments / dumped:.2f}")


def memory(scratch):
    with profiler(scratch):
        sizes = []
        for _ in range(10):
            spans_with_arguments(range(100_000))
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    print(f"Memory from 100,000 spans to a million: {sizes[-1] - sizes[0]:+.1f} MB")


def steps(scratch, count=10, rounds=60):
    config = load("base.yml", ["model_name=gpt2-124m"])
    engine = Plan(config, resolve(config), []).engine()

    def step_ms(marker, wait):
        """With `wait`, each step is timed. Without, the host runs ahead and the loop is timed as a whole."""
        engine.prefill().block_until_ready()
        stamps = []
        for _ in range(count + 1):  # the first opens the window, which a later step would close
            with marker() as step:
                token = step.result(engine.generate()) if step else engine.generate()
                if wait or not stamps:
                    token.block_until_ready()
            stamps.append(time.perf_counter())
        token.block_until_ready()
        return 1e3 * (time.perf_counter() - stamps[0]) / count

    def marked(window, wait):
        with profiler(scratch, window) as running:
            return step_ms(running.generate, wait)

    for wait in (True, False):
        settings = [lambda: step_ms(contextlib.nullcontext, wait), lambda: marked(0, wait), lambda: marked(99, wait)]  # noqa: B023
        turns = []
        for turn in range(rounds):
            times = {index % 3: settings[index % 3]() for index in range(turn, turn + 3)}
            turns.append((times[0], times[1] / times[0], times[2] / times[0]))
        bare, outside, inside = map(statistics.median, zip(*turns, strict=True))
        loop = "waiting for each step" if wait else "running ahead"
        print(f"GPT-2, {loop}: {bare:.2f} ms; outside {outside - 1:+.1%} (target 1%), inside {inside - 1:+.1%} (5%)")


def closing(scratch):
    tiny = jax.jit(lambda x: jax.lax.fori_loop(0, 1000, lambda _, x: jnp.tanh(x @ x), x))
    x = tiny(jnp.eye(64)).block_until_ready()

    def work():
        for _ in range(170):
            tiny(x).block_until_ready()

    turns = []
    for _ in range(3):
        jax.profiler.start_trace(
            folder := tempfile.mkdtemp(dir=scratch), profiler_options=options.default_options(False)
        )
        work()
        start = time.perf_counter()
        jax.profiler.stop_trace()
        theirs = time.perf_counter() - start
        with profiler(scratch, 1) as running:
            with running.generate():
                work()
                start = time.perf_counter()
            turns.append((theirs, time.perf_counter() - start))
    planes = jax.profiler.ProfileData.from_file(str(next(Path(folder).glob("**/*.xplane.pb")))).planes
    events = sum(1 for plane in planes for line in plane.lines for _ in line.events)
    theirs, ours = map(statistics.median, zip(*turns, strict=True))
    print(f"Closing a window of {events:,} events: {ours:.2f} s, {ours / theirs:.2f} of stop_trace (target 0.5)")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {"spans": spans, "memory": memory, "steps": steps, "closing": closing}
    if set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        for name in sys.argv[1:] or parts:
            parts[name](temporary)

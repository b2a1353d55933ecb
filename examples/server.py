"""An asyncio server with continuous batching and a weight update. Its clients are tasks in the same process.

python examples/server.py [RUN_FOLDER]
"""

import asyncio
import sys
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

import decode_prof
from decode_prof import atrace_scope, instant, trace_perf, trace_scope

WIDTH, VOCAB, PROMPT, BUCKETS = 384, 512, 16, (2, 4, 8)


@jax.jit
def advance(weights, state, tokens):
    with jax.named_scope("embed"):
        state += weights["embed"][tokens].mean(1)
    for index, matrix in enumerate(weights["layers"]):
        with jax.named_scope(f"layer_{index}"):
            state = jnp.tanh(state @ matrix)
    with jax.named_scope("head"):
        return state, (state @ weights["embed"].T).argmax(-1)


@trace_perf("weights.read", "io")
def read_weights(version):
    random = np.random.default_rng(version)
    embed, *layers = (random.standard_normal((rows, WIDTH), np.float32) / 20 for rows in (VOCAB, *[WIDTH] * 3))
    return {"embed": embed, "layers": layers}


@dataclass
class Request:
    id: int
    prompt: np.ndarray
    length: int
    tokens: list = field(default_factory=list)
    state: np.ndarray | None = None
    done: asyncio.Event = field(default_factory=asyncio.Event)


class Server:
    def __init__(self):
        self.weights, self.waiting, self.running = jax.device_put(read_weights(0)), [], []
        for rows, length in [(1, PROMPT), *((bucket, 1) for bucket in BUCKETS)]:
            advance(self.weights, np.zeros((rows, WIDTH), np.float32), np.zeros((rows, length), np.int32))

    async def handle(self, number):
        await asyncio.sleep(0.002 * number)
        async with atrace_scope("request", "server", request=number):
            with trace_scope("tokenize", "compute"):  # which inherits the request's number
                request = Request(number, np.arange(number, number + PROMPT, dtype=np.int32), 20 + number % 7)
            self.waiting.append(request)
            await request.done.wait()
            instant("finished", tokens=len(request.tokens))

    @trace_perf("weights.update", "io")
    async def update_weights(self, version):
        fresh = await asyncio.to_thread(read_weights, version)
        with trace_scope("weights.place", "comm"):
            self.weights = jax.block_until_ready(jax.device_put(fresh))

    async def serve(self, profiler):
        while True:
            await asyncio.sleep(0)  # never inside a step, where another task's work would count as the step's
            if self.waiting and len(self.running) < max(BUCKETS):
                self.prefill(profiler, self.waiting.pop(0))
            elif self.running:
                self.generate(profiler)

    def prefill(self, profiler, request):
        with profiler.prefill(batch=1, tokens=PROMPT, request=request.id) as step:
            outputs = step.result(advance(self.weights, np.zeros((1, WIDTH), np.float32), request.prompt[None]))
        self.running.append(request)
        self.deliver([request], outputs)

    def generate(self, profiler):
        with trace_scope("schedule", "scheduler"):
            batch = list(self.running)
            bucket = next(size for size in BUCKETS if size >= len(batch))
            padded = batch + batch[:1] * (bucket - len(batch))
            inputs = (
                np.stack([each.state for each in padded]),
                np.array([each.tokens[-1:] for each in padded], np.int32),
            )
        with (
            profiler.generate(tokens=len(batch)) as step,
            step.launch("advance", inputs, batch=len(batch), padded_batch=bucket),
        ):
            outputs = step.result(advance(self.weights, *inputs))
        self.deliver(batch, outputs)

    @trace_perf("deliver", "server")
    def deliver(self, batch, outputs):
        for request, state, token in zip(batch, *jax.device_get(outputs), strict=False):
            request.state = state
            request.tokens.append(token)
            if len(request.tokens) == request.length:
                self.running.remove(request)
                request.done.set()


async def main(folder="profiles/server"):
    server = Server()
    with decode_prof.Profiler(folder, steps=0, background=True) as profiler:  # no window until one is asked for
        serving = asyncio.create_task(server.serve(profiler))
        await asyncio.gather(*map(server.handle, range(8)))
        profiler.request(10)  # as an admin endpoint or a signal handler would
        await asyncio.gather(server.update_weights(1), *map(server.handle, range(8, 24)))
        serving.cancel()
    profiler.wait()
    print(f"Open {profiler.folder / 'report.html'}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

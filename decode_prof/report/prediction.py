"""A prediction as lines for a terminal."""

import statistics
from collections.abc import Iterator

from decode_prof import names
from decode_prof.report.columns import Line, aligned
from decode_prof.timings.results import Prediction, Trial
from decode_prof.units import amount, milliseconds


def lines(result: Prediction, width: int) -> Iterator[Line]:
    memory, mesh = result.memory, f", mesh {result.data_parallelism} data x {result.tensor_parallelism} tensor"
    title = f"{result.model} on {result.device}: {result.dtype}, batch {result.batch}"
    title += mesh * (result.data_parallelism * result.tensor_parallelism > 1)
    yield Line(f"{title}, {result.prompt_length} of {result.target_length} tokens in the prompt", "bold")
    yield Line(f"  prefill  {milliseconds(result.prefill_ms)} ({result.prefill_method})")
    rate = f"{result.tokens_per_s:,.0f} tokens/s"
    yield Line(f"  generate {milliseconds(result.generate_ms)} a step ({result.generate_method}), {rate}")
    weights, cache, rest = (amount(n, "B") for n in (memory.weight_bytes, memory.cache_bytes, memory.activation_bytes))
    yield Line(f"  memory   {weights} of weights, {cache} of cache and about {rest} of activations, on each device")
    yield Line("")
    yield from _breakdown(result, width)
    if result.trials:
        yield Line("")
        yield from _trials(result.trials, width)
    yield Line("")
    if result.tables:
        yield Line(f"Tables: {result.tables}")
    yield from (Line(f"Note: {note}", "yellow") for note in result.notes)


def _breakdown(result: Prediction, width: int) -> Iterator[Line]:
    before, after = ([part for part in result.layers if part.phase == each] for each in (names.PREFILL, names.GENERATE))
    rows = []
    for prefill, generate in zip(before, after, strict=True):
        if prefill.ms or generate.ms:
            cells = [prefill.scope]
            for part, total_ms in ((prefill, result.prefill_ms), (generate, result.generate_ms)):
                cells += milliseconds(part.ms), f"{100 * part.ms / (total_ms or 1):.1f}"
            methods = dict.fromkeys((prefill.method, generate.method))
            rows.append(((*cells, "" if set(methods) == {result.method} else ", ".join(methods)), ""))
    return aligned(
        (f"module (* is all {max(part.layers for part in before)} layers)", "prefill", "%", "generate", "%", "from"),
        rows,
        width,
    )


def _trials(trials: list[Trial], width: int) -> Iterator[Line]:
    rows = [
        (
            (
                f"{each.phase}, batch {each.batch}, {each.prompt_length} of {each.target_length} tokens",
                milliseconds(each.predicted_ms),
                milliseconds(each.measured_ms),
                f"{each.error_percent:+.1f}%",
            ),
            "",
        )
        for each in trials
    ]
    yield from aligned(("real run", "predicted", "measured", "error"), rows, width)
    errors = [abs(each.error_percent) for each in trials]
    yield Line(f"The median error is {statistics.median(errors):.1f}%, and the worst {max(errors):.1f}%.", "bold")

"""The JSON of vLLM's layerwise profiler, which its table and plot scripts read."""

import msgspec

from decode_prof import names
from decode_prof.analysis.results import Profile
from decode_prof.names import Phase
from decode_prof.report import tree

_Json = dict[str, object]


def export(profile: Profile) -> bytes:
    """The scripts want `context` first, one prefill, and entries with exactly these fields."""
    breakdowns, work = profile.breakdowns, profile.workload
    decodes = [
        (phase, index)
        for phase in (names.GENERATE, names.MIXED)
        if phase in breakdowns
        for index in range(len(breakdowns[phase].steps))
    ]
    prefill = breakdowns[names.PREFILL].steps[0] if names.PREFILL in breakdowns else None
    batch = next((step.batch for step in profile.steps if step.batch), None)
    context = {
        "python_version": None,
        "torch_version": None,
        "torch_cuda_version": None,
        "cuda_devices": profile.device_kind,
        "engine_args": {
            "model": work.model if work else "unknown",
            "tensor_parallel_size": work.tensor_parallelism if work else profile.device_count,
        },
        "prompt_len": prefill.tokens // prefill.batch if prefill and prefill.tokens and prefill.batch else None,
        "batch_size": batch,
        "num_steps": bool(prefill) + len(decodes),
        "output_len": bool(prefill) + len(decodes),
        "complete_num_requests_per_step": None,
        "save_chrome_traces_folder": None,
    }
    document: _Json = {"context": context}
    if prefill:
        document["prefill"] = _step(profile, names.PREFILL, 0)
    document |= {f"decode_{number}": _step(profile, *step) for number, step in enumerate(decodes, 1)}
    return msgspec.json.encode(document) + b"\n"


def _step(profile: Profile, phase: Phase, index: int) -> _Json:
    step = profile.breakdowns[phase].steps[index]
    running = None if phase == names.PREFILL else step.batch
    stats: _Json = {
        "metadata": {"num_running_seqs": running, "phase": phase, "step": step.step, "wall_us": step.wall_us}
    }
    for key, fold in (("summary_stats", True), ("model_stats", False)):
        root = tree.build(profile, phase, fold=fold, step=index)
        stats[key] = _children(root, sum(node.time_us for node in root.children.values() if node.calls), fold)
    return stats


def _children(parent: tree.Node, busy_us: float, summary: bool) -> list[_Json]:
    """As in vLLM, percentages are of the ops' time, and idle time has no row."""
    return [
        {"entry": _entry(node, busy_us, summary), "children": _children(node, busy_us, summary)}
        for node in parent.children.values()
        if node.calls
    ]


def _entry(node: tree.Node, busy_us: float, summary: bool) -> _Json:
    name = f"{node.name}({node.weights})" if node.weights else node.name
    times = {"cuda_time_us": round(node.time_us, 6), "pct_cuda_time": 100 * node.time_us / busy_us if busy_us else 0.0}
    if summary:
        return {"name": name, **times, "invocations": len(node.rows) or max(round(node.calls), 1)}
    return {"name": name, "cpu_time_us": 0.0, **times, "trace": node.op.source if node.op else ""}

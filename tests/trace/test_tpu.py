"""Built TPU traces, for what no recording has: markers, loops, SparseCores and several hosts."""

import pytest

import decode_prof
from tests.built import US, Event, Plane, our_rows, save, save_json, tpu_op, xprof_rows
from tests.support import by, check_ids


def chip(ops, runs, number=0, **lines):
    modules = [Event(name, start, length, {"run_id": run}) for name, start, length, run in runs]
    return Plane(f"/device:TPU:{number}", {"XLA Modules": modules, "XLA Ops": ops, **lines})


def test_loops_have_self_time_as_in_xprof(tmp_path):
    ops = [tpu_op("while.1", 0, 100, "while"), tpu_op("conditional.2", 5, 60, "conditional")]
    ops += [tpu_op("fusion.3", start, 20, scope="while/body/mlp") for start in (10, 40, 70)]
    lines = {"Steps": [Event("0", 0, 100)], "XLA TraceMe": [Event("barrier-cores", 0, 90)]}
    path = save(tmp_path / "h.xplane.pb", chip(ops, [("jit_f(7)", 0, 100, 1)], **lines))
    profile = decode_prof.analyze(path)
    assert our_rows(profile) == xprof_rows(path)
    assert {op.op: op.per_step_us for op in profile.ops} == {"while.1": 20, "conditional.2": 20, "fusion.3": 60}
    assert by(profile.layers, "scope")["mlp"].percent == 60


def test_the_device_clock_counts(tmp_path):
    op = tpu_op("fusion", 10, 0, program=2**64 - 5)
    op.stats = {"device_offset_ps": 500 * US, "device_duration_ps": 7 * US}
    path = save(tmp_path / "h.xplane.pb", chip([op], [(f"jit_f({2**64 - 5})", 0, 100, 1)]))
    assert our_rows(decode_prof.analyze(path)) == xprof_rows(path) == {(str(2**64 - 5), "fusion"): (1, 7, 7)}


def test_an_async_pair_costs_only_what_the_core_waits(tmp_path):
    start = tpu_op("all-gather-start", 0, 1, "all-gather-start", bytes_accessed=800, model_flops=0)
    done = tpu_op("all-gather-done", 71, 29, "all-gather-done", bytes_accessed=800, model_flops=0)
    product = tpu_op("fusion", 1, 70, "convolution fusion", bytes_accessed=5, model_flops=9)
    lines = {"Async XLA Ops": [Event(start.name, 0, 100, {}, start.shared, start.display)]}
    profile = decode_prof.analyze(
        save(tmp_path / "t", chip([start, product, done], [("jit_f(7)", 0, 100, 1)], **lines))
    )
    assert [(step.wall_us, step.busy_us, step.exposed_comm_us) for step in profile.steps] == [(100, 100, 30)]
    assert (by(profile.layers, "scope")["[unattributed]"].bytes, by(profile.ops, "op")["fusion"].category) == (
        805,
        "matmul",
    )


def test_a_sparse_core_is_part_of_its_chip(tmp_path):
    sparse = Plane("/device:TPU:0 SparseCore 0", {"Sparse Core Ops": [tpu_op("gather.1", 40, 60)]})
    profile = decode_prof.analyze(
        save(tmp_path / "t", sparse, chip([tpu_op("fusion", 0, 70)], [("jit_f(7)", 0, 100, 1)]))
    )
    assert {op.op: (op.self_us, op.per_step_us) for op in profile.ops} == {"fusion": (70, 70), "gather.1": (60, 30)}
    assert [row.device for row in profile.devices] == ["TPU:0"]


def decode_loop(work=(100, 100), calls=True, enqueues=True):
    """One program serves a warm-up, a prefill and two generate steps, which all run after the host has moved on."""
    python, worker = [], []
    for turn, name in enumerate(["warmup", "prefill", "generate", "generate"]):
        python.append(Event(name, 10 * turn, 8))
        python += [Event("PjitFunction(f)", 10 * turn + 1, 5)] * 2 * calls
        python.append(Event("Execute", 10 * turn + 2, 1, {"_pt": 7, "_p": turn}))
        worker.append(Event("Issue", 50 + 10 * turn, 5, {"_ct": 7, "_c": turn}))
        for device in range(len(work) * enqueues):  # a run id counts on its own device
            worker.append(
                Event("DoEnqueueProgram", 51 + 10 * turn, 1, {"run_id": turn + device, "device_ordinal": device})
            )
    chips = []
    for device, busy in enumerate(work):
        starts = [1000 + 200 * turn for turn in range(4)]
        ops = [tpu_op("fusion", start, busy) for start in starts]
        ops += [tpu_op("all-reduce", start + busy, 200 - busy, "all-reduce") for start in starts]
        runs = [("jit_f(7)", start, 199, turn + device) for turn, start in enumerate(starts)]
        chips.append(chip(sorted(ops, key=lambda op: op.start), runs, device))
    return *chips, Plane("/host:CPU", {"python": python, "worker": worker})


@pytest.mark.parametrize("write", [save, save_json])
def test_phases_follow_the_launch(tmp_path, write):
    profile = decode_prof.analyze(write(tmp_path / "trace", *decode_loop()))
    assert {op.phase: op.count for op in profile.ops if op.op == "fusion"} == {"other": 2, "prefill": 2, "generate": 4}
    assert [(step.phase, step.wall_us) for step in profile.steps] == [("prefill", 200), *[("generate", 200)] * 2]
    assert check_ids(profile) == {"coverage"}  # these ops have no scopes


def test_order_alone_links_runs_to_markers(tmp_path):
    runs = [("jit_p(1)", 100, 9, 1), ("jit_g(2)", 110, 9, 2), ("jit_g(2)", 120, 9, 3)]
    ops = [tpu_op("fusion", start, 9, program=int(name[-2])) for name, start, _, _ in runs]
    host = Plane(
        "/host:CPU", {"python": [Event(name, i, 0.5) for i, name in enumerate(["prefill", "generate", "generate"])]}
    )
    profile = decode_prof.analyze(save(tmp_path / "t", chip(ops, runs), host))
    assert [(op.phase, op.program, op.count) for op in profile.ops] == [
        ("prefill", "jit_p", 1),
        ("generate", "jit_g", 2),
    ]


def test_the_straggler_among_hosts(tmp_path):
    save(tmp_path / "plugins/profile/s/a.xplane.pb", *decode_loop((100, 110)))
    save(tmp_path / "plugins/profile/s/b.xplane.pb", *decode_loop((190, 100)))
    profile = decode_prof.analyze(tmp_path)
    summary = profile.phases["generate"]
    assert (summary.wall_us, summary.busy_us, summary.exposed_comm_us) == (200, 200, 75)
    assert (summary.device_skew_us, summary.host_skew_us) == (90, 80)
    slowest = max((row for row in profile.devices if row.phase == "generate"), key=lambda row: row.work_us)
    assert (slowest.host, slowest.device) == ("b", "TPU:0")
    fusion = by(profile.ops, "op", "generate")["fusion"]
    assert (fusion.count, fusion.total_us, fusion.per_step_us) == (8, 1000, 125)


@pytest.mark.parametrize(
    "sign", [{"stats": {"dropped_traces": 10}}, {"lines": {"XLA TraceMe": [Event("Trace Buffers Dropped", 0, 9)]}}]
)
def test_dropped_events_are_reported(tmp_path, sign):
    plane = chip([tpu_op("fusion", 0, 5)], [])
    for name, content in sign.items():
        getattr(plane, name).update(content)
    assert "dropped_events" in check_ids(decode_prof.analyze(save(tmp_path / "t", plane)))

"""XLA:CPU, whose ops are events on the host's own threads."""

import numpy as np

from decode_prof.trace import categories, columns, order, planes
from decode_prof.trace.form import FREE, NO_MARKER, Ints, Op, Timeline, Trace
from decode_prof.trace.hlo import Programs
from decode_prof.trace.host import Host
from decode_prof.trace.markers import MarkerRules
from decode_prof.trace.ops import OpTable
from decode_prof.trace.planes import ABSENT, Events, Plane, Query
from decode_prof.trace.steps import marker_query

END = "end: "  # before an op's name: the moment at which its work was done, on any thread
_BOOKKEEPING_PS = 5_000_000  # an end marker this soon after its op only shows the time that it takes to write one

_OPS = Query(
    names=lambda name: not name.startswith((END, "$", "ThreadpoolListener")),
    numbers=("program_id", "run_id", "device_ordinal", "_p"),
    texts=("hlo_op", "hlo_module"),
    having="hlo_op",
)
_ENDS = Query(names=lambda name: name.startswith(END), numbers=("_c",), having="_c")


def read(plane: Plane, programs: Programs, rules: MarkerRules) -> Trace:
    host = Host(plane, marker_query(plane, rules), rules, (_OPS, _ENDS), flows=False)
    events, ends = host.answers
    events = events.ordered()
    table = OpTable()
    group, first = columns.group(events.stat("hlo_op"), events.stat("hlo_module"), events.stat("program_id"))
    op = table.add([_op(plane, events, row) for row in first])[group]
    own_ps, done_ps = events.self_ps(), _done_ps(events, ends)
    ops = table.complete(programs)
    timelines, unlinked, user = [], 0, _first_users(ops)
    for ordinal, rows in columns.rows_by(events.stat("device_ordinal").clip(0)):
        mine = events if len(rows) == len(events) else events[rows]
        marker = _markers(plane, mine, host)
        unlinked += int((marker == order.UNLINKED).sum())
        timelines.append(
            Timeline(
                f"CPU:{ordinal}", op[rows], marker.clip(NO_MARKER), mine.start_ps, mine.duration_ps, own_ps[rows],
                _before_use(mine, op[rows], done_ps[rows], user),
            )
        )  # fmt: skip
    return Trace("cpu", ops, timelines, host.steps.markers, order.unlinked_gap(unlinked))


def _op(plane: Plane, events: Events, row: int) -> Op:
    name, program = (plane.text(events.stat(stat)[row]) for stat in ("hlo_op", "hlo_module"))
    return Op(name, categories.of_name(name), program, planes.program_id(events.stat("program_id")[row]))


def _done_ps(events: Events, ends: Events) -> Ints:
    end_ps = events.end_ps
    done_ps = columns.take(ends.start_ps, columns.join((ends.stat("_c"),), (events.stat("_p"),)), ABSENT)
    return np.where(done_ps > end_ps + _BOOKKEEPING_PS, done_ps, end_ps)


def _first_users(ops: list[Op]) -> Ints:
    """For each op, one that takes its result, or -1."""
    index = {op.instruction: number for number, op in enumerate(ops) if op.hlo}
    found = np.full(len(ops), -1)
    for instruction, number in index.items():
        user = instruction and next(iter(instruction.users), None)
        while user and user.opcode in FREE:
            user = next(iter(user.users), None)
        found[number] = index.get(user, -1)
    return found


def _before_use(events: Events, op: Ints, done_ps: Ints, user: Ints) -> Ints:
    """A thread may run the ops that follow, or lose its core, before it writes an end marker.

    So an op was done no later than the start of one that uses its result.
    """
    late = np.flatnonzero((done_ps > events.end_ps) & (user[op] >= 0))
    wanted = np.zeros(len(user), bool)
    wanted[user[op[late]]] = True
    if not len(rows := np.flatnonzero(wanted[op])):
        return done_ps
    keys = np.sort(op[rows].astype(np.int64) * len(op) + rows)
    found_op, row = np.divmod(keys.take(keys.searchsorted(user[op[late]] * len(op) + late), mode="clip"), len(op))
    used = (found_op == user[op[late]]) & (row > late)
    late, row = late[used], row[used]
    done_ps[late] = np.minimum(done_ps[late], np.maximum(events.start_ps[row], events.end_ps[late]))
    return done_ps


def _markers(plane: Plane, events: Events, host: Host) -> Ints:
    """The calling thread records no run id, so order is the only link."""
    if not host.steps.markers:
        return np.full(len(events), NO_MARKER)
    run, first = columns.group(events.stat("run_id"), events.stat("program_id"))
    by_start = first.argsort()
    first = first[by_start]
    names = [plane.text(code) for code in events.stat("hlo_module")[first]]
    runs = order.Runs(names, np.arange(len(first)), events.start_ps[first])
    marker = np.empty(len(first), np.int32)
    marker[by_start] = order.match(runs, host.calls, host.steps.markers)
    return np.where(events.stat("run_id") == ABSENT, order.UNLINKED, marker[run])

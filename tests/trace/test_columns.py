"""The array algorithms against plain Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from decode_prof.trace import columns, wire
from tests.built import varint

INT64 = st.integers(-(2**63), 2**63 - 1)
ROWS = st.lists(st.tuples(st.integers(0, 3), st.sampled_from([-(2**63), 0, 5, 2**63 - 1])), max_size=20)
INTERVALS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=15)


def arrays(rows):
    return tuple(np.array(rows, np.int64).reshape(-1, 2).T)


@given(st.lists(INT64 | st.integers(0, 2**20), min_size=1))
def test_varints(numbers):
    encoded = [varint(number) for number in numbers]
    ends = np.cumsum([len(each) for each in encoded])
    values, after = wire.Varints(b"".join(encoded)).read(np.append(0, ends[:-1]))
    assert (values.tolist(), after.tolist()) == (numbers, ends.tolist())


@given(ROWS)
def test_group(rows):
    codes, first = columns.group(*arrays(rows))
    assert first[codes].tolist() == [rows.index(row) for row in rows]
    assert len(first) == len(set(rows))


@given(ROWS, ROWS)
def test_join(keys, wanted):
    assert columns.join(arrays(keys), arrays(wanted)).tolist() == [keys.index(r) if r in keys else -1 for r in wanted]


@given(INTERVALS, st.lists(st.integers(0, 60)))
def test_enclosing(intervals, times):
    start, duration = arrays(intervals)
    found = columns.enclosing(start, start + duration, np.array(times, np.int64))
    for time, row in zip(times, found, strict=True):
        holding = [(first, length) for first, length in intervals if first <= time <= first + length]
        assert (intervals[row] if row >= 0 else None) == max(holding, key=lambda i: (i[0], -i[1]), default=None)


TREES = st.recursive(st.just([]), lambda trees: st.lists(st.tuples(st.integers(1, 9), trees), max_size=3))


@given(TREES, st.randoms())
def test_self_times_of_nested_events(tree, random):
    events = []

    def lay_out(children, now):
        for own, inner in children:
            end = lay_out(inner, now) + own
            events.append((now, end - now, own))
            now = end
        return now

    lay_out(tree, 0)
    random.shuffle(events)
    assert columns.self_times(*arrays([event[:2] for event in events])).tolist() == [event[2] for event in events]

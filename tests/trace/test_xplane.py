"""The xplane decoder, on built traces."""

import mmap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decode_prof.trace import xevents
from decode_prof.trace.planes import ABSENT, Query
from decode_prof.trace.xplane import XSpace
from tests.built import Event, Inline, Plane, xspace

TEXT = st.text('ab"\x08\x22', min_size=1, max_size=200)
STATS = st.fixed_dictionaries(
    {},
    optional={
        "number": st.integers(1 - 2**63, 2**63 - 1),
        "text": TEXT | TEXT.map(Inline),
        "noise": st.binary(max_size=300) | st.just(1.5) | st.just(b"\x22\x00" * 500),
    },
)
EVENTS = st.lists(st.builds(Event, st.sampled_from("abc"), st.integers(0, 10**9), st.integers(0, 10**6), STATS))


def decoded(plane):
    content = xspace(plane)
    mapped = mmap.mmap(-1, len(content))
    mapped.write(content)
    (plane,) = XSpace(mapped).planes
    (events,) = plane.select(Query(numbers=("number",), texts=("text",)))
    names, texts = [plane.kinds[kind] for kind in events.kind], map(plane.text, events.stat("text"))
    return list(zip(names, events.start_ps / 1e6, events.duration_ps / 1e6, events.stat("number"), texts, strict=True))


def expected(events):
    return [(e.name, e.start, e.duration, e.stats.get("number", ABSENT), e.stats.get("text", "")) for e in events]


ORDERS = {
    "as XLA writes": list,
    "reversed": lambda fields: fields[::-1],
    "offset last, as Go writes": lambda fields: [fields[0], *fields[2:], fields[1]],
    "with a field from the future": lambda fields: [*fields, (99, b"new")],
}


@pytest.mark.parametrize("order", ORDERS)
@given(EVENTS)
def test_events_come_back_as_written(order, events):
    assert decoded(Plane("/host:CPU", {"line": events}, arrange=ORDERS[order])) == expected(events)


@pytest.mark.parametrize("decoy", [b"", b"\x22\x00" * 300])
def test_a_long_line_is_read_in_pieces(monkeypatch, decoy):
    """The decoy is a stat that looks like a run of events, so that the guess at a boundary goes wrong."""
    monkeypatch.setattr(xevents, "PIECE_BYTES", 997)
    events = [Event("op", i, 34, {"number": 0x2208 * i, "text": "t", "noise": decoy}) for i in range(2000)]
    assert decoded(Plane("/host:CPU", {"line": events})) == expected(events)


def test_numbers_of_other_types():
    events = [Event("op", 1, 1, {"number": value}) for value in (12.0, "13", Inline("14"), 2**64 - 1, "many")]
    assert [row[3] for row in decoded(Plane("/host:CPU", {"line": events}))] == [12, 13, 14, -1, ABSENT]

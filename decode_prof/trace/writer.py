"""Encodes spans as a plane of an xplane file."""

import zlib
from collections.abc import Iterable, Mapping

from decode_prof.trace import protos
from decode_prof.trace.form import Span

_PLANE_ID = 1 << 20  # beyond those of any device


def plane(name: str, origin_ns: int, lines: Mapping[str, Iterable[Span]]) -> bytes:
    """Protobuf messages merge when joined, so these bytes add the plane to the file that they are appended to."""
    space = protos.message_classes()["Space"]()
    added = space.planes.add(id=_PLANE_ID + zlib.crc32(name.encode()) % 256, name=name.encode())
    kinds: dict[str, int] = {}
    stat_names: dict[str, int] = {}
    for number, (label, spans) in enumerate(lines.items()):
        add = added.lines.add(id=number + 1, name=_encoded(label), timestamp_ns=origin_ns).events.add
        for span in sorted(spans, key=lambda span: (span.start_ps, -span.duration_ps)):
            kind = kinds.setdefault(span.name, len(kinds) + 1)
            event = add(kind=kind, offset_ps=span.start_ps, duration_ps=span.duration_ps)
            for key, value in {**({"category": span.category} if span.category else {}), **(span.args or {})}.items():
                stat = event.stats.add(id=stat_names.setdefault(key, len(stat_names) + 1))
                if type(value) is int and abs(value) < 2**63:
                    stat.signed = value
                else:
                    stat.text = _encoded(str(value))
    for table, keys in ((added.kinds, kinds), (added.stat_names, stat_names)):
        for text, key_id in keys.items():
            table.add(key=key_id, value={"id": key_id, "name": _encoded(text)})
    return bytes(space.SerializeToString())


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")

"""Encodes spans as a plane of an xplane file."""

from collections.abc import Iterable, Mapping

from decode_prof.trace import protos
from decode_prof.trace.form import Span

_PLANE_ID = 1 << 20  # beyond those of any device


def plane(name: str, origin_ns: int, lines: Mapping[str, Iterable[Span]]) -> bytes:
    """Protobuf messages merge when joined, so these bytes add the plane to the file that they are appended to."""
    space = protos.message_classes()["Space"]()
    added = space.planes.add(id=_PLANE_ID, name=name.encode())
    kinds: dict[str, int] = {}
    for number, (label, spans) in enumerate(lines.items()):
        add = added.lines.add(id=number + 1, name=label.encode(), timestamp_ns=origin_ns).events.add
        for span in sorted(spans, key=lambda span: (span.start_ps, -span.duration_ps)):
            add(kind=kinds.setdefault(span.name, len(kinds) + 1), offset_ps=span.start_ps, duration_ps=span.duration_ps)
    for text, key in kinds.items():
        added.kinds.add(key=key, value={"id": key, "name": text.encode(errors="replace")})
    return bytes(space.SerializeToString())

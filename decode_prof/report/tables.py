"""Rows as CSV."""

import csv
import io
from collections.abc import Sequence

import msgspec

_FORMULA_STARTS = ("=", "+", "-", "@")


def to_csv(kind: type[msgspec.Struct], rows: Sequence[msgspec.Struct]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(kind.__struct_fields__)
    writer.writerows([_cell(value) for value in msgspec.structs.astuple(row)] for row in rows)
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    if isinstance(value, str):
        value = value.replace("\r", " ")  # the csv module would leave it unquoted, where it ends a row
        return f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value  # a spreadsheet would run it
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    return str(value).lower() if isinstance(value, bool) else value

"""Array algorithms on columns of events: grouping, joining and nesting."""

from collections.abc import Iterator

import numpy as np

from decode_prof.trace.form import Ints

MAX_NESTING = 10_000


class DamagedError(Exception):
    """The bytes break the format. The reader of the file adds its name."""


def group(*columns: Ints) -> tuple[Ints, Ints]:
    """A group number for each row, equal where all columns are, and each group's first row."""
    codes: Ints = np.zeros(len(columns[0]), np.int64)
    count = min(len(codes), 1)
    for column in columns:
        ranks, distinct = _ranks(column)
        if distinct > 1:
            codes, count = _ranks(codes * distinct + ranks) if count > 1 else (ranks, distinct)
    first = np.empty(count, np.int64)
    first[codes[::-1]] = np.arange(len(codes) - 1, -1, -1)
    return codes, first


def _ranks(column: Ints) -> tuple[Ints, int]:
    if not len(column):
        return column, 0
    low, high = int(column.min()), int(column.max())
    if high - low <= len(column):  # dense enough to count, which beats sorting
        present = np.bincount(offsets := column - low) > 0
        return (present.cumsum() - 1)[offsets], int(present.sum())
    heads = np.flatnonzero(np.append(True, column[1:] != column[:-1]))  # ids come in long runs
    distinct, ranks = np.unique(column[heads], return_inverse=True)
    return ranks.repeat(np.diff(heads, append=len(column))), len(distinct)


def rows_by(column: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct value with its rows, in their order."""
    order = column.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(column[order])) + 1):
        if len(rows):
            yield int(column[rows[0]]), rows


def join(keys: tuple[Ints, ...], wanted: tuple[Ints, ...]) -> Ints:
    """For each wanted row, the first row with the same keys, or -1."""
    key, want = keys[0], wanted[0]
    if len(keys) > 1:
        key, want = np.split(group(*map(np.concatenate, zip(keys, wanted, strict=True)))[0], [len(key)])
    if not len(key):
        return np.full(len(want), -1)
    order = key.argsort(kind="stable")
    rows = order.take(key[order].searchsorted(want), mode="clip")
    return np.where(key[rows] == want, rows, -1)


def take(values: Ints, rows: Ints, missing: int = -1) -> Ints:
    """`values[rows]`, with `missing` where the row is -1."""
    return np.append(values, np.int64(missing))[rows]


def nesting_order(start: Ints, end: Ints) -> Ints | slice:
    """The order in which each interval precedes those inside it."""
    step = np.diff(start)
    tied = np.flatnonzero(step == 0)
    if (step >= 0).all() and (end[tied] >= end[tied + 1]).all():
        return slice(None)
    return np.lexsort((-end, start))


def parents(end: Ints) -> Ints:
    """For intervals in nesting order, the innermost one that holds each, or -1."""
    parent = np.full(len(end), -1)
    unsettled = np.flatnonzero(end[1:] <= np.maximum.accumulate(end)[:-1]) + 1
    parent[unsettled] = unsettled - 1
    _climb(parent, unsettled, end, parent, end)
    return parent


def _climb(found: Ints, rows: Ints, reach: Ints, parent: Ints, end: Ints) -> None:
    """Moves `found[rows]` outwards until each ends no earlier than its `reach`."""
    for _ in range(MAX_NESTING):
        rows = rows[(found[rows] >= 0) & (end[found[rows]] < reach[rows])]
        if not len(rows):
            return
        found[rows] = parent[found[rows]]
    raise DamagedError(f"its events nest more than {MAX_NESTING} deep")


def self_times(start: Ints, duration: Ints) -> Ints:
    """Each duration less those of its direct children, for the events of one thread or core."""
    end = start + duration
    order = nesting_order(start, end)
    parent = parents(end[order])
    children = np.flatnonzero(parent >= 0)
    if not len(children):
        return duration
    own = duration[order].copy()
    np.subtract.at(own, parent[children], own[children])
    result = np.empty_like(own)
    result[order] = own.clip(0)
    return result


def enclosing(start: Ints, end: Ints, times: Ints) -> Ints:
    """For each time, the interval that holds it and started last, or -1."""
    if not len(start):
        return np.full(len(times), -1)
    order = nesting_order(start, end)
    found = start[order].searchsorted(times, "right") - 1
    _climb(found, np.arange(len(times)), times, parents(end[order]), end[order])
    return found if isinstance(order, slice) else take(order, found)

"""Quantities as people read them."""


def duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if abs(microseconds) >= size:
            return f"{microseconds / size:.2f} {unit}"
    return f"{microseconds:.1f} us"


def milliseconds(value: float | None) -> str:
    return "" if value is None else duration(1e3 * value)


def amount(value: float, unit: str) -> str:
    """With a decimal prefix, as in `1.50 GB`."""
    for prefix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:.{2 if value < 10 * size else 1 if value < 100 * size else 0}f} {prefix}{unit}"
    return f"{value:.0f} {unit}"

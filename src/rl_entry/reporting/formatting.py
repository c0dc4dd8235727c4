"""Numbers, intervals and lists of names, written for people to read."""

from collections.abc import Sequence

INTERVAL = "95% interval "


def number(value: float | None) -> str:
    """A number for people to read, or a dash for None."""
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.2f}".removesuffix(".00") if 1 <= abs(value) < 1e12 else f"{value + 0:.3g}"


def span(interval: Sequence[float] | None) -> str:
    """An interval as `low to high`, with the digits that it takes to tell its ends apart."""
    if not interval:
        return number(None)
    low, high = map(number, interval)
    for digits in range(4, 18):
        if low == high:
            low, high = (f"{end:,.{digits}g}" for end in interval)
    return f"{low} to {high}"


def with_interval(mean: float | None, interval: Sequence[float] | None, label: str = "") -> str:
    """A mean, followed by its interval in brackets if it has one."""
    return f"{number(mean)} ({label}{span(interval)})" if interval else number(mean)


def listed(names: Sequence[object]) -> str:
    """Names as `a, b and c`."""
    *others, last = map(str, names)
    return f"{', '.join(others)} and {last}" if others else last

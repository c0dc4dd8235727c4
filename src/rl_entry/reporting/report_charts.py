"""Where a chart's marks go, in percent of its area, so that it fits any width unscaled."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from rl_entry.core.events import Row
from rl_entry.evaluation.intervals import mean_of

Point = tuple[float, float]

MOST_POINTS = 400
_COLOURS = 8
_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Series:
    label: str
    style: str  # a class in page.html.jinja
    points: Sequence[Point]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    series: list[Series]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    restarts: list[float]


@dataclass(frozen=True)
class ScoreRow:
    """A mean with its interval, in a list of several."""

    name: str
    style: str
    mean: float | None
    margin: float | None
    note: str
    is_marked: bool
    at: Sequence[float] = ()  # of the interval's start, the mean and the interval's end

    @classmethod
    def of(
        cls,
        name: str,
        style: str,
        values: Sequence[float],
        note: str = "",
        *,
        is_marked: bool = False,
    ) -> Self:
        own = mean_of(values) if values else None
        return cls(
            name, style, own.mean if own else None, own.margin if own else None, note, is_marked
        )

    @property
    def marks(self) -> list[float]:
        mean, margin = self.mean, self.margin or 0.0
        return [] if mean is None else [mean - margin, mean, mean + margin]


def on_one_scale(rows: Sequence[ScoreRow]) -> list[ScoreRow]:
    axis = _Axis.around([mark for row in rows for mark in row.marks] or [0])
    return [replace(row, at=[axis.at(mark) for mark in row.marks]) for row in rows]


def run_style(index: int) -> str:
    return f"run{index % _COLOURS}"


def by_env_step(rows: Sequence[Row], name: str, section: str | None = None) -> list[Point]:
    values = (
        (row["env_steps"], (row.get(section, {}) if section else row).get(name)) for row in rows
    )
    return [(steps, value) for steps, value in values if value is not None]


def chart(
    title: str,
    x_label: str,
    series: Iterable[Series],
    restarts: Sequence[float] = (),
    *,
    from_zero: bool = True,
) -> Chart | None:
    """None if there is nothing to show."""
    shown = [replace(own, points=_thinned(own.points)) for own in series if own.points]
    if not shown:
        return None
    xs, ys = zip(*(point for own in shown for point in own.points), strict=True)
    x = _Axis(0, max([*xs, *restarts]) or 1) if from_zero else _Axis.around(xs)
    y = _Axis.around(ys)
    return Chart(
        title,
        x_label,
        [replace(own, points=[(x.at(a), y.at(b, True)) for a, b in own.points]) for own in shown],
        [(x.at(value), label) for value, label in x.ticks()],
        [(y.at(value, True), label) for value, label in y.ticks()],
        [x.at(value) for value in restarts],
    )


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float

    @classmethod
    def around(cls, values: Sequence[float]) -> Self:
        low, high = min(values), max(values)
        is_flat = math.isclose(low, high, rel_tol=1e-7)
        margin = 0.06 * ((abs(low) or 1) if is_flat else high - low)
        return cls(low - margin, high + margin)

    def at(self, value: float, from_the_top: bool = False) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(100 * (1 - share if from_the_top else share), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Up to six round values."""
        rough = (self.high - self.low) / 5.5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        unit, prefix = next((pair for pair in _PREFIXES if rough * 2 > pair[0]), (1, ""))
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(n * step, f"{n * step / unit:.10g}{prefix if n else ''}") for n in multiples]


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    """Keeps the ends, and each stretch's lowest and highest point, so that a collapse shows."""
    if len(points) <= MOST_POINTS:
        return points
    length = math.ceil(2 * len(points) / MOST_POINTS)
    kept = {0, len(points) - 1}
    for start in range(0, len(points), length):
        stretch = sorted(range(start, min(start + length, len(points))), key=lambda i: points[i][1])
        kept |= {stretch[0], stretch[-1]}
    return [points[i] for i in sorted(kept)]

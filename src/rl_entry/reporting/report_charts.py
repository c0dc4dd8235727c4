"""Lay out the charts that parts.html.jinja draws.

Positions are in percent of a chart's area, so that it fits any width without scaling its text.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from rl_entry.core.events import Row
from rl_entry.evaluation.intervals import mean_of
from rl_entry.reporting.summary_scores import further_margin

Point = tuple[float, float]

MOST_POINTS = 400  # a longer series is thinned to about this many
_COLOURS = 8
_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Series:
    """One line or set of dots in a chart."""

    label: str
    style: str  # a class in page.html.jinja
    points: Sequence[Point]


@dataclass(frozen=True)
class Chart:
    """A chart that is ready to draw. Each tick is a position and its label."""

    title: str
    x_label: str
    series: list[Series]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    restarts: list[float]


@dataclass(frozen=True)
class Histogram:
    """Bars that are ready to draw. Each point of a series is a bar's left edge and its top."""

    chart: Chart
    bar_width: float


@dataclass(frozen=True)
class ScoreRow:
    """A mean with its 95% interval, as one row in a list of scores."""

    name: str
    style: str
    mean: float | None
    margin: float | None
    note: str
    is_marked: bool
    at: Sequence[float] = ()  # the positions of `marks`, once `on_one_scale` has set them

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
        """The row for the mean of those values, which is blank if there are none."""
        if not values:
            return cls(name, style, None, None, note, is_marked)
        estimate = mean_of(values)
        margin = estimate.margin if estimate.interval else None
        return cls(name, style, estimate.mean, margin, note, is_marked)

    @classmethod
    def of_score(
        cls,
        name: str,
        style: str,
        score: Mapping[str, Any],
        note: str = "",
        *,
        is_marked: bool = False,
    ) -> Self:
        """The row for a summary's score. An estimate from a log has a wider interval."""
        row = cls.of(name, style, score["returns"], note, is_marked=is_marked)
        return row.widened_by(further_margin(score))

    def widened_by(self, further: float) -> Self:
        return replace(self, margin=(self.margin or 0.0) + further) if further else self

    @property
    def marks(self) -> list[float]:
        """The interval's start, the mean, and the interval's end."""
        mean, margin = self.mean, self.margin or 0.0
        return [] if mean is None else [mean - margin, mean, mean + margin]


def on_one_scale(rows: Sequence[ScoreRow]) -> list[ScoreRow]:
    """Place the rows' marks on an axis that spans them all."""
    axis = _Axis.around([mark for row in rows for mark in row.marks] or [0])
    return [replace(row, at=[axis.at(mark) for mark in row.marks]) for row in rows]


def run_style(index: int) -> str:
    """The CSS class that colours the job or seed with that index."""
    return f"run{index % _COLOURS}"


def by_env_step(rows: Sequence[Row], name: str, section: str | None = None) -> list[Point]:
    """The curve of one metric, which may lie in a section of each row such as `info`."""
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
    """Lay the series out on shared axes. Returns None if they have no points."""
    shown = [replace(line, points=_thinned(line.points)) for line in series if line.points]
    if not shown:
        return None
    xs, ys = zip(*(point for line in shown for point in line.points), strict=True)
    x_axis = _Axis(0, max([*xs, *restarts]) or 1) if from_zero else _Axis.around(xs)
    y_axis = _Axis.around(ys)
    return Chart(
        title,
        x_label,
        [
            replace(
                line,
                points=[(x_axis.at(x), y_axis.at(y, from_the_top=True)) for x, y in line.points],
            )
            for line in shown
        ],
        [(x_axis.at(value), label) for value, label in x_axis.ticks()],
        [(y_axis.at(value, from_the_top=True), label) for value, label in y_axis.ticks()],
        [x_axis.at(value) for value in restarts],
    )


def histogram(
    title: str,
    low: float,
    high: float,
    shares: Mapping[tuple[str, str], Sequence[float]],
    *,
    is_whole: bool,
) -> Histogram:
    """Lay out the shares of equal bins from `low` to `high`, given by a player's label and style.

    The players' bars stand side by side in each bin.
    """
    x_axis, y_axis = _Axis(low, high), _Axis(0, 106 * max(map(max, shares.values())))
    bin_width = 100 / len(next(iter(shares.values())))
    bar_width = 0.8 * bin_width / len(shares)
    series = [
        Series(
            label,
            style,
            [
                (
                    round((index + 0.1) * bin_width + place * bar_width, 2),
                    y_axis.at(100 * share, from_the_top=True),
                )
                for index, share in enumerate(by_bin)
                if share
            ],
        )
        for place, ((label, style), by_bin) in enumerate(shares.items())
    ]
    x_ticks = [(x_axis.at(value), label) for value, label in x_axis.ticks(is_whole=is_whole)]
    y_ticks = [
        (y_axis.at(value, from_the_top=True), f"{label}%") for value, label in y_axis.ticks()
    ]
    return Histogram(Chart(title, "value", series, x_ticks, y_ticks, []), round(bar_width, 2))


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float

    @classmethod
    def around(cls, values: Sequence[float]) -> Self:
        """An axis that spans the values, with a margin."""
        low, high = min(values), max(values)
        is_flat = math.isclose(low, high, rel_tol=1e-7)
        margin = 0.06 * ((abs(low) or 1) if is_flat else high - low)
        return cls(low - margin, high + margin)

    def at(self, value: float, *, from_the_top: bool = False) -> float:
        """A value's position along the axis, in percent."""
        share = (value - self.low) / (self.high - self.low)
        return round(100 * (1 - share if from_the_top else share), 2)

    def ticks(self, *, is_whole: bool = False) -> list[tuple[float, str]]:
        """Up to six round values on the axis, each with its label."""
        rough = max((self.high - self.low) / 5.5, 1 if is_whole else 0)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        unit, prefix = next((pair for pair in _PREFIXES if rough * 2 > pair[0]), (1, ""))
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(n * step, f"{n * step / unit:.10g}{prefix if n else ''}") for n in multiples]


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    """Reduce a long series to about MOST_POINTS.

    It keeps the ends, and each stretch's lowest and highest point, so that a collapse still shows.
    """
    if len(points) <= MOST_POINTS:
        return points
    length = math.ceil(2 * len(points) / MOST_POINTS)
    kept = {0, len(points) - 1}
    for start in range(0, len(points), length):
        stretch = sorted(range(start, min(start + length, len(points))), key=lambda i: points[i][1])
        kept |= {stretch[0], stretch[-1]}
    return [points[i] for i in sorted(kept)]

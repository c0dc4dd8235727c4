"""The report's pictures of what the model does: its actions, and the course of one episode."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rl_entry.evaluation.action_values import ActionValue, action_values
from rl_entry.evaluation.contenders import RANDOM
from rl_entry.evaluation.final_score import FinalScore
from rl_entry.evaluation.recording import RecordedEpisode, Trace
from rl_entry.evaluation.score import Score
from rl_entry.reporting.report_charts import Chart, Histogram, Series, chart, histogram
from rl_entry.reporting.verdict import display_name, hardest_first

MOST_HISTOGRAMS = 12
MOST_BARS = 20
MODEL_STYLE, BASELINE_STYLE = "run2", "run7"


@dataclass(frozen=True)
class Behaviour:
    """The model beside the best baseline, if one has played."""

    baseline: str | None
    histograms: list[Histogram]
    action_values: int  # that there are, of which the first have a histogram
    traces: list[Chart]
    is_trace_whole: bool


def behaviour_of(final: FinalScore) -> Behaviour | None:
    if not final.model.episodes:
        return None
    played = {name: score for name, score in final.baseline_scores.items() if score.episodes}
    name = next((name for name in hardest_first(final.baselines) if name in played), "")
    baseline, label = played.get(name), display_name(name)
    # Random play's actions are spread evenly, which takes no picture to know, and would hide the
    # model's.
    values = _values_of(final.model, None if name == RANDOM else baseline)
    trace, other = _first_trace(final.model), _first_trace(baseline) if baseline else {}
    if name == RANDOM:
        other = {
            figure: points for figure, points in other.items() if not figure.startswith("action")
        }
    traces = [
        chart(
            "return so far" if figure == "return" else figure,
            "simulator steps",
            [
                Series(label, BASELINE_STYLE, other.get(figure, [])),
                Series("exported model", MODEL_STYLE, points),
            ],
        )
        for figure, points in sorted(trace.items(), key=lambda item: _place_of(item[0]))
    ]
    traced_steps = trace["return"][-1][0] if trace else 0
    return Behaviour(
        label or None,
        [_histogram(title, players, label) for title, players in values[:MOST_HISTOGRAMS]],
        len(values),
        list(filter(None, traces)),
        traced_steps >= final.model.episodes[0].simulator_steps,
    )


def _place_of(figure: str) -> tuple[bool, ...]:
    """A sort key that orders a trace: the return, the user's figures, actions, observations."""
    return tuple(figure.startswith(kind) for kind in ("observation", "action", "info"))


def _first_trace(score: Score) -> Trace:
    first = score.episodes[0] if score.episodes else None
    return first.trace if isinstance(first, RecordedEpisode) else {}


def _values_of(model: Score, baseline: Score | None) -> list[tuple[str, list[ActionValue]]]:
    """Each value of each policy's action: its title, the model's, and the baseline's if any."""
    found = []
    for policy, spaces in model.task.spaces.items():
        prefix = f"{policy}: " if len(model.task.spaces) > 1 else ""
        others = action_values(baseline.episodes, policy, spaces.action) if baseline else []
        for index, value in enumerate(action_values(model.episodes, policy, spaces.action)):
            found.append((prefix + value.name, [value, *others[index : index + 1]]))
    return found


def _histogram(title: str, players: Sequence[ActionValue], baseline: str) -> Histogram:
    """Chart one value between its bounds, or, where it has none, over what was taken."""
    value = players[0]
    low = value.low if math.isfinite(value.low) else min(each.taken.min() for each in players)
    high = value.high if math.isfinite(value.high) else max(each.taken.max() for each in players)
    if value.is_discrete:  # each bar holds the same number of options
        options = high - low + 1
        width = math.ceil(options / MOST_BARS)
        edges = low - 0.5 + width * np.arange(math.ceil(options / width) + 1)
    else:
        margin = 0 if high - low > 1e-7 * abs(low) else max(abs(low), 1) / 2
        edges = np.linspace(low - margin, high + margin, MOST_BARS + 1)
    names = [("exported model", MODEL_STYLE), (baseline, BASELINE_STYLE)]
    shares = {name: player.shares(edges) for name, player in zip(names, players, strict=False)}
    return histogram(title, edges[0], edges[-1], shares, is_whole=value.is_discrete)

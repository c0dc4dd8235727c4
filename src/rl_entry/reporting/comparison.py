"""Several jobs or models side by side."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from rl_entry.config.paths import is_under
from rl_entry.core.errors import one_line, shortened
from rl_entry.core.events import Row
from rl_entry.core.tables import aligned
from rl_entry.evaluation.intervals import (
    FEWEST_EPISODES,
    Estimate,
    mean_of,
    paired_lead,
    standard_error,
    unpaired_lead,
)
from rl_entry.reporting.pages import setting_text, write_page
from rl_entry.reporting.report_charts import (
    ScoreRow,
    Series,
    by_env_step,
    chart,
    on_one_scale,
    run_style,
)
from rl_entry.reporting.verdict import listed, number, span

_SCENARIO = (
    "env.id",
    "env.wrappers",
    "env.max_episode_steps",
    "agents.count",
    "evaluation.opponent",
)
_STANDS = {"better": "ahead", "worse": "behind", "unclear": "within noise"}


@dataclass(frozen=True)
class ComparedJob:
    name: str
    settings: Mapping[str, Any]  # by path
    curves: Sequence[Sequence[Row]]  # one for each seed
    env_steps: int
    returns: Sequence[float] = ()  # of the exported model, by episode
    episode_seed: int = 0  # what those episodes were drawn from
    info: Mapping[str, float] = field(default_factory=dict)
    seed_returns: Sequence[float] = ()  # with `repeats`, each seed's mean

    @property
    def scenario(self) -> dict[str, Any]:
        """What it was scored on."""
        held_out = {
            path.replace("evaluation.env_config", "env.config", 1): value
            for path, value in self.settings.items()
            if is_under(path, "evaluation.env_config")
        }
        own = {
            p: x for p, x in self.settings.items() if p in _SCENARIO or is_under(p, "env.config")
        }
        return {path: x for path, x in (own | held_out).items() if x not in (None, [], {})}


class Comparison:
    def __init__(self, entrants: Sequence[ComparedJob]) -> None:
        self.entrants = entrants
        self.differences = _differences([own.settings for own in entrants])
        self.misfits = list(_differences([own.scenario for own in entrants]))
        self.is_over_seeds = all(len(own.seed_returns) > 1 for own in entrants)
        # Scores on different environments have no order.
        highest = max(entrants, key=lambda own: fmean(self._values(own)))
        self.best = None if "env.id" in self.misfits else highest

    @property
    def headline(self) -> str:
        if self.best is None:
            return "These were scored on different environments"
        if self.misfits:
            return f"{self.best.name} scores highest, but the scenarios differ"
        if close := [own.name for own in self.entrants if self._outcome(own) == "unclear"]:
            return f"{self.best.name} scores highest, but cannot be told from {listed(close)}"
        return f"{self.best.name} scores highest, beyond noise"

    @property
    def basis(self) -> str:
        if self.best is None:
            return "So they are not ranked."
        if self.misfits:
            return (
                f"They were scored with different {listed(self.misfits)}, which may be the cause."
            )
        if self.is_over_seeds:
            return "Means and 95% intervals are over each job's seeds."
        return (
            "Means and 95% intervals are over episodes, so they compare these models. To compare "
            "settings, train each job with repeats=N: another seed may end elsewhere."
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": f"{self.headline}. {self.basis}",
            "best": self.best and self.best.name,
            "over": "seeds" if self.is_over_seeds else "episodes",
            "jobs": list(map(self._described, self.entrants)),
            "settings": self.differences,
        }

    def text(self) -> str:
        keys, unit = self._info_keys(), "seeds" if self.is_over_seeds else "episodes"
        rows = [
            [
                "",
                "mean",
                "95% interval",
                unit,
                "env steps",
                "against the best",
                *(f"info.{key}" for key in keys),
            ]
        ]
        for own in self.entrants:
            estimate = mean_of(self._values(own))
            rows.append(
                [
                    *(own.name, f"{estimate.mean:.2f}", span(estimate.interval)),
                    *(str(estimate.count), str(own.env_steps), self._note(own)),
                    *(number(own.info.get(key)) for key in keys),
                ]
            )
        settings = [
            [path, *(shortened("-" if x is None else setting_text(x)) for x in values)]
            for path, values in self.differences.items()
        ]
        heading = ["settings that differ", *(own.name for own in self.entrants)]
        differing = aligned([heading, *settings]) if settings else "Their settings are the same."
        return "\n\n".join([aligned(rows), differing, one_line(f"{self.headline}. {self.basis}")])

    def write_page(self, file: Path) -> None:
        standings = [
            ScoreRow.of(
                own.name,
                run_style(i),
                self._values(own),
                self._note(own),
                is_marked=own is self.best,
            )
            for i, own in enumerate(self.entrants)
        ]
        charts = [
            chart("Training return", "env steps", self._series("return_mean")),
            chart("Evaluation return", "env steps", self._series("evaluation_return_mean")),
            *(chart(f"info.{k}", "env steps", self._series(k, "info")) for k in self._info_keys()),
        ]
        is_clear = not self.misfits and "unclear" not in map(self._outcome, self.entrants)
        write_page(
            file,
            "comparison",
            comparison=self,
            tone="plain" if is_clear else "unclear",
            rows=on_one_scale(standings),
            charts=list(filter(None, charts)),
            info_keys=self._info_keys(),
        )

    def _values(self, entrant: ComparedJob) -> Sequence[float]:
        return entrant.seed_returns if self.is_over_seeds else entrant.returns

    def _lead(self, entrant: ComparedJob) -> Estimate | None:
        if self.best is None or entrant is self.best:
            return None
        best = self.best
        is_same = (entrant.episode_seed, len(entrant.returns)) == (
            best.episode_seed,
            len(best.returns),
        )
        models = (paired_lead if is_same else unpaired_lead)(entrant.returns, best.returns)
        if not self.is_over_seeds:
            return models
        seeds = unpaired_lead(entrant.seed_returns, best.seed_returns)
        # A job's seeds share their episodes, so their spread does not show the luck of those.
        luck = 0.0 if is_same else models.margin or 0.0
        return replace(seeds, margin=math.hypot(seeds.margin or 0.0, luck))

    def _outcome(self, entrant: ComparedJob) -> str | None:
        lead = self._lead(entrant)
        return lead.outcome(2 if self.is_over_seeds else FEWEST_EPISODES) if lead else None

    def _note(self, entrant: ComparedJob) -> str:
        if (lead := self._lead(entrant)) is None:
            return "the best" if entrant is self.best else ""
        stands = _STANDS[self._outcome(entrant) or ""]
        return f"{stands}: {number(lead.mean)} ({span(lead.interval)})"

    def _described(self, entrant: ComparedJob) -> dict[str, Any]:
        values, lead = self._values(entrant), self._lead(entrant)
        return {
            "name": entrant.name,
            "return_mean": fmean(values),
            "return_stderr": standard_error(values),
            "return_interval": mean_of(values).interval,
            "returns": values,
            "env_steps": entrant.env_steps,
            "info": entrant.info,
            "lead": lead and lead.mean,
            "lead_interval": lead and lead.interval,
            "against_best": self._outcome(entrant),
        }

    def _info_keys(self) -> list[str]:
        return list(dict.fromkeys(key for own in self.entrants for key in own.info))

    def _series(self, name: str, section: str | None = None) -> Iterator[Series]:
        for index, own in enumerate(self.entrants):
            for seed, rows in enumerate(own.curves):
                label = "" if seed else own.name
                yield Series(label, run_style(index), by_env_step(rows, name, section))


def _differences(settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    paths = dict.fromkeys(path for own in settings for path in own)
    values = {path: [own.get(path) for own in settings] for path in paths}
    return {path: own for path, own in values.items() if any(x != own[0] for x in own)}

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

# With `env.config`, the settings that decide what a score means.
_SCENARIO = (
    "env.id",
    "env.wrappers",
    "env.max_episode_steps",
    "agents.count",
    "evaluation.opponent",
)
_OUTCOME_WORDS = {"better": "ahead", "worse": "behind", "unclear": "within noise"}


@dataclass(frozen=True)
class ComparedJob:
    """What a comparison needs to know of one job or model."""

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
        """The settings of the environment that it was scored on, leaving out empty ones."""
        in_training = {
            path: value
            for path, value in self.settings.items()
            if path in _SCENARIO or is_under(path, "env.config")
        }
        in_evaluation = {
            path.replace("evaluation.env_config", "env.config", 1): value
            for path, value in self.settings.items()
            if is_under(path, "evaluation.env_config")
        }
        settings = in_training | in_evaluation
        return {path: value for path, value in settings.items() if value not in (None, [], {})}


class Comparison:
    """Ranks jobs by mean return, and says which differences chance could explain.

    Where every job trained several seeds, the seeds are the samples. Otherwise the episodes are.
    """

    def __init__(self, jobs: Sequence[ComparedJob]) -> None:
        self.jobs = jobs
        self.differences = _differences([job.settings for job in jobs])
        self.scenario_differences = list(_differences([job.scenario for job in jobs]))
        self.is_over_seeds = all(len(job.seed_returns) > 1 for job in jobs)
        # Scores on different environments have no order.
        highest = max(jobs, key=lambda job: fmean(self._samples(job)))
        self.best = None if "env.id" in self.scenario_differences else highest

    @property
    def headline(self) -> str:
        """Which job is the best, and whether that is clear."""
        if self.best is None:
            return "These were scored on different environments"
        if self.scenario_differences:
            return f"{self.best.name} scores highest, but the scenarios differ"
        if close := [job.name for job in self.jobs if self._outcome(job) == "unclear"]:
            return f"{self.best.name} scores highest, but cannot be told from {listed(close)}"
        return f"{self.best.name} scores highest, beyond noise"

    @property
    def basis(self) -> str:
        """What the ranking rests on, and so how far it can be trusted."""
        if self.best is None:
            return "So they are not ranked."
        if self.scenario_differences:
            settings = listed(self.scenario_differences)
            return f"They were scored with different {settings}, which may be the cause."
        if self.is_over_seeds:
            return "Means and 95% intervals are over each job's seeds."
        return (
            "Means and 95% intervals are over episodes, so they compare these models. To compare "
            "settings, train each job with repeats=N: another seed may end elsewhere."
        )

    def to_json(self, page: Path) -> dict[str, Any]:
        """What `compare --json` prints."""
        return {
            "verdict": f"{self.headline}. {self.basis}",
            "best": self.best and self.best.name,
            "over": "seeds" if self.is_over_seeds else "episodes",
            "jobs": list(map(self._described, self.jobs)),
            "settings": self.differences,
            "page": str(page.absolute()),
        }

    def text(self) -> str:
        """What `compare` prints: the scores, the settings that differ, and the verdict."""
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
        for job in self.jobs:
            estimate = mean_of(self._samples(job))
            rows.append(
                [
                    job.name,
                    f"{estimate.mean:.2f}",
                    span(estimate.interval),
                    str(estimate.count),
                    str(job.env_steps),
                    self._note(job),
                    *(number(job.info.get(key)) for key in keys),
                ]
            )
        settings = [
            [path, *(shortened("-" if value is None else setting_text(value)) for value in values)]
            for path, values in self.differences.items()
        ]
        heading = ["settings that differ", *(job.name for job in self.jobs)]
        differing = aligned([heading, *settings]) if settings else "Their settings are the same."
        return "\n\n".join([aligned(rows), differing, one_line(f"{self.headline}. {self.basis}")])

    def write_page(self, file: Path) -> None:
        """Write the scores, curves and settings as one HTML file."""
        score_rows = [
            ScoreRow.of(
                job.name,
                run_style(index),
                self._samples(job),
                self._note(job),
                is_marked=job is self.best,
            )
            for index, job in enumerate(self.jobs)
        ]
        charts = [
            chart("Training return", "env steps", self._series("return_mean")),
            chart("Evaluation return", "env steps", self._series("evaluation_return_mean")),
            *(
                chart(f"info.{key}", "env steps", self._series(key, "info"))
                for key in self._info_keys()
            ),
        ]
        is_clear = not self.scenario_differences and "unclear" not in map(self._outcome, self.jobs)
        write_page(
            file,
            "comparison",
            comparison=self,
            tone="plain" if is_clear else "unclear",
            rows=on_one_scale(score_rows),
            charts=list(filter(None, charts)),
            info_keys=self._info_keys(),
        )

    def _samples(self, job: ComparedJob) -> Sequence[float]:
        return job.seed_returns if self.is_over_seeds else job.returns

    def _lead(self, job: ComparedJob) -> Estimate | None:
        """The job's mean return less the best job's. None for the best, or if none is."""
        if self.best is None or job is self.best:
            return None
        best = self.best
        has_same_episodes = job.episode_seed == best.episode_seed and len(job.returns) == len(
            best.returns
        )
        over_episodes = (paired_lead if has_same_episodes else unpaired_lead)(
            job.returns, best.returns
        )
        if not self.is_over_seeds:
            return over_episodes
        over_seeds = unpaired_lead(job.seed_returns, best.seed_returns)
        # A job's seeds share their episodes, so their spread does not show the luck of those.
        luck = 0.0 if has_same_episodes else over_episodes.margin or 0.0
        return replace(over_seeds, margin=math.hypot(over_seeds.margin or 0.0, luck))

    def _outcome(self, job: ComparedJob) -> str | None:
        """How the job stands against the best: better, worse or unclear."""
        lead = self._lead(job)
        return lead.outcome(2 if self.is_over_seeds else FEWEST_EPISODES) if lead else None

    def _note(self, job: ComparedJob) -> str:
        """How the job stands against the best, in words and figures."""
        if (lead := self._lead(job)) is None:
            return "the best" if job is self.best else ""
        outcome = _OUTCOME_WORDS[self._outcome(job) or ""]
        return f"{outcome}: {number(lead.mean)} ({span(lead.interval)})"

    def _described(self, job: ComparedJob) -> dict[str, Any]:
        values, lead = self._samples(job), self._lead(job)
        return {
            "name": job.name,
            "return_mean": fmean(values),
            "return_stderr": standard_error(values),
            "return_interval": mean_of(values).interval,
            "returns": values,
            "env_steps": job.env_steps,
            "info": job.info,
            "lead": lead and lead.mean,
            "lead_interval": lead and lead.interval,
            "against_best": self._outcome(job),
        }

    def _info_keys(self) -> list[str]:
        return list(dict.fromkeys(key for job in self.jobs for key in job.info))

    def _series(self, name: str, section: str | None = None) -> Iterator[Series]:
        """A curve of that metric for each seed of each job. Only its first has a label."""
        for index, job in enumerate(self.jobs):
            for seed, rows in enumerate(job.curves):
                label = "" if seed else job.name
                yield Series(label, run_style(index), by_env_step(rows, name, section))


def _differences(settings_by_job: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Each setting that is not the same in all jobs, with its value in each."""
    paths = dict.fromkeys(path for settings in settings_by_job for path in settings)
    by_path = {path: [settings.get(path) for settings in settings_by_job] for path in paths}
    return {
        path: values
        for path, values in by_path.items()
        if any(value != values[0] for value in values)
    }

"""Several jobs or models side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from rl_entry.config.options import scored_options
from rl_entry.config.paths import is_under
from rl_entry.core.errors import one_line, shortened
from rl_entry.core.events import Row
from rl_entry.core.tables import aligned
from rl_entry.evaluation.compliance import outcome_under_constraints
from rl_entry.evaluation.intervals import (
    FEWEST_EPISODES,
    FEWEST_SEEDS,
    Estimate,
    lead_over_seeds,
    mean_of,
    standard_error,
)
from rl_entry.evaluation.score import info_figures
from rl_entry.reporting.compared_constraints import ComparedConstraints
from rl_entry.reporting.formatting import listed, span, with_interval
from rl_entry.reporting.over_seeds import figures_over_seeds
from rl_entry.reporting.pages import setting_text, write_page
from rl_entry.reporting.report_charts import (
    ScoreRow,
    Series,
    by_env_step,
    chart,
    on_one_scale,
    run_style,
)
from rl_entry.reporting.summary_scores import (
    further_margin,
    is_estimate,
    is_one_path,
    log_cannot_tell,
    scored_seeds,
)
from rl_entry.reporting.verdict import display_name

# With `env.config`, the settings that decide what a score means.
_SCENARIO = (
    "env.id",
    "env.wrappers",
    "env.max_episode_steps",
    "agents.count",
    "evaluation.opponent",
)
_LOG = "the rows of a log"  # the scenario of an estimate
_OUTCOME_WORDS = {"better": "ahead", "worse": "behind", "unclear": "within noise"}


@dataclass(frozen=True)
class ComparedJob:
    """What a comparison needs to know of one job or model."""

    name: str
    settings: Mapping[str, Any]  # by path
    curves: Sequence[Sequence[Row]]  # one for each seed
    env_steps: int
    score: Mapping[str, Any] = field(default_factory=dict)  # as a summary's `evaluation`
    episode_seed: int = 0  # what those episodes were drawn from
    seeds: Sequence[Mapping[str, Any]] = ()  # as a summary's `repeats`
    baselines: Mapping[str, Any] = field(default_factory=dict)  # as a summary's
    # By path: the settings of its evaluation, if `compare` was given keys to score it with.
    scored_with: Mapping[str, Any] = field(default_factory=dict)

    @property
    def returns(self) -> list[float]:
        """The exported model's returns, by episode."""
        return list(self.score.get("returns", ()))

    @property
    def scored_seeds(self) -> list[Mapping[str, Any]]:
        return scored_seeds(self.seeds)

    @property
    def is_over_seeds(self) -> bool:
        return len(self.scored_seeds) >= FEWEST_SEEDS

    @property
    def returns_by_seed(self) -> list[list[float]]:
        return [seed["returns"] for seed in self.scored_seeds] or [self.returns]

    @property
    def samples(self) -> list[float]:
        """What its mean is taken over: each seed's mean return, or else each episode's return."""
        if self.is_over_seeds:
            return list(map(fmean, self.returns_by_seed))
        return self.returns[:1] if self.is_one_path else self.returns

    @property
    def interval(self) -> list[float] | None:
        if is_estimate(self.score):
            return self.score["return_interval"]  # type: ignore[no-any-return]
        return mean_of(self.samples).interval

    @property
    def is_one_path(self) -> bool:
        return is_one_path(self.score)

    @property
    def figures(self) -> Mapping[str, Any]:
        """The `info` and `info_interval` of the user's own figures, over the same samples."""
        if self.is_over_seeds:
            return info_figures([seed.get("info", {}) for seed in self.scored_seeds])
        return {"info": {}, "info_interval": {}, **self.score}

    def figure(self, key: str) -> str:
        figures = self.figures
        return with_interval(figures["info"].get(key), figures["info_interval"].get(key))

    def seed_counts(self) -> dict[str, Any]:
        """How many of its seeds failed, and how many fell below each baseline."""
        overall = figures_over_seeds({"repeats": self.seeds, "baselines": self.baselines})
        return {
            "seeds": len(self.seeds),
            "seeds_failed": overall["seeds_failed"],
            "seeds_below": {
                name: len(figures["seeds_below"]) for name, figures in overall["baselines"].items()
            },
        }

    def caveats(self) -> Iterator[str]:
        """Sentences on what its mean hides."""
        if self.seeds:
            counts = self.seed_counts()
            below = [
                f"{count} fell below {display_name(baseline)}"
                for baseline, count in counts["seeds_below"].items()
            ]
            parts = [f"{counts['seeds_failed']} of {counts['seeds']} seeds failed", *below]
            yield f"In {self.name}, {listed(parts)}."
        if self.is_one_path:
            yield f"The episodes of {self.name} replay one path, so they are one sample."

    @property
    def scenario(self) -> dict[str, Any]:
        """The settings of the environment that it was scored on, leaving out empty ones."""
        if estimate := self.score.get("estimate"):
            return {_LOG: [estimate["log"], estimate["rows"]]}
        settings = self.scored_with or self.settings
        scenario = {path: value for path, value in settings.items() if path in _SCENARIO}
        if (wrappers := settings.get("evaluation.wrappers")) is not None:
            scenario["env.wrappers"] = wrappers
        if (arguments := settings.get("evaluation.env_arguments")) is not None:
            scenario |= dict(_leaves("env.config", arguments))
        else:
            scenario |= _as_env_config(settings, "env.config")
        scenario |= _as_env_config(settings, "evaluation.env_config") | scored_options(settings)
        return {path: value for path, value in scenario.items() if value not in (None, [], {})}


def _as_env_config(settings: Mapping[str, Any], section: str) -> dict[str, Any]:
    """The settings of that section, by the paths that they would have in `env.config`."""
    return {
        "env.config" + path.removeprefix(section): value
        for path, value in settings.items()
        if is_under(path, section)
    }


class Comparison:
    """Ranks jobs by mean return, and says which differences chance could explain.

    Where a job trained several seeds, the seeds are its samples. Otherwise its episodes are.
    """

    def __init__(self, jobs: Sequence[ComparedJob]) -> None:
        self.jobs = jobs
        self.differences = _differences([job.settings for job in jobs])
        self.scenario_differences = list(_differences([job.scenario for job in jobs]))
        self._fewest_episodes = min(len(each) for job in jobs for each in job.returns_by_seed)
        self.is_over_seeds = all(job.is_over_seeds for job in jobs)
        self._constraints = ComparedConstraints(jobs)
        least = min(map(self._constraints.violation, jobs))
        closest = [job for job in jobs if self._constraints.violation(job) == least]
        highest = max(closest, key=lambda job: fmean(map(fmean, self._first_returns(job))))
        # Scores on different environments have no order.
        is_elsewhere = {"env.id", _LOG} & set(self.scenario_differences)
        self.best = (
            None if is_elsewhere or any(log_cannot_tell(job.score) for job in jobs) else highest
        )

    @property
    def headline(self) -> str:
        """Which job is the best, and whether that is clear."""
        if self.best and self._constraints:
            return self._constraints.headline(self.best, self._headline_by_return())
        return self._headline_by_return()

    def _headline_by_return(self) -> str:
        if untold := [job.name for job in self.jobs if log_cannot_tell(job.score)]:
            return f"The log cannot tell how good {listed(untold)} {'are' if untold[1:] else 'is'}"
        if _LOG in self.scenario_differences:
            return "These were not estimated on the same rows of one log"
        if self.best is None:
            return "These were scored on different environments"
        if self.scenario_differences:
            return f"{self.best.name} scores highest, but the scenarios differ"
        if close := [job.name for job in self.jobs if self._outcome(job) == "unclear"]:
            return f"{self.best.name} scores highest, but cannot be told from {listed(close)}"
        if all(job.is_one_path for job in self.jobs):
            return f"{self.best.name} scores highest, on one path only"
        return f"{self.best.name} scores highest, beyond noise"

    @property
    def basis(self) -> str:
        """What the ranking rests on, and so how far it can be trusted."""
        if self.best is None:
            return "So they are not ranked."
        if self.scenario_differences:
            settings = listed(self.scenario_differences)
            return f"They were scored with different {settings}, which may be the cause."
        if is_estimate(self.best.score):
            return "Means and 95% intervals are estimates, from the same held-out rows of a log."
        if self.is_over_seeds:
            return "Means and 95% intervals are over each job's seeds."
        if repeated := [job.name for job in self.jobs if job.is_over_seeds]:
            return (
                f"Means and 95% intervals are over seeds for {listed(repeated)}, and over episodes "
                "for the rest, where another seed may end elsewhere."
            )
        return (
            "Means and 95% intervals are over episodes, so they compare these models. To compare "
            "settings, train each job with repeats=N: another seed may end elsewhere."
        )

    @property
    def caveats(self) -> list[str]:
        sentences = [sentence for job in self.jobs for sentence in job.caveats()]
        sentences += self._constraints.caveats()
        if any(len(job.returns) > self._fewest_episodes for job in self.jobs):
            sentences.append(
                f"They are ranked on the first {self._fewest_episodes} episodes of each."
            )
        return sentences

    def to_json(self, page: Path) -> dict[str, Any]:
        """What `compare --json` prints."""
        return {
            "verdict": " ".join([f"{self.headline}.", self.basis, *self.caveats]),
            "best": self.best and self.best.name,
            "over": "seeds" if self.is_over_seeds else "episodes",
            "jobs": list(map(self._described, self.jobs)),
            "settings": self.differences,
            "page": str(page.absolute()),
        }

    def text(self) -> str:
        """What `compare` prints: the scores, the settings that differ, and the verdict."""
        keys = self._info_keys()
        unit = " or ".join(sorted({_unit_of(job) for job in self.jobs}))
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
            estimate = mean_of(job.samples)
            rows.append(
                [
                    job.name,
                    f"{estimate.mean:.2f}",
                    span(job.interval),
                    str(estimate.count),
                    str(job.env_steps),
                    self._note(job),
                    *(job.figure(key) for key in keys),
                ]
            )
        settings = [
            [path, *(shortened("-" if value is None else setting_text(value)) for value in values)]
            for path, values in self.differences.items()
        ]
        heading = ["settings that differ", *(job.name for job in self.jobs)]
        differing = aligned([heading, *settings]) if settings else "Their settings are the same."
        verdict = "\n".join(map(one_line, [f"{self.headline}. {self.basis}", *self.caveats]))
        return "\n\n".join([aligned(rows), differing, verdict])

    def write_page(self, file: Path) -> None:
        """Write the scores, curves and settings as one HTML file."""
        score_rows = [
            ScoreRow.of(
                job.name,
                run_style(index),
                job.samples,
                self._note(job),
                is_marked=job is self.best,
            ).widened_by(further_margin(job.score))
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

    def _lead(self, job: ComparedJob) -> Estimate | None:
        """The job's mean return less the best job's. None for the best, or if none is."""
        if (best := self.best) is None or job is best:
            return None
        # An episode that crashed leaves no return, so those after it are out of step.
        has_crashes = any(each.score.get("episodes_crashed") for each in (job, best))
        is_paired = job.episode_seed == best.episode_seed or is_estimate(job.score)
        returns, bests = self._first_returns(job), self._first_returns(best)
        lead = lead_over_seeds(returns, bests, is_paired=is_paired and not has_crashes)
        lead = lead.among(len(self.jobs))
        further = further_margin(job.score) + further_margin(best.score)
        return replace(lead, margin=(lead.margin or 0.0) + further) if further else lead

    def _first_returns(self, job: ComparedJob) -> list[list[float]]:
        """By seed: the job's returns on as many episodes as all jobs have played.

        Further ones are left out, as an environment that walks through a table may pay more in its
        later rows.
        """
        return [returns[: self._fewest_episodes] for returns in job.returns_by_seed]

    def _outcome(self, job: ComparedJob) -> str | None:
        """How the job stands against the best: better, worse or unclear."""
        if self.best is None or (lead := self._lead(job)) is None:
            return None
        has_seeds = job.is_over_seeds or self.best.is_over_seeds
        by_return = lead.outcome(FEWEST_SEEDS if has_seeds else FEWEST_EPISODES)
        findings = map(self._constraints.finding, (job, self.best))
        outcome = outcome_under_constraints(by_return, *findings)
        is_outside = self._constraints.violation(job) > self._constraints.violation(self.best)
        return "unclear" if outcome == "better" and is_outside else outcome

    def _note(self, job: ComparedJob) -> str:
        """How the job stands against the best, in words and figures."""
        if (lead := self._lead(job)) is None:
            return "the best" if job is self.best else ""
        outcome = _OUTCOME_WORDS[self._outcome(job) or ""]
        if self._constraints.finding(job) == "missed":
            outcome = "misses a constraint"
        return f"{outcome}: {with_interval(lead.mean, lead.interval)}"

    def _described(self, job: ComparedJob) -> dict[str, Any]:
        values, lead = job.samples, self._lead(job)
        return {
            "name": job.name,
            "return_mean": fmean(values),
            "return_stderr": standard_error(values),
            "return_interval": job.interval,
            "over": _unit_of(job),
            "returns": values if job.is_over_seeds else job.returns,
            "env_steps": job.env_steps,
            "info": job.figures["info"],
            "info_interval": job.figures["info_interval"],
            **self._constraints.to_json(job),
            **(job.seed_counts() if job.seeds else {}),
            "lead": lead and lead.mean,
            "lead_interval": lead and lead.interval,
            "against_best": self._outcome(job),
        }

    def _info_keys(self) -> list[str]:
        return list(dict.fromkeys(key for job in self.jobs for key in job.figures["info"]))

    def _series(self, name: str, section: str | None = None) -> Iterator[Series]:
        """A curve of that metric for each seed of each job. Only its first has a label."""
        for index, job in enumerate(self.jobs):
            for seed, rows in enumerate(job.curves):
                label = "" if seed else job.name
                yield Series(label, run_style(index), by_env_step(rows, name, section))


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(f"{path}.{key}", item)
    else:
        yield path, value


def _unit_of(job: ComparedJob) -> str:
    if is_estimate(job.score):
        return "slices of the log"
    return "seeds" if job.is_over_seeds else "episodes"


def _differences(settings_by_job: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Each setting that is not the same in all jobs, with its value in each."""
    paths = dict.fromkeys(path for settings in settings_by_job for path in settings)
    by_path = {path: [settings.get(path) for settings in settings_by_job] for path in paths}
    return {
        path: values
        for path, values in by_path.items()
        if any(value != values[0] for value in values)
    }

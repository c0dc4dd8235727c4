"""Judge the jobs of a comparison by one set of constraints: all that any of them has."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rl_entry.config.constraints import Constraint
from rl_entry.evaluation.compliance import Finding, Violation, bounds_in, finding_of, result_for
from rl_entry.evaluation.intervals import FEWEST_SEEDS
from rl_entry.reporting.constraint_verdict import bound_text, clauses
from rl_entry.reporting.formatting import listed

if TYPE_CHECKING:
    from rl_entry.reporting.comparison import ComparedJob


class ComparedConstraints:
    """The jobs' constraints, and how each stands. Of two limits on one side, the stricter holds.

    It is false if no job has a constraint.
    """

    def __init__(self, jobs: Sequence["ComparedJob"]) -> None:
        stated = [
            {
                bound
                for pair in job.score.get("constraints", {}).items()
                for bound in bounds_in(*pair)
            }
            for job in jobs
        ]
        by_strictness = sorted(
            set().union(*stated), key=lambda bound: (bound.name, bound.sign * bound.limit)
        )
        strictest = {bound.name: bound for bound in by_strictness}
        self._bounds: list[Constraint] = list(strictest.values())
        self._differ = any(bounds != stated[0] for bounds in stated)
        self._results = {job.name: self._judged(job) for job in jobs}

    def __bool__(self) -> bool:
        return bool(self._bounds)

    def to_json(self, job: "ComparedJob") -> dict[str, Any]:
        """A job's `constraints`, as in a summary. Over seeds, their `episodes` count the seeds."""
        return {"constraints": self._results[job.name]} if self else {}

    def finding(self, job: "ComparedJob") -> Finding:
        return finding_of(self.to_json(job))

    def violation(self, job: "ComparedJob") -> Violation:
        """How far the job's means lie outside the bounds. Their intervals do not count."""
        results = self._results[job.name].items()
        means = {key: result["mean"] for key, result in results if result["mean"] is not None}
        return Violation.of(self._bounds, [means])

    def headline(self, best: "ComparedJob", by_return: str) -> str:
        """The comparison's headline, given the one that the returns earn."""
        results = self._results[best.name].items()
        bounds = listed([bound_text(*pair) for pair in results])
        if self.violation(best):
            return f"None is shown to meet {bounds}; {best.name} comes closest"
        if self.finding(best) == "unclear":
            return f"Under {bounds}, {by_return}; but it is not shown to meet that"
        return f"Under {bounds}, {by_return}"

    def caveats(self) -> Iterator[str]:
        """A sentence on each job."""
        if self._differ:
            yield "Their constraints differ, so each is judged by all of them."
        for name, results in self._results.items() if self else ():
            yield f"{name} {clauses(results)}."

    def _judged(self, job: "ComparedJob") -> dict[str, dict[str, Any]]:
        """By key: how the job stands against the common bounds, over its seeds or episodes."""
        results, figures = {}, job.figures
        for key in dict.fromkeys(bound.key for bound in self._bounds):
            bounds = [bound for bound in self._bounds if bound.key == key]
            mean, interval = figures["info"].get(key), figures["info_interval"].get(key)
            if job.is_over_seeds:
                results[key] = result_for(bounds, mean, interval, len(job.samples), FEWEST_SEEDS)
            elif recorded := job.score.get("constraints", {}).get(key):
                results[key] = result_for(bounds, mean, recorded["interval"], recorded["episodes"])
            else:
                results[key] = result_for(bounds, mean, interval, len(job.returns))
        return results

"""Train the jobs in `examples/` on three seeds, and tabulate their scores."""

import sys
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from common import HERE, heading, new_root, row, train

SEEDS = range(3)
EXAMPLES = HERE.parent / "examples"


def summary_of(example: str, *hyperparameters: str) -> Any:
    with new_root() as root:
        (root / "code").symlink_to(EXAMPLES.absolute() / example)
        return train(*hyperparameters, root=root).summary


def tabulate(jobs: Mapping[str, Sequence[str]]) -> None:
    """Run the jobs that the command line names, or all. Each is a folder and hyperparameters."""
    heading("Job", "Env steps by seed, from 0", "Score by seed", "Mean", "Baselines' means")
    for name in sys.argv[1:] or jobs:
        summaries = [summary_of(*jobs[name], f"seed={seed}") for seed in SEEDS]
        scores = [summary["evaluation"]["return_mean"] for summary in summaries]
        baselines = {
            rule: fmean(summary["baselines"][rule]["return_mean"] for summary in summaries)
            for rule in summaries[0]["baselines"]
        }
        row(
            name,
            "; ".join(f"{summary['env_steps']:,}" for summary in summaries),
            ", ".join(f"{score:.2f}" for score in scores),
            fmean(scores),
            ", ".join(f"{rule} {mean:.2f}" for rule, mean in baselines.items()),
        )

"""The examples of a curriculum and of hooks, each beside the same job without that aid.

python benchmarks/options_and_hooks.py [JOB ...]
"""

import sys
from statistics import fmean
from typing import Any

from common import HERE, heading, new_root, row, train

SEEDS = range(3)
EXAMPLES = HERE.parent / "examples"
FERRY, CARTPOLE = ["curriculum", "preset=ferry"], ["hooks", "preset=plateau"]
JOBS = {  # the example's folder, and the hyperparameters
    "ferry": FERRY,
    "ferry-no-curriculum": [*FERRY, "rl.env.options.distance=20.0"],
    "ferry-no-randomisation": [
        *FERRY,
        "rl.env.options.current=0.0",
        'rl.evaluation.options.current={"low": -0.6, "high": 0.6}',
    ],
    "plateau": [*CARTPOLE, "callbacks=hooks:Plateau"],
    "plateau-no-hook": [*CARTPOLE, "callbacks=[]"],
}


def summary_of(example: str, *hyperparameters: str) -> Any:
    with new_root() as root:
        (root / "code").symlink_to(EXAMPLES.absolute() / example)
        return train(*hyperparameters, root=root).summary


if __name__ == "__main__":
    heading("Job", "Env steps by seed, from 0", "Score by seed", "Mean", "Baselines' means")
    for name in sys.argv[1:] or JOBS:
        summaries = [summary_of(*JOBS[name], f"seed={seed}") for seed in SEEDS]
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

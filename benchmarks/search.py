"""Optuna with ASHA against random search with no early stopping, on a deliberately wide space."""

import json
import os

from common import CPUS, heading, row, train
from workloads import WIDE_SPACE

SEEDS = range(3)
JOB = [
    *("preset=cartpole-clippedppo", "rl.search.trials=20", "rl.stop.env_steps=36864"),
    *("rl.schedule.evaluate_every_env_steps=36864", "rl.evaluation.episodes=5"),
]
METHODS = {
    "Optuna and ASHA": [f"rl.search.space={json.dumps(WIDE_SPACE)}"],
    "random, no stopping": [
        "rl.search.define=workloads:at_random",
        "rl.search.grace_iterations=999",
    ],
}

if __name__ == "__main__":
    heading("Search", "Seed", "Exported score", "Env steps", "Command (s)", "Not spent in trials")
    for label, arguments in METHODS.items():
        for seed in SEEDS:
            os.environ["SEARCH_SEED"] = str(seed)
            job = train(*JOB, *arguments, f"seed={seed}")
            search = job.summary["search"]
            # From Tune's start to its end: imports, making environments, building, and idle cores.
            busy = sum(trial["seconds"] for trial in search["trials"]) / min(len(CPUS), 4)
            overhead = f"{(search['seconds'] - busy) / job.seconds:.0%}"
            row(
                label,
                seed,
                job.summary["evaluation"]["return_mean"],
                search["env_steps"],
                round(job.seconds),
                overhead,
            )

"""Critics that see more, and an LSTM that sees its last action and reward, each beside one without.

python benchmarks/critics.py [JOB ...]
"""

import sys
from statistics import fmean

from common import heading, row
from options_and_hooks import SEEDS, summary_of

SPREAD, BAKERY = ["critics", "preset=spread"], ["critics", "preset=bakery"]
LEVERS = ["feedback", "preset=levers"]
JOBS = {  # the example's folder, and the hyperparameters
    "spread": SPREAD,
    "spread-central": [*SPREAD, "rl.agents.central_critic=true"],
    "bakery": BAKERY,
    "bakery-blind": [*BAKERY, "rl.model.critic_only=[]", "rl.env.config.shows_future=false"],
    "levers": LEVERS,
    "levers-blind": [
        *LEVERS,
        "rl.model.lstm_use_prev_action=false",
        "rl.model.lstm_use_prev_reward=false",
    ],
}

if __name__ == "__main__":
    heading("Job", "Env steps", "Score by seed, from 0", "Mean", "Baselines' means")
    for name in sys.argv[1:] or JOBS:
        summaries = [summary_of(*JOBS[name], f"seed={seed}") for seed in SEEDS]
        scores = [summary["evaluation"]["return_mean"] for summary in summaries]
        baselines = {
            rule: fmean(summary["baselines"][rule]["return_mean"] for summary in summaries)
            for rule in summaries[0]["baselines"]
        }
        row(
            name,
            summaries[0]["env_steps"],
            ", ".join(f"{score:.2f}" for score in scores),
            fmean(scores),
            ", ".join(f"{rule} {mean:.2f}" for rule, mean in baselines.items()),
        )

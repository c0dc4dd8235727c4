"""The default preset under 40 seeded, plausible overrides of the nine aliases."""

import random
from concurrent.futures import ThreadPoolExecutor

from common import CPUS, heading, row, train

JOBS, SOLVED, FEWEST_UPDATES = 40, 90, 8
CHOICES = {
    "improve_steps": [40_960, 60_000, 100_000, 150_000, 245_760],
    "evaluation_freq_env_steps": [10_000, 20_000, 50_000],
    "evaluation_episodes": [3, 5, 10],
    "discount": [0.99, 0.995, 0.999],
    "gae_lambda": [0.9, 0.95, 0.98, 0.997],
    "training_freq_env_steps": [1024, 2048, 4096, 10_000],
    "training_learning_rate": [3e-4, 1e-3, 4e-3],
    "training_batch_size": [64, 256, 512],
    "training_epochs": [4, 10, 15],
}


def overrides(seed: int) -> list[str]:
    """The budget, and each other alias with a chance of a third."""
    chance = random.Random(seed)
    while True:
        drawn = {name: chance.choice(values) for name, values in CHOICES.items()}
        kept = {n: x for n, x in drawn.items() if n == "improve_steps" or chance.random() < 1 / 3}
        if kept["improve_steps"] >= FEWEST_UPDATES * kept.get("training_freq_env_steps", 0):
            return [f"seed={seed}", *(f"{name}={value}" for name, value in kept.items())]


if __name__ == "__main__":
    jobs = [overrides(seed) for seed in range(JOBS)]
    with ThreadPoolExecutor(len(CPUS)) as pool:
        finished = list(pool.map(lambda arguments: train(*arguments), jobs))
    scores = [job.summary["evaluation"]["return_mean"] for job in finished]
    heading("Jobs that did not solve it", "Score")
    for arguments, score in zip(jobs, scores, strict=True):
        if score < SOLVED:
            row(" ".join(arguments), score)
    print(f"\n{sum(score >= SOLVED for score in scores)} of {JOBS} scored at least {SOLVED}.")

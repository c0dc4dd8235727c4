"""Learning curves of the fast path and of the general path, over 20 seeds."""

from concurrent.futures import ThreadPoolExecutor
from statistics import fmean, stdev

from common import CPUS, heading, row, train

SEEDS = range(20)
JOB = ["preset=cartpole-clippedppo", "rl.stop.env_steps=16384", "rl.evaluation.episodes=0"]


def spread(values: list[float]) -> str:
    return f"{fmean(values):.1f} ± {stdev(values):.1f}"


if __name__ == "__main__":
    heading("Path", *(f"Training return at {4096 * n}" for n in (1, 2, 3, 4)), "Exported model")
    with ThreadPoolExecutor(len(CPUS)) as pool:
        for label, is_fast in (("fast", True), ("general", False)):
            arguments = [[*JOB, f"rl.fast_path={is_fast}", f"seed={seed}"] for seed in SEEDS]
            jobs = list(pool.map(lambda own: train(*own), arguments))
            curve = [spread([job.rows[i]["return_mean"] for job in jobs]) for i in (3, 7, 11, 15)]
            row(label, *curve, spread([job.summary["evaluation"]["return_mean"] for job in jobs]))

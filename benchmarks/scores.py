"""What the exported models score, on seeds that no tuning used.

    python benchmarks/scores.py [JOB ...]

It runs a job on each core at once. All of them take about an hour on two cores.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

from common import CPUS, heading, row, train

SEEDS = range(3)
DEFAULT_JOB, ITS_SEEDS = "mountaincarcontinuous-clippedppo", range(1000, 1020)


def generic(algorithm: str, task: str, steps: int) -> list[str]:
    return [f"rl.algorithm.name={algorithm}", f"rl.env.id={task}", f"rl.stop.env_steps={steps}"]


JOBS = {
    DEFAULT_JOB: [],
    **{
        name: [f"preset={name}", "rl.evaluation.final_episodes=100"]
        for name in ("cartpole-clippedppo", "cartpole-dqn", "mountaincar-dqn", "pendulum-sac")
    },
    "tqc-pendulum": [*generic("TQC", "Pendulum-v1", 12_000), "rl.evaluation.final_episodes=100"],
    "ppo-warehouse": [
        *generic("PPO", "workloads:Warehouse", 200_000),
        "rl.evaluation.baselines.base_stock=workloads:base_stock",
    ],
    "ppo-lunarlander": generic("PPO", "LunarLander-v3", 1_000_000),
    "ppo-hopper": generic("PPO", "Hopper-v5", 1_000_000),
    "ppo-halfcheetah": generic("PPO", "HalfCheetah-v5", 1_000_000),
    "dqn-lunarlander": generic("DQN", "LunarLander-v3", 200_000),
    "sac-lunarlander": generic("SAC", "LunarLanderContinuous-v3", 100_000),
    **{
        f"sac-{name.lower()}": [
            *generic("SAC", f"{name}-v5", 100_000),
            "rl.schedule.evaluate_every_env_steps=20000",
        ]
        for name in ("Hopper", "Walker2d", "HalfCheetah")
    },
}

if __name__ == "__main__":
    with ThreadPoolExecutor(len(CPUS)) as pool:
        started = {
            name: [
                pool.submit(train, *JOBS[name], f"seed={seed}")
                for seed in (ITS_SEEDS if name == DEFAULT_JOB else SEEDS)
            ]
            for name in sys.argv[1:] or JOBS
        }
        heading("Job", "Env steps", "Score by seed", "Mean", "Best baseline's mean")
        for name, futures in started.items():
            summaries = [future.result().summary for future in futures]
            scores = [summary["evaluation"]["return_mean"] for summary in summaries]
            listed = ", ".join(f"{score:.2f}" for score in scores)
            baseline = max(
                fmean(summary["baselines"][rule]["return_mean"] for summary in summaries)
                for rule in summaries[0]["baselines"]
            )
            row(name, summaries[0]["env_steps"], listed, fmean(scores), baseline)

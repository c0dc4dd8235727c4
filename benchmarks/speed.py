"""Speed and memory, as ratios from one run. Needs Linux, two idle cores and the extra `benchmarks`.

python benchmarks/speed.py [PART ...]
"""

import itertools
import sys
from statistics import fmean, median

from common import COMMAND, Finished, heading, peer, row, run, train

BATCH = 8192
MATCHED = [
    *("rl.env.id=MountainCarContinuous-v0", "rl.algorithm.num_envs_per_env_runner=16", "seed=0"),
    *(f"rl.schedule.train_every_env_steps={BATCH}", "rl.algorithm.minibatch_size=256"),
    *("rl.evaluation.episodes=0", "rl.evaluation.final_episodes=1"),
]


def steady_rate(job: Finished) -> float:
    """Env steps a second in the median iteration after the first."""
    pairs = itertools.pairwise(job.rows)
    return median(
        (b["env_steps"] - a["env_steps"]) / (b["seconds"] - a["seconds"]) for a, b in pairs
    )


def throughput() -> None:
    job = train(*MATCHED, f"rl.stop.env_steps={20 * BATCH}", cores=1)
    ours = steady_rate(job)
    heading("Matched workload, one core", "Env steps a second", "rl-entry is faster by")
    row("rl-entry", round(ours), "")
    for label, name in (("RLlib", "rllib"), ("Stable-Baselines3", "sb3")):
        rate = BATCH / median(peer(f"{name}_on_the_matched_workload", 5, cores=1).summary[1:])
        row(label, round(rate), f"{ours / rate:.1f}x")
    print(f"\nSeconds spent: {job.summary['seconds_spent']}")


def three_agents() -> None:
    ours = [train("preset=multiagent-cartpole", f"seed={seed}") for seed in range(3)]
    theirs = peer("rllib_on_three_cartpoles", 0)
    seconds = median(job.seconds for job in ours)
    heading("Three CartPoles to 200", "Whole command (s)", "Env steps", "Share of RLlib's time")
    row(
        "rl-entry",
        seconds,
        median(job.summary["env_steps"] for job in ours),
        seconds / theirs.seconds,
    )
    row("RLlib's defaults", theirs.seconds, theirs.summary, "")


def default_job() -> None:
    ours = [train(f"seed={seed}") for seed in range(5)]
    theirs = peer("sb3_with_rl_zoos_settings", 0)
    scores, summary = [job.summary["evaluation"]["return_mean"] for job in ours], ours[0].summary
    heading(
        "Default job",
        "Whole command (s)",
        "Env steps",
        "Simulator steps",
        "Mean score",
        "Lowest",
        "Peak MB",
    )
    steps = summary["env_steps"], summary["simulator_steps"]
    peak = max(job.peak_bytes for job in ours) // 10**6
    row("rl-entry", median(job.seconds for job in ours), *steps, fmean(scores), min(scores), peak)
    row(
        "Stable-Baselines3",
        theirs.seconds,
        20_000,
        20_000,
        theirs.summary,
        "",
        theirs.peak_bytes // 10**6,
    )
    print(f"\nScores: {[round(score, 2) for score in scores]}")
    print(f"Seconds spent: {summary['seconds_spent']}")


def ten_times() -> None:
    short, long = (
        train(*MATCHED, f"rl.stop.env_steps={rollouts * BATCH}") for rollouts in (20, 200)
    )
    heading("Env steps", "Training (s)", "Peak MB")
    for job in (short, long):
        row(job.summary["env_steps"], job.summary["seconds"], job.peak_bytes // 10**6)
    row(
        "ratio",
        long.summary["seconds"] / short.summary["seconds"],
        long.peak_bytes / short.peak_bytes,
    )


def two_cores() -> None:
    keys = ["rl.env.id=workloads:CostlyCartPole", "rl.env.max_episode_steps=500", "seed=0"]
    keys += [
        "rl.stop.env_steps=20480",
        "rl.evaluation.episodes=0",
        "rl.evaluation.final_episodes=1",
    ]
    one, two = (train(*keys, cores=cores) for cores in (1, 2))
    heading("1 ms a step", "Env steps a second", "Whole command (s)")
    row("one core", round(steady_rate(one)), one.seconds)
    row("two cores", round(steady_rate(two)), two.seconds)
    row("ratio", steady_rate(two) / steady_rate(one), one.seconds / two.seconds)


def commands() -> None:
    heading("Command", "Seconds")
    for argument in ("--help", "presets", "plan"):
        row(f"rl-entry {argument}", median(run([COMMAND, argument]).seconds for _ in range(5)))


PARTS = (throughput, three_agents, default_job, ten_times, two_cores, commands)

if __name__ == "__main__":
    for part in PARTS:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()

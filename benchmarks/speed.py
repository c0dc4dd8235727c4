"""Speed and memory, as ratios from one run. Needs Linux, two idle cores and the extra `benchmarks`.

python benchmarks/speed.py [PART ...]
"""

import itertools
import sys
from statistics import fmean, median
from typing import Any

from common import COMMAND, Finished, heading, peer, row, run, train

BATCH = 8192
QUIET = ["seed=0", "rl.evaluation.episodes=0", "rl.evaluation.final_episodes=1"]
MATCHED = [
    *("rl.env.id=MountainCarContinuous-v0", "rl.algorithm.num_envs_per_env_runner=16", *QUIET),
    *(f"rl.schedule.train_every_env_steps={BATCH}", "rl.algorithm.minibatch_size=256"),
    "rl.algorithm.target_kl=None",
]
OFF_POLICY = [
    *("rl.algorithm.num_envs_per_env_runner=4", "rl.schedule.train_every_env_steps=40", *QUIET),
    *("rl.algorithm.updates_per_rollout=10", "rl.algorithm.minibatch_size=128"),
    *("rl.algorithm.num_steps_sampled_before_learning_starts=100", "rl.algorithm.n_step=1"),
    "rl.stop.env_steps=4000",
]


def steady_rate(job: Finished) -> float:
    """Env steps a second in the median iteration after the first."""
    pairs = itertools.pairwise(job.rows)
    return median(
        (b["env_steps"] - a["env_steps"]) / (b["seconds"] - a["seconds"]) for a, b in pairs
    )


def peer_rate(steps: int, *arguments: Any) -> float:
    return steps / median(peer(*arguments, cores=1).summary[1:])


def throughput() -> None:
    theirs = peer_rate(BATCH, "sb3_on_the_matched_workload", 4)
    heading("PPO, one core", "Env steps a second", "Times Stable-Baselines3")
    for label, rollouts, key in (
        ("Hand-derived gradient", 12, "rl.fast_path=true"),
        ("Traced loss", 6, "rl.model.fcnet_activation=silu"),
        ("General path", 4, "rl.fast_path=false"),
    ):
        rate = steady_rate(train(*MATCHED, key, f"rl.stop.env_steps={rollouts * BATCH}", cores=1))
        row(label, round(rate), rate / theirs)
    row("Stable-Baselines3", round(theirs), 1.0)
    rate = peer_rate(BATCH, "rllib_on_the_matched_workload", 4)
    row("RLlib", round(rate), rate / theirs)


def off_policy() -> None:
    heading("One core", "Env steps a second", "Stable-Baselines3", "Ratio")
    for name, task, own in (
        ("DQN", "CartPole-v1", ["rl.algorithm.dueling=false", "rl.algorithm.double_q=false"]),
        ("SAC", "Pendulum-v1", ["rl.schedule.target_sync_env_steps=40"]),
    ):
        for width in (64, 256):
            keys = [f"rl.algorithm.name={name}", f"rl.env.id={task}", *own, *OFF_POLICY]
            ours = steady_rate(train(*keys, f"rl.model.fcnet_hiddens=[{width},{width}]", cores=1))
            theirs = peer_rate(1000, "sb3_off_policy", name, width, 4)
            row(f"{name}, {width} by {width}", round(ours), round(theirs), ours / theirs)


def masks_and_memory() -> None:
    keys = ["rl.env.id=workloads:MaskedCartPole", "rl.env.max_episode_steps=500", *QUIET]
    keys += ["rl.algorithm.num_envs_per_env_runner=16", "rl.algorithm.target_kl=None"]
    plain, masked = (
        steady_rate(train(*keys, f"rl.env.action_mask={source}", "rl.stop.iterations=20", cores=1))
        for source in ("none", "auto")
    )
    lstm = ["rl.model.use_lstm=true", "rl.model.lstm_cell_size=64", "rl.env.action_mask=none"]
    recurrent = steady_rate(train(*keys, *lstm, "rl.stop.iterations=4", cores=1))
    heading("PPO on CartPole, one core", "Env steps a second", "sb3-contrib", "Ratio")
    row("Plain", round(plain), "", "")
    for kind, ours in (("MaskablePPO", masked), ("RecurrentPPO", recurrent)):
        theirs = peer_rate(2048, "sb3_on_cartpole", kind, 4)
        row(kind, round(ours), round(theirs), ours / theirs)


def sampling() -> None:
    """Every agent's episode lasts 8 steps, so that all three act at each env step."""
    keys = [*QUIET, "rl.algorithm.num_epochs=1", "rl.stop.iterations=20"]
    short = ["rl.env.id=CartPole-v1", "rl.env.max_episode_steps=8"]
    many = "rl.algorithm.num_envs_per_env_runner=64"
    heading("Sampling, one core", "Microseconds for an agent's step")
    for label, agents, own in (
        ("One agent", 1, short),
        ("Three agents, three policies", 3, [*short, "rl.agents.count=3"]),
        ("64 copies of CartPole", 1, ["rl.env.id=CartPole-v1", many]),
        ("Gymnasium's VectorEnv of 64", 1, ["rl.env.id=workloads:vector_cartpole", many]),
    ):
        summary = train(*keys, *own, cores=1).summary
        row(label, 1e6 * summary["seconds_spent"]["sampling"] / summary["env_steps"] / agents)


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


PARTS = (
    throughput,
    off_policy,
    masks_and_memory,
    sampling,
    three_agents,
    default_job,
    ten_times,
    two_cores,
    commands,
)

if __name__ == "__main__":
    for part in PARTS:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()

"""Speed and memory, as ratios from one run. Needs Linux, two idle cores and the extra `benchmarks`.

    python benchmarks/speed.py [TABLE ...]

Each table is measured three times, both sides of a ratio in turn, and each cell is the median.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from common import COMMAND, Finished, heading, peer, row, run, train
from workloads import REPLAY_WORKLOADS

ROUNDS = range(3)
BATCH = 8192
CATCH_STEPS = (8192, 16384, 24576)
SB3, SBX = "stable_baselines3", "sbx"
QUIET = ["seed=0", "rl.evaluation.episodes=0", "rl.evaluation.final_episodes=1"]
MATCHED_PPO = [
    *("rl.env.id=MountainCarContinuous-v0", "rl.algorithm.num_envs_per_env_runner=16", *QUIET),
    *(f"rl.schedule.train_every_env_steps={BATCH}", "rl.algorithm.minibatch_size=256"),
    "rl.algorithm.target_kl=None",
]
MATCHED_REPLAY = [
    *("rl.schedule.train_every_env_steps=8", "rl.algorithm.minibatch_size=128", *QUIET),
    *("rl.algorithm.num_steps_sampled_before_learning_starts=1000", "rl.algorithm.n_step=1"),
    *("rl.env.normalize_observations=false", "rl.env.normalize_rewards=false"),
]

Rows = Iterator[tuple[Any, ...]]  # each is a label, then numbers
TABLES: dict[str, tuple[Callable[[int], Rows], tuple[str, ...]]] = {}


def table(*columns: str) -> Callable[[Callable[[int], Rows]], None]:
    """Registers a function that measures a table once, given the number of the round."""
    return lambda measure: TABLES.update({measure.__name__: (measure, columns)})


def matched_replay(name: str, width: int) -> list[str]:
    """The hyperparameters with which our DQN or SAC does the same work as a peer's."""
    task, copies, updates = REPLAY_WORKLOADS[name]
    plain = {"DQN": ["rl.algorithm.dueling=false", "rl.algorithm.double_q=false"], "SAC": []}
    return [
        *(f"rl.algorithm.name={name}", f"rl.env.id={task}", *plain[name], *MATCHED_REPLAY),
        f"rl.algorithm.num_envs_per_env_runner={copies}",
        f"rl.algorithm.updates_per_rollout={updates}",
        f"rl.model.fcnet_hiddens=[{width},{width}]",
    ]


def steady_rate(job: Finished) -> float:
    """Env steps a second in the median iteration after the first."""
    pairs = itertools.pairwise(job.rows)
    return median(
        (b["env_steps"] - a["env_steps"]) / (b["seconds"] - a["seconds"]) for a, b in pairs
    )


def peer_rate(steps: int, *arguments: Any) -> float:
    return steps / median(peer(*arguments, cores=1).summary[1:])


def percent_sampling(job: Finished) -> int:
    """Of the time that went on sampling and updates."""
    spent = job.summary["seconds_spent"]
    return round(100 * spent["sampling"] / (spent["sampling"] + spent["learning"]))


@table("PPO", "Env steps a second", "Times Stable-Baselines3", "Sampling (%)")
def throughput(_: int) -> Rows:
    theirs = peer_rate(BATCH, "on_the_matched_workload", SB3, 3)
    for label, is_fast, rollouts in (("Fast path", True, 8), ("General path", False, 4)):
        own = f"rl.fast_path={is_fast}", f"rl.stop.env_steps={rollouts * BATCH}"
        job = train(*MATCHED_PPO, *own, cores=1)
        yield label, round(steady_rate(job)), steady_rate(job) / theirs, percent_sampling(job)
    yield "Stable-Baselines3", round(theirs), 1.0
    rate = peer_rate(BATCH, "on_the_matched_workload", SBX, 4)
    yield "SBX", round(rate), rate / theirs
    rate = peer_rate(BATCH, "rllib_on_the_matched_workload", 2)
    yield "RLlib", round(rate), rate / theirs


@table("Algorithm", "Env steps a second", "Stable-Baselines3", "Ratio", "SBX", "Ratio")
def off_policy(_: int) -> Rows:
    for name in REPLAY_WORKLOADS:
        for width in (64, 256):
            job = train(*matched_replay(name, width), "rl.stop.env_steps=12000", cores=1)
            ours = steady_rate(job)
            sb3, sbx = (peer_rate(1000, "off_policy", each, name, width, 4) for each in (SB3, SBX))
            label = f"{name}, {width} by {width}"
            yield label, round(ours), round(sb3), ours / sb3, round(sbx), ours / sbx


@table("Catch", "Env steps a second", "Ratio", *(f"Return at {n:,}" for n in CATCH_STEPS), "Score")
def pictures(seed: int) -> Rows:
    """Each return is the mean of the latest 100 training episodes."""
    budget = CATCH_STEPS[-1]
    keys = ["rl.env.id=workloads:Catch", f"rl.stop.env_steps={budget}", f"seed={seed}"]
    job = train(*keys, "rl.evaluation.episodes=0", "rl.evaluation.final_episodes=100", cores=1)
    sb3 = peer("sb3_on_pictures", seed, budget, cores=1).summary
    ours, theirs = steady_rate(job), 1024 / median(sb3["seconds"][1:])
    return_at = {row["env_steps"]: row["return_mean"] for row in job.rows}
    returns, score = map(return_at.get, CATCH_STEPS), job.summary["evaluation"]["return_mean"]
    yield "rl-entry", round(ours), ours / theirs, *returns, score
    returns = (sb3["returns"][steps // 1024 - 1] for steps in CATCH_STEPS)
    yield "Stable-Baselines3", round(theirs), 1.0, *returns, sb3["score"]


@table("PPO", "Env steps a second", "sb3-contrib", "Ratio")
def masks_and_memory(_: int) -> Rows:
    keys = ["rl.env.id=workloads:MaskedCartPole", "rl.env.max_episode_steps=500", *QUIET]
    keys += ["rl.algorithm.num_envs_per_env_runner=16", "rl.algorithm.target_kl=None"]
    lstm = ["rl.model.use_lstm=true", "rl.model.lstm_cell_size=64", "rl.env.action_mask=none"]
    for kind, own, peer_rollouts in (
        ("MaskablePPO", ["rl.stop.iterations=20"], 4),
        ("RecurrentPPO", [*lstm, "rl.stop.iterations=4"], 2),
    ):
        ours = steady_rate(train(*keys, *own, cores=1))
        theirs = peer_rate(2048, "sb3_on_cartpole", kind, peer_rollouts)
        yield kind, round(ours), round(theirs), ours / theirs


@table("Sampling", "Microseconds for an agent's step")
def sampling(_: int) -> Rows:
    """Every agent's episode lasts 8 steps, so that all three act at each env step."""
    keys = [*QUIET, "rl.algorithm.num_epochs=1", "rl.stop.iterations=10"]
    short = ["rl.env.id=CartPole-v1", "rl.env.max_episode_steps=8"]
    many = "rl.algorithm.num_envs_per_env_runner=64"
    for label, agents, own in (
        ("One agent", 1, short),
        ("Three agents, three policies", 3, [*short, "rl.agents.count=3"]),
        ("64 copies of CartPole", 1, ["rl.env.id=CartPole-v1", many]),
        ("Gymnasium's VectorEnv of 64", 1, ["rl.env.id=workloads:vector_cartpole", many]),
    ):
        summary = train(*keys, *own, cores=1).summary
        yield label, 1e6 * summary["seconds_spent"]["sampling"] / summary["env_steps"] / agents


@table("Three CartPoles to 200", "Command (s)", "Env steps", "Times RLlib's speed")
def three_agents(seed: int) -> Rows:
    ours = train("preset=multiagent-cartpole", f"seed={seed}")
    theirs = peer("rllib_on_three_cartpoles", seed)
    yield "rl-entry", ours.seconds, ours.summary["env_steps"], theirs.seconds / ours.seconds
    yield "RLlib's defaults", theirs.seconds, theirs.summary


@table("Default job", "Command (s)", "Simulator steps", "Score", "Peak MB", "Sampling (%)")
def default_job(seed: int) -> Rows:
    job = train(f"seed={seed}", memory=True)
    steps, score = job.summary["simulator_steps"], job.summary["evaluation"]["return_mean"]
    yield "rl-entry", job.seconds, steps, score, job.peak_bytes // 10**6, percent_sampling(job)
    theirs = peer("sb3_with_rl_zoos_settings", seed, memory=True)
    yield "Stable-Baselines3", theirs.seconds, 20_000, theirs.summary, theirs.peak_bytes // 10**6


@table("Rollouts", "Training (s)", "Peak MB")
def ten_times(_: int) -> Rows:
    for rollouts in (8, 80):
        job = train(*MATCHED_PPO, f"rl.stop.env_steps={rollouts * BATCH}", memory=True)
        yield str(rollouts), job.summary["seconds"], job.peak_bytes // 10**6


@table("1 ms a step", "One core (s)", "Two cores (s)", "Gain", "Gain in env steps a second")
def two_cores(_: int) -> Rows:
    keys = ["rl.env.id=workloads:CostlyCartPole", "rl.env.max_episode_steps=500"]
    for label, own in (("One evaluation episode", QUIET), ("Default evaluation", ["seed=0"])):
        one, two = (train(*keys, *own, "rl.stop.env_steps=20480", cores=n) for n in (1, 2))
        if [row["return_mean"] for row in one.rows] != [row["return_mean"] for row in two.rows]:
            raise SystemExit("the second core changed the results")
        gains = one.seconds / two.seconds, steady_rate(two) / steady_rate(one)
        yield label, one.seconds, two.seconds, *gains


@table("Command", "Seconds")
def commands(_: int) -> Rows:
    for argument in ("--help", "presets", "plan"):
        yield f"rl-entry {argument}", run([COMMAND, argument]).seconds


if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        measure, columns = TABLES[name]
        rounds = [list(measure(number)) for number in ROUNDS]
        heading(*columns)
        for same_row in zip(*rounds, strict=True):
            labels, *cells = zip(*same_row, strict=True)
            row(labels[0], *map(median, cells))

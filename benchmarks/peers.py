"""Plain RLlib, Stable-Baselines3 and SBX on the same work. Each runs in a process of its own."""

import itertools
import json
import os
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
import torch

from workloads import REPLAY_WORKLOADS, Catch, MaskedCartPole, SlowPendulum

TASK = "MountainCarContinuous-v0"
BATCH, ENVIRONMENTS = 8192, 16


def rllib_on_the_matched_workload(iterations: str) -> list[float]:
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.connectors.env_to_module import MeanStdFilter

    model = {"fcnet_hiddens": [64, 64], "vf_share_layers": False, "free_log_std": True}
    algorithm = (
        PPOConfig()
        .environment(TASK)
        .env_runners(
            num_env_runners=0,
            num_envs_per_env_runner=ENVIRONMENTS,
            env_to_module_connector=lambda *_, **__: MeanStdFilter(),
        )
        .training(
            train_batch_size_per_learner=BATCH,
            minibatch_size=256,
            num_epochs=10,
            use_kl_loss=False,
            grad_clip=0.5,
        )
        .rl_module(model_config=model)
        .build_algo()
    )
    return [_timed(algorithm.train) for _ in range(int(iterations))]


def on_the_matched_workload(library: str, iterations: str) -> list[float]:
    """`library` is stable_baselines3 or sbx."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_vec_env(TASK, ENVIRONMENTS), norm_reward=False)
    model = import_module(library).PPO(
        "MlpPolicy", env, n_steps=BATCH // ENVIRONMENTS, batch_size=256, n_epochs=10, device="cpu"
    )
    return _rollouts(model, BATCH, int(iterations))


def sb3_on_the_slow_pendulum(iterations: str) -> list[float]:
    """With the sizes of the preset `ppo`, and a process for each copy."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

    makers = [lambda: gym.wrappers.TimeLimit(SlowPendulum(), 200)] * 8
    env = VecNormalize(SubprocVecEnv(makers, start_method="fork"))
    model = PPO("MlpPolicy", env, n_steps=256, batch_size=256, n_epochs=10, device="cpu")
    return _rollouts(model, 2048, int(iterations))


def sb3_on_cartpole(kind: str, iterations: str) -> list[float]:
    """`kind` is MaskablePPO or RecurrentPPO."""
    import sb3_contrib
    from stable_baselines3.common.env_util import make_vec_env

    env = make_vec_env(lambda: gym.wrappers.TimeLimit(MaskedCartPole(), 500), ENVIRONMENTS)
    policy, options = "MlpPolicy", {}
    if kind == "RecurrentPPO":
        policy, options = "MlpLstmPolicy", {"lstm_hidden_size": 64}
    model = getattr(sb3_contrib, kind)(
        policy, env, n_steps=128, batch_size=256, n_epochs=10, policy_kwargs=options, device="cpu"
    )
    return _rollouts(model, 128 * ENVIRONMENTS, int(iterations))


def off_policy(library: str, name: str, width: str, iterations: str) -> list[float]:
    """Rollouts of 8 steps, as in `speed.py`."""
    from stable_baselines3.common.env_util import make_vec_env

    task, environments, updates = REPLAY_WORKLOADS[name]
    model = getattr(import_module(library), name)(
        "MlpPolicy",
        make_vec_env(task, environments),
        learning_starts=1000,
        batch_size=128,
        train_freq=8 // environments,
        gradient_steps=updates,
        policy_kwargs={"net_arch": [int(width)] * 2},
        device="cpu",
    )
    model.learn(1000)  # the warm-up
    return _rollouts(model, 1000, int(iterations))


def sb3_on_pictures(seed: str, steps: str) -> dict[str, Any]:
    """CnnPolicy on Catch, under RL Zoo's settings for Atari.

    Returns for each rollout its seconds, and the mean return of the latest 100 episodes. The
    score is that of the last policy's most likely actions, over 100 episodes.
    """
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    env = make_vec_env(Catch, 8, seed=int(seed))
    model = PPO(
        "CnnPolicy",
        env,
        n_steps=128,
        batch_size=256,
        n_epochs=4,
        learning_rate=lambda remaining: 2.5e-4 * remaining,
        clip_range=lambda remaining: 0.1 * remaining,
        ent_coef=0.01,
        vf_coef=0.5,
        seed=int(seed),
        device="cpu",
    )
    ends, returns, update = [time.perf_counter()], [], model.train

    def timed_update() -> None:
        update()
        ends.append(time.perf_counter())
        returns.append(fmean(episode["r"] for episode in model.ep_info_buffer))

    model.train = timed_update
    model.learn(int(steps))
    seconds = [end - start for start, end in itertools.pairwise(ends)]
    score = float(evaluate_policy(model, env, n_eval_episodes=100)[0])
    return {"seconds": seconds, "returns": returns, "score": score}


def sb3_with_rl_zoos_settings(seed: str) -> float:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_vec_env(TASK, 1, seed=int(seed)), gamma=0.9999)
    model = PPO(
        "MlpPolicy",
        env,
        n_steps=8,
        batch_size=256,
        n_epochs=10,
        gamma=0.9999,
        gae_lambda=0.9,
        learning_rate=7.77e-5,
        ent_coef=0.00429,
        clip_range=0.1,
        max_grad_norm=5,
        vf_coef=0.19,
        use_sde=True,
        policy_kwargs={"log_std_init": -3.29, "ortho_init": False},
        seed=int(seed),
        device="cpu",
    ).learn(20_000)
    env.training = False
    return float(evaluate_policy(model, env, n_eval_episodes=20)[0])


def rllib_on_three_cartpoles(seed: str) -> int:
    """RLlib's default settings, with no remote runners. Returns the env steps that it took."""
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env.multi_agent_env import make_multi_agent

    algorithm = (
        PPOConfig()
        .environment(
            make_multi_agent(lambda _: gym.make("CartPole-v1")), env_config={"num_agents": 3}
        )
        .env_runners(num_env_runners=0)
        .multi_agent(
            policies={"p0", "p1", "p2"}, policy_mapping_fn=lambda agent, *_, **__: f"p{agent}"
        )
        .debugging(seed=int(seed))
        .build_algo()
    )
    while (result := algorithm.train())["env_runners"]["episode_return_mean"] < 200:
        pass
    return int(result["num_env_steps_sampled_lifetime"])


def _rollouts(model, steps: int, count: int) -> list[float]:
    return [_timed(lambda: model.learn(steps, reset_num_timesteps=False)) for _ in range(count)]


def _timed(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # So that Ray stays on loopback, asks no metadata address and leaves the real home alone.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_ADDRESS="local",  # not a cluster that this machine has, or had
        )
        print("result:", json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)

import gymnasium as gym
import numpy as np
import pytest

from rl_entry import load_policy
from rl_entry.policy.writing import write_model


@pytest.fixture
def exported(tmp_path):
    """From a run in this process to the callable that its user would load."""

    def export(run):
        write_model(run.state.last(), run.task, run.plan, tmp_path)
        return load_policy(tmp_path)

    return export


@pytest.fixture
def mean_return():
    def play(policy, env: gym.Env, episodes=50):
        returns = np.zeros(episodes)
        for seed in range(episodes):
            (seen, info), act, is_over = env.reset(seed=seed), policy.episode(), False
            while not is_over:
                seen, reward, is_over, _, info = env.step(act(seen, mask=info.get("action_mask")))
                returns[seed] += reward
        return returns.mean()

    return play

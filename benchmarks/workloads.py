"""Code that the benchmarks' jobs import."""

import math
import os
import random
import time

from gymnasium.envs.classic_control import CartPoleEnv

WIDE_SPACE = {
    "algorithm.lr": {"low": 1e-6, "high": 1e-1, "log": True},
    "algorithm.clip_param": {"low": 0.01, "high": 1.0, "log": True},
    "algorithm.entropy_coeff": {"low": 1e-4, "high": 1.0, "log": True},
    "algorithm.gamma": {"low": 0.5, "high": 1.0},
}


class CostlyCartPole(CartPoleEnv):
    """Each step burns 1 ms of CPU."""

    def step(self, action):
        until = time.thread_time() + 0.001
        while time.thread_time() < until:
            pass
        return super().step(action)


def at_random(trial):
    """Draws from WIDE_SPACE without asking Optuna's sampler."""
    draw = random.Random(f"{os.environ['SEARCH_SEED']} {trial.number}").uniform
    return {
        path: math.exp(draw(math.log(r["low"]), math.log(r["high"])))
        if r.get("log")
        else draw(r["low"], r["high"])
        for path, r in WIDE_SPACE.items()
    }

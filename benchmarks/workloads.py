"""Code that the benchmarks' jobs import."""

import math
import os
import random
import time

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv

# The task, its copies, and the updates after each rollout of 8 steps.
REPLAY_WORKLOADS = {"DQN": ("CartPole-v1", 4, 2), "SAC": ("Pendulum-v1", 2, 4)}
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


class SlowPendulum(PendulumEnv):
    """A step waits for a log-normal time with the mean `step_seconds`, and a reset for 200 ms."""

    STEP_SECONDS, RESET_SECONDS = 0.01, 0.2

    def __init__(self, step_seconds=STEP_SECONDS, sigma=0.8):
        super().__init__()
        self.mu, self.sigma = math.log(step_seconds) - sigma**2 / 2, sigma
        self.waits = random.Random()

    def reset(self, *, seed=None, options=None):
        time.sleep(self.RESET_SECONDS)
        return super().reset(seed=seed, options=options)

    def step(self, action):
        time.sleep(self.waits.lognormvariate(self.mu, self.sigma))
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


class Warehouse(gym.Env):
    """Order stock each day, in raw money. An order takes three days, and unmet demand is lost."""

    DAYS, LEAD_DAYS, MEAN_DEMAND, MOST = 60, 3, 100, 300
    PRICE, COST, HOLDING = 500.0, 200.0, 10.0

    observation_space = gym.spaces.Box(0, np.inf, (1 + LEAD_DAYS,))  # days left, stock, on the way
    action_space = gym.spaces.Box(0, MOST, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.days_left, self.units = self.DAYS, [float(self.MEAN_DEMAND)] * self.LEAD_DAYS
        self.sold = self.demanded = 0.0
        return np.float32([self.days_left, *self.units]), {}

    def step(self, action):
        order, demand = float(action[0]), self.np_random.gamma(9, self.MEAN_DEMAND / 9)
        stock, arriving, *later = self.units
        sold = min(stock, demand)
        self.days_left, self.units = self.days_left - 1, [stock - sold + arriving, *later, order]
        profit = self.PRICE * sold - self.COST * order - self.HOLDING * (stock - sold)
        self.sold, self.demanded = self.sold + sold, self.demanded + demand
        info = {"fill_rate": self.sold / self.demanded, "lost": demand - sold}
        return np.float32([self.days_left, *self.units]), profit, self.days_left == 0, False, info


def base_stock(observation, level=490):
    """Orders up to a level. Of the multiples of 10, this one earns the most on `Warehouse`."""
    return np.float32([np.clip(level - observation[1:].sum(), 0, Warehouse.MOST)])


def low_stock(observation):
    """A poor rule: its level leaves much of the demand unmet."""
    return base_stock(observation, level=300)


class PalletWarehouse(Warehouse):
    """Orders come in pallets, so the actions are discrete."""

    PALLET = 25
    action_space = gym.spaces.Discrete(Warehouse.MOST // PALLET + 1)

    def step(self, action):
        return super().step([self.PALLET * action])


def base_stock_in_pallets(observation):
    return round(float(base_stock(observation)[0]) / PalletWarehouse.PALLET)


def base_stock_98(observation):
    """The multiple of 10 that earns the most with a mean fill rate of 98%. 490 fills 97.9%."""
    return base_stock(observation, level=500)


def base_stock_99(observation):
    """The same for 99%. 530 fills 98.9%."""
    return base_stock(observation, level=540)


class MaskedCartPole(CartPoleEnv):
    """Both actions are always legal, so the work is CartPole's and a mask's."""

    def action_masks(self):
        return np.ones(2, bool)


def vector_cartpole(copies: int = 64):
    return gym.make_vec("CartPole-v1", copies, vectorization_mode="vector_entry_point")


class Catch(gym.Env):
    """Move a paddle under a falling ball, seen in 84x84 frames with a sky and a lawn behind them.

    A catch earns 1 and a miss -1. Random play scores about -0.5.
    """

    CELLS, PIXELS = 12, 7  # along each side of the field, and of a cell
    SKY, LAWN, BALL, PADDLE = (110, 170, 230), (60, 150, 70), (220, 60, 40), (250, 240, 200)

    observation_space = gym.spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = gym.spaces.Discrete(3)  # left, stay, right

    def __init__(self):
        self.background = np.empty((84, 84, 3), np.uint8)
        self.background[:56], self.background[56:] = self.SKY, self.LAWN

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column = 0, int(self.np_random.integers(self.CELLS))
        self.paddle = int(self.np_random.integers(1, self.CELLS - 1))  # its middle cell, of three
        return self.frame(), {}

    def step(self, action):
        self.paddle = min(max(self.paddle + int(action) - 1, 1), self.CELLS - 2)
        self.row += 1
        has_landed = self.row == self.CELLS - 1
        reward = 1.0 if abs(self.paddle - self.column) <= 1 else -1.0
        return self.frame(), reward * has_landed, has_landed, False, {}

    def frame(self):
        frame, size = self.background.copy(), self.PIXELS
        frame[-size:, (self.paddle - 1) * size : (self.paddle + 2) * size] = self.PADDLE
        top, left = self.row * size, self.column * size
        frame[top : top + size, left : left + size] = self.BALL
        return frame

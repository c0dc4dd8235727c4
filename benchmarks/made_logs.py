"""Logs whose truth is known: of middling policies on simulators, and of one-step decisions."""

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet

import rl_entry
from common import new_root, train
from workloads import Warehouse, base_stock

EPISODES_PLAYED = 20


def make(task):
    return Warehouse() if task == "stock" else gym.make(task)


def stock_logger(observation, random):
    """Orders up to too low a level, give or take."""
    return np.clip(base_stock(observation, 400) + random.normal(0, 40), 0, Warehouse.MOST), None


def exploring(rule, actions, epsilon):
    def logger(observation, random):
        greedy = rule(observation)
        action = int(random.integers(actions)) if random.random() < epsilon else greedy
        return action, epsilon / actions + (1 - epsilon) * (action == greedy)

    return logger


def lander_rule(observation):
    from gymnasium.envs.box2d.lunar_lander import LunarLander, heuristic

    return int(heuristic(LunarLander(), observation))


def half_trained(task, steps):
    """PPO early in its training, with its noise."""
    with new_root() as root:
        train(f"rl.env.id={task}", f"rl.stop.env_steps={steps}", "seed=100", root=root)
        policy = rl_entry.load_policy(root / "model")
    return lambda observation, random: (policy.sample(observation, seed=random)[0], None)


# By task: what makes its logging policy, and the rows of its log.
LOGGERS = {
    "stock": (lambda: stock_logger, 30_000),
    "CartPole-v1": (lambda: exploring(lambda o: int(o[2] + o[3] > 0), 2, 0.65), 50_000),
    "LunarLander-v3": (lambda: exploring(lander_rule, 4, 0.3), 100_000),
    "Hopper-v5": (lambda: half_trained("Hopper-v5", 81_920), 100_000),
}


def write_episodes(task, file):
    """Write the task's log as Parquet, under the names that a job needs not be told."""
    make_logger, size = LOGGERS[task]
    env, logger, random = make(task), make_logger(), np.random.default_rng(0)
    rows, episode = [], 0
    while len(rows) < size:
        (observation, _), is_over = env.reset(seed=10_000 + episode), False
        while not is_over:
            action, probability = logger(observation, random)
            later, reward, terminated, truncated, _ = env.step(action)
            row = {"observation": observation.tolist(), "action": np.asarray(action).tolist()}
            row |= {"reward": float(reward), "episode": episode, "terminated": bool(terminated)}
            rows.append(row | ({"probability": probability} if probability else {}))
            observation, is_over = later, terminated or truncated
        episode += 1
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), file)


def played(task, act):
    """The mean return of a policy on the simulator."""
    env, total = make(task), 0.0
    for seed in range(EPISODES_PLAYED):
        (observation, _), is_over = env.reset(seed=seed), False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, is_over = total + float(reward), terminated or truncated
    return total / EPISODES_PLAYED


class Offers:
    """One of five offers for each customer, who buys or does not.

    `sharpness` makes the logger surer of itself, and so the weights heavier.
    """

    FEATURES, ACTIONS = 4, 5

    def __init__(self, seed, sharpness, base_rate):
        random = np.random.default_rng(seed)
        self.tastes, self.habits = random.normal(size=(2, self.FEATURES, self.ACTIONS))
        self.sharpness, self.offset = sharpness, np.log(base_rate / (1 - base_rate))

    def customers(self, count, random):
        return random.normal(size=(count, self.FEATURES)).astype(np.float32)

    def chances(self, customers):
        return 1 / (1 + np.exp(-self.offset - np.sin(customers @ self.tastes / 2)))

    def logged(self, count, random):
        """Customers, and the action, probability and reward of each."""
        customers, rows = self.customers(count, random), np.arange(count)
        logits = self.sharpness * customers @ self.habits
        actions = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
        probabilities = np.exp(logits[rows, actions] - np.logaddexp.reduce(logits, axis=1))
        rewards = random.random(count) < self.chances(customers)[rows, actions]
        return customers, actions, probabilities, rewards

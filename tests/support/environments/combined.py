"""One small task in every form that a job can take, with a rule, a wrapper and a hook for it.

An episode shows a side, 0 or 1. A step pays 2 for that side's action, and less for any other.
"""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from rl_entry import Callback

STEPS, BEST_REWARD = 4, 2.0
OBSERVATIONS = {
    "vector": spaces.Box(0, 1, (3,)),
    "dict": spaces.Dict(place=spaces.Box(0, 1, (2,)), side=spaces.Discrete(2)),
    "picture": spaces.Box(0, 255, (8, 8, 3), np.uint8),
}
ACTIONS = {
    "discrete": spaces.Discrete(4),
    "multidiscrete": spaces.MultiDiscrete([4, 2]),
    "box": spaces.Box(-1, 2, (2,)),
    "mixed": spaces.Dict(gear=spaces.Discrete(4), pedal=spaces.Box(-1, 2, (1,))),
}


def best_action(kind, side):
    return {
        "discrete": side,
        "multidiscrete": np.array([side, side]),
        "box": np.float32([side, side]),
        "mixed": {"gear": side, "pedal": np.float32([side])},
    }[kind]


def numbers_of(action):
    """An action as a flat array. Where it has a choice among four, that comes first."""
    return np.hstack([action["gear"], action["pedal"]] if isinstance(action, dict) else [action])


class Sides(gym.Env):
    """It insists on legal actions. Its mask is a key of a Dict observation, or else in `info`."""

    def __init__(self, observation="vector", action="discrete", has_mask=False, has_hint=False):
        self.observation_kind, self.action_kind = observation, action
        self.has_mask, self.has_hint = has_mask, has_hint
        self.action_space, self.observation_space = ACTIONS[action], OBSERVATIONS[observation]
        self.options = 6 if action == "multidiscrete" else 4
        self.is_mask_observed = has_mask and observation == "dict"
        extras = {"hint": spaces.Box(0, 1, (1,))} if has_hint else {}
        if self.is_mask_observed:
            extras["action_mask"] = spaces.MultiBinary(self.options)
        self.is_nested = bool(extras)
        if extras:
            self.observation_space = spaces.Dict(seen=self.observation_space, **extras)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.level = 0, (options or {}).get("level", 0.0)
        self.side = int(self.np_random.integers(2))
        return self._observation(), self._mask_info()

    def step(self, action):
        assert self.action_space.contains(action), action
        numbers = numbers_of(action)
        assert not self.has_mask or self.mask()[int(numbers[0])], action
        self.steps += 1
        reward = BEST_REWARD - float(np.abs(numbers - self.side).mean()) / 2
        info = {"earned": reward, "effort": float(numbers[0] > 0.5), "level": self.level}
        return self._observation(), reward, self.steps == STEPS, False, info | self._mask_info()

    def mask(self):
        return (np.arange(self.options) != 2 + self.side).astype(np.int8)

    def _mask_info(self):
        return {"action_mask": self.mask()} if self.has_mask and not self.is_mask_observed else {}

    def _observation(self):
        place = np.float32([self.steps / STEPS, self.np_random.random()])
        seen = {
            "vector": np.float32([*place, self.side]),
            "dict": {"place": place, "side": self.side},
            "picture": np.full((8, 8, 3), 200 * self.side + self.steps, np.uint8),
        }[self.observation_kind]
        if not self.is_nested:
            return seen
        parts = {"seen": seen, "hint": np.float32([self.side]), "action_mask": self.mask()}
        return {key: parts[key] for key in self.observation_space}


class Team(ParallelEnv):
    """Two agents, each with a task of its own."""

    possible_agents = ["a", "b"]

    def __init__(self, **config):
        self.tasks = {agent: Sides(**config) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.tasks[agent].observation_space

    def action_space(self, agent):
        return self.tasks[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._by_agent(
            task.reset(seed=seed if seed is None else seed + index, options=options)
            for index, task in enumerate(self.tasks.values())
        )

    def step(self, actions):
        answers = self._by_agent(task.step(actions[agent]) for agent, task in self.tasks.items())
        self.agents = [agent for agent in self.agents if not answers[2][agent]]
        return answers

    def _by_agent(self, answers):
        columns = zip(*answers, strict=True)
        return tuple(dict(zip(self.tasks, column, strict=True)) for column in columns)


def _side_in(observation):
    if isinstance(observation, dict):
        return _side_in(observation["seen"]) if "seen" in observation else int(observation["side"])
    return int(observation[2] if observation.ndim == 1 else observation[0, 0, 0] >= 200)


def discrete_rule(observation):
    return best_action("discrete", _side_in(observation))


def multidiscrete_rule(observation):
    return best_action("multidiscrete", _side_in(observation))


def box_rule(observation):
    return best_action("box", _side_in(observation))


def mixed_rule(observation):
    return best_action("mixed", _side_in(observation))


# The same under other names, since a job scores one rule only once.
discrete_baseline, multidiscrete_baseline = discrete_rule, multidiscrete_rule
box_baseline, mixed_baseline = box_rule, mixed_rule


class _Bonus(gym.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward + 10, terminated, truncated, info | {"bonus": 10}


class _TeamBonus(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        rewards = {agent: reward + 10 for agent, reward in rewards.items()}
        infos = {agent: info | {"bonus": 10} for agent, info in infos.items()}
        return observations, rewards, terminated, truncated, infos


def with_bonus(env):
    """An aid to learning, which must stay out of the score."""
    return _TeamBonus(env) if isinstance(env, ParallelEnv) else _Bonus(env)


class Diary(Callback):
    """Writes a line for each iteration and each end that it hears of."""

    def __init__(self, file):
        self.file = Path(file)

    def on_iteration(self, event):
        self._write(event.scope, event.row["iteration"])

    def on_end(self, event):
        self._write(event.scope, event.summary and event.summary["status"])

    def _write(self, *entry):
        with self.file.open("a") as diary:
            diary.write(json.dumps(entry) + "\n")

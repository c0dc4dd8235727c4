"""Environments under the wrappers that help a policy to learn, and are no part of its problem."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

from toys import Counter


class Bonus(gym.RewardWrapper):
    def __init__(self, env, amount=100):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount


def bonus_in_place(env):
    step = env.step

    def with_bonus(action):
        observation, reward, *rest = step(action)
        return observation, reward + 100, *rest

    env.step = with_bonus
    return env


class EveryOther(gym.Wrapper):
    """It takes two steps for one, and throws away the first one's reward."""

    def step(self, action):
        result = self.env.step(action)
        return result if result[2] else self.env.step(action)


class Halved(gym.Wrapper):
    """It changes observations, which neither its class nor its space gives away."""

    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation / 2, *rest


class Arcade(Counter):
    """Three lives of two steps, at 5 points a step: a game is worth 30."""

    def __init__(self):
        super().__init__(length=6, reward=5.0)

    @property
    def lives(self):
        return 3 - int(self.count[0]) // 2


class EndsEachRound(gym.Wrapper):
    """A lost life ends the episode, and only a finished game is really reset."""

    is_over = True

    def reset(self, **keywords):
        if self.is_over:
            self.last, _ = self.env.reset(**keywords)
        self.lives = self.unwrapped.lives
        return self.last, {}

    def step(self, action):
        self.last, reward, terminated, truncated, info = self.env.step(action)
        self.is_over = terminated or truncated
        return self.last, reward, terminated or self.unwrapped.lives < self.lives, truncated, info


class Scorekeeper(gym.Wrapper):
    """A monitor that only its info gives away."""

    def reset(self, **keywords):
        self.points = 0
        return self.env.reset(**keywords)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.points += reward
        info = {"episode": {"r": self.points}} if terminated else info
        return observation, reward, terminated, truncated, info


def atari(monitor="gymnasium"):
    watched = gym.wrappers.RecordEpisodeStatistics if monitor == "gymnasium" else Scorekeeper
    return gym.wrappers.TransformReward(EndsEachRound(watched(Arcade())), np.sign)


def pool(of, kind="SyncVectorEnv", mode="NextStep"):
    return getattr(gym.vector, kind)([globals()[of]] * 2, autoreset_mode=mode)


class Reports(Counter):
    """It shapes its own rewards, and tells the real score as a monitor would."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"episode": {"r": 42}} if result[2] else {}


def priced():
    return Bonus(Counter(), amount=2)


class Physics(Counter):
    def step(self, action):
        self.count[0] += 1
        reward = 0.0
        return self.count, reward, bool(self.count[0] == self.length), False, {}


class Sparse(Counter):
    def step(self, action):
        self.count[0] += 1
        reward = 0.0
        if self.count[0] > 1000:
            reward += 1
        return self.count, reward, bool(self.count[0] == self.length), False, {}


class TwoObjectives(Counter):
    def __init__(self):
        super().__init__(reward=np.array([1.0, 2.0]))


def summed(env):
    return gym.wrappers.TransformReward(env, lambda rewards: float(rewards.sum()))


class TeamBonus(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, {agent: reward + 100 for agent, reward in rewards.items()}, *rest


class TurnBonus(BaseWrapper):
    @property
    def rewards(self):
        return {agent: reward + 100 for agent, reward in self.env.rewards.items()}


class Level(gym.Env):
    """Say whether a level near 1000 is above it."""

    observation_space = spaces.Box(0, 2000, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.level = 0, self.np_random.uniform(990, 1010)
        return np.float32([self.level]), {}

    def step(self, action):
        reward, self.steps = float(action == (self.level > 1000)), self.steps + 1
        self.level = self.np_random.uniform(990, 1010)
        return np.float32([self.level]), reward, self.steps == 10, False, {}


def normalized():
    return gym.wrappers.NormalizeObservation(Level())


def as_cleanrl():
    env = normalized()
    return gym.wrappers.TransformObservation(env, lambda x: x.clip(-10, 10), env.observation_space)


def normalized_pool():
    return gym.wrappers.vector.NormalizeObservation(pool("Level"))


gym.register(
    "NormalizedLevel-v0",
    "aids:Level",
    additional_wrappers=(gym.wrappers.NormalizeObservation.wrapper_spec(),),
)


class Window(Counter):
    def __init__(self, width=1, reward=1.0, password=None):
        super().__init__(reward=reward)
        self.observation_space = spaces.Box(0, np.inf, (width,))
        self.count = np.zeros(width, np.float32)

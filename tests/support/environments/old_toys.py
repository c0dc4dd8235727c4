"""Written for the old gym, which is not installed."""

import gym
import gym.spaces
import numpy as np
from gym.envs.classic_control.cartpole import CartPoleEnv
from gym.envs.registration import register
from gym.utils import seeding
from gym.wrappers.time_limit import TimeLimit


class Corridor(gym.Env):
    """Ends after `length` steps. Action 1 earns a point."""

    def __init__(self, length=3):
        self.length = length
        self.observation_space = gym.spaces.Box(
            np.array([0, 0]), np.array([9, np.inf]), dtype=np.uint32
        )
        self.action_space = gym.spaces.Discrete(2)
        self.seed()

    def seed(self, seed=None):
        self.np_random, seed = seeding.np_random(seed)
        return [seed]

    def reset(self):
        self.place = np.int(0)
        return [self.place, self.np_random.randint(10**6)]

    def step(self, action):
        self.place += 1
        return [self.place, 0], int(action), self.place == self.length, None

    def render(self, mode="human"):
        return np.full((8, 8, 3), self.place, np.uint8) if mode == "rgb_array" else None


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def limited(length):
    return Doubled(TimeLimit(Corridor(length), max_episode_steps=4))


def pole():
    return TimeLimit(CartPoleEnv(), max_episode_steps=4)


def made():
    return gym.make("LongCorridor-v0")


register(id="LongCorridor-v0", entry_point=Corridor, max_episode_steps=4, kwargs={"length": 9})

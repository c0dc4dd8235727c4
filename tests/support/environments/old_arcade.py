"""The Atari wrappers as jobs on the old gym API have them."""

import gym
import numpy as np


class Arcade(gym.Env):
    """Three lives of two steps, at 5 points a step."""

    observation_space = gym.spaces.Box(0, 6, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self):
        self.steps = 0
        return np.float32([0])

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), 5.0, self.steps == 6, {}


class EpisodicLifeEnv(gym.Wrapper):
    is_over = True

    def reset(self):
        if self.is_over:
            self.last = self.env.reset()
        return self.last

    def step(self, action):
        self.last, reward, self.is_over, info = self.env.step(action)
        return self.last, reward, bool(self.last[0] % 2 == 0), info


class ClipRewardEnv(gym.RewardWrapper):
    def reward(self, reward):
        return float(np.sign(reward))


def make():
    return ClipRewardEnv(EpisodicLifeEnv(Arcade()))

"""Environments that show the options of their episode: they observe `wind`, and are paid it."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

SHOWN, ACTIONS = spaces.Box(-1e3, 1e3, (1,)), spaces.Discrete(2)
STEPS = 4  # of an episode
NONE_GIVEN = -1.0


def wind_in(options):
    return float((options or {}).get("wind", NONE_GIVEN))


class Dial(gym.Env):
    observation_space, action_space = SHOWN, ACTIONS
    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wind, self.steps = wind_in(options), 0
        if self.wind > 100:
            raise ValueError("that is a storm")
        return np.float32([self.wind]), {}

    def step(self, action):
        self.steps += 1
        shown, info = np.float32([self.wind]), {"wind": self.wind}
        return shown, self.wind / STEPS, self.steps == STEPS, False, info

    def render(self):
        return np.full((8, 8, 3), 50 * self.steps, np.uint8)


class Steered(Dial):
    action_space = spaces.Box(-1, 1, (1,))


class Insistent(Dial):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed, options={"wind": options["wind"]})


class Deaf(Dial):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


class Keeps(Dial):
    """Copies its options, and then looks for none of them."""

    def reset(self, *, seed=None, options=None):
        self.conditions = {**options}
        return super().reset(seed=seed)


class Merges(Dial):
    def reset(self, *, seed=None, options=None):
        conditions = {"wind": 0.0} | dict(options)
        self.prize = SimpleNamespace(**conditions)
        return super().reset(seed=seed, options=conditions)

    def step(self, action):
        if self.steps > STEPS:  # which random play never comes to
            print(self.prize.bonus)
        return super().step(action)


class Closed(Dial):
    def reset(self, *, seed=None):
        return super().reset(seed=seed)


class Drops(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


class TakesNone(gym.Wrapper):
    def reset(self, seed=None):
        return self.env.reset(seed=seed)


class GivesOthers(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options={"other": 1})


class ResetsTwice(gym.Wrapper):
    def reset(self, **keywords):
        self.env.reset(**keywords)
        return self.env.reset()


class SetsTheWind(gym.Wrapper):
    """Applies the option itself, to an environment that takes none."""

    def reset(self, *, seed=None, options=None):
        self.env.reset(seed=seed)
        self.unwrapped.wind = wind_in(options)
        return np.float32([self.unwrapped.wind]), {}


def vector(mode="NextStep", kind="SyncVectorEnv", member="Dial"):
    return getattr(gym.vector, kind)([globals()[member]] * 2, autoreset_mode=AutoresetMode(mode))


class Batched(gym.vector.VectorEnv):
    """A vector environment with no sub-environments."""

    num_envs, single_observation_space, single_action_space = 2, SHOWN, ACTIONS

    def __init__(self, mode="Disabled"):
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.winds, self.steps = np.zeros(2, np.float32), np.zeros(2, int)

    def reset(self, *, seed=None, options=None):
        starting = options.get("reset_mask", np.ones(2, bool))
        self.winds[starting], self.steps[starting] = wind_in(options), 0
        return self.winds[:, None], {}

    def step(self, actions):
        self.steps += 1
        return self.winds[:, None], self.winds / STEPS, self.steps == STEPS, np.zeros(2, bool), {}


class Pair(ParallelEnv):
    possible_agents, metadata, render_mode = ["a", "b"], {}, None

    def observation_space(self, agent):
        return SHOWN

    def action_space(self, agent):
        return ACTIONS

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents, self.wind, self.steps = list(self.possible_agents), wind_in(options), 0
        return self.each(np.float32([self.wind])), self.each({})

    def step(self, actions):
        self.steps += 1
        self.agents = self.agents if self.steps < STEPS else []
        outcome = np.float32([self.wind]), self.wind / STEPS, not self.agents, False, {}
        return tuple(map(self.each, outcome))


def by_turns():
    return parallel_to_aec(Pair())


def rllibs():
    from ray.rllib.env.multi_agent_env import make_multi_agent

    return make_multi_agent(lambda _: Dial())({"num_agents": 2})


class Old:
    """On gym's API from before `reset` took a seed."""

    observation_space, action_space = SHOWN, ACTIONS

    def reset(self, options=None):
        self.dial = Dial()
        return self.dial.reset(options=options)[0]

    def step(self, action):
        shown, reward, done, _, info = self.dial.step(action)
        return shown, reward, done, info


class OldAndClosed(Old):
    def reset(self):
        return super().reset()

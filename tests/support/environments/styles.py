"""One task, written in the ways that people write environments. An episode pays 6 in 3 steps."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

FORMS = {
    "int": int,
    "float32": np.float32,
    "list": lambda x: [x],
    "array": lambda x: np.array([x]),
    "no axes": np.array,
}


class Loose(gym.Env):
    """Its numbers come in the given form."""

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, form="int", discrete=False):
        self.form = FORMS[form]
        self.observation_space = spaces.Discrete(4) if discrete else spaces.Box(0, 3, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.form(0), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        action += 100  # in place
        self.steps += 1
        return self.form(self.steps), self.form(2), np.array([self.steps == 3]), np.False_, {}


class NoDefaults(Loose):
    def __init__(self, env_config):
        super().__init__()

    def reset(self, seed, options):
        return super().reset()


class ReadsContext(Loose):
    def __init__(self, ctx):
        super().__init__()
        assert (ctx.num_workers >= ctx.worker_index >= 0 <= ctx.vector_index) and not ctx.remote
        assert ctx.recreated_worker is False
        ctx.set_defaults({"length": 3})
        other = ctx.copy_with_overrides(worker_index=9)
        assert (other["length"], other.worker_index) == (3, 9)


class Annotated(Loose):
    def __init__(self, settings: dict[str, Any]):
        super().__init__(settings.get("form", "int"))


class MultiAgentEnv(Loose):
    """Only its name says so."""


class Plain:
    """It inherits nothing."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), Loose.action_space
    form = int
    reset, step = Loose.reset, Loose.step


class Level(spaces.Box):
    pass


class OwnSpace(Loose):
    def __init__(self):
        super().__init__()
        self.observation_space = Level(0, 3, (1,))


class LooseTeam:
    """Two of them, by PettingZoo's protocol."""

    possible_agents = [0, 1]

    def __init__(self, form="int", discrete=False):
        self.envs = [Loose(form, discrete), Loose(form, discrete)]

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return Loose.action_space

    def reset(self, seed=None, options=None):
        return {agent: env.reset()[0] for agent, env in enumerate(self.envs)}, {}

    def step(self, actions):
        results = [env.step(actions[agent]) for agent, env in enumerate(self.envs)]
        return tuple(dict(enumerate(column)) for column in zip(*results, strict=True))


class Shifts:
    """Each step pays 1 to whoever acts. `day` leaves after 2 steps, and `night` after 6."""

    possible_agents = ["day", "night"]

    def __init__(self, twist=None):
        self.twist = twist

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = ["day", "night"], 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.steps += 1
        ended = {agent: self.steps == 6 or (agent, self.steps) == ("day", 2) for agent in actions}
        rewards = dict.fromkeys(actions, 1.0)
        if self.twist == "paid later" and self.steps == 6:
            rewards["day"] = 10.0
        if self.twist == "comes back" and self.steps == 4:
            ended["day"] = False
        self.agents = [agent for agent in ended if not ended[agent]]
        if self.twist == "no flags" and self.steps == 6:
            ended = {"night": False}
        return dict.fromkeys(ended, self.steps), rewards, ended, dict.fromkeys(ended, False), {}

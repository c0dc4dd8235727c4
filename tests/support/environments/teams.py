"""Environments with several agents.

Those with RLlib's API do not extend its class, as in guides.py: that import takes a worker seconds.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from toys import Spaces

SEEN = spaces.Box(0, 10, (1,))


class Turns:
    """Two agents move in turn, six moves in all. Each move pays 1 to `a` or 2 to `b`."""

    def __init__(self, config=None):
        self.agents = self.possible_agents = ["a", "b"]
        self.observation_spaces = {"a": SEEN, "b": spaces.Discrete(7)}
        self.action_spaces = {"a": spaces.Discrete(2), "b": spaces.Box(0, 1, (2,))}

    def reset(self, *, seed=None, options=None):
        self.moves = 0
        return {"a": np.float32([0])}, {}

    def step(self, actions):
        ((mover, action),) = actions.items()
        assert mover == "ab"[self.moves % 2] and self.action_spaces[mover].contains(action)
        self.moves += 1
        seen = {"b": self.moves} if mover == "a" else {"a": np.float32([self.moves])}
        return seen, {mover: 1.0 if mover == "a" else 2.0}, {"__all__": self.moves == 6}, {}, {}


class Zoo(ParallelEnv):
    """Each step pays 1. `short` leaves after two steps, and `long` after four."""

    possible_agents = ["short", "long"]

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        return {agent: np.float32([0]) for agent in self.agents}, {
            agent: {} for agent in self.agents
        }

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.steps += 1
        acted = self.agents
        ended = {agent: self.steps == (2 if agent == "short" else 4) for agent in acted}
        self.agents = [agent for agent in acted if not ended[agent]]
        seen = {agent: np.float32([self.steps]) for agent in acted}
        return seen, dict.fromkeys(acted, 1.0), ended, dict.fromkeys(acted, False), {}


class Varied:
    """An agent for each pair of spaces, named for what it observes."""

    def __init__(self, config):
        self.members = {seen: Spaces(seen, action) for seen, action in config["pairs"]}
        self.agents = self.possible_agents = list(self.members)
        self.observation_spaces = {n: own.observation_space for n, own in self.members.items()}
        self.action_spaces = {name: own.action_space for name, own in self.members.items()}

    def reset(self, *, seed=None, options=None):
        return {name: own.reset()[0] for name, own in self.members.items()}, {}

    def step(self, actions):
        seen, paid, ended, *_ = zip(
            *(self.members[n].step(x) for n, x in actions.items()), strict=True
        )
        seen, paid = (dict(zip(actions, column, strict=True)) for column in (seen, paid))
        return seen, paid, {"__all__": all(ended)}, {}, {}

"""Environments with action masks, mixed actions and turns."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from toys import Counter

OPTIONS = 4


class Doors(gym.Env):
    """Door n pays n, and some are locked, which only the mask shows. It insists on an open one.

    `source` is where the mask is. With `fault`, the mask goes wrong from step `after` on.
    """

    def __init__(self, source="info", multi=False, fault=None, after=1):
        self.source, self.fault, self.after, self.rows = source, fault, after, 1 + multi
        self.action_space = (
            spaces.MultiDiscrete([OPTIONS] * 2) if multi else spaces.Discrete(OPTIONS)
        )
        self.observation_space = spaces.Box(0, 5, (1,))
        self.key = {"observation": "action_mask", "key": "open", "mask key": "mask"}.get(source)
        if self.key:
            mask = spaces.Box(0, 1, (self.rows * OPTIONS,))
            self.observation_space = spaces.Dict({"step": self.observation_space, self.key: mask})
        if source == "method":
            self.action_masks = lambda: self.mask.astype(bool).tolist()
        self.lifetime_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._seen()

    def step(self, action):
        is_open = self.open[range(self.rows), action].all()
        assert is_open or self.fault in ("forgiving", "not on reset"), "a locked door was chosen"
        self.steps, self.lifetime_steps = self.steps + 1, self.lifetime_steps + 1
        observation, info = self._seen()
        return observation, float(np.sum(action)), self.steps == 5, False, info

    def _seen(self):
        self.open = self.np_random.permuted([[1, 1, 0, 0]] * self.rows, axis=1)
        self.mask = self.open.ravel() * (self.steps < 5)
        fault = self.fault if self.lifetime_steps >= self.after else None
        self.mask = {"short": self.mask[1:], "empty": 0 * self.mask}.get(fault, self.mask)
        step = np.float32([self.steps])
        if self.key:
            return {"step": step, self.key: np.float32(self.mask)}, {}
        is_given = self.source != "method" and not (fault == "not on reset" and self.steps == 0)
        key = "action_mask" if self.source == "info" else self.source
        return step, {key: self.mask} if is_given else {}


class IdleDoors(Doors):
    """Two rows of doors. At odd steps the second has none open, and its action must be 0."""

    def __init__(self, source="info"):
        super().__init__(source, multi=True)

    def _seen(self):
        observation, info = super()._seen()
        if self.steps % 2:
            self.open[1], self.mask[OPTIONS:] = [1, 0, 0, 0], 0
            if self.key:
                observation[self.key] = np.float32(self.mask)
        return observation, info


class ListedDoors(Doors):
    """Its info lists the numbers of the open doors, which is no mask."""

    def _seen(self):
        return super()._seen()[0], {"valid_actions": np.flatnonzero(self.open)}


class ShopDoors(Doors):
    """Its observation has a key before the mask's, so that flattening moves the mask along."""

    def __init__(self, source="observation"):
        super().__init__(source)
        self.observation_space = spaces.Dict(
            {"a shop": spaces.Discrete(3), **self.observation_space}
        )

    def _seen(self):
        observation, info = super()._seen()
        return observation | {"a shop": 1}, info


def only_the_step(env):
    space = env.observation_space["step"]
    return gym.wrappers.TransformObservation(env, lambda observation: observation["step"], space)


def flat_pool(kind):
    return getattr(gym.vector, kind)([lambda: gym.wrappers.FlattenObservation(ShopDoors())] * 2)


class TeamSteps:
    """Wraps a DoorTeam, and passes on only the step of each observation."""

    def __init__(self, env):
        self.env, self.possible_agents, self.action_space = (
            env,
            env.possible_agents,
            env.action_space,
        )

    def observation_space(self, agent):
        return self.env.observation_space(agent)["step"]

    def reset(self, seed=None, options=None):
        return self._steps(*self.env.reset(seed=seed))

    def step(self, actions):
        return self._steps(*self.env.step(actions))

    def _steps(self, observations, *rest):
        return {agent: seen["step"] for agent, seen in observations.items()}, *rest


class DoorTeam:
    """Two agents at doors of their own."""

    possible_agents = ["a", "b"]

    def __init__(self, source="info", fault=None):
        self.envs = {agent: Doors(source, fault=fault) for agent in self.possible_agents}
        if source == "method":
            self.action_masks = lambda agent: self.envs[agent].action_masks()

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        seeds = [None, None] if seed is None else [seed, seed + 1]
        return self._by_agent(
            e.reset(seed=s) for e, s in zip(self.envs.values(), seeds, strict=True)
        )

    def step(self, actions):
        return self._by_agent(env.step(actions[agent]) for agent, env in self.envs.items())

    def _by_agent(self, results):
        columns = zip(*results, strict=True)
        return tuple(dict(zip(self.envs, column, strict=True)) for column in columns)


class Nim(AECEnv):
    """Take 1 to 3 of 5 to 10 stones; whoever takes the last wins. Only the mover has a mask."""

    metadata, possible_agents = {}, ["first", "second"]

    def __init__(self, prizes=(1, -1)):
        self.prizes, self.random = prizes, np.random.default_rng()

    def observation_space(self, agent):
        return spaces.Discrete(11)

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def observe(self, agent):
        return self.stones

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.stones = list(self.possible_agents), int(self.random.integers(5, 11))
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self._give_turn("first")

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action <= self.stones, "there are not that many stones"
        self.stones -= action
        (other,) = set(self.agents) - {mover}
        if not self.stones:
            self.rewards = dict(zip((mover, other), self.prizes, strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        return self._give_turn(other)

    def _give_turn(self, agent):
        self.agent_selection, self.infos = agent, {name: {} for name in self.agents}
        self.infos[agent]["action_mask"] = np.arange(1, 4) <= self.stones


def perfect(stones):
    return stones % 4 or 1


MIXED = spaces.Dict(
    gear=spaces.Discrete(3, start=-1),
    lights=spaces.MultiBinary(2),
    parts=spaces.Tuple(
        (
            spaces.Box(2, 5, (1,), np.int32),
            spaces.Box(0, 100, (1,), np.uint8),
            spaces.Box(-3, 1, (1,), np.float64),
        )
    ),
)


class Console(gym.Env):
    """One step, in which each part of the action is paid for following the cue."""

    observation_space, action_space = spaces.Discrete(2), MIXED

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        assert MIXED.contains(action) and type(action["parts"]) is tuple, action
        given = (action["lights"], *action["parts"])
        assert [part.dtype for part in given] == [np.int8, np.int32, np.uint8, np.float64]
        return self.cue, -sum(misses(action, self.cue)), True, False, {}


def misses(action, cue):
    """How far each part is from the best, where about 1 is as far as it can be."""
    few, many, level = (float(part[0]) for part in action["parts"])
    return [
        float(action["gear"] != (-1, 1)[cue]),
        *(float(x != best) for x, best in zip(action["lights"], (cue, 1 - cue), strict=True)),
        float(few != (5, 3)[cue]),
        abs(many - (20, 80)[cue]) / 50,
        abs(level - (0, -2)[cue]) / 2,
    ]


def pool(mode, source=None, kind="SyncVectorEnv"):
    """Three counters: one ends after 2 steps, one after 3, and one is cut at 4. Or doors."""
    makers = [
        lambda: Counter(2),
        lambda: Counter(3, reward=2.0),
        lambda: gym.wrappers.TimeLimit(Counter(9, reward=3.0), 4),
    ]
    if source:
        makers = [lambda: gym.wrappers.TimeLimit(Doors(source), 3)] * 3
    else:  # Gymnasium keeps a final observation as it is, so it must not be overwritten
        makers = [lambda make=make: _copying(make()) for make in makers]
    return getattr(gym.vector, kind)(makers, autoreset_mode=mode)


def _copying(env):
    return gym.wrappers.TransformObservation(env, np.copy, env.observation_space)


def doubled(env, times=2):
    return gym.wrappers.TransformReward(env, lambda reward: reward * times)


def three_doors(env):
    return gym.wrappers.TransformAction(env, int, spaces.Discrete(3))

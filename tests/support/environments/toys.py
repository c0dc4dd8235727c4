"""Small environments, each made to show one thing."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

OBSERVATIONS = {
    "vector": spaces.Box(-1, 1, (3,)),
    "scalar": spaces.Box(-1, 1, (), np.float64),
    "matrix": spaces.Box(-1, 1, (2, 3)),
    "image": spaces.Box(0, 255, (7, 6, 3), np.uint8),
    "grey": spaces.Box(0, 1, (8, 5)),
    "discrete": spaces.Discrete(4, start=2),
    "multidiscrete": spaces.MultiDiscrete([3, 2]),
    "binary": spaces.MultiBinary(3),
    "tuple": spaces.Tuple((spaces.Discrete(3), spaces.Box(-1, 1, (2,)))),
    "dict": spaces.Dict(speed=spaces.Box(0, 9, (1,)), inner=spaces.Dict(gear=spaces.Discrete(5))),
    "masked": spaces.Dict(seen=spaces.Box(0, 1, (2,)), action_mask=spaces.MultiBinary(2)),
    "text": spaces.Text(4),
}
ACTIONS = {
    "discrete": spaces.Discrete(3, start=-1),
    "multidiscrete": spaces.MultiDiscrete([2, 4]),
    "bounded": spaces.Box(np.float32([10, -4]), np.float32([20, 0])),
    "matrix": spaces.Box(-2, 2, (2, 2), np.float64),
    "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
    "dict": spaces.Dict(a=spaces.Discrete(2)),
    "binary": spaces.MultiBinary(3),
    "integers": spaces.Box(-2, 3, (2,), np.int32),
    "mixed": spaces.Dict(gear=spaces.Discrete(3), pedals=spaces.Tuple([spaces.Box(0, 1, (2,))])),
}


class Spaces(gym.Env):
    """Any pair of spaces. It insists on actions that are in its own."""

    def __init__(self, observation="vector", action="discrete"):
        self.observation_space, self.action_space = OBSERVATIONS[observation], ACTIONS[action]

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == 5, False, {}


class Gates(Spaces):
    """One of its three actions is illegal, a different one each step."""

    def action_masks(self):
        return np.arange(3) != self.steps % 3

    def step(self, action):
        option = action["gear"] if isinstance(action, dict) else action + 1
        assert self.action_masks()[option], action
        return super().step(action)


class Counter(gym.Env):
    """It observes its step count and pays `reward` a step, in one buffer that it overwrites."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length: int = 5, reward=1.0, seeds_file=None):
        self.length, self.reward, self.seeds_file = length, reward, seeds_file
        self.count = np.zeros(1, np.float32)
        self.lifetime_steps = 0

    def reset(self, *, seed=None, options=None):
        if self.seeds_file and seed is not None:
            with Path(self.seeds_file).open("a") as file:
                print(seed, file=file)
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        self.count[0] += 1
        self.lifetime_steps += 1
        return self.count, self.reward, bool(self.count[0] == self.length), False, {}


class Target(gym.Env):
    """One step, which pays for an action near the observation. Learnt in seconds."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, discrete=False, unit=1.0):
        self.unit = unit
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(0, 10, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.goal, {}

    def step(self, action):
        if isinstance(action, int):
            reward = float(action == (self.goal[0] > 0))
        else:
            reward = 1 - abs(float(action[0] - 5) / 4 - self.goal[0])
        return self.goal, reward * self.unit, True, False, {}


class Faulty(Counter):
    """Goes wrong once it has made `after` steps. With a `marker` file, only once in all."""

    def __init__(self, fault, after=0, marker=None):
        super().__init__()
        self.fault, self.after, self.marker = fault, after, marker and Path(marker)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.lifetime_steps <= self.after or (self.marker and self.marker.exists()):
            return observation, reward, *rest
        if self.marker:
            self.marker.write_text(str(os.getpid()))
        match self.fault:
            case "bad_reward":
                reward = float("nan")
            case "huge":
                reward = 1e38
            case "shape":
                observation = np.zeros(2)
            case "old":
                return observation, reward, False, {}
            case "raise":
                raise RuntimeError("the valve is stuck")
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(1000)
        return observation, reward, *rest


class Slow(Counter):
    def __init__(self, seconds=0.001):
        super().__init__()
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return super().step(action)


def _this_network():
    return Path("/proc/self/ns/net").readlink().name


class Witness(Counter):
    """Leaves a file that says where it ran."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)

    def step(self, action):
        if self.lifetime_steps == 3:
            network = _this_network()
            (self.folder / str(os.getpid())).write_text(f"{network} {os.environ.get('HOME')}")
        return super().step(action)


class Meeting(Counter):
    """A trial waits for one on another host, and pays double off the head's network.

    Otherwise one host could finish every tiny trial while the other is still importing.
    """

    def __init__(self, folder, head_network: str):
        network = _this_network()
        super().__init__(reward=1.0 if network == head_network else 2.0)
        if "RAY_RAYLET_PID" in os.environ:
            (Path(folder) / network).touch()
            deadline = time.monotonic() + 120
            while len(list(Path(folder).iterdir())) < 2:
                assert time.monotonic() < deadline, "no trial ran on another host"
                time.sleep(0.05)


class OldReset(Counter):
    def reset(self):
        return self.count


class TakesConfig(Counter):
    def __init__(self, env_config):
        super().__init__(length=env_config.get("length", 5))


class TakesNothing(Counter):
    def __init__(self):
        super().__init__(length=3)


def from_file(path):
    return Counter(length=int(Path(path).read_text()))


gym.register("Registered-v0", Counter, max_episode_steps=4, kwargs={"reward": 2.0})

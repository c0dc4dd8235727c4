"""Environments that are slow, flaky, or unfit to share a process."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

WORLD = {"clock": 0}


class Waiting(PendulumEnv):
    def __init__(self, seconds=0.001):
        super().__init__()
        self.seconds = seconds

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds * random.SystemRandom().uniform(0.5, 1.5))
        return super().step(action)


class Clock(gym.Env):
    """An episode has 40 steps, unless another copy moves its clock."""

    observation_space, action_space = gym.spaces.Box(0, 1000, (1,)), gym.spaces.Discrete(2)
    length = 40

    def __init__(self):
        self.world = {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.world["clock"] = 0
        return np.float32([0]), {}

    def step(self, action):
        self.world["clock"] += 1
        return np.float32([self.world["clock"]]), 1.0, self.world["clock"] >= self.length, False, {}


class InModule(Clock):
    def __init__(self):
        self.world = WORLD


class InClass(Clock):
    world = {}

    def __init__(self):
        pass


class InLibrary(Clock):
    """Its state is where no look at the user's modules finds it, as a C extension's is."""

    def __init__(self):
        self.world = vars(gym).setdefault("simulated_world", {})


class HiddenInModule(InModule):
    """Nothing that it shows in its first steps tells of the clock."""

    length = 400

    def step(self, action):
        return np.float32([0]), *super().step(action)[1:]


class OnlyOnce(Clock):
    """A second one at a time crashes its process."""

    def __init__(self):
        super().__init__()
        if vars(gym).get("is_simulator_open"):
            os.kill(os.getpid(), signal.SIGSEGV)
        vars(gym)["is_simulator_open"] = True

    def close(self):
        vars(gym)["is_simulator_open"] = False


class Unseeded(Clock):
    def step(self, action):
        return np.float32([random.SystemRandom().random()]), *super().step(action)[1:]


class GloballySeeded(Clock):
    def step(self, action):
        return np.float32([np.random.random()]), *super().step(action)[1:]


class DrawsGlobally(Clock):
    """Draws from both global generators, when it is made and in every step."""

    def __init__(self, seconds=0):
        super().__init__()
        self.seconds, self.offset = seconds, np.random.random() + random.random()

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        shown = self.offset + np.random.normal() + random.gauss(0, 1)
        return np.float32([shown]), shown * action, *super().step(action)[2:]


class UnseededInLibrary(InLibrary, Unseeded):
    """Its noise hides from a comparison of whole steps that its copies share a clock."""


class Counting(Unseeded):
    """Counts the steps of all its copies, which changes nothing that they show."""

    def step(self, action):
        WORLD["steps"] = WORLD.get("steps", 0) + 1
        return super().step(action)


class Noted(Clock):
    """Waits in each step. Its copies note in a folder that they are alive, and their steps."""

    length = 5

    def __init__(self, config):
        super().__init__()
        self.config, self.folder, self.steps = config, Path(config["folder"]), 0
        self.is_training = (self.folder / "training").exists() and config.worker_index == 0
        self.alive = self.folder / f"alive-{os.getpid()}-{id(self)}"
        self.alive.touch()
        self.note("alive", len(list(self.folder.glob("alive-*"))))

    def note(self, name, value):
        with (self.folder / f"{name}.txt").open("a") as file:
            print(value, file=file)

    def step(self, action):
        time.sleep(self.config.get("seconds", 0.001))
        self.steps += 1
        if self.is_training:
            self.note("steps", self.config.vector_index)
        return super().step(action)

    def close(self):
        self.alive.unlink()


class Straggler(Noted):
    """Copy 0 takes its first step only when the others have taken `others` steps in all."""

    def step(self, action):
        steps = self.folder / "steps.txt"
        while self.is_training and self.config.vector_index == 0 and self.steps == 0:
            if steps.exists() and len(steps.read_text().split()) >= self.config["others"]:
                break
            time.sleep(0.01)
        return super().step(action)


class Troubled(Noted):
    """The first copy number 1 of training hangs, raises or dies in its third step."""

    def step(self, action):
        is_the_one = self.config.vector_index == 1 and not self.config.recreated_worker
        if self.is_training and is_the_one and self.steps == 2:
            if self.config.get("program"):
                self.note("program", subprocess.Popen(["sleep", "60"], start_new_session=True).pid)
            if self.config["how"] == "hangs":
                time.sleep(999)
            if self.config["how"] == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ConnectionError("the simulator has gone")
        return super().step(action)


class Leaky(Noted):
    def __init__(self, config):
        super().__init__(config)
        self.kept = []

    def step(self, action):
        if self.is_training:
            self.kept.append(np.ones(2**20, np.uint8))
        return super().step(action)


class Flaky(Clock):
    """Once the file exists, each of its short episodes may crash."""

    def __init__(self, file, chance, length=1):
        super().__init__()
        self.chance, self.length = chance * Path(file).exists(), length

    def reset(self, *, seed=None, options=None):
        shown = super().reset(seed=seed)
        if self.np_random.random() < self.chance:
            raise ConnectionError("the simulator has gone")
        return shown

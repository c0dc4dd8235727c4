"""Environments with the habits of real simulators."""

import ctypes
import multiprocessing
import os
import random
import signal
import socket
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from toys import Counter


def _note(file, *words):
    with Path(file).open("a") as notes:
        print(*words, file=notes)


class Reseeds(Counter):
    """Seeds NumPy's global generator when it is given a seed, and notes what it draws otherwise."""

    def __init__(self, notes):
        super().__init__()
        self.notes = notes

    def reset(self, *, seed=None, options=None):
        if seed is None:
            _note(self.notes, os.getpid(), np.random.random())
        else:
            np.random.seed(seed)
        return super().reset()


class Unseeded(Counter):
    """Ignores its seed, and pays what it draws from `source`."""

    def __init__(self, source):
        super().__init__()
        self.observation_space, self.source = spaces.Box(0, 9, (1,)), source
        self.bonus = np.random.random()

    def step(self, action):
        self.reward = (
            self.bonus
            + {
                "numpy": np.random.random,
                "random": random.random,
                "space": lambda: self.observation_space.sample()[0],
                "own": lambda: self.np_random.random(),
            }[self.source]()
        )
        return super().step(action)


class OnePerProcess(Counter):
    owner = None

    def reset(self, *, seed=None, options=None):
        OnePerProcess.owner = self
        return super().reset()

    def step(self, action):
        assert OnePerProcess.owner is self, "another copy has reset the simulator"
        return super().step(action)


class HoldsAnAddress(Counter):
    """Each copy binds the address that its indices give it, as it would a port."""

    def __init__(self, config):
        super().__init__()
        self.link = socket.socket(socket.AF_UNIX)
        self.link.bind(f"\0{config['name']}-{config.worker_index}-{config.vector_index}")

    def close(self):
        self.link.close()


class BusyOnce(Counter):
    """Its first copy for evaluation cannot be made."""

    def __init__(self, config):
        super().__init__()
        if config.worker_index and not Path(config["marker"]).exists():
            Path(config["marker"]).touch()
            raise ConnectionRefusedError("the licence server is busy")


class Placed(Counter):
    """Notes its worker's index, and the network of the host that it runs on."""

    def __init__(self, config):
        super().__init__()
        _note(config["notes"], config.worker_index, Path("/proc/self/ns/net").readlink())


class Closes(Counter):
    def __init__(self, how, notes=os.devnull):
        super().__init__()
        self.how, self.notes = how, notes
        _note(notes, "made")

    def close(self):
        _note(self.notes, "closed")
        match self.how:
            case "raise":
                raise ConnectionResetError("the simulator has gone")
            case "exit":
                sys.exit(3)
            case "hang" if self.lifetime_steps > 100:
                time.sleep(1000)


class Quits(Counter):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def step(self, action):
        if self.lifetime_steps == 200:
            match self.how:
                case "sys":
                    sys.exit(0)
                case "c":
                    ctypes.CDLL(None).exit(0)
                case "interrupt":
                    raise KeyboardInterrupt
                case "group":
                    os.killpg(0, signal.SIGTERM)
        return super().step(action)


class Unruly(Counter):
    """Ignores SIGTERM, prints half lines, leaves its directory and forks its simulator."""

    def __init__(self, notes):
        super().__init__()
        self.notes = notes
        self.simulator = multiprocessing.get_context("fork").Process(target=signal.pause)
        signal.signal(signal.SIGTERM, Unruly.inherited)
        self.simulator.start()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.chdir("sim")

    inherited = signal.getsignal(signal.SIGTERM)

    def reset(self, *, seed=None, options=None):
        print(".", end="", flush=True)
        os.write(2, b"\xff.")
        return super().reset()

    def close(self):
        self.simulator.terminate()
        self.simulator.join()
        _note(self.notes, self.simulator.exitcode)


class Year(Counter):
    """A year of quarter hours, and then the bill."""

    def step(self, action):
        observation, *_ = super().step(action)
        is_over = bool(observation[0] == 35_040)
        return observation, -500.0 * is_over, is_over, False, {}


class _Holder(Counter):
    """It keeps its simulator in an attribute."""

    def __init__(self, simulator):
        self.simulator = simulator
        self.reset, self.step = simulator.reset, lambda action: simulator.step(action)


def normalised(place):
    def make():
        return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(Counter(reward=7.0)))

    match place:
        case "outside":
            return make()
        case "clipped":
            return gym.wrappers.ClipReward(make(), -1, 1)
        case "attribute":
            return _Holder(make())
        case "sub-environments":
            return gym.vector.SyncVectorEnv([make, make])
    pool = gym.vector.SyncVectorEnv([lambda: Counter(reward=7.0)] * 2)
    return gym.wrappers.vector.NormalizeReward(gym.wrappers.vector.NormalizeObservation(pool))

"""Environments that draw, well or badly, and one whose observations are nested."""

import os
import signal
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Canvas(gym.Env):
    """A dot crosses the picture. The reward depends on the seed, and not on the action."""

    def __init__(self, render_mode=None, drawing="works", length=10, pay=1.0, width=2, **rest):
        self.observation_space = spaces.Box(-1, 1, (width,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.render_mode, self.drawing, self.length, self.pay = render_mode, drawing, length, pay
        self.cap, self.pause = rest.get("cap", 2.0), rest.get("pause", 0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        os.write(1, b"the simulator is ready\n")
        self.steps, self.luck = 0, min(self.np_random.uniform(1, 2), self.cap)
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        time.sleep(self.pause)
        self.steps += 1
        seen = np.full(self.observation_space.shape, self.steps / self.length, np.float32)
        return seen, self.pay * self.luck, self.steps >= self.length, False, {}

    def render(self):
        print("a banner from the renderer")
        if self.drawing == "raises":
            raise RuntimeError("no brush")
        if self.drawing == "hangs":
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # as native code would
            time.sleep(600)
        if self.drawing == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.render_mode != "rgb_array" or self.drawing == "nothing":
            return None
        picture = np.full((400, 1000, 3), 255, np.uint8)
        # As highway-env, it skips its drawing under SDL's dummy driver.
        if self.drawing == "blank" or os.environ.get("SDL_VIDEODRIVER") == "dummy":
            return picture
        left = 990 * self.steps // self.length
        picture[:, left : left + 10] = 0
        return picture


class Nested(gym.Env):
    observation_space = spaces.Dict(
        flags=spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)]),
        position=spaces.Box(-1, 1, (2,), np.float32),
    )
    action_space = spaces.Box(-2, 2, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._seen(), {}

    def step(self, action):
        return self._seen(), -float(np.square(action).sum()), False, False, {}

    def _seen(self):
        random = self.np_random
        flags = int(random.integers(3)), random.integers(2, size=2).astype(np.int8)
        return {"flags": flags, "position": random.uniform(-1, 1, 2).astype(np.float32)}


def parabola(config):
    if config["x"] > 0.9:
        raise ValueError("<i>too far</i>")
    return {"loss": config["x"] ** 2}

"""A ferry that is paid only for reaching its dock, from a distance and across a current."""

import gymnasium as gym
import numpy as np

SPEED, DOCK_RADIUS, STEPS = 0.5, 0.6, 120


class Ferry(gym.Env):
    """It observes where the dock lies and how the current flows, and chooses where to steer."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        options = options or {}
        angle = self.np_random.uniform(0, 2 * np.pi)
        self.to_dock = options.get("distance", 20.0) * np.array([np.cos(angle), np.sin(angle)])
        self.current = options.get("current", 0.0)  # eastwards, as a share of the ferry's speed
        self.steps = 0
        return self.observation(), {}

    def step(self, action):
        self.to_dock -= SPEED * (action + np.array([self.current, 0.0]))
        self.steps += 1
        has_docked = bool(np.linalg.norm(self.to_dock) < DOCK_RADIUS)
        return self.observation(), float(has_docked), has_docked, self.steps == STEPS, {}

    def observation(self):
        return np.float32([*self.to_dock / 3, self.current])


def straight_for_the_dock(observation):
    """A rule that ignores the current."""
    return observation[:2] / np.linalg.norm(observation[:2])

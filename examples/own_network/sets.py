"""An encoder of your own: it reads a set of parcels, in whatever order they come."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn


class SetEncoder(nn.Module):
    """Deep Sets (Zaheer et al. 2017): one small network for each parcel, and then their mean."""

    def __init__(self, observation_space, width=32):
        super().__init__()
        values = observation_space["parcels"].shape[1]
        self.each = nn.Sequential(nn.Linear(values, width), nn.ReLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, observation):
        parcels = self.each(observation["parcels"]).mean(dim=1)  # [batch, width]
        return torch.cat([self.norm(parcels), observation["limit"]], dim=1)


class Dispatch(gym.Env):
    """Send the van (0) if it can carry the parcels, and else the lorry (1). A right call pays 1."""

    observation_space = spaces.Dict(
        parcels=spaces.Box(0, 1, (6, 2)),  # the volume and density of each
        limit=spaces.Box(0, 3, (1,)),  # the weight that the van can carry
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        parcels, limit = self.np_random.random((6, 2)), self.np_random.uniform(0.5, 2.5, 1)
        self.seen = {"parcels": parcels.astype(np.float32), "limit": limit.astype(np.float32)}
        return self.seen, {}

    def step(self, action):
        is_too_heavy = self.seen["parcels"].prod(axis=1).sum() > self.seen["limit"][0]
        return self.seen, float(action == is_too_heavy), True, False, {}

"""Encoders as users write them, sound and faulty."""

import time

import torch
from gymnasium import spaces
from torch import nn
from torch.utils._pytree import tree_leaves


class Normed(nn.Module):
    """Takes any observation. It has modes, buffers, a lazy layer and a frozen one."""

    def __init__(self, observation_space, width=8):
        super().__init__()
        self.space, self.calls = observation_space, []
        self.layers = nn.Sequential(nn.LazyLinear(width), nn.BatchNorm1d(width), nn.Dropout(0.2))
        self.frozen = nn.Linear(width, width).requires_grad_(False)
        self.register_buffer("shift", torch.randn(width))

    def forward(self, observation):
        assert isinstance(observation, dict) == isinstance(self.space, spaces.Dict)
        self.calls.append((self.training, torch.is_grad_enabled()))
        flat = torch.cat([part.flatten(1) for part in tree_leaves(observation)], 1)
        return self.frozen(self.layers(flat)) + self.shift


class CueEncoder(nn.Module):
    def __init__(self, space):
        super().__init__()
        assert list(space) == ["cue"]
        self.layer = nn.Linear(1, 4)

    def forward(self, observation):
        assert list(observation) == ["cue"]
        return self.layer(observation["cue"])


class Assorted(nn.Module):
    """Layers that an exporter finds hard, over the rows of a picture."""

    def __init__(self, observation_space):
        super().__init__()
        _, width, channels = observation_space.shape
        self.conv = nn.Sequential(nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.GELU())
        self.pool, self.rows = nn.AdaptiveAvgPool2d(1), nn.Linear(width * channels, 8)
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        self.gru, self.table = nn.GRU(8, 4, batch_first=True), nn.Embedding(256, 2)

    def forward(self, x):
        rows = self.gru(self.attention(self.rows(x.flatten(2))))[0][:, -1]
        pooled = self.pool(self.conv(x.permute(0, 3, 1, 2))).flatten(1)
        return torch.cat([rows, pooled, self.table((x[:, 0, 0, 0] * 255).round().long())], 1)


class Restless(nn.Module):
    """It moves its tensors to new memory in each pass, as `flatten_parameters()` does on CUDA."""

    def __init__(self, observation_space, moves=True):
        super().__init__()
        self.moves, self.gru = moves, nn.GRU(observation_space.shape[0], 4, batch_first=True)
        self.register_buffer("updates", torch.zeros(()))

    def forward(self, x):
        if self.moves and not torch.jit.is_tracing():
            with torch.no_grad():
                for weight in self.gru.parameters():
                    weight.set_(weight.clone())
        if self.training and self.moves:
            self.updates = self.updates + 1
        elif self.training:
            self.updates += 1
        return self.gru(x[:, None])[0][:, 0]


class Faulty(nn.Module):
    def __init__(self, observation_space, fault):
        super().__init__()
        self.fault, self.linear = fault, nn.Linear(observation_space.shape[0], 4)
        self.loose = torch.randn(4)
        if fault == "init":
            raise KeyError("no such layer")

    def forward(self, x):
        y = self.linear(x)
        if self.fault == "shape":
            return self.linear(y[:, :3])  # shape
        if self.fault == "rank":
            return y[:, 0]
        if self.fault == "rows":
            return y.mean(0, keepdim=True)
        if self.fault == "numpy":
            return torch.tensor(x.detach().numpy() * 2) + y  # numpy
        if self.fault == "branch":
            return y if x[0, 0] > 0 else -y  # branch
        if self.fault == "operator":
            return torch.special.i0(y)  # operator
        if self.fault == "training" and self.training:
            return y / self.temperature  # training
        if self.fault == "backward":
            return y.sigmoid().mul_(2)  # backward
        if self.fault == "loose":
            return y + self.loose
        if self.fault == "dropout":
            return nn.functional.dropout(y, 0.5)
        if self.fault == "infinite":
            return y / 0
        if self.fault == "hang":
            time.sleep(600)  # hang
        return y

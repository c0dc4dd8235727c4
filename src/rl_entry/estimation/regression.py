"""The small networks that an estimate rests on. They share nothing with the judged policy."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from rl_entry.algorithms.optimizer import FlatAdam
from rl_entry.config.schema import Env, Settings
from rl_entry.logs.log import Log
from rl_entry.logs.split import first_rows
from rl_entry.models.preprocessing import CLIP, Preprocessing
from rl_entry.spaces.actions import Array
from rl_entry.spaces.features import FeatureLayout

MOST_ROWS, MOST_VALUES = 200_000, 2**24  # that one network is fitted on
WIDTH, MINIBATCH, LEARNING_RATE = 64, 256, 4e-3
_UPDATES_BETWEEN_CHECKS, _PATIENCE = 50, 6
_MOST_CHECKED_ROWS = 8192

Loss = Callable[[Tensor, Tensor], Tensor]  # of outputs and targets


@dataclass(frozen=True, eq=False)
class NetworkInputs:
    """Turns a log's observations and actions into what a network takes."""

    log: Log
    rows: Array  # that networks are fitted on
    flatten: Preprocessing
    mean: Tensor
    spread: Tensor

    @classmethod
    def of(cls, log: Log, episodes: Array) -> Self:
        """For networks that are fitted on these shuffled episodes, or on as many as it takes."""
        layout = FeatureLayout.of(log.spaces, Settings(env=Env(pictures="raw")))
        most = min(MOST_ROWS, MOST_VALUES // (layout.width + log.spaces.action.options))
        rows = log.rows_of(first_rows(log, episodes, most))[:most]
        flatten = Preprocessing(layout, as_picture=False)
        raw = flatten(_tensors(log, rows))
        is_flag = ((raw == 0) | (raw == 1)).all(0)
        spread = torch.where(is_flag, 0.5, raw.std(0, correction=0)).clamp(min=1e-12)
        return cls(log, rows, flatten, raw.mean(0), spread)

    def observed(self, rows: Array) -> Tensor:
        raw: Tensor = self.flatten(_tensors(self.log, rows))
        return ((raw - self.mean) / self.spread).clamp(-CLIP, CLIP)

    def acted(self, rows: Array, actions: Array) -> Tensor:
        """The observations, and beside them these actions, with each choice one-hot."""
        sizes, columns = self.log.spaces.action.sizes, torch.from_numpy(actions)
        choices = [
            nn.functional.one_hot(columns[:, choice].long(), size)
            for choice, size in enumerate(sizes)
        ]
        return torch.cat([self.observed(rows), *choices, 2 * columns[:, len(sizes) :]], 1)

    def in_parts(self, rows: Array, compute: Callable[[slice], Tensor]) -> Array:
        """Compute something for each of the rows, on as many at a time as memory allows."""
        size = max(MOST_VALUES // 8 // (len(self.mean) + self.log.spaces.action.options + WIDTH), 1)
        with torch.no_grad():
            parts = [compute(slice(start, start + size)) for start in range(0, len(rows), size)]
        return torch.cat(parts).numpy().astype(float)


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    """Networks this small gain nothing from threads, which stall each other on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


def _tensors(log: Log, rows: Array) -> dict[str, Tensor]:
    return {name: torch.from_numpy(leaf) for name, leaf in log.inputs(rows).items()}


def fitted(
    inputs: Tensor, targets: Tensor, outputs: int, loss: Loss, updates: int
) -> nn.Sequential:
    """Fit a network, and keep the weights that did best on the last rows, which it did not fit.

    It starts from outputs of zero, and the same rows always give the same network.
    """
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        network = nn.Sequential(
            nn.Linear(inputs.shape[1], WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.SiLU(),
            nn.Linear(WIDTH, outputs),
        )
        for parameter in network[-1].parameters():
            nn.init.zeros_(parameter)
        adam = FlatAdam([dict(network.named_parameters())], 1e-8, None, "", skips_nan=False)
        parameters = list(adam.parameters.values())
        fitting = max(len(inputs) - min(len(inputs) // 6 + 1, _MOST_CHECKED_ROWS), 1)
        least, best, found_at = float("inf"), dict[str, Tensor](), 0
        for update in range(updates + 1):
            if update % _UPDATES_BETWEEN_CHECKS == 0:
                with torch.no_grad():
                    error = float(loss(network(inputs[fitting:]), targets[fitting:]))
                if error < least or not best:
                    least, found_at = error, update
                    best = {name: weight.clone() for name, weight in network.state_dict().items()}
                elif update - found_at >= _PATIENCE * _UPDATES_BETWEEN_CHECKS + found_at:
                    break
            drawn = torch.randint(fitting, (MINIBATCH,))
            gradients = torch.autograd.grad(
                loss(network(inputs[drawn]), targets[drawn]), parameters
            )
            torch.cat([gradient.ravel() for gradient in gradients], out=adam.gradient)
            adam.step(LEARNING_RATE * (1 - update / (updates + 1)))
    network.load_state_dict(best)
    return network.requires_grad_(False)


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().mean()


def standardized(values: Array) -> tuple[Tensor, Array, Array]:
    """Each column with a mean of 0 and a spread of 1, and the mean and the spread that it had."""
    mean, spread = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
    return torch.tensor((values - mean) / np.where(spread, spread, 1)).float(), mean, spread

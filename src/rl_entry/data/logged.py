"""The Source that draws rows from a log."""

from collections import deque

import numpy as np

from rl_entry.data.batch import Batch, n_step_returns
from rl_entry.data.sampler import Rollout, SampleRequest
from rl_entry.data.source import Inference, Source
from rl_entry.envs.episode import Tally
from rl_entry.envs.task import SOLE_POLICY
from rl_entry.logs.log import Log
from rl_entry.spaces.actions import Array


class LoggedSteps(Source):
    """Draws steps of the training episodes uniformly, with replacement.

    A rollout has a slot for each step. Its first row is the step, with the `reward` of up to
    `n_step` steps, and its second is what was observed after those.
    """

    def __init__(
        self, log: Log, episodes: Array, rollout_steps: int, n_step: int | None, gamma: float
    ) -> None:
        """`n_step` is None for an algorithm that does not look ahead."""
        self.spaces = {SOLE_POLICY: log.spaces}
        self._log, self._episodes, self._steps = log, episodes, rollout_steps
        self._n_step, self._gamma = n_step, gamma
        self._on_order: deque[SampleRequest] = deque()
        self._ends: Array | None = None  # the running total of each episode's steps that are drawn
        if log.edges is not None:
            # Nothing is known of what followed the last row before a time limit.
            is_cut_off = ~self._terminates(episodes) & (n_step is not None)
            self._ends = (log.lengths_of(episodes) - is_cut_off).cumsum()

    def order(self, request: SampleRequest) -> None:
        self._on_order.append(request)

    def collect(self, infer: Inference | None = None) -> Rollout:
        log, random = self._log, np.random.default_rng(self._on_order.popleft().entropy)
        rows, last_rows, terminates = self._drawn(random)
        steps = np.minimum(last_rows - rows + terminates, self._n_step or 1).clip(1)
        offsets = np.arange(self._n_step or 1)
        rewards = log.reward.take(np.minimum(rows[:, None] + offsets, last_rows[:, None]))
        later = np.minimum(rows + steps, last_rows)
        observed = np.stack([rows, later] if self._n_step else [rows])
        batch = Batch({name: leaf.take(observed, 0) for name, leaf in log.observation.items()})
        if log.mask is not None:
            batch["mask"] = log.mask.take(observed, 0)
        of_the_step = {
            "action": log.action.take(rows, 0),
            "reward": n_step_returns(rewards, offsets < steps[:, None], self._gamma),
            "terminated": rows + steps > last_rows,
            "n_step": steps,
            "is_step": np.ones(len(rows), bool),
        }
        for name, column in of_the_step.items():  # these are zero in a second row
            batch[name] = np.stack([column, np.zeros_like(column)][: len(observed)])
        return Rollout({SOLE_POLICY: batch}, Tally(decisions=len(rows)))

    def close(self) -> None:
        pass

    def _drawn(self, random: np.random.Generator) -> tuple[Array, Array, Array]:
        """Rows, the last row of each one's episode, and whether that is a true end."""
        edges, ends = self._log.edges, self._ends
        if edges is None or ends is None:
            rows = random.choice(self._episodes, self._steps)
            return rows, rows, np.ones(len(rows), bool)
        numbers = random.integers(ends[-1], size=self._steps)
        places = ends.searchsorted(numbers, "right")
        episodes = self._episodes[places]
        rows = edges[episodes] + numbers - np.where(places, ends[places - 1], 0)
        return rows, edges[episodes + 1] - 1, self._terminates(episodes)

    def _terminates(self, episodes: Array) -> Array:
        terminated = self._log.terminated
        return np.ones(len(episodes), bool) if terminated is None else terminated[episodes]

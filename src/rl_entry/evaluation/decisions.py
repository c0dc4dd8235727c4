"""Keep every decision of an episode, as the columns of a log."""

import math
from collections import defaultdict

import numpy as np

from rl_entry.envs.env_batch import TimeStep
from rl_entry.envs.masks import KEY
from rl_entry.envs.simulation import TERMINATED, Simulation
from rl_entry.policy.actor import Decision
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import Spaces


class DecisionLog:
    """Follows the one agent of a simulation through an episode.

    It acts on the last row of a time step. A row before that ended a life, and the game goes on.
    """

    def __init__(self, simulation: Simulation, spaces: Spaces) -> None:
        self._simulation, self._spaces = simulation, spaces
        self._cells: dict[str, list[Array | float | bool]] = defaultdict(list)
        self._return = 0.0

    def add(self, step: TimeStep, decision: Decision, after: TimeStep) -> None:
        """Note a decision that has been carried out, with what was seen before and after it."""
        spaces, cells = self._spaces, self._cells
        for leaf in spaces.observation.leaves:
            if leaf not in spaces.leaves_of_only_the_mask:
                cells[leaf.name].append(step.observation[leaf.name][-1])
        for action_leaf, array in zip(spaces.action.leaves, decision.actions, strict=True):
            cells[action_leaf.name].append(array[-1])
        cells["reward"].append(self._scored_reward(sum(after.rewards)))
        if decision.log_probabilities is not None:
            probability = math.exp(min(decision.log_probabilities[-1], 700))
            cells["probability"].append(
                probability if spaces.action.values else min(probability, 1)
            )
        elif not spaces.action.values:  # a fixed quantity has no density
            cells["probability"].append(1.0)
        cells["step"].append(len(cells["step"]))
        cells["terminated"].append(after.phases[-1] == TERMINATED)
        if step.mask is not None:
            cells[KEY].append(step.mask[-1].astype(np.int8))

    def _scored_reward(self, outermost: float) -> float:
        """What the latest decision added to the score, which leaves out what wrappers add."""
        before, self._return = self._return, self._simulation.episode().total
        is_same = math.isclose(before + outermost, self._return, rel_tol=1e-12, abs_tol=1e-12)
        return float(outermost) if is_same else self._return - before

    def columns(self) -> dict[str, Array]:
        return {name: np.array(cells) for name, cells in self._cells.items()}

"""Whoever chooses the actions in an evaluation: an exported policy, chance, or the user's rule."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rl_entry.envs.env_batch import TimeStep, random_actions
from rl_entry.envs.simulation import FIRST, LAST_REWARD, TERMINATED
from rl_entry.envs.task import generator_for_actions
from rl_entry.evaluation.rules import InnerEnv, Rule, plays_above_wrappers
from rl_entry.policy.actor import Actor, Decision
from rl_entry.policy.feedback import REWARD
from rl_entry.spaces.layout import Spaces

RANDOM = "random"
_DRAWN_AHEAD = 256

# The exported graph of each policy, or `random`, or the `module:name` of a rule.
Contender = Mapping[str, bytes] | str


def is_rule(contender: Contender | None) -> bool:
    return isinstance(contender, str) and contender != RANDOM


@dataclass(frozen=True)
class Seat:
    """Where in the environment one slot's agent acts, which only a rule needs to know."""

    env: Any  # with its wrappers
    place: Any  # as an InnerEnv names it
    inner: Callable[[], InnerEnv] | None  # gives the one beneath `env.wrappers`, if there are any


class Controller:
    """Chooses the actions of some agents for one episode, as one contender would."""

    def __init__(
        self, chooser: Actor | str, spaces: Spaces, seats: list[Seat], seed: list[int]
    ) -> None:
        self._chooser, self._spaces, self._seats = chooser, spaces, seats
        self._random = generator_for_actions(*seed)
        self._drawn: list[Any] = []
        size = chooser.state_size if isinstance(chooser, Actor) else 0
        self._states = np.zeros((len(seats), size), np.float32)
        self._is_beneath = (
            isinstance(chooser, str)
            and is_rule(chooser)
            and bool(seats and seats[0].inner)
            and not plays_above_wrappers(chooser)
        )
        # Beneath the wrappers, an InnerEnv must be in place before the episode's reset.
        self._inner_envs = [seat.inner() for seat in seats if seat.inner and self._is_beneath]
        self.rules: dict[int, Rule] = {}  # by slot
        # Whether the environment got other actions than `actions` gave, which are of another space.
        self.acts_unseen = False
        self.wants_probabilities = False  # of the actions that a policy draws
        self.decision = Decision([])  # a policy's latest

    def actions(self, step: TimeStep) -> list[Any]:
        if isinstance(self._chooser, Actor):
            return self._of_policy(self._chooser, step)
        if self._chooser == RANDOM:
            return self._of_chance(step)
        return [self._of_rule(self._chooser, step, row) for row in range(len(step.slots))]

    def _of_chance(self, step: TimeStep) -> list[Any]:
        """Random actions. Without a mask they are drawn ahead, as a draw costs more than a step."""
        rows, layout = len(step.slots), self._spaces.action
        if step.mask is not None:
            return random_actions(layout, step, self._random)
        if len(self._drawn) < rows:
            many = replace(step, slots=(0,) * max(rows, _DRAWN_AHEAD // (layout.options + 1)))
            self._drawn = random_actions(layout, many, self._random)
        return [self._drawn.pop() for _ in range(rows)]

    def _of_policy(self, actor: Actor, step: TimeStep) -> list[Any]:
        slots, state = list(step.slots), None
        if actor.state_size:
            state = self._states[slots] * (np.array(step.phases)[:, None] != FIRST)
        inputs = step.observation
        if actor.takes_reward:
            inputs = inputs | {REWARD: step.extras[LAST_REWARD]}
        decision = self.decision = actor.run(
            inputs, state, step.mask, self._random, with_probabilities=self.wants_probabilities
        )
        if decision.state is not None:
            self._states[slots] = decision.state
        return self._spaces.action.one_by_one(decision.actions)

    def _of_rule(self, reference: str, step: TimeStep, row: int) -> Any:
        if step.phases[row] >= TERMINATED:  # a VectorEnv takes an action for a last row too
            return self._of_chance(step)[row]
        slot, layout = step.slots[row], self._spaces.action
        seat, mask = self._seats[slot], None if step.mask is None else step.mask[row]
        if not self._is_beneath:
            if step.phases[row] == FIRST:
                self.rules[slot] = Rule(reference, seat.env, layout)
            return self.rules[slot].act(step.raw[row], mask)
        inner = self._inner_envs[slot]
        if step.phases[row] == FIRST:
            self.rules[slot] = inner.new_rule(reference, seat.place, is_masked=mask is not None)
        if inner.layout_of(seat.place) == layout:
            return inner.decide(self.rules[slot], seat.place, mask)
        inner.decide(self.rules[slot], seat.place)
        self.acts_unseen = True
        return self._of_chance(step)[row]  # the wrappers need an action, which is replaced below

"""Ask the user's rule what it would do at each step of training, whoever then acts."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rl_entry.envs.env_batch import EnvBatch, TimeStep
from rl_entry.envs.global_generators import GENERATORS, PrivateGenerators
from rl_entry.envs.multi_agent import MultiAgent
from rl_entry.envs.recipe import Made
from rl_entry.envs.simulation import FIRST, TERMINATED, Simulation, copied
from rl_entry.envs.task import Task
from rl_entry.envs.vector import Vectorized
from rl_entry.evaluation.rules import (
    ABOVE_WRAPPERS,
    InnerEnv,
    Rule,
    RuleFailure,
    plays_above_wrappers,
)
from rl_entry.policy.actor import Actor
from rl_entry.policy.on_simulator import SimulatorActor
from rl_entry.spaces.actions import ActionLayout, Array

RULE_ACTION = "rule_action"  # the column of a Batch: the rule's action, in the network's units
# Gymnasium's two wrappers of actions for which it is known what the policy has to hand them.
_CLIPPING, _RESCALING = "ClipAction", "RescaleAction"


@dataclass(frozen=True)
class RuleRequest:
    """Asks for a rollout with the rule's action in every row."""

    reference: str
    acts: bool  # that action is carried out, and not the policy's


@dataclass
class _Place:
    """Where one slot's agent acts, and the rule of its present episode."""

    env: Any  # with its wrappers
    place: Any  # as an InnerEnv names it
    inner: InnerEnv | None  # if the rule plays beneath `env.wrappers`
    generators: PrivateGenerators  # so that its draws change nothing for the environment
    rule: Rule | None = None


class RuleLabels:
    """The rule, in every slot of a worker's environments. It sees what it would as a baseline."""

    def __init__(
        self, reference: str, task: Task, envs: EnvBatch, made: Sequence[Made], seeds: Sequence[int]
    ) -> None:
        """Call this before the first reset. `seeds` has one for each simulation."""
        self._reference, self._task = reference, task
        self._teachers = {
            policy: SimulatorActor(Actor(*task.teacher), spaces)
            for policy, spaces in task.spaces.items()
            if task.teacher
        }
        is_beneath = bool(task.recipe.wrappers) and not (
            task.teacher or plays_above_wrappers(reference)
        )
        self._is_rescaled = is_beneath and self._check_action_wrappers()
        inner_envs = [InnerEnv(each.stages[0], 1) if is_beneath else None for each in made]
        self._places: dict[str, list[_Place]] = {policy: [] for policy in task.spaces}
        copies_each = len(made) // len(envs.simulations)
        for number, (simulation, seed) in enumerate(zip(envs.simulations, seeds, strict=True)):
            for index, agent in enumerate(simulation.agents()):
                copy, place = _copy_and_place(simulation, index, agent)
                copy += number * copies_each
                generators = PrivateGenerators(GENERATORS, seed + 1 + index)
                self._places[task.policy_of[agent]].append(
                    _Place(made[copy].env, place, inner_envs[copy], generators)
                )

    def added_to(self, step: TimeStep, policy: str, *, is_tentative: bool = False) -> TimeStep:
        """The time step with the rule's actions as a further column. Raises RuleFailure.

        A row in which nobody acts has zeros. So has a tentative one, which the next rollout
        decides: a rule with a memory must see each observation once.
        """
        layout = self._task.spaces[policy].action
        labels = np.zeros((len(step.slots), len(layout.sizes) + layout.values), np.float32)
        for row, slot in enumerate(step.slots):
            if step.phases[row] < TERMINATED and not is_tentative:
                if teacher := self._teachers.get(policy):
                    labels[row] = _taught(teacher, step, row)
                    continue
                place = self._places[policy][slot]
                try:
                    labels[row] = place.generators.around(self._ask)(place, layout, step, row)
                except RuleFailure as failure:
                    raise RuleFailure(f"rl.imitation.rule: {failure}") from None
        return replace(step, extras=step.extras | {RULE_ACTION: labels})

    def _ask(self, place: _Place, layout: ActionLayout, step: TimeStep, row: int) -> Array:
        mask, inner = None if step.mask is None else step.mask[row], place.inner
        if place.rule is None or step.phases[row] == FIRST:
            place.rule = (
                inner.new_rule(self._reference, place.place, is_masked=mask is not None)
                if inner
                else Rule(self._reference, place.env, layout)
            )
        if inner is None:
            return encoded(place.rule.act(copied(step.raw[row]), mask), layout)
        action = inner.decide(place.rule, place.place, mask)
        inner.forget()  # what is carried out comes down through the wrappers, as the copy's will
        return encoded(action, inner.layout_of(place.place) if self._is_rescaled else layout)

    def _check_action_wrappers(self) -> bool:
        """Refuse wrappers that hide which action is the rule's. Return whether one rescales."""
        interface = self._task.recipe.interface
        names = list(interface.action_wrappers) if interface else []
        if set(names) <= {_CLIPPING} or set(names) == {_RESCALING}:
            return _RESCALING in names
        raise RuleFailure(
            f"rl.imitation.rule: {self._reference} plays beneath rl.env.wrappers, and a policy's "
            f"actions go through {', '.join(names)}, so it is not known which would be the rule's. "
            "Let the rule take the policy's observations and give its actions, and give it the "
            f"attribute {ABOVE_WRAPPERS} = True"
        )


def _taught(teacher: Actor, step: TimeStep, row: int) -> Array:
    """The action of a log's model, which sees what the policy sees."""
    observation = {name: leaf[row : row + 1] for name, leaf in step.observation.items()}
    mask, layout = None if step.mask is None else step.mask[row : row + 1], teacher.spaces.action
    return np.asarray(layout.encoded(teacher.run(observation, None, mask).actions)[0])


def encoded(action: Any, layout: ActionLayout) -> Array:
    """One action of the environment, which may be a Dict or a Tuple, as a network's."""
    parts = (functools.reduce(operator.getitem, leaf.path, action) for leaf in layout.leaves)
    return np.asarray(layout.encoded([np.ravel(part)[None] for part in parts])[0])


def _copy_and_place(simulation: Simulation, index: int, agent: str) -> tuple[int, Any]:
    """Which of the simulation's environments the agent of that slot acts in, and where in it."""
    if isinstance(simulation, Vectorized):
        return 0, index
    if isinstance(simulation, MultiAgent):
        return 0, simulation.id_of(agent)[0]
    return index, None  # with `agents.count`, each has an environment to itself

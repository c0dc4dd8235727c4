"""Separate what a policy observes from what only its critics see. Refuses keys that must stay."""

import traceback
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from rl_entry.config.plan import Plan
from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput, Problems, did_you_mean, shortened
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.multi_agent import MultiAgent
from rl_entry.envs.simulation import Simulation
from rl_entry.envs.task import Task
from rl_entry.envs.team_view import state_method
from rl_entry.platform.user_code import USER_ERRORS
from rl_entry.spaces.critic_inputs import (
    IN_PLAY,
    OBSERVATIONS,
    SEAT,
    STATE,
    dotted_keys,
    is_hidden,
)
from rl_entry.spaces.from_gymnasium import describe
from rl_entry.spaces.layout import BadObservation, Leaf, ObservationLayout

_HIDDEN, _CENTRAL = "model.critic_only", "agents.central_critic"


def as_policies_see_it(task: Task, critic_only: Collection[str]) -> Task:
    """The task without the keys that only critics see, as scoring needs it.

    An environment that is only scored on may lack those keys.
    """
    if not critic_only:
        return task
    spaces = {policy: each.hiding(critic_only) for policy, each in task.spaces.items()}
    return replace(
        task,
        spaces=spaces,
        gym_spaces={
            policy: _without_keys(space, critic_only) for policy, space in task.gym_spaces.items()
        },
        samples={
            policy: {leaf.name: rows[leaf.name] for leaf in spaces[policy].observation.leaves}
            for policy, rows in task.samples.items()
        },
    )


def with_critic_inputs(task: Task, settings: Settings, simulation: Simulation) -> Task:
    """The task for training: its hidden keys, and a team's common view, are the critics' inputs.

    `task` has the whole observations, and `simulation` has been reset. Raises BadInput.
    """
    critic_only = settings.model.critic_only
    is_central = settings.agents.central_critic and len(task.policy_of) > 1
    if not (critic_only or is_central):
        return task
    Problems(_unhideable(task, critic_only)).raise_any()
    view = _central_view(task, simulation) if is_central else []
    acting, spaces = as_policies_see_it(task, critic_only), {}
    for policy, whole in task.spaces.items():
        hidden = [leaf for leaf in whole.observation.leaves if is_hidden(leaf.path, critic_only)]
        spaces[policy] = replace(acting.spaces[policy], critic=ObservationLayout((*hidden, *view)))
    return replace(acting, spaces=spaces)


def critic_notices(plan: Plan, task: Task) -> Iterator[str]:
    """Tell the user what the critics see beyond the policy's observation."""
    leaves = [leaf for spaces in task.spaces.values() for leaf in spaces.critic.leaves]
    if keys := plan.settings.model.critic_only:
        yield f"Only critics see {shortened(', '.join(keys))}. The model does not take it."
    if any(leaf.path[0] == STATE for leaf in leaves):
        yield "Critics also see the environment's state()."
    elif any(leaf.path[0] == OBSERVATIONS for leaf in leaves):
        yield "Critics also see every agent's observation, as the environment has no state()."
    elif plan.settings.agents.central_critic and plan.set_by_job(_CENTRAL):
        yield f"{plan.described(_CENTRAL)} has no effect: there is one agent."


def _unhideable(task: Task, critic_only: Collection[str]) -> Iterator[str]:
    """What is wrong with hiding these keys. Each must be in the observation of some agent."""
    leaves = [leaf for spaces in task.spaces.values() for leaf in spaces.observation.leaves]
    known = list(dict.fromkeys(key for leaf in leaves for key in dotted_keys(leaf.path)))
    if critic_only and not known:
        yield (
            f"rl.{_HIDDEN} names keys of a Dict observation, but its observation is no Dict. Give "
            "what is to be hidden a key of its own, and use no wrapper that flattens it"
        )
        return
    for key in critic_only:
        if key not in known:
            yield (
                f"rl.{_HIDDEN} names {shortened(key)}, which its observation lacks."
                f"{did_you_mean(key, known)} Its keys are {shortened(', '.join(known))}"
            )
    for spaces in dict.fromkeys(task.spaces.values()):
        if any(is_hidden(leaf.path, critic_only) for leaf in spaces.mask_leaves):
            yield (
                f"rl.{_HIDDEN} hides {spaces.mask}, but that is the action mask, which the model "
                "needs to choose a legal action. To train without a mask, set "
                "rl.env.action_mask=none"
            )
        elif not spaces.hiding(critic_only).features.width:
            yield f"rl.{_HIDDEN} leaves a policy nothing to observe"


def _central_view(task: Task, simulation: Simulation) -> list[Leaf]:
    """The leaves of `state()`, or else those of every agent's observation, and then the seat."""
    count = len(task.policy_of)
    seat = Leaf((SEAT,), "discrete", (), (count,), (0,))
    # The `state` of one of `agents.count` copies would say nothing of the others.
    if isinstance(simulation, MultiAgent) and (state := _state_leaves(simulation)):
        return [*(replace(leaf, path=(STATE, *leaf.path)) for leaf in state), seat]
    observed = [
        replace(leaf, path=(OBSERVATIONS, agent, *leaf.path))
        for agent, policy in task.policy_of.items()
        for leaf in task.spaces[policy].features.leaves
    ]
    return [*observed, Leaf((IN_PLAY,), "binary", (count,), dtype="int8"), seat]


def _state_leaves(simulation: Simulation) -> tuple[Leaf, ...]:
    """The layout of what `state()` returns. It is empty if the environment gives no state.

    Its `state_space` tells, if it has one that fits. Otherwise the state itself does.
    """
    if (method := state_method(simulation.env)) is None:
        return ()
    try:
        state = method()
    except USER_ERRORS as error:
        if _means_no_state(error):
            return ()
        raise BadInput(f"for rl.{_CENTRAL}, its state() raised {what_raised(error)}") from None
    if state is None:
        return ()
    declared, fault = getattr(simulation.env, "state_space", None), ""
    for space in (declared, _space_like(state)):
        if isinstance(space, gym.Space):
            try:
                layout = describe(space, gym.spaces.Discrete(1)).observation
                rows = layout.inputs([state])
            except (BadInput, BadObservation) as error:
                fault = f" ({error})"
                continue
            if all(leaf.fits_dtype(rows[leaf.name]) for leaf in layout.leaves):
                return layout.leaves
    raise BadInput(
        f"for rl.{_CENTRAL}, {simulation.where('state')} must return finite numbers in an array, "
        f"or a dict of arrays, but returned {shortened(repr(state))}{fault}"
    )


def _means_no_state(error: BaseException) -> bool:
    """Whether `state()` is only a stub. Without `metadata`, PettingZoo's fails to say so."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_stub = frame.f_globals.get("__name__") == "pettingzoo.utils.env"
    return is_stub or isinstance(error, NotImplementedError)


def _space_like(value: Any) -> Any:
    """A space that holds values of this form, or None if they are not numbers."""
    if isinstance(value, dict):
        parts = [(key, _space_like(part)) for key, part in value.items()]
        return None if any(part is None for _, part in parts) else gym.spaces.Dict(parts)
    try:
        array = np.asarray(value)
    except ValueError:  # its parts differ in shape
        return None
    if array.dtype == np.uint8:
        return gym.spaces.Box(0, 255, array.shape, np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, array.shape) if array.dtype.kind in "biuf" else None


def _without_keys(space: Any, critic_only: Collection[str], path: tuple[Any, ...] = ()) -> Any:
    """A Gymnasium space without the hidden keys, as the user's encoder is to get it."""
    if not isinstance(space, gym.spaces.Dict):
        return space
    return gym.spaces.Dict(
        [
            (key, _without_keys(part, critic_only, (*path, key)))
            for key, part in space.items()
            if not is_hidden((*path, key), critic_only)
        ]
    )

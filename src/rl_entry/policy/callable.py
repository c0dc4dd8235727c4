"""`load_policy`, and the callable that it returns."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rl_entry.core.errors import BadInput
from rl_entry.policy.actor import Actor
from rl_entry.policy.feedback import reward_inputs
from rl_entry.policy.loading import Model, load_model
from rl_entry.policy.named_columns import NamedColumns, plain_array
from rl_entry.spaces.actions import ActionLayout, Array
from rl_entry.spaces.layout import BadObservation, Leaf


class Policy:
    """A trained model as a function: one observation gives one action, and a batch a batch."""

    def __init__(self, model: Model, *, remembers: bool = False) -> None:
        self._model, self._random = model, np.random.default_rng()
        # Each policy's memory so far. It is None except in what `episode` returns.
        self._states: dict[Actor, Array | None] | None = {} if remembers else None

    @property
    def policies(self) -> list[str]:
        """The ids of the model's policies."""
        return list(self._model.actors)

    @property
    def action_repeat(self) -> int:
        """The simulator steps that each action is meant to be held for."""
        return self._model.manifest.action_repeat

    def episode(self) -> "Policy":
        """A callable of the same form that keeps the memory of one episode, or of one batch."""
        return Policy(self._model, remembers=True)

    def __call__(
        self, observation: Any, policy: str | None = None, *, mask: Any = None, reward: Any = None
    ) -> Any:
        """Choose the action for an observation, or for each of a batch.

        It is the most likely one, unless the model was exported with drawn actions.
        A batch is a list of observations, or one observation whose arrays all have a leading axis.
        `reward` is what followed the last action, for a model that was trained to see it.
        Raises ValueError for an unknown policy, or an observation or mask that does not fit.
        """
        return self._decide(observation, policy, mask, reward, None)[0]

    def sample(
        self,
        observation: Any,
        policy: str | None = None,
        *,
        mask: Any = None,
        reward: Any = None,
        seed: Any = None,
    ) -> tuple[Any, Any]:
        """Draw an action as in training, and return it with the log of its probability."""
        random = self._random if seed is None else np.random.default_rng(seed)
        return self._decide(observation, policy, mask, reward, random)

    def _decide(
        self,
        observation: Any,
        policy: str | None,
        mask: Any,
        reward: Any,
        random: np.random.Generator | None,
    ) -> tuple[Any, Any]:
        """The actions, and their log-probabilities if they are drawn with `random`."""
        actor = self._model.actor(policy)
        if actor.named and hasattr(observation, "to_dict"):  # a frame of pandas, or one of its rows
            observation = observation.to_dict(**{"orient": "list"} if observation.ndim > 1 else {})
        if actor.named and isinstance(observation, Mapping) and actor.named.applies_to(observation):
            batch = actor.named.rows_in(observation)
            is_single, observation = batch is None, observation if batch is None else batch
        elif actor.named and actor.named.is_row(observation):
            is_single = True
        elif actor.named and _is_rows(actor.named, observation):
            is_single, observation = False, list(observation)
        else:
            is_single = _is_single(actor.spaces.observation.leaves[0], observation)
        inputs = actor.inputs([observation]) if is_single else _batch(actor, observation)
        masks = [mask] if is_single and mask is not None else mask
        if np.isscalar(masks) or isinstance(masks, Mapping):
            raise BadObservation("the mask of a batch must be a list, with a mask for each row")
        state = self._state(actor, rows := len(next(iter(inputs.values()))))
        inputs |= self._rewards(actor, reward, rows, is_single=is_single)
        decision, layout = actor.act(inputs, state, masks, random), actor.answer
        if self._states is not None:
            self._states[actor] = decision.state
        log_probabilities = decision.log_probabilities
        if is_single:
            action = _sole_action(layout, decision.actions)
            return action, None if log_probabilities is None else float(log_probabilities[0])
        pairs = zip(layout.leaves, decision.actions, strict=True)
        actions = layout.nested(
            [
                plain_array(array) if leaf.labels else array.astype(leaf.dtype, copy=False)
                for leaf, array in pairs
            ]
        )
        return actions, log_probabilities

    def _rewards(
        self, actor: Actor, reward: Any, rows: int, *, is_single: bool
    ) -> dict[str, Array]:
        """The graph's input for the caller's reward, or for a batch's rewards, if it has one."""
        is_first = not self._states or actor not in self._states
        rewards = [reward] * rows
        if actor.takes_reward and not (is_single or is_first or reward is None):
            rewards = np.array(reward, object).ravel().tolist()
            if len(rewards) != rows:
                raise BadObservation(f"there are {rows} observations, and {len(rewards)} rewards")
        how = "call `act(observation, reward=reward)`"
        return reward_inputs(actor.takes_reward, rewards, [is_first] * rows, how)

    def _state(self, actor: Actor, rows: int) -> Array | None:
        """The memory to feed the policy: zeros at first, and then what its last call returned."""
        if not actor.state_size:
            return None
        if self._states is None:
            raise ValueError(
                "the model has memory, so it must know where an episode starts. For each episode "
                "of each agent, call `act = policy.episode()`, and then `act(observation)`"
            )
        if (state := self._states.get(actor)) is None:
            return np.zeros((rows, actor.state_size), np.float32)
        if len(state) != rows:
            raise ValueError(
                f"this episode began with {len(state)} observations a call, not {rows}"
            )
        return state


def _sole_action(layout: ActionLayout, arrays: list[Array]) -> Any:
    """The action of a batch of one. A log's single number or label is one of Python's."""
    if not layout.log_columns:
        return layout.one_by_one(arrays)[0]
    return layout.nested(
        [plain_array(array)[0] if array.ndim > 1 else array.tolist()[0] for array in arrays]
    )


def _batch(actor: Actor, observations: Any) -> dict[str, Array]:
    """The graph's inputs, from a list of observations or from a Dict or Tuple of batches."""
    if isinstance(observations, list | np.ndarray):
        if len(observations) == 0:
            raise BadObservation("the batch is empty")
        return actor.inputs(observations)  # type: ignore[arg-type]
    leaves = actor.spaces.observation.leaves
    inputs = {leaf.name: leaf.batch(leaf.pick(observations)) for leaf in leaves}
    if len({len(rows) for rows in inputs.values()}) > 1:
        raise BadObservation("the parts of the batch differ in length")
    actor.check_surplus([observations])
    return inputs


def _is_rows(named: NamedColumns, observation: Any) -> bool:
    """Whether it is a batch of arrays that each hold the values of a log's columns."""
    is_sequence = isinstance(observation, list) or getattr(observation, "ndim", 0) > 0
    return is_sequence and len(observation) > 0 and named.is_row(observation[0])


def _is_single(leaf: Leaf, observation: Any) -> bool:
    """Whether this is one observation and not a batch.

    Only the number of axes counts, so that a batch of the wrong shape is reported as a batch.
    """
    if (
        isinstance(observation, list)
        and observation
        and isinstance(observation[0], Mapping)
        and not leaf.path
    ):
        return False
    try:
        return np.ndim(leaf.pick(observation)) <= len(leaf.shape)
    except ValueError:
        return False


def load_policy(model_dir: str | os.PathLike[str]) -> Policy:
    """Load a job's `model` folder or `model.tar.gz`. Raises ValueError if it is damaged."""
    try:
        return Policy(load_model(Path(model_dir)))
    except BadInput as error:
        raise ValueError(str(error)) from None

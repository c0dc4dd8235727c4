"""One exported policy, ready to run: (observation, state, mask) -> (action, state)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rl_entry.core.errors import shortened
from rl_entry.policy.distributions import Explorer
from rl_entry.policy.feedback import last_action_size, remembered, takes_reward
from rl_entry.policy.graph import (
    DISTRIBUTION,
    MASK,
    MASKED,
    NEXT_STATE,
    STATE,
    open_session,
    state_size,
    with_distribution,
)
from rl_entry.policy.named_columns import NamedColumns, as_answered
from rl_entry.policy.weights import Drawing
from rl_entry.spaces.actions import Array
from rl_entry.spaces.critic_inputs import is_hidden
from rl_entry.spaces.layout import BadObservation, Leaf, Spaces, mask_rows

_MASK_NAME = re.compile(r"masks?(?![a-z])|(legal|valid|avail(able)?)[\W_]?actions", re.IGNORECASE)


def is_mask_name(name: object) -> bool:
    """Whether a key or column is named as an action mask, so that it must not be ignored."""
    return isinstance(name, str) and bool(_MASK_NAME.search(name))


@dataclass(frozen=True)
class Decision:
    """What a policy answers for a batch of observations."""

    actions: list[Array]  # [rows, ...] for each leaf of the action
    state: Array | None = None  # for the next step, if the policy has memory
    log_probabilities: Array | None = None  # if the actions were drawn


class Actor:
    """Runs one policy's ONNX graph on batches of observations. It keeps no state of its own."""

    def __init__(
        self, graph: bytes, spaces: Spaces, explorer: Explorer | None = None, *, draws: bool = False
    ) -> None:
        self.draws = draws  # whether its own actions are drawn, and not the most likely ones
        self.graph, self._session, self._explorer = graph, open_session(graph), explorer
        self.spaces, self.state_size = spaces, state_size(self._session)
        self.takes_reward = takes_reward(self._session)  # as an input, beside the observation's
        self._last_action_size = last_action_size(self._session)
        self._next_state = [NEXT_STATE] if self.state_size else []
        self._outputs = [leaf.name for leaf in spaces.action.leaves] + self._next_state
        self._containers = _containers(spaces.observation.leaves)
        self.named = NamedColumns(spaces) if spaces.observation.columns else None  # of its log
        self.answer = spaces.action.answer or spaces.action  # the form of what `act` returns

    def inputs(self, observations: Sequence[Any]) -> dict[str, Array]:
        """Turn observations, as the environment returns them, into the graph's inputs.

        The model of a log also takes dicts of its columns. Raises BadObservation for a misfit.
        """
        if (named := self.named) and any(map(named.applies_to, observations)):
            observations = list(map(named.by_name, observations))
            inputs = named.inputs(observations)
            surplus = {key for row in observations for key in row} - {*named.names, named.mask_name}
            masks = [key for key in surplus if is_mask_name(key) and not self.ignores(key)]
            if masks := masks or list(surplus & {named.simulators_mask_key}):
                raise BadObservation(
                    f"there is a column {shortened(masks[0])}, but {self.mask_use}"
                )
            return inputs
        inputs = self.spaces.observation.inputs(observations)
        self.check_surplus(observations)
        return inputs

    def check_surplus(self, observations: Sequence[Any]) -> None:
        """Refuse parts of a Dict or Tuple that the space lacks, where ignoring them would mislead.

        A surplus position in a Tuple means another layout. A surplus key is harmless, as keys say
        which value is which, unless it holds an action mask. Raises BadObservation.
        """
        for container, keys in self._containers.items():
            for part in map(container.pick, observations):
                if len(part) == len(keys):
                    continue
                if not isinstance(part, Mapping):
                    raise BadObservation(
                        f"{container.name} has shape [{len(part)}], not [{len(keys)}]"
                    )
                surplus = (key for key in part if key not in keys and is_mask_name(key))
                if masks := [key for key in surplus if not self.ignores(*container.path, key)]:
                    raise BadObservation(
                        f"{container.name} has the key {shortened(masks[0])}, but {self.mask_use}"
                    )

    def ignores(self, *path: str | int) -> bool:
        """Whether only critics saw this part of an observation. A caller may send it or not."""
        return is_hidden(path, self.spaces.critic_only)

    @property
    def mask_use(self) -> str:
        """Where the model takes its action mask, for a message about one that is elsewhere."""
        if self.named and self.named.mask_name:
            return f"the model takes its action mask in the column {self.named.mask_name}"
        if self.spaces.has_mask_input:
            return "the model takes its action mask beside the observation, as `mask` or `masks`"
        held = (
            f"its mask is {self.spaces.mask}" if self.spaces.mask else "it was trained without one"
        )
        return f"the model takes no separate action mask: {held}"

    def run(
        self,
        observation: Mapping[str, Array],
        state: Array | None,
        mask: Array | None,
        random: np.random.Generator | None = None,
        *,
        with_probabilities: bool = False,
    ) -> Decision:
        """Choose the policy's own actions, for inputs that are known to fit. Nothing is checked.

        They are the most likely ones, or if it `draws`, drawn with `random`. A policy that was
        trained without a mask obeys one all the same.
        """
        feed = self._feed(observation, state, mask)
        late_mask = None if self.spaces.mask else mask
        if self.draws:
            random = random or np.random.default_rng()
            return self._drawn(feed, random, late_mask, with_probabilities=with_probabilities)
        if late_mask is not None:
            return self._best_legal(feed, late_mask)
        outputs = self._session.run(self._outputs, feed)
        return Decision(outputs[:-1], outputs[-1]) if self.state_size else Decision(outputs)

    def act(
        self,
        observation: Mapping[str, Array],
        state: Array | None = None,
        masks: Sequence[Any] | None = None,
        random: np.random.Generator | None = None,
    ) -> Decision:
        """Choose actions for inputs that come from a user, checking the masks and the result.

        With `random`, the actions are drawn as in training, and come with their probabilities.
        Masks may also be among the inputs. The model of a log answers in its labels. Raises
        BadObservation.
        """
        if MASK in observation:
            if masks is not None:
                raise BadObservation("the action mask is given both in the row and beside it")
            masks = list(observation[MASK].astype(bool))
        held = self.spaces.leaves_of_only_the_mask
        if self.named and held and held[0].name not in observation:  # a row of a log's columns
            observation, masks = self._with_masks(self.named, observation, masks), None
        mask = self._checked_mask(observation, masks)
        if random is None:
            decision = self.run(observation, state, mask)
        else:
            decision = self._drawn(
                self._feed(observation, state, mask), random, with_probabilities=True
            )
        outputs = (*decision.actions, decision.state)
        if not all(np.isfinite(array).all() for array in outputs if array is not None):
            raise BadObservation("the observation is so large that its action is NaN or infinite")
        if mask is not None and not self._is_legal(decision, mask):
            raise BadObservation("the observation is so large that it overrides the action mask")
        return replace(decision, actions=as_answered(self.spaces.action, decision.actions))

    def _with_masks(
        self, named: NamedColumns, observation: Mapping[str, Array], masks: Sequence[Any] | None
    ) -> dict[str, Array]:
        """The inputs with masks that came beside them, for a graph that has its mask among them."""
        if masks is None:
            raise BadObservation(f"the action mask is missing: {self.mask_use}")
        if len(masks) != (rows := len(next(iter(observation.values())))):
            raise BadObservation(f"there are {rows} observations, and {len(masks)} action masks")
        return {**observation, **named.mask_inputs(np.array(list(map(named.flags, masks))))}

    def _is_legal(self, decision: Decision, mask: Array) -> bool:
        """Whether every choice that has a legal option took one.

        The graph masks an option by scoring it very low, which scores that overflow can undercut.
        """
        layout = self.spaces.action
        chosen = [
            array.reshape(len(array), -1) - leaf.starts
            for leaf, array in zip(layout.leaves, decision.actions, strict=True)
            if leaf.kind == "discrete"
        ]
        first_options = [block.start for block in layout.blocks]
        is_legal = np.take_along_axis(mask, np.hstack(chosen) + first_options, axis=1)
        return bool((is_legal == np.logical_or.reduceat(mask, first_options, axis=1)).all())

    def _feed(
        self, observation: Mapping[str, Array], state: Array | None, mask: Array | None
    ) -> Mapping[str, Any]:
        """All of the graph's inputs, by name."""
        extra = {STATE: state} if self.state_size else {}
        return {**observation, **extra, **({MASK: mask} if self.spaces.has_mask_input else {})}

    def _checked_mask(
        self, observation: Mapping[str, Array], masks: Sequence[Any] | None
    ) -> Array | None:
        """The legal options as [rows, options], from `masks` or from inside the observation.

        It is None for a policy that was trained without a mask.
        """
        spaces = self.spaces
        if masks is not None and not spaces.has_mask_input:
            raise BadObservation(self.mask_use)
        if spaces.mask is None:
            return None
        if self.named and spaces.has_mask_input:
            if masks is None:
                raise BadObservation(f"the action mask is missing: {self.mask_use}")
            masks = list(map(self.named.flags, masks))
        if masks is None and spaces.has_mask_input:
            raise BadObservation(
                f"the model needs the action mask that the environment gives in {spaces.mask}"
            )
        mask = mask_rows(spaces.mask_in(observation) if masks is None else masks, spaces.action)
        if len(mask) != (rows := len(next(iter(observation.values())))):
            raise BadObservation(f"there are {rows} observations, and {len(mask)} action masks")
        if not spaces.action.has_a_choice(mask).all():
            raise BadObservation("the action mask allows no action")
        return mask

    def _best_legal(self, feed: Mapping[str, Any], mask: Array) -> Decision:
        """Choose the most likely actions that a mask allows, where the graph takes no mask."""
        layout = self.spaces.action
        outputs, *rest = self._drawing_session.run([DISTRIBUTION, *self._outputs], feed)
        actions, state = rest[: len(layout.leaves)], rest[-1] if self.state_size else None
        scores = np.where(mask, outputs[:, : layout.options], -np.inf)
        best = np.stack([scores[:, block].argmax(axis=1) for block in layout.blocks], axis=1)
        for index, (leaf, columns) in enumerate(zip(layout.leaves, layout.columns, strict=True)):
            if leaf.kind == "discrete":
                actions[index] = leaf.decoded(best[:, columns])
        if state is not None and self._last_action_size:
            state[:, -self._last_action_size :] = remembered(layout, actions)
        return Decision(actions, state)

    def _drawn(
        self,
        feed: Mapping[str, Any],
        random: np.random.Generator,
        late_mask: Array | None = None,
        *,
        with_probabilities: bool,
    ) -> Decision:
        """Draw actions from the network's outputs. `late_mask` is one that the graph lacks."""
        if (explorer := self._explorer) is None:
            raise ValueError(
                "this model cannot draw actions, as an earlier release exported it. To export it "
                "anew, run its job again on its checkpoints"
            )
        outputs, *state = self._drawing_session.run([DISTRIBUTION, *self._next_state], feed)
        if late_mask is not None:
            outputs[:, : self.spaces.action.options][~late_mask] = MASKED
        drawn = explorer.draw(outputs, explorer.noise(random, len(outputs)))
        arrays = self.spaces.action.decoded(drawn)
        if self._last_action_size:
            state[0][:, -self._last_action_size :] = remembered(self.spaces.action, arrays)
        pairs = zip(self.spaces.action.leaves, arrays, strict=True)
        actions = [array.astype(np.int64) if leaf.is_whole else array for leaf, array in pairs]
        likelihoods = explorer.log_probability(outputs, drawn) if with_probabilities else None
        return Decision(actions, next(iter(state), None), likelihoods)

    @cached_property
    def _drawing_session(self) -> Any:
        """A second session, which also gives the network's outputs. It is opened on first use."""
        return open_session(with_distribution(self.graph))


class DrawnGraphs(dict[str, bytes]):
    """By policy: the graphs of a model whose actions are drawn."""

    def __init__(self, graphs: Mapping[str, bytes], drawing: Drawing) -> None:
        super().__init__(graphs)
        self.drawing = drawing


def actors_of(graphs: Mapping[str, bytes], spaces: Mapping[str, Spaces]) -> dict[str, Actor]:
    """By policy: an actor that acts as the model with these graphs does."""
    if not isinstance(graphs, DrawnGraphs):
        return {policy: Actor(graphs[policy], spaces[policy]) for policy in spaces}
    kind, epsilon = graphs.drawing.kind, graphs.drawing.epsilon
    return {
        policy: Actor(graphs[policy], each, Explorer(each.action, kind, epsilon), draws=True)
        for policy, each in spaces.items()
    }


def _containers(leaves: Sequence[Leaf]) -> dict[Leaf, set[str | int]]:
    """Each Dict or Tuple of an observation, with its keys or positions."""
    containers: dict[Leaf, set[str | int]] = {}
    for leaf in leaves:
        for depth, key in enumerate(leaf.path):
            containers.setdefault(Leaf(leaf.path[:depth], "box", ()), set()).add(key)
    return containers

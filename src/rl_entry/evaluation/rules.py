"""The user's rules: how they are called, what they see, and what they may answer.

A rule plays the environment beneath `env.wrappers`. The wrappers stay in place all the same, so
that its episodes end and are scored just as the model's: an `InnerEnv` shows the rule the inner
observation, and puts its answer in the place of whatever action the wrappers hand down.
"""

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from rl_entry.core.errors import JobFailure, shortened
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.masks import MaskReader, checked_masks, find_mask
from rl_entry.envs.multi_agent import MultiAgent
from rl_entry.envs.simulation import Stepping, copied
from rl_entry.platform.user_code import USER_ERRORS, import_user_callable
from rl_entry.spaces.actions import ActionLayout, ActionLeaf, Array
from rl_entry.spaces.from_gymnasium import describe
from rl_entry.spaces.layout import Spaces

ABOVE_WRAPPERS = "above_wrappers"  # the attribute by which a rule asks to play as the model does


class RuleFailure(JobFailure):
    """A rule raised, or answered with something that the model could not have done."""


def plays_above_wrappers(reference: str) -> bool:
    return bool(getattr(import_user_callable(reference), ABOVE_WRAPPERS, False))


class Rule:
    """One rule, for one agent and one episode. A class is made anew for each."""

    def __init__(self, reference: str, env: Any, layout: ActionLayout) -> None:
        while type(env) is gym.wrappers.TimeLimit:  # it would hide the environment's attributes
            env = env.env
        self.reference, self._env, self._layout = reference, env, layout
        self._function: Callable[..., Any] | None = None
        self.was_clipped = False  # whether it has answered beyond the bounds of a Box

    def act(self, observation: Any, mask: Array | None) -> Any:
        """Its action, clipped to the bounds as the model's is. Raises RuleFailure."""
        try:
            function = self._function or self._make()
            answer = function(observation, *self._further_arguments)
        except USER_ERRORS as error:
            raise RuleFailure(f"{self.reference} raised {what_raised(error)}") from None
        layout = self._layout
        try:
            action = layout.one_by_one(
                [self._checked_leaf(leaf, answer) for leaf in layout.leaves]
            )[0]
        except (TypeError, ValueError, LookupError) as error:
            raise RuleFailure(
                f"{self.reference} answered {shortened(repr(answer))}, which is not in the action "
                f"space: {error}"
            ) from None
        if mask is not None and not layout.allows(action, mask):
            raise RuleFailure(
                f"{self.reference} answered {shortened(action)}, which the action mask forbids"
            )
        return action

    def _make(self) -> Callable[..., Any]:
        function = import_user_callable(self.reference)
        if isinstance(function, type):
            function = function(self._env) if _takes_env(function, position=0) else function()
        self._further_arguments = (self._env,) if _takes_env(function, position=1) else ()
        self._function = function
        return function

    def _checked_leaf(self, leaf: ActionLeaf, answer: Any) -> Array:
        """One leaf of the answer as a batch of one, inside its space. Raises ValueError."""
        values = np.asarray(functools.reduce(operator.getitem, leaf.path, answer))
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise ValueError("it must hold finite numbers")
        if values.size != leaf.width:
            raise ValueError(f"{leaf.name} has the shape {list(leaf.shape)}")
        values = values.astype(float).ravel()
        if leaf.kind == "discrete":
            options = values - leaf.starts
            if ((options < 0) | (options >= leaf.sizes) | (options % 1 != 0)).any():
                last = np.add(leaf.starts, leaf.sizes) - 1
                spans = dict.fromkeys(
                    f"{low} to {high}" for low, high in zip(leaf.starts, last, strict=True)
                )
                raise ValueError(f"{leaf.name} takes whole numbers from {', '.join(spans)}")
            return values.astype(np.int64).reshape(1, *leaf.shape)
        clipped = values.clip(*leaf.bounds)
        self.was_clipped = self.was_clipped or bool(np.abs(clipped - values).max() > 1e-4)
        return (np.rint(clipped) if leaf.is_whole else clipped).reshape(1, *leaf.shape)


@functools.lru_cache(maxsize=16)
def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # compiled code may not tell
        return []
    return [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _takes_env(function: Callable[..., Any], position: int) -> bool:
    """Whether it has a parameter in that position which is required, or named for the purpose."""
    is_routine = inspect.isroutine(function) or isinstance(function, type | functools.partial)
    parameters = _parameters(function) if is_routine else _parameters(type(function).__call__)[1:]
    return any(
        parameter.default is parameter.empty or parameter.name in ("env", "environment")
        for parameter in parameters[position : position + 1]
    )


class InnerEnv:
    """The environment beneath `env.wrappers`, with its `reset` and `step` patched for rules.

    A *place* is who acts there: an agent's id, the index of a VectorEnv's copy, or else None.
    """

    def __init__(self, env: Any, action_repeat: int) -> None:
        self.env, self._action_repeat = env, action_repeat
        self._is_by_turns = hasattr(env, "agent_iter")  # PettingZoo's AEC API
        self._spaces: dict[Any, Spaces] = {}
        self._mask_readers: dict[Any, MaskReader] = {}
        self._observations: Any = None
        self._infos: Any = {}
        self._actions: dict[Any, Any] = {}  # by place: what is done there, whatever is handed down
        self._sole_rule: Rule | None = None
        self._steps_held = 0
        self._own_attributes = {name: vars(env).get(name) for name in ("reset", "step")}
        self._reset, self._step = env.reset, env.step
        self._patch()

    def new_rule(self, reference: str, place: Any, *, is_masked: bool) -> Rule:
        """A rule for this place's next episode. With `is_masked`, it is held to any mask here."""
        if place not in self._spaces:
            self._spaces[place] = self._find_spaces(reference, place, is_masked=is_masked)
        return Rule(reference, self.env, self._spaces[place].action)

    def layout_of(self, place: Any) -> ActionLayout:
        return self._spaces[place].action

    def decide(self, rule: Rule, place: Any, outer_mask: Array | None = None) -> Any:
        """Ask the rule, and have its action carried out at the next step."""
        mask = self._mask(place) if outer_mask is None else outer_mask
        with self._unpatched():  # a rule may copy the environment, to look ahead
            self._actions[place] = action = rule.act(copied(self._observation(place)), mask)
        if place is None:
            self._sole_rule, self._steps_held = rule, 0
        return copied(action)

    def forget(self) -> None:
        """Hand on the wrappers' own actions again, until a rule decides."""
        self._actions, self._sole_rule = {}, None

    def _patched_reset(self, *arguments: Any, **keywords: Any) -> Any:
        result = self._reset(*arguments, **keywords)
        if not self._is_by_turns:
            self._observations, self._infos = result
        return result

    def _patched_step(self, action: Any) -> Any:
        result = self._step(self._substituted(action) if self._actions else action)
        if not self._is_by_turns:
            self._observations, self._infos = result[0], result[-1]
        return result

    def _substituted(self, handed_down: Any) -> Any:
        """The action that the wrappers hand down, with the rules' own in its place."""
        env, actions = self.env, self._actions
        if self._sole_rule:
            # A wrapper that skips frames steps several times, and the rule decides at each.
            mask = self._mask(None) if self._steps_held else None
            is_forbidden = mask is not None and not self.layout_of(None).allows(actions[None], mask)
            if self._steps_held >= self._action_repeat or is_forbidden:
                self.decide(self._sole_rule, None)
            self._steps_held += 1
            return copied(actions[None])
        if self._is_by_turns:
            is_finished = handed_down is None
            return None if is_finished else actions.get(env.agent_selection, handed_down)
        if isinstance(env, VectorEnv):
            rows = enumerate(iterate(env.action_space, handed_down))
            chosen = [actions.get(index, row) for index, row in rows]
            space = env.single_action_space
            return concatenate(space, chosen, create_empty_array(space, env.num_envs))
        return {agent: copied(actions.get(agent, given)) for agent, given in handed_down.items()}

    def _observation(self, place: Any) -> Any:
        if self._is_by_turns:
            return self.env.observe(place)
        if isinstance(self.env, VectorEnv):
            return list(iterate(self.env.observation_space, self._observations))[place]
        return self._observations if place is None else self._observations[place]

    def _info(self, place: Any) -> Mapping[Any, Any]:
        infos = self.env.infos if self._is_by_turns else self._infos
        return (infos if place is None else (infos or {}).get(place)) or {}

    def _find_spaces(self, reference: str, place: Any, *, is_masked: bool) -> Spaces:
        env = self.env
        if isinstance(env, VectorEnv):
            return describe(env.single_observation_space, env.single_action_space)
        try:
            if place is None:
                spaces = describe(env.observation_space, env.action_space)
            else:
                spaces = describe(*MultiAgent(env, Stepping()).spaces()[str(place)])
        except (JobFailure, LookupError, AttributeError) as error:
            raise RuleFailure(
                f"{reference} cannot play beneath rl.env.wrappers, where its agent or spaces are "
                f"unknown ({shortened(error)}). Give it the attribute {ABOVE_WRAPPERS} = True"
            ) from None
        if not (is_masked and spaces.action.sizes):
            return spaces
        agent_id = () if place is None else (place,)
        inputs = spaces.observation.inputs([self._observation(place)])
        source = None
        with contextlib.suppress(JobFailure):
            source = find_mask("auto", spaces, env, agent_id, inputs, self._info(place))
        if source:
            self._mask_readers[place] = MaskReader(source, env, agent_id)
        return Spaces(spaces.observation, spaces.action, source)

    def _mask(self, place: Any) -> Array | None:
        if (spaces := self._spaces[place]).mask is None:
            return None
        inputs = spaces.observation.inputs([self._observation(place)])
        fetched = [self._mask_readers[place].read(self._info(place))] * spaces.has_mask_input
        return np.asarray(checked_masks(spaces, inputs, fetched, np.array([True]))[0])

    def _patch(self) -> None:
        vars(self.env).update(reset=self._patched_reset, step=self._patched_step)

    @contextlib.contextmanager
    def _unpatched(self) -> Iterator[None]:
        attributes = vars(self.env)
        patched = {name: attributes.pop(name) for name in self._own_attributes}
        attributes.update({name: method for name, method in self._own_attributes.items() if method})
        try:
            yield
        finally:
            attributes.update(patched)

"""What every kind of environment looks like to the stepping loop.

A `Simulation` holds one copy of the user's environment. Each of its agents has a `Slot`, where the
simulation leaves what the agent observed and finds the agent's next action. The slots of one policy
form a `SlotGroup`, so that one call of the network serves them all.
"""

import contextlib
import copy
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rl_entry.config.constraints import Constraint
from rl_entry.core.errors import EnvironmentCrash, EnvironmentFault, shortened
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.episode import SLACK_COLUMN, Episode, InfoMetrics, Tally, finite_number
from rl_entry.envs.faults import where_defined
from rl_entry.envs.masks import MASK_COLUMN, MaskReader
from rl_entry.envs.rewards import Meter
from rl_entry.envs.wrappers import layers
from rl_entry.platform.user_code import USER_ERRORS
from rl_entry.spaces.layout import BadObservation, Spaces, mask_rows

SOLE_AGENT = "agent"  # the agent's id in an environment that has only one
# For a policy that sees it: the column with the scored reward since the agent's last decision.
LAST_REWARD = "last_reward"

# The phase of a row: it starts an agent's episode, continues it, or ends it in one of two ways.
FIRST, MIDDLE, TERMINATED, TRUNCATED = range(4)

_OLD_API = (
    "This looks like the old gym API. With Gymnasium, reset(seed=None, options=None) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info)"
)


class Rows:
    """What a policy's agents have observed since it last acted, as one list for each column."""

    def __init__(self) -> None:
        self.slots: list[int] = []
        self.observations: list[Any] = []
        self.rewards: list[float] = []  # earned since the agent's last decision
        self.phases: list[int] = []
        # Any further columns, such as the action mask. They reach the Batch under the same names.
        self.extras: dict[str, list[Any]] = {}


@dataclass
class SlotGroup:
    """The agents that share a policy, over all copies of the environment."""

    spaces: Spaces
    size: int = 0
    rows: Rows = field(default_factory=Rows)
    actions: list[Any] = field(default_factory=list)  # one for each row that the policy last saw
    tells_rewards: bool = False  # whether its rows get the column LAST_REWARD


class Slot:
    """The place of one agent of one copy of the environment in its group."""

    def __init__(self, group: SlotGroup, agent: str) -> None:
        self.group, self.index, self.agent = group, group.size, agent
        group.size += 1
        self.mask_reader: MaskReader | None = None  # for a mask outside the observation
        self.scored_return: Callable[[], float] = float  # the agent's, in this episode so far
        self._return_at_last_row = 0.0
        self.read_slack: Callable[[], list[float]] | None = None  # in a job with constraints

    def observe(
        self, observation: Any, reward: float, phase: int, extras: Mapping[str, Any] | None = None
    ) -> None:
        """Add a row for this agent. All rows of a group must have the same names in `extras`."""
        rows = self.group.rows
        self._row = len(rows.slots)
        rows.slots.append(self.index)
        rows.observations.append(observation)
        rows.rewards.append(reward)
        rows.phases.append(phase)
        if self.read_slack:
            rows.extras.setdefault(SLACK_COLUMN, []).append(self.read_slack())
        if extras:
            for name, value in extras.items():
                rows.extras.setdefault(name, []).append(value)
        if self.group.tells_rewards:
            # Not `reward`, which may be shaped by wrappers that production does not have.
            before, self._return_at_last_row = self._return_at_last_row, self.scored_return()
            earned = 0.0 if phase == FIRST else self._return_at_last_row - before
            rows.extras.setdefault(LAST_REWARD, []).append(np.float32(earned))

    @property
    def action(self) -> Any:
        """What the policy chose for this agent's latest row."""
        return self.group.actions[self._row]


@dataclass(frozen=True)
class Stepping:
    """The settings that say how a simulation is stepped."""

    action_repeat: int = 1  # simulator steps for each decision
    step_limit: float = math.inf  # simulator steps in an episode
    info_metrics: Mapping[str, str] = field(default_factory=dict)
    constraints: Sequence[Constraint] = ()


class Simulation:
    """One copy of an environment, stepped by decisions.

    There is a subclass for each API that an environment may have. This class holds what they
    share: calling the user's `reset` and `step`, checking the results, and counting the episode.
    """

    def __init__(self, env: Any, stepping: Stepping) -> None:
        self.env, self.stepping = env, stepping
        self._meter = Meter.of(env)  # None where the outermost wrapper is what is scored
        self.tally = Tally()
        self.is_running = False  # whether an episode is under way
        self.steps = 0  # simulator steps in this episode
        self.last_info: Any = {}
        self.slots: list[Slot] = []
        self._reset_arguments: dict[str, None] | None = None

    def spaces(self) -> dict[str, tuple[Any, Any]]:
        """The Gymnasium observation space and action space of each agent."""
        raise NotImplementedError

    def agents(self) -> list[str]:
        """The agent for each slot that this simulation needs."""
        return list(self.spaces())

    def use_slots(self, slots: Sequence[Slot]) -> None:
        """Take one slot for each of `agents()`, in that order."""
        self.slots = list(slots)
        for index, slot in enumerate(slots):
            spaces, slot.scored_return = slot.group.spaces, partial(self._scored_return_of, index)
            if self.stepping.constraints:
                slot.read_slack = partial(self._slack_of, index)
            if spaces.mask and spaces.has_mask_input:
                slot.mask_reader = MaskReader(spaces.mask, self.env, self.id_of(slot.agent))

    def id_of(self, agent: str) -> tuple[Any, ...]:
        """The arguments that name an agent to the environment: its id, or none if it has one."""
        return ()

    def reset(self, seed: int | None = None) -> None:
        """Start an episode, and leave its first observations in the slots."""
        raise NotImplementedError

    def step(self) -> None:
        """Carry out one decision of each agent that is due, and leave what follows in the slots."""
        raise NotImplementedError

    def info_of(self, agent: str) -> Any:
        """The info that came with the agent's latest observation."""
        return self.last_info

    def observations_in_play(self) -> Mapping[str, Any]:
        """By agent: its latest observation, where agents may be in play without being due."""
        return {}

    def episode(self) -> Episode:
        """The current episode so far."""
        return Episode(self._scored_returns(), self.steps, self._info_metrics.result())

    def _scored_returns(self) -> dict[str, float]:
        """By agent: its return so far, in the rewards that are scored."""
        raise NotImplementedError

    def _scored_return_of(self, index: int) -> float:
        """The same for the agent of one slot."""
        return self._scored_returns().get(self.slots[index].agent, 0.0)

    def _slack_of(self, index: int) -> list[float]:
        """`InfoMetrics.slack` for the slot with that index. A team's agents all share theirs."""
        return self._info_metrics.slack(self.stepping.constraints)

    def render(self) -> Any:
        return self.env.render() if hasattr(self.env, "render") else None

    def where(self, method: str) -> str:
        """The file and line of one of the environment's methods, for a message."""
        return where_defined(self.env, method)

    def _extras(self, slot: Slot, info: Any, phase: int) -> dict[str, Any] | None:
        """The extra columns of an agent's row."""
        if slot.mask_reader is None:
            return None
        if phase == TERMINATED:  # nothing follows, and the environment may no longer answer
            return {MASK_COLUMN: None}
        return {MASK_COLUMN: slot.mask_reader.read(info)}

    def _may_hold(self, slot: Slot, observation: Any, info: Any) -> bool:
        """Whether the mask that came with this observation still allows the agent's action."""
        spaces = slot.group.spaces
        if spaces.mask is None:
            return True
        try:
            if slot.mask_reader:
                given = [slot.mask_reader.read(info)]
            else:
                given = spaces.mask_in(spaces.observation.inputs([observation]))
            masks = mask_rows(given, spaces.action)
        except BadObservation:
            return False  # it becomes a row, whose check reports the fault
        has_a_choice = bool(spaces.action.has_a_choice(masks)[0])
        return has_a_choice and spaces.action.allows(slot.action, masks[0])

    def _reset_env(self, seed: int | None) -> Any:
        """Call the user's `reset`, start counting a new episode, and return its observation."""
        self.is_running, self.steps = True, 0
        self._returns: dict[str, float] = {}
        self._info_metrics = InfoMetrics(self.stepping.info_metrics)
        try:
            if seed is not None:
                _seed_generators(self.env, seed)
            reset = partial(self._call_reset, seed)
            result = self._meter.new_game(reset) if self._meter else reset()
        except USER_ERRORS as error:
            if isinstance(error, TypeError) and any(map(_takes_no_seed, layers(self.env))):
                raise EnvironmentFault(f"{self.where('reset')} takes no seed. {_OLD_API}") from None
            raise self._crash("reset", error) from None
        return self._first_observation(result)

    def _call_reset(self, seed: int | None = None) -> Any:
        if self._reset_arguments is None:
            self._reset_arguments = reset_arguments(self.env)
        return self.env.reset(seed=seed, **self._reset_arguments)

    def _first_observation(self, result: Any) -> Any:
        """Check what the user's `reset` returned, keep its info, and return its observation."""
        is_pair = isinstance(result, tuple) and len(result) == 2
        if not (is_pair and isinstance(result[1], Mapping | None)):
            raise EnvironmentFault(f"{self.where('reset')} returned no info dict. {_OLD_API}")
        self.last_info = result[1] or {}
        return result[0]

    def _step_env(self, action: Any) -> Any:
        """Call the user's `step`, and return its five values."""
        try:
            result = self.env.step(action)
        except USER_ERRORS as error:
            raise self._crash("step", error) from None
        if not isinstance(result, (tuple, list)) or len(result) != 5:
            raise EnvironmentFault(f"{self.where('step')} did not return 5 values. {_OLD_API}")
        return result

    def _checked_reward(self, reward: Any) -> float:
        if (number := finite_number(reward)) is None:
            shown = "NaN" if isinstance(reward, float) and math.isnan(reward) else shortened(reward)
            raise EnvironmentFault(
                f"{self.where('step')} returned the reward {shown} at step {self.steps + 1} of an "
                "episode; it must be one finite number"
            )
        return number

    def _finish_episode(self) -> None:
        self.is_running = False
        self.tally.finished.append(self.episode())

    def _crash(self, method: str, error: BaseException) -> EnvironmentFault:
        """The failure to report for an exception from one of the environment's methods."""
        if isinstance(error, EnvironmentFault):
            return error
        return EnvironmentCrash(f"{method}() raised {what_raised(error)}")


def copied(value: Any) -> Any:
    """A deep copy of an observation or action, with short cuts for the usual types."""
    if type(value) is np.ndarray:
        return value.copy()
    return value if type(value) is int else copy.deepcopy(value)


def reset_arguments(env: Any) -> dict[str, None]:
    """The keywords that its `reset` needs besides the seed.

    RLlib's guide writes `reset(self, seed, options)`, with no default for `options`.
    """
    parameters = _reset_parameters(env) or {}
    options = parameters.get("options")
    return {"options": None} if options and options.default is options.empty else {}


def _takes_no_seed(env: Any) -> bool:
    parameters = _reset_parameters(env)
    return parameters is not None and not any(
        name == "seed" or parameter.kind is parameter.VAR_KEYWORD
        for name, parameter in parameters.items()
    )


def _reset_parameters(env: Any) -> Mapping[str, inspect.Parameter] | None:
    """The parameters of its `reset`, or None if that is no method written in Python."""
    reset: Any = getattr(env, "reset", None)
    while isinstance(reset, partial) and hasattr(reset, "__wrapped__"):  # it is intercepted
        reset = reset.__wrapped__
    is_python = inspect.isfunction(getattr(reset, "__func__", None))
    return inspect.signature(reset).parameters if is_python else None


def _seed_generators(env: Any, seed: int) -> None:
    """Seed its spaces and its `np_random`. Many environments draw from them, and seed neither."""
    inner = getattr(env, "unwrapped", env)
    for number, name in enumerate(("observation_space", "action_space"), start=1):
        if isinstance(space := getattr(inner, name, None), gym.Space):
            with contextlib.suppress(NotImplementedError):
                space.seed(seed + number)
    if isinstance(inner, gym.Env) and inner._np_random is None:
        inner.np_random = np.random.default_rng(seed)

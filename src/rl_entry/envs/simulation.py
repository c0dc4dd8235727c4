"""A user's environment, stepped by decisions: repeated actions, a time limit and checks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rl_entry.core.errors import shortened
from rl_entry.envs.faults import EnvironmentCrash, EnvironmentFault, what_raised, where_defined
from rl_entry.envs.layout import Array, BadObservation, ObservationLayout

SOLE_AGENT = "agent"

_OLD_API = (
    "This looks like the old gym API. With Gymnasium, reset(seed=None, options=None) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info)"
)


@dataclass(frozen=True)
class Episode:
    returns: Mapping[str, float]  # by agent, in the environment's own rewards
    simulator_steps: int


@dataclass
class Ledger:
    finished: list[Episode] = field(default_factory=list)
    decisions: int = 0
    simulator_steps: int = 0


class BaseSimulation:
    def __init__(self, env: Any, step_limit: int | None, action_repeat: int) -> None:
        self.env = env
        self.step_limit = step_limit or math.inf
        self.action_repeat = action_repeat
        self.ledger = Ledger()
        self.next_seed: int | None = None
        self.last_info: Any = None
        self._steps = 0

    def inputs(self, layout: ObservationLayout, observations: Sequence[Any]) -> dict[str, Array]:
        try:
            return layout.inputs(observations)
        except BadObservation as error:
            raise EnvironmentFault(
                f"{error}, which does not fit its observation space. See "
                f"{self._where('reset' if self._steps == 0 else 'step')}"
            ) from None

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()

    def _reset_env(self) -> Any:
        seed, self.next_seed, self._steps = self.next_seed, None, 0
        try:
            result = self.env.reset(seed=seed)
        except (Exception, SystemExit) as error:
            if isinstance(error, TypeError) and "argument 'seed'" in str(error):
                raise EnvironmentFault(
                    f"{self._where('reset')} takes no seed. {_OLD_API}"
                ) from None
            raise self._crash("reset", error) from None
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise EnvironmentFault(f"{self._where('reset')} returned no info dict. {_OLD_API}")
        self.last_info = result[1]
        return result[0]

    def _crash(self, method: str, error: BaseException) -> EnvironmentFault:
        if isinstance(error, EnvironmentFault):
            return error
        return EnvironmentCrash(f"{method}() raised {what_raised(error)}")

    def _bad_step(self, result: Any, reward: Any = None) -> EnvironmentFault:
        if not isinstance(result, tuple | list) or len(result) != 5:
            return EnvironmentFault(f"{self._where('step')} did not return 5 values. {_OLD_API}")
        shown = "NaN" if isinstance(reward, float) and math.isnan(reward) else shortened(reward)
        return EnvironmentFault(
            f"{self._where('step')} returned the reward {shown} at step {self._steps + 1} of an "
            "episode; it must be one finite number"
        )

    def _where(self, method: str) -> str:
        return where_defined(self.env, method)


class Simulation(BaseSimulation):
    """A Gymnasium environment."""

    def reset(self) -> Any:
        self._return = 0.0
        return self._reset_env()

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """The hottest loop in the product, so the checks cost nothing until one fails."""
        total, steps_before = 0.0, self._steps
        for _ in range(self.action_repeat):
            try:
                result = self.env.step(action)
            except (Exception, SystemExit) as error:
                raise self._crash("step", error) from None
            reward = None
            try:
                observation, reward, terminated, truncated, _ = result
                reward = float(reward if not getattr(reward, "shape", ()) else reward.item())
            except (TypeError, ValueError):
                raise self._bad_step(result, reward) from None
            if not math.isfinite(reward):
                raise self._bad_step(result, reward)
            total += reward
            self._steps += 1
            truncated = truncated or self._steps >= self.step_limit
            if terminated or truncated:
                break
        self._return += total
        ledger = self.ledger
        ledger.decisions += 1
        ledger.simulator_steps += self._steps - steps_before
        if terminated or truncated:
            ledger.finished.append(Episode({SOLE_AGENT: self._return}, self._steps))
            return observation, total, bool(terminated), not terminated
        return observation, total, False, False

"""DQN's settings."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from rl_entry.config.algorithms.replay_settings import OffPolicySection, OffPolicySpec
from rl_entry.config.algorithms.spec import CRITIC_INPUTS, ROLLOUT, Conflict, between
from rl_entry.config.facts import section, setting
from rl_entry.config.schema import Settings
from rl_entry.config.value_types import Fraction, one_of

if TYPE_CHECKING:
    from rl_entry.config.plan import Plan


class DQNSection(OffPolicySection):
    double_q: bool = setting(True, "Choose the next action with the online network")
    dueling: bool = setting(True, "Separate heads for value and advantage", shapes_network=True)
    td_error_loss_fn: Annotated[str, one_of("huber", "mse")] = setting("huber", "`huber` or `mse`")
    epsilon_initial: Fraction = setting(
        1.0, "Share of random actions at the start", rllib="epsilon"
    )
    epsilon_final: Fraction = setting(0.05, "Share of random actions after the decay")
    epsilon_fraction: Annotated[Fraction, Field(gt=0)] = setting(
        0.2, "Part of the budget that the decay takes"
    )


class DQNSettings(Settings):
    algorithm: DQNSection = section(DQNSection)


class DQNSpec(OffPolicySpec):
    settings = DQNSettings
    defaults: ClassVar = {ROLLOUT: 4, "schedule.target_sync_env_steps": 500}
    actions = "a Discrete action space"
    exploration = "epsilon_greedy"

    def accepts(self, choices: Sequence[int], values: int, *, is_bounded: bool) -> bool:
        return len(choices) == 1 and not values

    def conflicts(self, plan: "Plan") -> Iterator[Conflict]:
        yield from super().conflicts(plan)
        for path in CRITIC_INPUTS:
            if plan.values[path] and not plan.values["algorithm.dueling"]:
                cause = "DQN's only critic is the value stream, as the rest chooses the actions"
                problem = f"{plan.described(path)} needs rl.algorithm.dueling=true: {cause}"
                yield (path, "algorithm.dueling"), problem

    def schedules(self, settings: DQNSettings, share: float, iterations: int) -> dict[str, float]:
        algorithm = settings.algorithm
        decayed = min(share / algorithm.epsilon_fraction, 1.0)
        epsilon = between(algorithm.epsilon_initial, algorithm.epsilon_final, decayed)
        return super().schedules(settings, share, iterations) | {"epsilon": epsilon}

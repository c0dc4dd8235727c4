"""SAC's settings."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from rl_entry.config.algorithms.replay_settings import OffPolicySection, OffPolicySpec
from rl_entry.config.algorithms.spec import CRITIC_INPUTS, ROLLOUT, Conflict
from rl_entry.config.facts import section, setting
from rl_entry.config.schema import Settings
from rl_entry.config.value_types import Auto, Number, Positive

if TYPE_CHECKING:
    from rl_entry.config.plan import Plan


class SoftSection(OffPolicySection):
    """What SAC shares with its descendants."""

    initial_alpha: Positive = setting(1.0, "First weight of the entropy term")
    target_entropy: Auto | Number = setting(
        "auto", "The entropy that the weight adapts towards; `auto` is minus the action's size"
    )
    joint_critic: bool = setting(
        False,
        "A critic takes a flat observation and the action in one layer, and not in two streams "
        "that RLlib then fuses",
        shapes_network=True,
    )
    critic_layer_norm: bool = setting(
        False,
        "Layer normalization in a joint critic of a flat observation, which keeps many updates "
        "for each step stable",
        shapes_network=True,
    )


class SACSection(SoftSection):
    twin_q: bool = setting(True, "Use the lower of two critics", shapes_network=True)


class SACSettings(Settings):
    algorithm: SACSection = section(SACSection)


class SACSpec(OffPolicySpec):
    settings: ClassVar[type[Settings]] = SACSettings
    defaults: ClassVar = {ROLLOUT: 1, "algorithm.tau": 0.005}
    actions = "a bounded Box action space"
    exploration = "squashed"
    networks = 5

    def conflicts(self, plan: "Plan") -> Iterator[Conflict]:
        yield from super().conflicts(plan)
        paths = "algorithm.critic_layer_norm", "algorithm.joint_critic"
        if plan.values[paths[0]] and not plan.values[paths[1]]:
            yield paths, f"{plan.described(paths[0])} needs rl.{paths[1]}=true"

    def idle_settings(self, plan: "Plan") -> dict[str, str]:
        idle, joint = super().idle_settings(plan), "algorithm.joint_critic"
        if any(plan.values[path] for path in CRITIC_INPUTS) and not plan.values[joint]:
            idle[joint] = "a critic that sees more than its policy is always a joint one"
        return idle

    def accepts(self, choices: Sequence[int], values: int, *, is_bounded: bool) -> bool:
        return is_bounded and not choices

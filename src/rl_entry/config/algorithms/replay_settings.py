"""The settings of every algorithm that learns from a replay buffer."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from rl_entry.config.algorithms.spec import MINIBATCH, AlgorithmSpec, Conflict
from rl_entry.config.facts import Section, section, setting
from rl_entry.config.schema import AlgorithmSection
from rl_entry.config.value_types import Auto, Count, Fraction, Whole

if TYPE_CHECKING:
    from rl_entry.config.plan import Draft, Plan

WARM_UP = "algorithm.num_steps_sampled_before_learning_starts"
CAPACITY = "algorithm.replay_buffer_config.capacity"


class ReplaySection(Section):
    capacity: Count = setting(
        100_000,
        "Observations kept for each policy, from which steps are sampled uniformly",
        rllib="replay_buffer_config",
    )


class OffPolicySection(AlgorithmSection):
    replay_buffer_config: ReplaySection = section(ReplaySection)
    num_steps_sampled_before_learning_starts: Whole = setting(
        1000, "Env steps collected before the first update", smoke=64
    )
    updates_per_rollout: Count = setting(
        1,
        "Gradient steps after each rollout",
        smoke=1,
        rllib="training_intensity",
    )
    keep_update_rate: bool = setting(
        False,
        "Where the copies of the environment make a rollout longer than "
        "`schedule.train_every_env_steps`, update and move the targets as often for each step as "
        "if they did not. A job or preset of yours that sets `updates_per_rollout` turns it off",
    )
    lag_steps: Annotated[Whole, Field(le=1000)] = setting(
        32,
        "Steps that each copy of the environment runs ahead of the learner, in whole rollouts; "
        "with 0 they take turns",
        may_change_on_restart=True,
    )
    n_step: Auto | Annotated[Count, Field(le=10_000)] = setting(
        1,
        "Rewards summed before bootstrapping. `auto` is 1 until an episode has terminated, and 3 "
        "from then on",
    )
    tau: Annotated[Fraction, Field(gt=0)] = setting(
        1.0, "How far each sync moves the target networks; 1 copies"
    )


class OffPolicySpec(AlgorithmSpec):
    replays = True

    def adjusted(self, plan: "Draft") -> "Draft":
        """Take a number of updates that the user chose as it is, however long a rollout gets."""
        updates, keeps = "algorithm.updates_per_rollout", "algorithm.keep_update_rate"
        if plan.set_by_user(updates) and plan.values[keeps] and not plan.set_by_user(keeps):
            return plan.following(keeps, False, updates)
        return plan

    def conflicts(self, plan: "Plan") -> Iterator[Conflict]:
        values, described, budget = plan.values, plan.described, "stop.env_steps"
        if values[budget] is not None and values[WARM_UP] > values[budget]:
            problem = f"{described(budget)} ends before learning starts, {described(WARM_UP)}"
            yield (WARM_UP, budget), problem
        if values[MINIBATCH] > values[CAPACITY]:
            yield (CAPACITY, MINIBATCH), f"{described(MINIBATCH)} is above {described(CAPACITY)}"

    def idle_settings(self, plan: "Plan") -> dict[str, str]:
        names = ("batch_mode", "shuffle_batch_per_epoch", "use_critic")
        return {f"rllib.{name}": "the algorithm learns from a replay buffer" for name in names}

"""The settings of the algorithms that learn from a log: BC, Bandit, CQL and IQL."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from rl_entry.config.algorithms.spec import MINIBATCH, ROLLOUT, AlgorithmSpec, Conflict
from rl_entry.config.facts import section, setting
from rl_entry.config.schema import AlgorithmSection, Settings
from rl_entry.config.value_types import Count, Fraction, NonNegative, Number

if TYPE_CHECKING:
    from rl_entry.config.plan import Draft, Plan

# By setting or section: why a job that learns from a log cannot honour it.
_REFUSED = {
    "stop.episodes": "training plays no episodes",
    "stop.return_mean": "training plays no episodes",
    "schedule.train_every_episodes": "training plays no episodes",
    "schedule.evaluate_every_episodes": "training plays no episodes",
    "env.frame_stack": "put the earlier values into columns of the log",
    "env.action_repeat": "a row of the log is one decision",
    "agents": "a log is of one agent",
    "constraints": "that needs a simulator to train on",
    "imitation": "that needs a simulator to train on",
    "model.critic_only": "that needs a simulator to train on",
}
_ONLY_FOR_SAMPLING = (
    "algorithm.num_envs_per_env_runner",
    "resources.env_runners",
    "rllib.batch_mode",
    "rllib.explore",
    "rllib.shuffle_batch_per_epoch",
    "rllib.use_critic",
    "rllib.clip_rewards",
    "env.normalize_rewards",
)
_ONLY_FOR_SIMULATORS = (
    *("env.config", "env.wrappers", "env.info_metrics", "env.options", "env.max_episode_steps"),
    *("evaluation.baselines", "evaluation.baseline_seconds", "evaluation.env_config"),
    *("evaluation.final_episodes", "evaluation.final_env_steps", "evaluation.max_share"),
    *("evaluation.action_repeat", "evaluation.opponent", "evaluation.options"),
    *("evaluation.rewards", "resources.simulators", "algorithm.max_num_env_runner_restarts"),
)


class BanditSection(AlgorithmSection):
    caution: NonNegative = setting(
        0.003, "Weight of CQL's penalty, which keeps it from actions that the log lacks"
    )
    epsilon: Fraction = setting(0.05, "Share of random actions where the model is asked to draw")


class BootstrappingSection(AlgorithmSection):
    n_step: Annotated[Count, Field(le=100)] = setting(1, "Rewards summed before bootstrapping")
    tau: Annotated[Fraction, Field(gt=0)] = setting(
        1.0, "How far each sync moves the target networks; 1 copies"
    )


class CQLSection(BootstrappingSection):
    caution: NonNegative = setting(
        0.04,
        "Weight of CQL's penalty on actions that the log lacks, as a share of the values' size",
    )
    epsilon: Fraction = setting(0.05, "Share of random actions where the model is asked to draw")


class IQLSection(BootstrappingSection):
    expectile: Annotated[Number, Field(ge=0.5, lt=1)] = setting(
        0.7, "0.5 values the logged actions; nearer to 1, only the best of them"
    )
    beta: NonNegative = setting(
        1.0, "How much the policy prefers logged actions that did well; 0 copies them all"
    )


class BCSettings(Settings):
    pass


class BanditSettings(Settings):
    algorithm: BanditSection = section(BanditSection)


class CQLSettings(Settings):
    algorithm: CQLSection = section(CQLSection)


class IQLSettings(Settings):
    algorithm: IQLSection = section(IQLSection)


class LogSpec(AlgorithmSpec):
    """An algorithm that learns from a log. An env step is one row that it draws from that."""

    learns_from_log = True
    defaults: ClassVar = {
        ROLLOUT: 2048,
        "stop.env_steps": 1_024_000,  # until the log's size is known
        "export.actions": "fixed",
    }
    reads_actions_as: ClassVar[Literal["auto", "labels", "quantities"]] = "auto"
    # Its budget is this many passes over the log, within these numbers of rows.
    passes: ClassVar[int] = 15
    budget_range: ClassVar[tuple[int, int]] = 512_000, 10_240_000

    def adjusted(self, plan: "Draft") -> "Draft":
        """Let a rollout grow to hold a minibatch that the job has made larger."""
        if plan.values[MINIBATCH] > plan.values[ROLLOUT] and not plan.set_by_job(ROLLOUT):
            return plan.following(ROLLOUT, plan.values[MINIBATCH], MINIBATCH)
        return plan

    def conflicts(self, plan: "Plan") -> Iterator[Conflict]:
        name = plan.values["algorithm.name"]
        for refused, why in _REFUSED.items():
            for path in _in_use(plan, refused):
                yield (path,), f"{plan.described(path)}: {name} learns from a log, and {why}"
        if "logged" in plan.settings.evaluation.baselines:
            yield (), "rl.evaluation.baselines.logged is the log's own; give yours another name"
        if plan.values[MINIBATCH] > plan.values[ROLLOUT]:
            problem = f"{plan.described(MINIBATCH)} is above {plan.described(ROLLOUT)}"
            yield (ROLLOUT, MINIBATCH), problem

    def idle_settings(self, plan: "Plan") -> dict[str, str]:
        idle = dict.fromkeys(_ONLY_FOR_SAMPLING, "the job learns from a log")
        if not self.looks_ahead:
            name = plan.values["algorithm.name"]
            unused = ("algorithm.gamma", "schedule.target_sync_env_steps")
            idle |= dict.fromkeys(unused, f"{name} does not look ahead")
        if plan.values["env.id"] is None:
            unused_here = (path for name in _ONLY_FOR_SIMULATORS for path in _in_use(plan, name))
            idle |= dict.fromkeys(unused_here, "there is no simulator (rl.env.id)")
        return idle


def _in_use(plan: "Plan", name: str) -> list[str]:
    """The settings of that name or section that have another value than their default."""
    from rl_entry.config.paths import defaults  # which needs the registry that this is part of

    usual = defaults(plan.values["algorithm.name"])
    return [
        path
        for path, entry in plan.entries.items()
        if f"{path}.".startswith(f"{name}.") and entry.value != usual.get(path)
    ]


class BCSpec(LogSpec):
    settings = BCSettings
    actions = "any action space"
    exploration = "stochastic"
    looks_ahead = False
    networks = 1

    def accepts(self, choices: Sequence[int], values: int, *, is_bounded: bool) -> bool:
        return True


class ActionValuesSpec(LogSpec):
    """It learns a value for each action, and takes the highest."""

    actions = "one discrete action"
    exploration = "epsilon_greedy"
    reads_actions_as = "labels"

    def accepts(self, choices: Sequence[int], values: int, *, is_bounded: bool) -> bool:
        return len(choices) == 1 and not values

    def schedules(self, settings: Any, share: float, iterations: int) -> dict[str, float]:
        epsilon = settings.algorithm.epsilon
        return super().schedules(settings, share, iterations) | {"epsilon": epsilon}


class BanditSpec(ActionValuesSpec):
    settings = BanditSettings
    looks_ahead = False
    networks = 1
    passes, budget_range = 6, (204_800, 5_120_000)


class CQLSpec(ActionValuesSpec):
    settings = CQLSettings


class IQLSpec(LogSpec):
    settings = IQLSettings
    actions = "continuous actions"
    exploration = "stochastic"
    reads_actions_as = "quantities"
    networks = 5

    def accepts(self, choices: Sequence[int], values: int, *, is_bounded: bool) -> bool:
        return not choices

"""PPO's settings."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from rl_entry.config.algorithms.spec import MINIBATCH, ROLLOUT, AlgorithmSpec, Conflict, between
from rl_entry.config.facts import section, setting
from rl_entry.config.schema import AlgorithmSection, ModelSection, Settings
from rl_entry.config.value_types import (
    Count,
    Fraction,
    NonNegative,
    Number,
    Positive,
    PositiveOrInfinite,
)

if TYPE_CHECKING:
    from rl_entry.config.plan import Draft, Plan

SHORT_JOB_ROLLOUTS = 8

LogStd = Annotated[Number, Field(ge=-20, le=5)]


class PPOSection(AlgorithmSection):
    lambda_: Fraction = setting(0.95, "GAE's trade between bias and variance", rllib="lambda")
    num_epochs: Count = setting(10, "Passes over each rollout", smoke=2, rllib="num_sgd_iter")
    clip_param: Positive = setting(0.2, "How far the probability ratio may move from 1")
    clip_param_final: Positive | None = setting(None, "Move `clip_param` here over the budget")
    entropy_coeff: NonNegative = setting(0.0, "Weight of the entropy bonus")
    entropy_coeff_final: NonNegative | None = setting(
        None, "Move `entropy_coeff` here over the budget", rllib="entropy_coeff_schedule"
    )
    vf_loss_coeff: NonNegative = setting(0.5, "Weight of the value loss")
    vf_clip_param: PositiveOrInfinite | None = setting(
        None, "Cap on a row's squared value error; `None` for no cap"
    )
    separate_grad_clip: bool = setting(
        False, "Apply `grad_clip` to the actor and to the critic, each by itself"
    )
    target_kl: Positive | None = setting(
        None, "Skip a rollout's remaining passes once the KL divergence is above 1.5 times this"
    )
    use_kl_loss: bool = setting(False, "Add an adaptive KL penalty")
    kl_coeff: NonNegative = setting(0.2, "First weight of the KL penalty")
    kl_target: Positive = setting(0.01, "The KL divergence that the weight adapts towards")


class PPOModel(ModelSection):
    vf_share_layers: bool = setting(False, "Policy and value share their hidden layers")
    orthogonal_init: bool = setting(
        False,
        "Start from orthogonal weights, and a policy that is near uniform",
        shapes_network=False,
    )
    free_log_std: bool = setting(
        True, "Box actions: the noise does not depend on the observation", continuous_only=True
    )
    log_std_init: LogStd = setting(
        0.0,
        "Box actions: log of the noise's first standard deviation",
        continuous_only=True,
        shapes_network=False,
    )
    log_std_final: LogStd | None = setting(
        None,
        "Box actions: move that log here over the budget instead of learning it",
        continuous_only=True,
        shapes_network=False,
    )
    log_std_init_if_short: LogStd | None = setting(
        None,
        "Box actions: under `log_std_final`, this replaces `log_std_init` in a job of fewer than "
        f"{SHORT_JOB_ROLLOUTS} rollouts",
        continuous_only=True,
        shapes_network=False,
    )
    log_std_min_rollouts: Count = setting(
        1,
        "Box actions: that move takes at least this many rollouts, even if the job ends first",
        continuous_only=True,
        shapes_network=False,
    )


class PPOSettings(Settings):
    algorithm: PPOSection = section(PPOSection)
    model: PPOModel = section(PPOModel, shapes_network=True)


class PPOSpec(AlgorithmSpec):
    settings = PPOSettings
    actions = "any action space"
    exploration = "stochastic"
    is_recurrent = True

    def accepts(self, choices: Sequence[int], values: int, *, is_bounded: bool) -> bool:
        return True

    def schedules(self, settings: PPOSettings, share: float, iterations: int) -> dict[str, float]:
        algorithm, model = settings.algorithm, settings.model
        noise_share = min(share, iterations / model.log_std_min_rollouts)
        moves = {
            "log_std": (_first_log_std(settings), model.log_std_final, noise_share),
            "clip_param": (algorithm.clip_param, algorithm.clip_param_final, share),
            "entropy_coeff": (algorithm.entropy_coeff, algorithm.entropy_coeff_final, share),
        }
        return super().schedules(settings, share, iterations) | {
            name: between(first, last, done)
            for name, (first, last, done) in moves.items()
            if last is not None
        }

    def adjusted(self, plan: "Draft") -> "Draft":
        return _with_own_first_noise(_with_final_noise_in_reach(_with_minibatch_in_rollout(plan)))

    def conflicts(self, plan: "Plan") -> Iterator[Conflict]:
        values, described = plan.values, plan.described
        if values[MINIBATCH] > values[ROLLOUT] and not values["schedule.train_every_episodes"]:
            batch = f"the rollout that it is drawn from, {described(ROLLOUT)}"
            yield (ROLLOUT, MINIBATCH), f"{described(MINIBATCH)} is above {batch}"
        for path, unset in (("model.log_std_init", 0), ("model.log_std_final", None)):
            is_chosen = values[path] != unset and not plan.set_by_base_preset(path)
            if is_chosen and not values["model.free_log_std"]:
                yield (path,), f"{described(path)} needs rl.model.free_log_std=true"

    def idle_settings(self, plan: "Plan") -> dict[str, str]:
        values: dict[str, Any] = plan.values
        idle, sync = {}, "schedule.target_sync_env_steps"
        if values[sync] not in (None, values[ROLLOUT]):
            idle[sync] = "PPO renews its reference policy once a rollout"
        if not values["algorithm.use_kl_loss"]:
            why = "the KL term is off; set rl.algorithm.use_kl_loss=true"
            idle |= {"algorithm.kl_coeff": why, "algorithm.kl_target": why}
        if values["model.log_std_final"] is None:
            why = "rl.model.log_std_final is not set"
            idle |= {"model.log_std_min_rollouts": why, "model.log_std_init_if_short": why}
        if values["algorithm.grad_clip"] is None:
            idle["algorithm.separate_grad_clip"] = "rl.algorithm.grad_clip is not set"
        if not plan.settings.rllib_settings.use_critic:
            idle["agents.central_critic"] = "rl.rllib.use_critic is false"
        return idle


def _first_log_std(settings: PPOSettings) -> float:
    """Where the noise's schedule starts."""
    model, budget = settings.model, settings.stop.env_steps
    is_short = budget and budget < SHORT_JOB_ROLLOUTS * settings.schedule.train_every_env_steps
    if is_short and model.log_std_init_if_short is not None:
        return model.log_std_init_if_short
    return model.log_std_init


def _with_own_first_noise(plan: "Draft") -> "Draft":
    """Drop the preset's noise for short jobs, where something else has chosen the first noise."""
    first, if_short = "model.log_std_init", "model.log_std_init_if_short"
    if plan.values[if_short] is None or plan.set_by_user(if_short):
        return plan
    if plan.set_by(first) is plan.set_by(if_short):
        return plan
    return plan.following(if_short, None, first)


def _with_minibatch_in_rollout(plan: "Draft") -> "Draft":
    """Lower the preset's minibatch to the rollout, where the job has only shortened the rollout."""
    rollout = plan.entries[ROLLOUT].value
    chose_rollout_only = plan.set_by_job(ROLLOUT) and not plan.set_by_job(MINIBATCH)
    if not (chose_rollout_only and plan.entries[MINIBATCH].value > rollout):
        return plan
    notice = f"{plan.described(MINIBATCH)} is lowered to {plan.described(ROLLOUT)}."
    return plan.following(MINIBATCH, rollout, ROLLOUT).with_notices(notice)


def _with_final_noise_in_reach(plan: "Draft") -> "Draft":
    """Drop the preset's slowest pace, so that a short job reaches the final noise that it chose."""
    final, pace = "model.log_std_final", "model.log_std_min_rollouts"
    if plan.set_by_job(final) and not plan.set_by_job(pace) and plan.values[pace] > 1:
        return plan.following(pace, 1, final)
    return plan

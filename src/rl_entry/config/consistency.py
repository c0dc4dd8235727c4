"""Checks that involve more than one setting."""

from collections.abc import Iterator, Set

from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.algorithms.spec import Conflict
from rl_entry.config.cadence import EVALUATION_PERIODS, unit_conflicts, with_one_unit
from rl_entry.config.imitation import idle_without_rule, with_rule
from rl_entry.config.paths import is_under
from rl_entry.config.plan import Draft, Plan
from rl_entry.core.errors import Problems

BOUNDS = ("stop.env_steps", "stop.iterations", "stop.episodes", "stop.seconds")


def check_consistency(plan: Draft, faulty: Set[str], problems: Problems) -> Draft:
    """Settle or report settings that conflict, and note those that have no effect.

    A check on a setting that is already `faulty` is skipped: it would judge a stand-in value.
    """
    plan = plan.algorithm.adjusted(_with_one_reward_scale(with_one_unit(plan)))
    plan = with_rule(plan)
    problems.extend(text for involved, text in _conflicts(plan) if faulty.isdisjoint(involved))
    return plan.with_notices(*_idle_settings(plan))


def _with_one_reward_scale(plan: Draft) -> Draft:
    """Turn off the base preset's normalisation of rewards, where the job scales them by hand."""
    path, scale = "env.normalize_rewards", "env.reward_scale"
    if not plan.set_by_base_preset(path) or plan.values[scale] == 1:
        return plan
    notice = f"{plan.described(scale)} takes the place of rl.{path}; set that to true for both."
    plan = plan.following(path, False, scale)
    return plan.with_notices(notice) if plan.set_by_job(scale) else plan


def _conflicts(plan: Plan) -> Iterator[Conflict]:
    settings, described = plan.settings, plan.described
    if settings.repeats > 1:
        if settings.search.trials:
            remedy = "search first, then repeat its best-preset.yaml"
            yield (), f"{described('repeats')} and {described('search.trials')} clash: {remedy}"
        if settings.resources.server_address:
            address = described("resources.server_address")
            yield (), f"{described('repeats')} trains on this machine, so it cannot use {address}"
    if settings.search.objective is not None:
        if not settings.search.trials:
            yield ("search.trials",), f"{described('search.objective')} needs rl.search.trials"
        return
    if settings.data.is_given and not plan.algorithm.learns_from_log:
        offline = ", ".join(name for name, spec in ALGORITHMS.items() if spec.learns_from_log)
        remedy = f"Leave the choice to the log, or set rl.algorithm.name to one of {offline}"
        yield (), f"{described('algorithm.name')} cannot learn from a log (rl.data). {remedy}"
    elif settings.env.id is None and not plan.algorithm.learns_from_log:
        yield ("env.id",), f"preset {plan.preset} names no environment; set rl.env.id"
    if all(plan.entries[bound].value is None for bound in BOUNDS):
        names = ", ".join(f"rl.{bound}" for bound in BOUNDS)
        yield BOUNDS, f"the job has no bound, so it might never stop; set one of {names}"
    if settings.model.use_lstm and not plan.algorithm.is_recurrent:
        recurrent = " or ".join(name for name, spec in ALGORITHMS.items() if spec.is_recurrent)
        remedy = f"Set rl.env.frame_stack instead, or use {recurrent}"
        if plan.algorithm.learns_from_log:
            remedy = "Put the earlier values into columns of the log"
        lacking = f"{settings.algorithm.name} has no recurrent model"
        yield ("model.use_lstm",), f"{described('model.use_lstm')}: {lacking}. {remedy}"
    if settings.model.encoder and settings.model.conv_filters:
        both = ("model.encoder", "model.conv_filters")
        yield both, f"{described(both[0])} takes the place of {described(both[1])}; keep one"
    if "random" in settings.evaluation.baselines:
        yield (), "rl.evaluation.baselines.random is always scored; give yours another name"
    yield from unit_conflicts(plan)
    yield from plan.algorithm.conflicts(plan)


def _idle_settings(plan: Plan) -> Iterator[str]:
    settings, idle = plan.settings, plan.algorithm.idle_settings(plan)

    def all_under(section: str) -> list[str]:
        return [path for path in plan.entries if is_under(path, section)]

    if settings.algorithm.grad_clip is None:
        idle["rllib.grad_clip_by"] = "rl.algorithm.grad_clip is not set"
    if not settings.model.use_lstm:
        why = "rl.model.use_lstm is false"
        idle |= {"model.lstm_cell_size": why, "model.max_seq_len": why}
        idle |= {"model.lstm_use_prev_action": why, "model.lstm_use_prev_reward": why}
    if not settings.model.encoder:
        idle |= dict.fromkeys(all_under("model.encoder_config"), "there is no rl.model.encoder")
    elif settings.env.pictures.startswith("channels"):
        idle["env.pictures"] = "rl.model.encoder gets pictures as the environment gives them"
    if settings.evaluation.final_env_steps:
        idle["evaluation.final_episodes"] = "rl.evaluation.final_env_steps says how long"
    if not settings.tracking.mlflow_uri:
        idle["tracking.experiment"] = "there is no rl.tracking.mlflow_uri"
    if settings.evaluation.episodes == 0:
        idle |= dict.fromkeys(EVALUATION_PERIODS, "periodic evaluation has 0 episodes")
        if settings.export.select == "best":
            idle["export.select"] = "with no periodic evaluation, the last policy is exported"
    if settings.search.trials == 0:
        searching = set(all_under("search")) - {"search.trials"}
        idle |= dict.fromkeys(sorted(searching), "there is no search without rl.search.trials")
    idle |= idle_without_rule(plan)
    for path, why in idle.items():
        if plan.set_by_job(path):
            yield f"{plan.described(path)} has no effect: {why}."

"""Checks that involve more than one setting."""

from collections.abc import Iterator, Set

from rl_entry.config.plan import Plan
from rl_entry.config.schema import PPO, OffPolicy, PPOModel
from rl_entry.core.errors import Problems

BOUNDS = ("stop.env_steps", "stop.iterations", "stop.episodes", "stop.seconds")
_ROLLOUT = "schedule.train_every_env_steps"
_MINIBATCH = "algorithm.minibatch_size"


def check_consistency(plan: Plan, faulty: Set[str], problems: Problems) -> Plan:
    """A check on a setting that is already faulty is skipped: it would judge a stand-in value."""
    plan = _fit_minibatch(plan)
    problems.extend(text for involved, text in _conflicts(plan) if faulty.isdisjoint(involved))
    return plan.with_notices(*_idle_settings(plan))


def _fit_minibatch(plan: Plan) -> Plan:
    """A job that only shortens the rollout should not fail on a size that it never chose."""
    settings, rollout = plan.settings, plan.settings.schedule.train_every_env_steps
    chose_rollout_only = plan.set_by_job(_ROLLOUT) and not plan.set_by_job(_MINIBATCH)
    is_above = isinstance(settings.algorithm, PPO) and settings.algorithm.minibatch_size > rollout
    if not (is_above and chose_rollout_only):
        return plan
    notice = f"{plan.described(_MINIBATCH)} is lowered to the batch, {plan.described(_ROLLOUT)}."
    return plan.with_value(_MINIBATCH, rollout, "link", _ROLLOUT).with_notices(notice)


def _conflicts(plan: Plan) -> Iterator[tuple[tuple[str, ...], str]]:
    settings, described = plan.settings, plan.described
    algorithm, model = settings.algorithm, settings.model
    if settings.search.objective is not None:
        if not settings.search.trials:
            yield ("search.trials",), f"{described('search.objective')} needs rl.search.trials"
        return
    if settings.env.id is None:
        yield ("env.id",), f"preset {plan.preset} names no environment; set rl.env.id"
    if all(plan.entries[bound].value is None for bound in BOUNDS):
        names = ", ".join(f"rl.{bound}" for bound in BOUNDS)
        yield BOUNDS, f"the job has no bound, so it might never stop; set one of {names}"
    rollout = settings.schedule.train_every_env_steps
    if isinstance(algorithm, PPO) and algorithm.minibatch_size > rollout:
        yield (
            (_ROLLOUT, _MINIBATCH),
            f"{described(_MINIBATCH)} is above the batch that it is cut from, "
            f"{described(_ROLLOUT)}",
        )
    if isinstance(algorithm, OffPolicy):
        warm_up = "algorithm.num_steps_sampled_before_learning_starts"
        capacity = "algorithm.replay_buffer_config.capacity"
        budget = settings.stop.env_steps
        if budget is not None and algorithm.num_steps_sampled_before_learning_starts > budget:
            yield (
                (warm_up, "stop.env_steps"),
                f"{described('stop.env_steps')} ends before learning starts, {described(warm_up)}",
            )
        if algorithm.minibatch_size > algorithm.replay_buffer_config.capacity:
            yield (capacity, _MINIBATCH), f"{described(_MINIBATCH)} is above {described(capacity)}"
    if isinstance(model, PPOModel) and not model.free_log_std:
        for path, unset in (("model.log_std_init", 0), ("model.log_std_final", None)):
            if plan.entries[path].value != unset:
                yield (path,), f"{described(path)} needs rl.model.free_log_std=true"


def _idle_settings(plan: Plan) -> Iterator[str]:
    settings = plan.settings
    idle: dict[str, str] = {}
    if isinstance(settings.algorithm, PPO):
        if settings.schedule.target_sync_env_steps not in (None, plan.entries[_ROLLOUT].value):
            yield (
                f"{plan.described('schedule.target_sync_env_steps')} has no effect: PPO renews "
                "its reference policy once a rollout."
            )
        if not settings.algorithm.use_kl_loss:
            why = "the KL term is off; set rl.algorithm.use_kl_loss=true"
            idle |= {"algorithm.kl_coeff": why, "algorithm.kl_target": why}
    if settings.evaluation.episodes == 0:
        idle["schedule.evaluate_every_env_steps"] = "periodic evaluation has 0 episodes"
        if settings.export.select == "best":
            idle["export.select"] = "with no periodic evaluation, the last policy is exported"
    if settings.search.trials == 0:
        searching = (p for p in plan.entries if p.startswith("search.") and p != "search.trials")
        idle |= dict.fromkeys(searching, "there is no search without rl.search.trials")
    for path, why in idle.items():
        if plan.set_by_job(path):
            yield f"{plan.described(path)} has no effect: {why}."

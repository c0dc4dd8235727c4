"""Score a finished model on a simulator or a log, for `evaluate` and `compare`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rl_entry.config.decoding import with_infinities
from rl_entry.config.evaluation_only import evaluating
from rl_entry.config.plan import Plan
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve
from rl_entry.config.secret_settings import ask_again
from rl_entry.config.swept_option import check_single_values
from rl_entry.core.errors import BadInput, Problems
from rl_entry.core.notices import notice
from rl_entry.core.secrets import hidden_places, hide
from rl_entry.envs.faults import naming
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.final_score import FinalScore, score_model
from rl_entry.evaluation.pool import Pool
from rl_entry.jobs.evaluate_on_log import LogEvaluation, estimate_on, is_on_log, read_for
from rl_entry.jobs.evaluation_masks import (
    check_mask_is_kept,
    looking_for_a_new_mask,
    spaces_to_play_by,
)
from rl_entry.jobs.record import Recording
from rl_entry.platform import code_snapshot
from rl_entry.platform.folders import Root
from rl_entry.platform.inputs import Inputs
from rl_entry.platform.machine import this_machine
from rl_entry.policy.loading import Model, load_model
from rl_entry.policy.on_simulator import SimulatorActor
from rl_entry.preflight.environment import inspect_for_scoring, inspect_name, recipe_for
from rl_entry.preflight.named_code import refused_code
from rl_entry.reporting.constraint_verdict import leading_with_constraints
from rl_entry.reporting.verdict import Verdict, verdict_of
from rl_entry.runs.scorer_sizing import scorers_without_training

ReadRequest = Callable[[Inputs], Request]  # how a launcher reads a job's hyperparameters


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found."""

    plan: Plan
    final: FinalScore

    @property
    def verdict(self) -> Verdict:
        summary = self.final.to_json()
        return leading_with_constraints(verdict_of(summary, self.final.setup.task.recipe), summary)

    def to_json(self) -> dict[str, Any]:
        parts, setup = self.final.to_json(), self.final.setup
        return {
            "environment": setup.task.recipe.id,
            "seed": setup.seed,
            **parts.pop("evaluation"),
            **parts,
            "verdict": str(self.verdict),
        }


def evaluate(
    location: Path,
    read_request: ReadRequest,
    hyperparameters: Mapping[str, Any],
    words: Sequence[str] = (),
    *,
    with_baselines: bool = True,
    record: Path | None = None,
    explore: bool = False,
) -> Evaluation | LogEvaluation:
    """Score a model folder or archive. The `words`, each KEY=VALUE, win over the rest."""
    model, holder = load_model(location), location.resolve().parent
    # The user's code is looked for in the root of the job that the model belongs to.
    root = Root(holder.parent if location.is_file() and holder.name == "model" else holder)
    inputs = Inputs.of(root, hyperparameters, words)
    code_snapshot.current().with_folders(inputs.code_folders).share()
    plan = resolve(evaluating(read_request(inputs), model.settings))
    if is_on_log(plan):
        if record or explore:
            raise BadInput("episodes are recorded on a simulator (rl.env.id), and not from a log")
        log = read_for(model, location, plan, root.path)
        return LogEvaluation(plan, estimate_on(model, log, with_baselines=with_baselines))
    plan, setup = inspect_model(model, location, plan, root)
    if plan.settings.callbacks:
        plan = plan.with_notices(f"{plan.described('callbacks')} has no effect: only jobs call it.")
    for text in plan.notices:
        notice(text)
    pool = pool_for(plan, setup.task)
    recording = Recording(record, explore)
    graphs, setup = recording.graphs_of(model), recording.applied_to(setup)
    final = score_model(graphs, setup, plan.settings, pool, with_baselines=with_baselines)
    if final.was_interrupted:
        raise KeyboardInterrupt
    for text in final.notices:
        notice(text)
    recording.write(final)
    return Evaluation(plan, final)


def inspect_model(
    model: Model, location: Path, plan: Plan, root: Root
) -> tuple[Plan, EvaluationSetup]:
    """Try the environment that the model's own settings name, with the job's changes."""
    check_single_values(plan, model.settings)
    check_mask_is_kept(plan, model)
    plan = looking_for_a_new_mask(plan, model, location)
    recipe, record = recipe_for(plan, root.path), model.manifest.environment
    rewards_in_training = model.manifest.evaluation.rewards
    if recipe.rewards != rewards_in_training and any(
        actor.takes_reward for actor in model.actors.values()
    ):
        raise BadInput(
            f"{plan.described('evaluation.rewards')}: the model sees the rewards that it is scored "
            f"on, and was trained with rl.evaluation.rewards={rewards_in_training}"
        )
    if recipe.id == record.id and record.entry_point:
        name, keywords = record.id.rpartition(":")[2], with_infinities(record.registered_config)
        recipe = replace(
            recipe, spec=_usable(EnvSpec(name, record.entry_point, kwargs=keywords), plan, location)
        )
    Problems(refused_code(plan, location, recipe.spec)).raise_any()
    try:
        plan, found = inspect_for_scoring(plan, recipe)
    except BadInput:
        if recipe.id == record.id and recipe.spec is None and ":" not in recipe.id:
            _explain_if_unregistered(plan)
        raise
    spaces = {policy: actor.spaces for policy, actor in model.actors.items()}
    if not record.id:  # the model of a log
        with naming(recipe.id):
            if found.is_multi_agent:
                raise BadInput("it has several agents, and the model of a log plays one")
            SimulatorActor(model.actors[SOLE_POLICY], found.spaces[SOLE_POLICY])
        return plan, replace(EvaluationSetup.of(found, plan.settings, "final"), model_spaces=spaces)
    task = replace(found, policy_of=model.policy_of, spaces=spaces_to_play_by(plan, model, found))
    setup = EvaluationSetup.of(task, plan.settings, "final")
    has_new_mask = not model.has_mask and any(each.mask for each in task.spaces.values())
    return plan, replace(setup, model_spaces=spaces) if has_new_mask else setup


def pool_for(plan: Plan, task: Task) -> Pool:
    """A pool with as many copies of the environment as this machine has a use for."""
    return Pool(scorers_without_training(plan, task, this_machine()))


def _usable(recorded: EnvSpec, plan: Plan, location: Path) -> EnvSpec | None:
    """The registration that a model has recorded for its id, if the job can use it.

    A model records no secret. Where the job does not give one again, this returns None if the
    user's code registers the id, and otherwise asks for the secret.
    """
    hide(recorded.kwargs)  # an earlier release may have recorded one, which nothing is to show
    given = plan.settings.env.config.keys()
    missing = [keys for keys in hidden_places(recorded.kwargs) if not given & keys[:2]]
    if not missing:
        return recorded
    Problems(refused_code(plan, location)).raise_any()
    try:
        inspect_name(plan)
    except BadInput:
        raise BadInput(*(ask_again(("env", "config", keys[0])) for keys in missing)) from None
    return None


def _explain_if_unregistered(plan: Plan) -> None:
    """If the model's environment is not registered here, raise BadInput that says what to do."""
    try:
        inspect_name(plan)
    except BadInput:
        raise BadInput(
            f"the model's environment {plan.settings.env.id} cannot be found. If a launcher "
            "registers it, run that launcher with evaluate_episodes=N and the model in its "
            "`model` channel"
        ) from None

"""Score a finished model: for `evaluate` and `compare`, or as a SageMaker job of its own."""

import tempfile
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
from rl_entry.core.events import JobStarted
from rl_entry.core.notices import notice, notices_sent_to
from rl_entry.core.secrets import hidden_places, hide
from rl_entry.envs.faults import naming
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.final_score import FinalScore, score_model
from rl_entry.evaluation.pool import Pool
from rl_entry.jobs import outputs
from rl_entry.jobs.evaluate_on_log import LogEvaluation, estimate_on, is_on_log, read_for
from rl_entry.jobs.record import Recording
from rl_entry.platform import code_snapshot, stopping
from rl_entry.platform.folders import Root
from rl_entry.platform.inputs import Inputs
from rl_entry.platform.machine import this_machine
from rl_entry.policy.archive import opened
from rl_entry.policy.loading import Model, load_model
from rl_entry.policy.on_simulator import SimulatorActor
from rl_entry.policy.writing import write_model
from rl_entry.preflight.environment import inspect_for_scoring, inspect_name, recipe_for
from rl_entry.preflight.hooks import inspect_hooks
from rl_entry.preflight.named_code import refused_code
from rl_entry.reporting.constraint_verdict import leading_with_constraints
from rl_entry.reporting.score_table import score_table
from rl_entry.reporting.summary import conclude, summary_of
from rl_entry.reporting.verdict import Verdict, verdict_of
from rl_entry.runs.scorer_sizing import scorers_without_training
from rl_entry.training.resume import stored_state
from rl_entry.training.state import new_job_id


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
    read_request: Callable[[Inputs], Request],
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
    plan, setup = _inspect(model, location, plan, root)
    if plan.settings.callbacks:
        plan = plan.with_notices(f"{plan.described('callbacks')} has no effect: only jobs call it.")
    for text in plan.notices:
        notice(text)
    pool = _pool_for(plan, setup.task)
    recording = Recording(record, explore)
    graphs, setup = recording.graphs_of(model), recording.applied_to(setup)
    final = score_model(graphs, setup, plan.settings, pool, with_baselines=with_baselines)
    if final.was_interrupted:
        raise KeyboardInterrupt
    for text in final.notices:
        notice(text)
    recording.write(final)
    return Evaluation(plan, final)


class EvaluationJob:
    """A SageMaker job that scores the model in its input channel, and trains nothing.

    Making one reads and checks everything, and writes nothing.
    """

    def __init__(self, request: Request, inputs: Inputs) -> None:
        self._root = root = inputs.root
        if (channel := root.model_channel) is None:
            raise BadInput(
                "evaluate_episodes and evaluate_steps score an earlier job's model, but the job "
                f"has no `model` or `checkpoint` channel in {root.channel('model').parent}. To "
                "evaluate during training, use evaluation_episodes",
                *request.problems,
            )
        self._model = _model_in(channel)
        plan = resolve(evaluating(request, self._model.settings))
        self._log = read_for(self._model, channel, plan, root.path) if is_on_log(plan) else None
        if self._log is None:
            plan, self._setup = _inspect(self._model, channel, plan, root)
            self._pool = _pool_for(plan, self._setup.task)
        notices = [f"The job trains nothing. It evaluates the model in {channel}."]
        if channel != root.channel("model") and root.channel("model").exists():
            notices.append("The `model` channel is not used: `checkpoint` wins.")
        if self._log:
            notices.append(
                "It is estimated on the whole log, so the number of episodes has no effect."
            )
        if inputs.fresh:
            notices.append("--fresh has no effect: the job only evaluates.")
        self.plan = inspect_hooks(plan).with_notices(*notices)

    def run(self, idle_hosts: int) -> None:
        root, plan, model = self._root, self.plan, self._model
        callbacks = outputs.callbacks_for(plan, root)
        if idle_hosts:
            plan = plan.with_notices(f"Evaluation uses one host, so {idle_hosts} more stay idle.")
        outputs.announce(root, plan, plan.to_json())
        with notices_sent_to(callbacks.notice), outputs.failure_told_to(callbacks):
            callbacks.emit(JobStarted("evaluate", new_job_id(), plan.to_json()))
            if self._log:
                with stopping.interruptible():
                    estimate = estimate_on(model, self._log)
                callbacks.emit(estimate.event())
                conclude(root, summary_of("evaluate_episodes", final=estimate), callbacks, estimate)
                return
            is_in_steps = plan.settings.evaluation.final_env_steps is not None
            final = score_model(model.graphs, self._setup, plan.settings, self._pool)
            is_stopped = final.was_interrupted or stopping.requested()
            length_key = "evaluate_steps" if is_in_steps else "evaluate_episodes"
            summary = summary_of(None if is_stopped else length_key, final=final)
            summary["seconds_spent"] = {"evaluation": round(final.seconds, 3)}
            if final.model.episodes:
                for name in ("Mean", "Max", "Min"):
                    print(f"{name} Reward: {summary['evaluation'][f'return_{name.lower()}']:.8g}")
                print(score_table(final.model, final.baselines))
            outputs.announce_score(final, callbacks)
            conclude(root, summary, callbacks, final)
        if is_stopped:
            raise KeyboardInterrupt


def _inspect(model: Model, location: Path, plan: Plan, root: Root) -> tuple[Plan, EvaluationSetup]:
    """Try the environment that the model's own settings name, with the job's changes."""
    check_single_values(plan, model.settings)
    recipe, record = recipe_for(plan, root.path), model.manifest.environment
    seen = model.manifest.evaluation.rewards
    if recipe.rewards != seen and any(actor.takes_reward for actor in model.actors.values()):
        raise BadInput(
            f"{plan.described('evaluation.rewards')}: the model sees the rewards that it is scored "
            f"on, and was trained with rl.evaluation.rewards={seen}"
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
    task = replace(found, policy_of=model.policy_of, spaces=spaces)
    return plan, EvaluationSetup.of(task, plan.settings, "final")


def _pool_for(plan: Plan, task: Task) -> Pool:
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


def _model_in(channel: Path) -> Model:
    """The model in an input channel. A checkpoint gives the one that its job would export."""
    with opened(channel) as folder:
        if any(folder.glob("*.onnx")):
            return load_model(folder, channel)
        state = stored_state(folder, channel)
    plan = state.stored_plan()
    with tempfile.TemporaryDirectory() as scratch:
        write_model(state.selected(), state.task_for(plan, None), plan, Path(scratch))
        return load_model(Path(scratch))

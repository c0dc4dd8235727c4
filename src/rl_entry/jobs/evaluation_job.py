"""A SageMaker job that scores the model in its input channel, and trains nothing."""

import contextlib
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from rl_entry.config import paths
from rl_entry.config.plan import Entry, Plan
from rl_entry.config.request import Request
from rl_entry.core.errors import BadInput
from rl_entry.core.files import write_json
from rl_entry.envs.preflight import inspect_environment, recipe_for
from rl_entry.envs.task import Task
from rl_entry.evaluation.animation import Scene
from rl_entry.evaluation.episodes import Score
from rl_entry.evaluation.model_score import evaluate, score_table, task_of
from rl_entry.jobs.evaluation_plan import (
    ENV_STEPS,
    EPISODES,
    REPEAT,
    TIMEOUT,
    evaluation_plan,
    recorded_settings,
)
from rl_entry.models.export import export
from rl_entry.platform import stopping
from rl_entry.platform.inputs import Inputs
from rl_entry.policy.archive import opened
from rl_entry.policy.loading import Model, load_model
from rl_entry.reporting.metric_lines import final_line
from rl_entry.reporting.old_metric_lines import OldMetrics
from rl_entry.reporting.plan_view import plan_in_brief
from rl_entry.reporting.summary import bare_summary, conclude
from rl_entry.training.resume import stored_state
from rl_entry.training.schedules import Counters


class EvaluationJob:
    """Making one reads and checks everything, and writes nothing."""

    def __init__(self, request: Request, inputs: Inputs) -> None:
        self._inputs, root = inputs, inputs.root
        if (channel := root.model_channel) is None:
            raise BadInput(
                "evaluate_episodes and evaluate_steps score an earlier job's model, but the job "
                f"has no `model` or `checkpoint` channel in {root.channel('model').parent}. To "
                "evaluate during training, use evaluation_episodes",
                *request.problems,
            )
        self._model = _model_in(channel)
        plan = evaluation_plan(request, recorded_settings(self._model)).with_notices(
            f"The job trains nothing. It evaluates the model in {channel}."
        )
        if channel != root.channel("model") and root.channel("model").exists():
            plan = plan.with_notices("The `model` channel is not used: `checkpoint` wins.")
        if inputs.fresh:
            plan = plan.with_notices("--fresh has no effect: the job only evaluates.")
        whole = _with_defaults(plan)
        self._whole, task = inspect_environment(whole, recipe_for(whole, root.path))
        self._task = task_of(self._model, task.recipe)
        self.plan = plan.with_notices(*self._whole.notices)

    def run(self, idle_hosts: int) -> None:
        root, plan, values = self._inputs.root, self.plan, self.plan.values
        if idle_hosts:
            plan = plan.with_notices(f"Evaluation uses one host, so {idle_hosts} more stay idle.")
        (root.data / "summary.json").unlink(missing_ok=True)
        write_json(root.data / "plan.json", plan.to_json())
        print(plan_in_brief(replace(self._whole, notices=plan.notices), root), flush=True)
        score, started, stop_reason = Score(self._task), time.perf_counter(), None
        with contextlib.suppress(KeyboardInterrupt), stopping.interruptible():
            evaluate(
                self._model,
                score,
                values["seed"],
                values[TIMEOUT],
                action_repeat=values[REPEAT],
                episodes=values.get(EPISODES, 0),
                env_steps=values.get(ENV_STEPS, 0),
            )
            stop_reason = ENV_STEPS if ENV_STEPS in values else "evaluate_episodes"
        summary = bare_summary(stop_reason, Counters()) | {
            "evaluation": score.overall(),
            "policies": score.by_policy(),
            "seconds_spent": {"evaluation": round(time.perf_counter() - started, 3)},
        }
        scene = None
        if score.episodes:
            self._print(score)
            scene = Scene.first_of(score, self._model, values["seed"], values[REPEAT])
        conclude(root, summary, scene)
        if stop_reason is None:
            raise KeyboardInterrupt

    def _print(self, score: Score) -> None:
        OldMetrics(is_tuned=bool(self._inputs.text("_tuning_objective_metric"))).scored(score)
        overall = score.overall()
        for name in ("Mean", "Max", "Min"):
            print(f"{name} Reward: {overall[f'return_{name.lower()}']:.8g}")
        print(score_table(score))
        print(final_line(score), flush=True)


def _with_defaults(plan: Plan) -> Plan:
    """Inspection reads training's settings too."""
    defaults = paths.defaults(plan.values["algorithm.name"])
    entries = {path: Entry(value, "default") for path, value in defaults.items()}
    entries |= {path: entry for path, entry in plan.entries.items() if path != ENV_STEPS}
    return replace(plan, entries=entries)


def _model_in(channel: Path) -> Model:
    """A checkpoint gives the policy that its job would have exported."""
    with opened(channel) as folder:
        if any(folder.glob("*.onnx")):
            return load_model(folder, channel)
        state = stored_state(folder, channel)
    plan = state.stored_plan()
    with tempfile.TemporaryDirectory() as scratch:
        task = Task(recipe_for(plan, None), state.policy_of, state.spaces)
        export(state.selected(), task, plan.settings, Path(scratch))
        return load_model(Path(scratch))

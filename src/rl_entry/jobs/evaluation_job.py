"""A SageMaker job that scores the model in its input channel, and trains nothing."""

import contextlib
import math
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_entry.config import paths
from rl_entry.config.decoding import unquote, with_infinities
from rl_entry.config.names import PRESET_KEYS
from rl_entry.config.plan import Entry, Plan
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve_what_is_valid
from rl_entry.core.errors import BadInput
from rl_entry.core.events import Callbacks, JobEnded, JobStarted
from rl_entry.core.files import write_json
from rl_entry.evaluation.animation import Scene
from rl_entry.evaluation.baselines import Baselines
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.evaluator import Evaluator
from rl_entry.evaluation.model_score import recorded_recipe, task_of
from rl_entry.evaluation.score import Score
from rl_entry.platform import stopping
from rl_entry.platform.inputs import Inputs
from rl_entry.policy.archive import opened
from rl_entry.policy.loading import Model, load_model
from rl_entry.policy.manifest import FILE_NAME
from rl_entry.policy.writing import write_model
from rl_entry.preflight.environment import probed, recipe_for
from rl_entry.reporting.plan_view import plan_in_brief
from rl_entry.reporting.score_table import score_table
from rl_entry.reporting.summary import bare_summary, conclude
from rl_entry.training.budget import Counters
from rl_entry.training.resume import stored_state
from rl_entry.training.state import new_job_id

EPISODES, ENV_STEPS = "evaluation.final_episodes", "evaluate_steps"
BASELINES = "evaluation.baselines"
# What the old evaluate-ray.py and evaluate-coach.py took.
_OLD_KEYS = {"evaluate_episodes": EPISODES, ENV_STEPS: EPISODES, "env": "env.id"}
_INSTEAD = {
    "env.action_repeat": "rl.evaluation.action_repeat",
    "evaluation.episodes": "evaluate_episodes",
}


def is_evaluation(request: Request) -> bool:
    """A launcher that declares one of these names has a use of its own for it."""
    names = {override.name for override in request.overrides} - request.aliases.keys()
    return bool(names & {"evaluate_episodes", ENV_STEPS})


def evaluation_plan(request: Request, recorded: Mapping[str, Any]) -> Plan:
    """The model's own settings, and the job's changes. A key that cannot act draws a notice."""
    algorithm, overrides, notices = recorded["algorithm.name"], [], []
    for given in request.overrides:
        if given.name in PRESET_KEYS:
            notices.append(f"{given} has no effect: the model names its own environment.")
        elif given.name != "algorithm":
            overrides.append(given)
        elif unquote(str(given.value)).upper() != algorithm:  # it may be one of the old release's
            notices.append(f"{given} has no effect: the model's algorithm.name is {algorithm}.")
    # A preset has no say in what is evaluated, but it may declare the names that the job uses.
    declared = [preset.aliases for preset in resolve_what_is_valid(request)[0].request.presets]
    aliases = _OLD_KEYS | {
        name: to for own in (*declared, request.aliases) for name, to in own.items()
    }
    inherited = {path: Entry(value, "link", FILE_NAME) for path, value in recorded.items()}
    plan, problems = resolve_what_is_valid(
        replace(
            request,
            overrides=overrides,
            launcher_preset=None,
            presets=(),
            aliases=aliases,
            inherited=inherited,
            trains=False,
        )
    )
    if {"evaluate_episodes", ENV_STEPS} <= {given.name for given in overrides}:
        problems.append(f"evaluate_episodes and {ENV_STEPS} both say how long; keep one")
    problems.raise_any()
    for path, entry in plan.entries.items():
        is_changed = path not in recorded or entry.value != recorded[path]
        if plan.set_by_job(path) and is_changed and not plan.facts(path).evaluates:
            hint = f" Use {_INSTEAD[path]}." if path in _INSTEAD else ""
            notices.append(f"{entry.origin} has no effect on {path}: the job only evaluates.{hint}")
    acting = {p: entry for p, entry in plan.entries.items() if plan.facts(p).evaluates}
    defaults = {path: Entry(value, "default") for path, value in paths.defaults(algorithm).items()}
    return replace(plan, preset="none", entries=defaults | inherited | acting).with_notices(
        *notices
    )


def recorded_settings(model: Model) -> dict[str, Any]:
    recipe, manifest = recorded_recipe(model, (), None), model.manifest
    masks = [actor.spaces.mask for actor in model.actors.values() if actor.spaces.mask]
    held_out = with_infinities(manifest.evaluation.env_config)
    return {
        "algorithm.name": manifest.algorithm,
        "env.id": recipe.id,
        **{f"env.config.{key}": value for key, value in recipe.config.items()},
        "env.max_episode_steps": recipe.max_episode_steps,
        "env.wrappers": recipe.wrappers,
        "env.info_metrics": recipe.info_metrics,
        "env.action_mask": (masks[0].key or "auto") if masks else "none",
        "agents.count": recipe.agent_count,
        "evaluation.action_repeat": manifest.action_repeat,
        **{f"evaluation.env_config.{key}": value for key, value in held_out.items()},
        BASELINES: manifest.evaluation.baselines,
        "evaluation.opponent": manifest.evaluation.opponent,
    }


def scoring_setup(
    model: Model, plan: Plan, code_folders: Sequence[Path], root: Path | None
) -> tuple[Plan, EvaluationSetup]:
    """Checks the environment that the plan names. What the job sets wins over a held-out config."""
    for path in [path for path in plan.entries if paths.is_under(path, "env.config")]:
        held_out = path.replace("env.config", "evaluation.env_config", 1)
        if plan.set_by_job(path) and held_out in plan.entries and not plan.set_by_job(held_out):
            plan = replace(plan, entries={p: e for p, e in plan.entries.items() if p != held_out})
    recipe = recipe_for(plan, root, like=recorded_recipe(model, code_folders, root))
    # A baseline that the model only remembers may be missing here, which costs only its score.
    baselines = plan.entries[BASELINES]
    checked = plan if plan.set_by_job(BASELINES) else plan.with_value(BASELINES, {})
    plan, recipe = probed(checked, recipe)
    plan = replace(plan, entries={**plan.entries, BASELINES: baselines})
    return plan, EvaluationSetup.of(task_of(model, recipe), plan.settings, "final")


class EvaluationJob:
    """Making one reads and checks everything, and writes nothing."""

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
        plan = evaluation_plan(request, recorded_settings(self._model)).with_notices(
            f"The job trains nothing. It evaluates the model in {channel}."
        )
        if channel != root.channel("model") and root.channel("model").exists():
            plan = plan.with_notices("The `model` channel is not used: `checkpoint` wins.")
        if inputs.fresh:
            plan = plan.with_notices("--fresh has no effect: the job only evaluates.")
        self.plan, self._setup = scoring_setup(self._model, plan, inputs.code_folders, root.path)

    def run(self, callbacks: Callbacks, idle_hosts: int) -> None:
        root, plan, score = self._root, self.plan, Score(self._setup.task)
        if idle_hosts:
            plan = plan.with_notices(f"Evaluation uses one host, so {idle_hosts} more stay idle.")
        (root.data / "summary.json").unlink(missing_ok=True)
        write_json(root.data / "plan.json", plan.to_json())
        print(plan_in_brief(plan, root), flush=True)
        callbacks.emit(
            JobStarted("evaluate", new_job_id(), plan.to_json(), list(self._model.actors))
        )
        started, stop_reason = time.perf_counter(), None
        baselines = Baselines(score, self._setup, plan.settings)
        try:
            with contextlib.suppress(KeyboardInterrupt), stopping.interruptible():
                how_long = self._play(score)
                baselines.play(time.perf_counter() - started)
                stop_reason = how_long
        except Exception:
            callbacks.emit(JobEnded(None))
            raise
        summary = bare_summary(stop_reason, Counters()) | {
            "evaluation": score.overall(),
            "policies": score.by_policy(),
            "baselines": baselines.results,
            "seconds_spent": {"evaluation": round(time.perf_counter() - started, 3)},
        }
        if score.episodes:
            for name in ("Mean", "Max", "Min"):
                print(f"{name} Reward: {summary['evaluation'][f'return_{name.lower()}']:.8g}")
            print(score_table(score, baselines.results))
        callbacks.emit(score.event(is_final=True))
        for notice in filter(None, (score.cut_notice, *baselines.notices())):
            callbacks.notice(notice)
        conclude(root, summary, callbacks, Scene.first_of(score, self._model.graphs, self._setup))
        if stop_reason is None:
            raise KeyboardInterrupt

    def _play(self, score: Score) -> str:
        """Returns the key that said how long."""
        wanted, repeat = self.plan.entries[EPISODES], self._setup.action_repeat
        with Evaluator(self._setup) as evaluator:
            if wanted.origin != ENV_STEPS:
                evaluator.play(self._model.graphs, score, wanted.value)
                return "evaluate_episodes"
            while sum(math.ceil(e.simulator_steps / repeat) for e in score.episodes) < wanted.value:
                evaluator.play(self._model.graphs, score, len(score.episodes) + 1)
        return ENV_STEPS


def _model_in(channel: Path) -> Model:
    """A checkpoint gives the policy that its job would have exported."""
    with opened(channel) as folder:
        if any(folder.glob("*.onnx")):
            return load_model(folder, channel)
        state = stored_state(folder, channel)
    plan = state.stored_plan()
    with tempfile.TemporaryDirectory() as scratch:
        write_model(state.selected(), state.task_for(plan, None), plan, Path(scratch))
        return load_model(Path(scratch))

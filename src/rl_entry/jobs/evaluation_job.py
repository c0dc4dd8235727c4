"""A SageMaker job that only scores an earlier job's model."""

import tempfile
from pathlib import Path

from rl_entry.config.evaluation_only import evaluating
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve
from rl_entry.core.errors import BadInput
from rl_entry.core.events import JobStarted
from rl_entry.core.notices import notices_sent_to
from rl_entry.evaluation.final_score import score_model
from rl_entry.jobs import outputs
from rl_entry.jobs.evaluate import inspect_model, pool_for
from rl_entry.jobs.evaluate_on_log import estimate_on, is_on_log, read_for
from rl_entry.logs.opening import CHANNEL
from rl_entry.platform import stopping
from rl_entry.platform.inputs import Inputs
from rl_entry.policy.archive import opened
from rl_entry.policy.loading import Model, load_model
from rl_entry.policy.writing import write_model
from rl_entry.preflight.hooks import inspect_hooks
from rl_entry.reporting.score_table import score_table
from rl_entry.reporting.summary import conclude, summary_of
from rl_entry.training.state import new_job_id
from rl_entry.training.warm_start import stored_state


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
            plan, self._setup = inspect_model(self._model, channel, plan, root)
            self._pool = pool_for(plan, self._setup.task)
        notices = [f"The job trains nothing. It evaluates the model in {channel}."]
        if channel != root.channel("model") and root.channel("model").exists():
            notices.append("The `model` channel is not used: `checkpoint` wins.")
        if self._log:
            notices.append(
                "It is estimated on the whole log, so the number of episodes has no effect."
            )
        elif self._model.manifest.logs and root.channel(CHANNEL).exists():
            notices.append(
                f"The simulator gives the score. To estimate it on a log in the channel `{CHANNEL}`"
                ", set rl.data.path to the log's name there."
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

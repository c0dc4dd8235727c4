"""Try `imitation.rule` on the training environment, before anything costly starts."""

import contextlib
import time
from dataclasses import replace
from functools import partial

import numpy as np

from rl_entry.config.imitation import RULE
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, EnvironmentFault, Hung
from rl_entry.data.rule_labels import RULE_ACTION, RuleLabels
from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import EnvBatch, EnvironmentOwner
from rl_entry.envs.task import Task, draw_seed
from rl_entry.evaluation.order import TRIAL_SECONDS, TRIAL_STEPS
from rl_entry.evaluation.rules import RuleFailure
from rl_entry.platform.worker import Worker
from rl_entry.preflight.sharing import users_variables


def with_rule_tried(plan: Plan, task: Task, worker_index: int = 0) -> Task:
    """Let the rule take a few steps. Raises BadInput if it fails, or never answers.

    Returns the task with the rule's pace, and with a process for each copy if the rule needs that.
    """
    settings = plan.settings
    if settings.imitation.rule is None:
        return task
    limit, doing = settings.algorithm.sample_timeout_s, f"trying {plan.described(RULE)}"
    seconds, changed = 0.0, None
    # A crash may be the environment's, and later costs no more than a restart.
    with contextlib.suppress(EnvironmentFault):
        try:
            with Worker(partial(_RuleTrial, task, Position(worker_index, 0, 0))) as worker:
                arguments = settings.imitation.rule, settings.env.action_repeat, settings.seed
                seconds, changed = worker.call("play", *arguments, limit=limit, doing=doing)
        except (RuleFailure, Hung) as failure:
            raise BadInput(str(failure)) from None
    task = replace(task, rule_seconds=seconds)
    if changed and task.can_share and not task.recipe.has_copies_as_agents:
        return replace(task, can_share=False, sharing_doubt=f"the rule keeps state in {changed}")
    return task


class _RuleTrial(EnvironmentOwner):
    """Plays one copy of the environment with the rule, inside a worker."""

    def __init__(self, task: Task, position: Position) -> None:
        super().__init__()
        self._task, self._position = task, position

    def play(self, reference: str, action_repeat: int, seed: int) -> tuple[float, str | None]:
        """The rule's seconds for an env step, and a variable of a module that changed, if any."""
        task, seed = self._task, draw_seed("training", seed)
        self.seed(task.recipe, seed)
        simulation, _ = self.start(task.recipe, action_repeat, self._position)
        envs = EnvBatch([simulation], task.policy_of, task.spaces)
        labels = RuleLabels(reference, task, envs, self.made, [seed])
        steps, durations = envs.reset([seed]), list[float]()
        before, deadline = {}, float("inf")
        while len(durations) < 3 or (len(durations) < TRIAL_STEPS and time.monotonic() < deadline):
            started, actions = time.monotonic(), {}
            for policy, step in steps.items():
                layout = task.spaces[policy].action
                chosen = labels.added_to(step, policy).extras[RULE_ACTION]
                actions[policy] = layout.one_by_one(layout.decoded(chosen))
            durations.append(time.monotonic() - started)
            if len(durations) == 1:  # the first call may import, or fill a cache
                before, deadline = users_variables(), time.monotonic() + TRIAL_SECONDS
            steps = envs.step(actions)
        after = users_variables()
        changed = next((name for name in before if before[name] != after.get(name)), None)
        return float(np.mean(durations[1:])) / (task.vector_size or 1), changed

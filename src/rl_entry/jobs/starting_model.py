"""What a job takes from the model in its input channel.

Usually that is the weights. The model of a log has other networks than a job on a simulator, which
therefore copies its actions, as it would a rule's. Such a model is the job's *teacher*.
"""

from collections.abc import Mapping
from dataclasses import replace

from rl_entry.config.imitation import RULE, STARTING_MODEL
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, Problems, shortened
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.jobs.stored_work import StoredWork
from rl_entry.policy.actor import Actor
from rl_entry.policy.log_interface import exported_spaces, inherited_spaces
from rl_entry.policy.on_simulator import SimulatorActor
from rl_entry.policy.weights import Arrays
from rl_entry.training.selection import graphs_of
from rl_entry.training.warm_start import warm_start


def starting_weights(
    plan: Plan, task: Task | None, stored: StoredWork
) -> tuple[Plan, Mapping[str, Arrays] | None]:
    """By policy: the weights of the model in the job's input channel, if it starts from them."""
    if (channel := stored.root.model_channel) is None or (task and task.teacher):
        return plan, None
    if not (task and stored.model):
        return plan.with_notices(f"{channel} is not used: the job's own checkpoint wins."), None
    start = warm_start(stored.model, channel, plan, task)
    if plan.settings.imitation.rule:
        plan = plan.with_notices(
            f"{plan.described(RULE)} is only a baseline: a copy of it would replace the starting "
            "model. Leave the model out to start from the rule."
        )
    return plan.with_notices(start.notice), start.policies


def with_teacher(plan: Plan, task: Task, stored: StoredWork) -> tuple[Plan, Task]:
    """Give the task the model of a log, if the job starts by copying that."""
    if plan.settings.imitation.rule != STARTING_MODEL:
        return plan, task
    channel, model = stored.root.model_channel, stored.model
    if not (channel and model and model.log):
        raise BadInput(f"{plan.described(RULE)} needs the model of a log, in the channel `model`")
    teacher = graphs_of(model.selected())[SOLE_POLICY], model.spaces[SOLE_POLICY]
    problems = Problems()
    with problems.gathered(f"the model in {channel} does not fit this job: "):
        for spaces in task.spaces.values():
            SimulatorActor(Actor(*teacher), spaces)  # which refuses spaces that it cannot play in
    problems.raise_any()
    notice = f"The model in {channel} learned from a log, so training starts by copying it."
    return plan.with_notices(notice), replace(task, teacher=teacher)


def with_earlier_logs(task: Task, stored: StoredWork) -> Task:
    """Give the task the logs that its starting model has learned from."""
    if (model := stored.model) is None:
        return task
    logs = model.logs
    if model.log:
        columns = model.stored_plan().settings.data.columns
        logs[-1] = replace(model.log, spaces=model.spaces[SOLE_POLICY].to_json(), columns=columns)
    return replace(task, earlier_logs=logs)


def with_log_columns_checked(plan: Plan, task: Task) -> Plan:
    """Refuse a job whose model could not take its log's columns. Tell what else callers need."""
    if (log := inherited_spaces(task)) is None:
        return plan
    problems, needed = Problems(), []
    with problems.gathered("the new model could not take the columns of its log: "):
        for spaces in exported_spaces(task).values():
            further = spaces.observation.columns[len(log.observation.columns) :]
            needed += [shortened(column.name) for column in further]
            needed += ["the action mask"] if spaces.mask and not log.mask else []
    problems.raise_any()
    if not needed:
        return plan
    return plan.with_notices(
        f"Beside its log's columns, the new model takes {', '.join(dict.fromkeys(needed))}, as the "
        "simulator gives more than the log held."
    )

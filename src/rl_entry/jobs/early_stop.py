"""For a job that is stopped before it knows its settings, such as while its packages install."""

from rl_entry.core.files import write_json
from rl_entry.envs.preflight import recipe_for
from rl_entry.envs.task import Task
from rl_entry.evaluation.episodes import Score
from rl_entry.jobs.outputs import Outputs
from rl_entry.platform.inputs import Inputs
from rl_entry.reporting.summary import bare_summary, conclude, summary_of
from rl_entry.training.checkpoints import FEWEST_KEPT, Checkpoints
from rl_entry.training.state import STATE_FILE, TrainingState


def wind_up_early(inputs: Inputs) -> None:
    """What earlier runs trained is still exported, unless their outputs are there already."""
    root, state = inputs.root, TrainingState(plan={"settings": {}, "notices": []})
    if (root.data / "summary.json").exists() or inputs.fresh:
        return
    checkpoints = Checkpoints(root.checkpoints)
    if checkpoints.newest is None:
        checkpoints.save(state.files(), FEWEST_KEPT)
    elif (checkpoints.newest / STATE_FILE).exists():
        state = TrainingState.read(checkpoints.newest)
    if not state.latest:
        write_json(root.data / "summary.json", bare_summary(None, state.counters))
        return
    plan = state.stored_plan()
    task = Task(recipe_for(plan, root.path), state.policy_of, state.spaces)
    write_json(root.data / "plan.json", state.plan)
    Outputs(root, plan, task, state, reporters=()).export()
    conclude(root, summary_of(state, Score(task), None, state.counters.env_steps))

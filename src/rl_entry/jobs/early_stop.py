"""For a job that is stopped before it knows its settings, such as while its packages install."""

from rl_entry.core.events import Callbacks
from rl_entry.core.files import write_json
from rl_entry.evaluation.score import Score
from rl_entry.jobs.outputs import Outputs
from rl_entry.platform.inputs import Inputs
from rl_entry.reporting.console import Console
from rl_entry.reporting.summary import bare_summary, conclude, summary_of
from rl_entry.reporting.verdict import verdict_of
from rl_entry.training.checkpoints import FEWEST_KEPT, Checkpoints
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import STATE_FILE, read_state, state_files


def wind_up_early(inputs: Inputs) -> None:
    """What earlier runs trained is still exported, unless their outputs are there already."""
    root, state = inputs.root, TrainingState(plan={"settings": {}, "notices": []})
    if (root.data / "summary.json").exists() or inputs.fresh:
        return
    checkpoints = Checkpoints(root.checkpoints)
    if checkpoints.newest is None:
        checkpoints.save(state_files(state), FEWEST_KEPT)
    elif (checkpoints.newest / STATE_FILE).exists():
        state = read_state(checkpoints.newest, with_replay=False)
    if not state.latest:
        summary = bare_summary(None, state.counters)
        summary["verdict"] = str(verdict_of(summary, (), None))
        write_json(root.data / "summary.json", summary)
        return
    plan, callbacks = state.stored_plan(), Callbacks([Console(root)])
    task = state.task_for(plan, root.path)
    write_json(root.data / "plan.json", state.plan)
    Outputs(root, plan, task, state, callbacks).export()
    summary = summary_of(state, Score(task), None, state.counters.env_steps)
    conclude(root, summary, callbacks, state=state)

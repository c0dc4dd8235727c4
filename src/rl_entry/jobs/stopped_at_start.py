"""The outputs of a job that is stopped while it starts, before it has begun to train."""

import json
from contextlib import suppress

from rl_entry.core.errors import BadInput
from rl_entry.core.events import Callbacks
from rl_entry.core.files import write_json
from rl_entry.jobs import outputs
from rl_entry.jobs.stored_work import StoredWork
from rl_entry.platform.folders import Root
from rl_entry.platform.inputs import Inputs
from rl_entry.policy.loading import load_model
from rl_entry.reporting.console import Console
from rl_entry.reporting.summary import summary_of
from rl_entry.reporting.verdict import verdict_of
from rl_entry.runs.run import Job
from rl_entry.training.checkpoints import FEWEST_KEPT, Checkpoints
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import state_files


def report_stop_before_training(inputs: Inputs) -> None:
    """Leave outputs for a job that was stopped before it began to train.

    It exports what earlier starts of the job have trained, unless their outputs are there already.
    The job may have been installing its packages, so nothing here runs the user's code.
    """
    root = inputs.root
    with suppress(BadInput):
        if root.summary_file.exists() and (_has_scored(root) or load_model(root.model)):
            return
    stored = StoredWork(root, fresh=inputs.fresh)
    stored.read_checkpoint()
    if stored.plan is None:
        if stored.checkpoints and stored.checkpoints.newest is None:
            nothing = TrainingState(plan={"settings": {}, "notices": []})
            Checkpoints(root.checkpoints).save(state_files(nothing), FEWEST_KEPT)
        summary = summary_of(stop_reason=None)
        summary |= verdict_of(summary).to_json()
        write_json(root.summary_file, summary)
        return
    stored_plan, run = stored.restore(stored.plan)
    job = Job(root, stored_plan, callbacks=Callbacks([Console(root)]))
    write_json(root.plan_file, stored_plan.to_json())
    outputs.export(job, winner := run.winner(job))
    outputs.report(job, winner, None, None, run.report(job))


def _has_scored(root: Root) -> bool:
    """Whether the root's summary is of a job that only evaluates, and has played its episodes."""
    with suppress(ValueError, LookupError):
        summary = json.loads(root.summary_file.read_bytes())
        return summary["exported"] is None and bool(summary["evaluation"]["episodes"])
    return False

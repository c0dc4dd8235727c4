import weakref

import pytest

from rl_entry.platform.code_snapshot import WithCode
from rl_entry.search.space import SearchSpace
from support.plans import DQN, planned


@pytest.mark.slow
def test_a_trial_leaves_nothing_behind_in_the_process_that_runs_the_next(monkeypatch):
    from rl_entry.runs.trial import TrainingTrial, TrialSetup

    job = planned(DQN | {"rl.search.trials": 3})
    setup = TrialSetup(job.root, SearchSpace(job.plan), job.task, job.placement, [], None)
    monkeypatch.setattr(
        WithCode, "unpack", lambda _: setup
    )  # which would hook this process's imports
    monkeypatch.setattr(TrainingTrial, "trial_name", "trial_0")
    actor, buffers = object.__new__(TrainingTrial), []
    actor.setup({}, WithCode.of(None))
    for _ in range(3):
        assert actor.step()["env_steps"] == 96
        buffers.append(weakref.ref(actor._trainer.state.replay["policy"]))
        actor.reset_config({})
    assert [buffer() for buffer in buffers] == [None] * 3

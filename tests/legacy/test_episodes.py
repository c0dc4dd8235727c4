import pytest

from support.jobs import TINY
from support.plans import DQN, notices, refusal, running

ROLLOUT, PERIOD = "rl.schedule.train_every_episodes", "rl.schedule.evaluate_every_episodes"
BASE = {key: value for key, value in TINY.items() if "train_every" not in key}


@pytest.mark.slow
def test_a_rollout_in_episodes_is_shared_among_the_copies():
    job = {ROLLOUT: 5, "rl.env.id": "toys:Counter", "rl.algorithm.num_envs_per_env_runner": 2}
    with running(job | {"rl.schedule.evaluate_every_env_steps": 50}, base=BASE) as run:
        due = []
        for _ in range(4):
            run.advance()
            run.finish_evaluation()
            due.append("evaluation_return_mean" in run.state.history[-1])
    assert "rounds up to 6 episodes" in notices(run.plan)
    assert (run.state.counters.episodes, run.state.counters.env_steps) == (24, 120)
    assert due == [False, True, False, True]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({ROLLOUT: 5, "training_freq_env_steps": 300}, "one period twice"),
        ({PERIOD: 5, "evaluation_freq_env_steps": 300}, "one period twice"),
        ({"rl.algorithm.name": DQN["rl.algorithm.name"], ROLLOUT: 5}, "counted in steps"),
    ],
)
def test_a_period_that_cannot_be_kept_is_refused(keys, cause):
    assert cause in refusal(keys)

import json

import pytest

from choices import MIXED, misses
from rl_entry import load_policy
from rl_entry.policy.loading import load_model
from rl_entry.policy.writing import write_model
from rl_entry.serving.bodies import JSON, answer
from support.plans import DQN, fitted, refusal, trained
from support.rollouts import env


@pytest.mark.slow
@pytest.mark.parametrize("fast", [True, False])
def test_each_part_of_a_mixed_action_is_learned_and_exported(fast, tmp_path):
    keys = {"rl.stop.env_steps": 6144, "rl.schedule.train_every_env_steps": 256}
    keys |= {"rl.algorithm.lr": 0.005, "rl.algorithm.minibatch_size": 128, "rl.fast_path": fast}
    run = trained(env("choices:Console") | keys | {"rl.evaluation.episodes": 0})
    write_model(run.state.selected(), run.task, run.plan, tmp_path)
    policy = load_policy(tmp_path)
    served = json.loads(answer(load_model(tmp_path), b'{"observations": [0, 1]}', JSON, JSON, None))
    for cue in (0, 1):
        assert MIXED.contains(policy(cue)) and MIXED.contains(policy.sample(cue)[0])
        assert max(misses(policy(cue), cue)) < 0.25
        assert misses(served["actions"][cue], cue) == pytest.approx(misses(policy(cue), cue))


def test_a_refusal_names_every_algorithm_that_fits():
    assert refusal(DQN | env("choices:Console"), step=fitted).endswith("use PPO")
    assert "use PPO or SAC" in refusal(DQN | env("Pendulum-v1"), step=fitted)

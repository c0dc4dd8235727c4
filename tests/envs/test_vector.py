import pytest

from support.plans import DQN, fitted, refusal, trained
from support.rollouts import batches, env, final_score, random_score, transitions

MODES = ["NextStep", "SameStep", "Disabled"]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [{}, DQN], ids=["PPO", "DQN"])
@pytest.mark.parametrize("mode", MODES)
def test_each_autoreset_mode_gives_true_steps_and_final_observations(mode, algorithm):
    assert transitions(batches(algorithm | env("choices:pool", mode=mode))["policy"]) == {
        (step, reward, step + 1 == length, step + 1)
        for reward, length, steps in [(1, 2, 2), (2, 3, 3), (3, 9, 4)]
        for step in range(steps)
    }


@pytest.mark.parametrize("kind", ["SyncVectorEnv", "AsyncVectorEnv"])
@pytest.mark.parametrize("mode", MODES)
def test_a_score_is_of_complete_episodes(mode, kind):
    score = random_score(env("choices:pool", mode=mode, kind=kind), 3)
    assert score.returns == pytest.approx([(2 + 6 + 12) / 3] * 3)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["observation", "info", "method"])
@pytest.mark.parametrize("mode", MODES)
def test_the_masks_of_its_copies_are_obeyed(mode, source):
    keys = env("choices:pool", mode=mode, source=source)
    run = trained(keys | {"rl.algorithm.max_num_env_runner_restarts": 0})
    assert run.task.spaces["policy"].mask.kind == source
    assert [episode.simulator_steps for episode in final_score(run, 2).episodes] == [3, 3]


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_the_mask_at_a_time_limit_reaches_the_learner(mode):
    for batch in batches(env("choices:pool", mode=mode, source="info"))["policy"]:
        is_cut = batch["observation"][..., 0] == 3
        assert is_cut.any() and (batch["mask"][is_cut].sum(axis=1) == 2).all()


@pytest.mark.slow
def test_gymnasiums_own_vectorised_cartpole_trains():
    run = trained(env("gymnasium:make_vec", id="CartPole-v1", num_envs=4))
    assert run.placement.copies == 4
    assert all(8 <= e.total <= e.simulator_steps for e in final_score(run, 3).episodes)


@pytest.mark.parametrize("setting", ["rl.env.max_episode_steps", "rl.env.action_repeat"])
def test_what_it_cannot_do_is_refused(setting):
    assert setting in refusal(env("choices:pool", mode="NextStep") | {setting: 2}, step=fitted)

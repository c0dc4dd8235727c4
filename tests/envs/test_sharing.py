"""Copies of an environment share a process only where they are seen to leave each other alone."""

import pytest

from support.plans import fitted, notices, planned, refusal, trained

WHOLE_EPISODES = {
    "rl.env.max_episode_steps": "None",
    "rl.algorithm.num_envs_per_env_runner": 2,
    "rl.evaluation.episodes": 0,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "length", "reason"),
    [
        ("InModule", 40, "it keeps state in simulators.WORLD"),
        ("InClass", 40, "it keeps state in simulators.InClass"),
        ("InLibrary", 40, "two copies in one process disturb each other"),
        ("HiddenInModule", 400, "it keeps state in simulators.WORLD"),
        ("OnlyOnce", 40, "SIGSEGV"),
        ("Unseeded", 40, "the same seed and actions do not give the same episode"),
    ],
)
def test_copies_that_may_disturb_each_other_train_apart(name, length, reason):
    keys = {"rl.env.id": f"simulators:{name}", "rl.stop.env_steps": 2 * length + 128}
    run = trained(WHOLE_EPISODES | keys)
    assert {episode.simulator_steps for episode in run.state.recent_episodes} == {length}
    assert run.placement.workers == 2 and reason in notices(run.plan)


@pytest.mark.parametrize(
    "env_id",
    ["CartPole-v1", "simulators:Clock", "simulators:GloballySeeded", "teams:Zoo"],
)
def test_copies_that_leave_each_other_alone_share_a_process(env_id):
    job = planned({"rl.env.id": env_id})
    assert (job.placement.copies, job.placement.workers) == (8, 1)


@pytest.mark.parametrize("name", ["InModule", "InLibrary", "HiddenInModule", "UnseededInLibrary"])
def test_agents_that_would_step_each_others_world_are_refused(name):
    keys = WHOLE_EPISODES | {"rl.env.id": f"simulators:{name}", "rl.agents.count": 2}
    assert "rl.agents.count plays its copies in one process" in refusal(keys, step=fitted)


@pytest.mark.parametrize("name", ["Unseeded", "Counting"])
def test_agents_with_noise_or_a_common_counter_are_not_refused(name):
    job = planned({"rl.env.id": f"simulators:{name}", "rl.agents.count": 2})
    assert "were not seen to disturb each other" in notices(job.plan)


@pytest.mark.parametrize(
    "keys",
    [
        {"rl.agents.count": 3},
        {
            "rl.env.id": "gymnasium:make_vec",
            "rl.env.config": '{"id": "CartPole-v1", "num_envs": 3}',
        },
    ],
)
def test_copies_that_live_together_must_fit_the_limit(keys):
    message = refusal(keys | {"rl.resources.simulators": 2}, step=planned)
    assert "simulators=2 is too few" in message and "3 copies at once" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [["rl.resources.env_runners=1"], ["repeats=2"], ["rl.search.trials=1"]], ids=str
)
def test_they_train_apart_in_every_kind_of_run(job, keys):
    space = 'rl.search.space={"algorithm.lr": {"low": 1e-4, "high": 1e-3}}'
    job.train(
        "rl.env.id=simulators:InModule",
        "rl.stop.env_steps=512",
        *keys,
        *[space] * ("trials" in keys[0]),
    )
    assert job.rows[-1]["episode_len_mean"] == job.summary["evaluation"]["return_mean"] == 40

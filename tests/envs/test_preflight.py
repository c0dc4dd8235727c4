import pytest

from support.plans import DQN, SAC, fitted, notices, refusal


def own(name, **config):
    return {"rl.env.id": name, **{f"rl.env.config.{key}": value for key, value in config.items()}}


@pytest.mark.parametrize(
    ("keys", "causes"),
    [
        (own("CartPol-v1"), ["CartPol-v1", "Did you mean CartPole-v1?"]),
        (own("nowhere:Env"), ["ModuleNotFoundError", "nowhere"]),
        (own("toys:Countr"), ["Did you mean Counter?"]),
        (own("toys:Counter", lenght=3), ["rl.env.config.lenght", "Did you mean length?"]),
        (own("toys:OldReset"), ["old gym API", "toys.py:"]),
        (own("toys:Faulty", fault="old"), ["old gym API", "toys.py:"]),
        (own("toys:Faulty", fault="bad_reward"), ["toys:Faulty", "reward NaN", "toys.py:"]),
        (own("toys:Faulty", fault="shape"), ["shape [2], not [1]", "toys.py:"]),
        (own("toys:Faulty", fault="raise"), ["the valve is stuck", "toys.py:", "in step"]),
        (
            own("toys:Faulty", fault="hang") | {"rl.algorithm.sample_timeout_s": 0.2},
            ["time.sleep(1000)"],
        ),
        (own("toys:Spaces", observation="masked"), ["action mask holds 2 values; it needs 3"]),
        (own("toys:Spaces", observation="text"), ["Text", "not supported"]),
        (SAC | own("toys:Spaces", action="discrete"), ["use PPO or DQN"]),
        (DQN | own("toys:Spaces", action="multidiscrete"), ["needs a Discrete action space"]),
        (SAC | own("toys:Spaces", action="unbounded"), ["needs a bounded Box"]),
        ({"rl.model.conv_filters": [[4, 3, 1]]}, ["[height, width]"]),
        ({"rl.env.observation_scale": [1, 2]}, ["needs one number or 4"]),
        ({"rl.agents.count": 2, "rl.agents.policies": {"0": "a"}}, ["gives agent 1 no policy"]),
    ],
)
def test_an_environment_that_cannot_train_is_refused(keys, causes):
    message = refusal(keys, step=fitted)
    assert all(cause in message for cause in causes), message


def test_an_import_error_points_at_the_users_line(tmp_path, monkeypatch):
    source = "from gym.wrappers.monitor import Monitor\nclass Env(Monitor): pass\n"
    (tmp_path / "needs_gym.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    message = refusal(own("needs_gym:Env"), step=fitted)
    assert "needs_gym.py:2" in message and "import gymnasium as gym" in message


def test_a_key_that_the_environment_never_reads_draws_a_notice():
    plan, _ = fitted(own("toys:TakesConfig", length=3, lenght=4))
    assert "rl.env.config.lenght may have no effect" in notices(plan)
    assert "rl.env.config.length" not in notices(plan)


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        ("separate", ["policy1", "policy2", "policy3"]),
        ("shared", ["shared"] * 3),
        ({0: "left", 1: "left", 2: "right"}, ["left", "left", "right"]),
    ],
)
def test_agents_are_mapped_to_policies(policies, expected):
    _, task = fitted({"rl.agents.count": 3, "rl.agents.policies": policies})
    assert list(task.policy_of.values()) == expected

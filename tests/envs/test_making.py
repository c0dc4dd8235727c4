"""How a copy of the environment is made, and that each one is closed."""

import json

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec

from making import Blocked, BoundToItsThread, Tracked
from rl_entry.core.errors import JobFailure
from rl_entry.envs.closing import close_envs
from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import EnvironmentOwner
from rl_entry.envs.recipe import Recipe
from support.plans import fitted, refusal
from support.rollouts import env, random_score

SKIP = {"gymnasium.wrappers:MaxAndSkipObservation": {"skip": 4}}


@pytest.mark.parametrize(("limit", "decisions"), [(None, 50), (40, 10)])
def test_the_time_limit_lies_beneath_the_wrappers(limit, decisions):
    keys = env("Pendulum-v1") | {"rl.env.wrappers": json.dumps([SKIP])}
    score = random_score(keys | {"rl.env.max_episode_steps": limit})
    assert [episode.simulator_steps for episode in score.episodes] == [decisions] * 2


def test_the_time_limit_lies_beneath_a_registrations_wrappers():
    skip = gym.wrappers.MaxAndSkipObservation.wrapper_spec(skip=4)
    entry_point = gym.spec("Pendulum-v1").entry_point
    spec = EnvSpec("Skips-v0", entry_point, max_episode_steps=8, additional_wrappers=(skip,))
    made = Recipe("Skips-v0", spec=spec).make(Position()).env
    made.reset()
    assert [made.step([0.0])[3] for _ in range(2)] == [False, True]


def test_a_wrapper_sees_the_spec_that_gymnasium_would_give():
    made = Recipe("Pendulum-v1", {"g": 5.0}, wrappers=[SKIP]).make(Position()).env
    theirs = gym.make("Pendulum-v1", g=5.0).spec
    for name in ("id", "max_episode_steps", "kwargs"):
        assert getattr(made.env.spec, name) == getattr(theirs, name)
    own_class = Recipe("toys:Counter", max_episode_steps=3, wrappers=[SKIP]).make(Position()).env
    assert (own_class.spec.id, own_class.spec.max_episode_steps) == ("Counter", 3)


@pytest.mark.parametrize(
    ("recipe", "mode"),
    [
        (Recipe("making:Keywords"), "rgb_array"),
        (Recipe("gymnasium:make", {"id": "CartPole-v1"}), "rgb_array"),
        (Recipe("making:passes_keywords_on"), None),
    ],
)
def test_render_mode_goes_through_keywords_where_they_take_it(recipe, mode):
    assert recipe.make(Position(), render=True).env.render_mode == mode
    assert recipe.make(Position()).env.render_mode is None


@pytest.mark.parametrize("name", ["SuperSuitVector", "BaselinesVector"])
def test_another_librarys_vector_environment_is_refused_with_the_way_out(name):
    assert "Return the PettingZoo or Gymnasium" in refusal(env(f"making:{name}"), step=fitted)


@pytest.mark.parametrize(
    ("recipe", "copies"),
    [
        (Recipe("making:Tracked", wrappers=["choices:doubled", "making:failing"]), 1),
        (Recipe("making:Tracked", wrappers=["making:missing"]), 1),
        (Recipe("making:Tracked", {"most": 2}, agent_count=3), 2),
    ],
)
def test_what_was_made_before_a_failure_is_closed(recipe, copies, monkeypatch):
    monkeypatch.setattr(Tracked, "made", [])
    owner = EnvironmentOwner()
    with pytest.raises(JobFailure):
        owner.start(recipe, 1, Position())
    owner.close()
    assert [copy.closings for copy in Tracked.made] == [1] * copies


@pytest.mark.parametrize("kind", [Blocked, BoundToItsThread])
def test_a_close_that_blocks_does_not_keep_the_others_open(kind, capsys):
    second = kind()
    first = Blocked(second)
    close_envs([first, second])
    assert first.was_released and second.was_released and not capsys.readouterr().out

"""Environments are taken as people write them, with one agent or several."""

import pytest

from styles import FORMS
from support.plans import DQN
from support.rollouts import batches, env, random_score, transitions


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("name", "total"), [("Loose", 6), ("LooseTeam", 12)])
def test_numbers_come_in_any_form(name, total, form, discrete):
    assert random_score(env(f"styles:{name}", form=form, discrete=discrete)).returns == [total] * 2


@pytest.mark.parametrize(
    ("keys", "total"),
    [
        (env("styles:NoDefaults"), 6),
        (env("styles:ReadsContext"), 6),
        (env("styles:Annotated", form="list"), 6),
        (env("styles:MultiAgentEnv"), 6),
        (env("styles:Plain"), 6),
        (env("styles:OwnSpace"), 6),
        (env("guides:AsksForContext"), 6),
        (env("guides:OneSpaceForAll"), 12),
        (env("guides:Copied", num_agents=3), 18),
        (env("guides:adapted"), 6),
        (env("guides:loose_env", form="list"), 6),
        (env("guides:InTurns"), 9),
        (env("teams:Turns"), 9),
        (env("styles:Shifts", twist="no flags"), 8),
    ],
    ids=lambda value: value["rl.env.id"] if isinstance(value, dict) else "",
)
def test_the_usual_skeletons_are_played_to_their_end(keys, total):
    import guides  # noqa: F401 (once, and not in each fork)

    assert random_score(keys).returns == [total] * 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Loose", "LooseTeam"])
def test_an_action_changed_in_place_is_held_and_learned_as_it_was_chosen(name):
    for own in batches(env(f"styles:{name}") | {"rl.env.action_repeat": 2}).values():
        assert transitions(own) == {(0, 4, False, 2), (2, 2, True, 3)}
        assert all(abs(batch["action"]).max() < 10 for batch in own)


@pytest.mark.slow
def test_a_finished_agent_is_still_paid():
    keys = env("styles:Shifts", twist="paid later")
    assert random_score(keys).episodes[0].returns == {"day": 12, "night": 6}
    assert transitions(batches(keys)["day"][1:]) == {(0, 1, False, 1), (1, 11, True, 2)}


@pytest.mark.slow
def test_an_agent_that_comes_back_starts_anew():
    keys = env("styles:Shifts", twist="comes back")
    assert random_score(keys).episodes[0].returns == {"day": 4, "night": 6}
    lives = {(0, 1, False, 1), (1, 1, True, 2), (4, 1, False, 5), (5, 1, True, 6)}
    assert transitions(batches(keys)["day"]) == lives


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [{}, DQN], ids=["PPO", "DQN"])
@pytest.mark.parametrize(
    "keys",
    [env("toys:Counter"), env("toys:Counter") | {"rl.agents.count": 2}, env("styles:Shifts")],
    ids=["one agent", "copies", "team"],
)
def test_a_time_limit_is_a_truncation_with_its_last_observation(keys, algorithm):
    for policy, own in batches(algorithm | keys | {"rl.env.max_episode_steps": 3}).items():
        rest = {(1, 1, True, 2)} if policy == "day" else {(1, 1, False, 2), (2, 1, False, 3)}
        assert transitions(own) == {(0, 1, False, 1), *rest}


@pytest.mark.slow
def test_a_time_limit_is_a_truncation_for_agents_that_take_turns():
    for own in batches(env("teams:Turns") | {"rl.env.max_episode_steps": 4}).values():
        assert all(batch["is_step"].any() and not batch["terminated"].any() for batch in own)

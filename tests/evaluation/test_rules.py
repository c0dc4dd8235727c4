"""What a user's rule sees, and what it may answer."""

import pytest

from rl_entry.evaluation.rules import RuleFailure
from support.plans import fitted, notices, refusal
from support.rollouts import env, played

SHOP = env("judged:Shop")
RESCALED = {"gymnasium.wrappers:RescaleAction": {"min_action": -1.0, "max_action": 1.0}}
TWO_DAYS = {"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 2}}
VECTOR_RESCALED = {
    "gymnasium.wrappers.vector:RescaleAction": {"min_action": -1.0, "max_action": 1.0}
}


def returns(keys, rule, *wrappers):
    plan, task = fitted(keys | {"rl.env.wrappers": list(wrappers)})
    return played(plan, task, f"judged:{rule}", 2).returns


@pytest.mark.parametrize(
    ("keys", "rule", "wrappers", "expected"),
    [
        (SHOP, "one_more", ["judged:Disguise"], -5),
        (SHOP, "one_more", [RESCALED], -5),
        (SHOP, "one_more", ["judged:Twice"], -5),  # it decides at each of the inner steps
        (SHOP, "one_more", [RESCALED, TWO_DAYS], -2),  # its episodes end as the model's do
        (SHOP, "from_env", [RESCALED], 0),
        (SHOP, "looks_ahead", [RESCALED], 0),
        (SHOP, "ErrsOnce", [], -1),
        (SHOP | {"rl.agents.count": 2}, "ErrsOnce", ["judged:Disguise"], -2),
        (SHOP, "scaled", [RESCALED], 0),
        (
            env("judged:shops") | {"rl.env.max_episode_steps": None},
            "one_more",
            [VECTOR_RESCALED],
            -5,
        ),
        (env("judged:Crew", wage=0, bonus=1), "as_shown", ["judged:Contrary"], 12),
    ],
)
def test_a_rule_plays_the_environment_that_it_was_written_for(keys, rule, wrappers, expected):
    assert returns(keys, rule, *wrappers) == pytest.approx([expected] * 2, abs=1e-3)


def test_a_rule_is_clipped_to_the_bounds_as_the_model_is():
    plan, task = fitted(SHOP | {"rl.evaluation.baselines.greedy": "judged:too_much"})
    assert "rl.evaluation.baselines.greedy are clipped" in notices(plan)
    assert played(plan, task, "judged:too_much", 2).returns == returns(SHOP, "full")


@pytest.mark.parametrize("wrappers", [[], ["gymnasium.wrappers:FlattenObservation"]])
def test_a_rule_is_held_to_the_mask(wrappers):
    assert returns(env("judged:Doors"), "door_1", *wrappers) == [2, 2]
    with pytest.raises(RuleFailure, match="the action mask forbids"):
        returns(env("judged:Doors"), "door_0", *wrappers)


def test_plan_tries_every_rule():
    rules = {"a": "judged:door_3", "b": "judged:in_words", "c": "bets:raises", "d": "judged:door_1"}
    keys = {f"rl.evaluation.baselines.{name}": rule for name, rule in rules.items()}
    said = refusal(env("judged:Doors") | keys, step=fitted)
    assert said.startswith("3 problems")
    assert (
        "answered 3, which is not in the action space: action takes whole numbers from 0 to 2"
        in said
    )
    assert "answered 'sixty'" in said and "baselines.c: bets:raises raised ValueError" in said

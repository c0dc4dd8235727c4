"""What a job may say under `constraints`, and what `plan` tells it."""

import pytest

from rl_entry.config.constraints import constraints_of
from rl_entry.config.preset_writing import as_preset
from rl_entry.search.space import inspect_search
from rl_entry.training.resume import continued
from support.plans import planned, refusal, resolved

WEAR = {"rl.env.id": "limits:Throttle", "rl.env.info_metrics.wear": "sum"}
BOUND = WEAR | {"rl.constraints.wear.at_most": 2}


def bounds(plan):
    return list(map(str, constraints_of(plan.settings)))


@pytest.mark.parametrize("key", ["fill", "stock.fill", "a.at_most", "api_token", "1.5"])
def test_every_spelling_means_the_same_and_survives_a_written_preset(tmp_path, key):
    followed = {f"rl.env.info_metrics.{key}": "last"}
    for given in (
        {f"rl.constraints.{key}.at_least": "0.9"},
        {f"rl.constraints.{key}": '{"at_least": 0.9}'},
        {"rl.constraints": f'{{"{key}": {{"at_least": 0.9}}}}'},
    ):
        plan = resolved(followed | given)
        assert bounds(plan) == [f"{key} at least 0.9"]
        assert plan.to_json()["settings"][f"constraints.{key}.at_least"]["value"] == 0.9
    (tmp_path / "written.yaml").write_text(as_preset(plan))
    assert bounds(resolved({"preset": "written"}, code=tmp_path)) == bounds(plan)
    for lifting in (f"rl.constraints.{key}.at_least", "rl.constraints"):
        assert bounds(resolved({"preset": "written", lifting: "None"}, code=tmp_path)) == []


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rl.constraints.waer.at_most": 2}, "not one of rl.env.info_metrics. Did you mean wear?"),
        ({"rl.constraints.wear": 2}, "rl.constraints.KEY.at_least or .at_most"),
        ({"rl.constraints.wear.atmost": 2}, "Did you mean at_most?"),
        ({"rl.constraints.wear.at_most": "95%"}, "must be a number"),
        ({"rl.constraints.wear.at_most": "inf"}, "must be a finite number"),
        ({"rl.constraints.fill rate.at_most": 2}, "must be named with up to 64 letters"),
        ({"rl.constraints.wear.at_most": 1, "rl.constraints.wear.at_least": 2}, "cannot both be"),
    ],
)
def test_faulty_constraints_are_refused(given, message):
    assert message in refusal(WEAR | given)


def test_a_bound_cannot_be_searched():
    space = {"rl.search.trials": 2, "rl.search.space.constraints.wear.at_most": "[1, 2]"}
    assert "same for all trials" in refusal(resolved(WEAR | space), [], step=inspect_search)


def test_a_restart_keeps_the_bound_and_what_its_figure_means(tmp_path):
    stored = resolved(BOUND | {"seed": 1})
    for change in ({"rl.constraints.wear.at_most": 3}, {"rl.env.info_metrics.wear": "max"}):
        plan = resolved(BOUND | {"seed": 1} | change)
        assert "the job differs" in refusal(plan, stored, tmp_path, step=continued)


def test_plan_refuses_a_figure_that_never_shows():
    message = refusal(BOUND | {"rl.env.config.key": "tear"}, step=planned, base={})
    assert "rl.constraints.wear.at_most=2" in message
    assert "no step gave info['wear']" in message


def test_a_figure_that_shows_only_at_the_end_is_waited_for_and_scored_on_enough_episodes():
    job = planned(BOUND | {"rl.env.config.only_at_the_end": True}, base={})
    assert job.plan.settings.evaluation.final_episodes == 200
    assert [constraint.episodes for constraint in job.task.recipe.constraints] == [200]
    given = planned(BOUND | {"rl.evaluation.final_episodes": 7}, base={})
    assert given.plan.settings.evaluation.final_episodes == 7

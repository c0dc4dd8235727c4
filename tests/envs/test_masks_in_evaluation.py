"""Which mask a finished model obeys. Strict doors raise if a locked one is chosen."""

import pytest

from rl_entry import starting
from rl_entry.core.errors import BadInput
from support.jobs import ENVIRONMENTS
from support.rollouts import env, words

pytestmark = pytest.mark.slow

STRICT = "rl.env.config.fault=strict"


@pytest.fixture(autouse=True)
def _beside_the_environments(monkeypatch):
    monkeypatch.chdir(ENVIRONMENTS)


def scored(job, *changes):
    """The masks that the model played by, and its returns."""
    keys = {"seed": 0, "rl.evaluation.final_episodes": 4}
    final = starting.evaluate(job.model, keys, changes).final
    masks = {str(spaces.mask) for spaces in final.setup.task.spaces.values() if spaces.mask}
    assert len(final.model.returns) == 4
    assert not final.to_json()["evaluation"].get("episodes_crashed")
    return masks, list(final.model.returns)


@pytest.mark.parametrize(
    ("name", "config"), [("Doors", {}), ("Doors", {"multi": True}), ("DoorTeam", {})]
)
def test_a_mask_that_an_argument_switches_on_is_obeyed(job, name, config):
    job.train(*words(env(f"choices:{name}", source="hidden", fault="forgiving", **config)))
    assert scored(job)[0] == set()
    if not config:  # by default the doors have a mask, and are strict
        assert scored(job, "rl.env.config=null")[0] == {'info["action_mask"]'}
    masks, returns = scored(job, "rl.env.config.source=info", STRICT)
    assert masks == {'info["action_mask"]'}
    assert scored(job, "rl.env.action_mask=hidden", STRICT) == ({'info["hidden"]'}, returns)
    assert scored(job, "rl.env.config.source=info", "rl.env.action_mask=none") == scored(job)


def test_a_mask_that_the_job_turned_off_stays_off_until_it_is_asked_for(job):
    job.train(*words(env("choices:Doors", fault="forgiving")), "rl.env.action_mask=none")
    assert scored(job, "rl.env.config.after=2") == scored(job)
    assert scored(job, "rl.env.action_mask=auto", STRICT)[0] == {'info["action_mask"]'}

    (job.model / "checkpoint" / "state.json").write_text("{")
    with pytest.raises(BadInput, match="say whether to obey a mask"):
        scored(job, "rl.env.config.after=2")


def test_a_model_with_a_mask_follows_it_to_another_place_and_needs_it(job):
    job.train(*words(env("choices:Doors")))
    _, returns = scored(job)
    assert scored(job, "rl.env.config.source=method", STRICT) == ({"action_masks()"}, returns)
    with pytest.raises(BadInput, match="action_mask=none: the model was trained with a mask"):
        scored(job, "rl.env.action_mask=none")
    with pytest.raises(BadInput, match="the environment gives none"):
        scored(job, "rl.env.config.source=hidden", "rl.env.config.fault=forgiving")


def test_a_mask_in_the_observation_cannot_be_swapped_for_another(job):
    job.train(*words(env("choices:Doors", source="observation")))
    assert scored(job, "rl.env.action_mask=action_mask") == scored(job)
    job.write(
        "code/both.py",
        "import choices\n"
        "class Doors(choices.Doors):\n"
        "    def _seen(self):\n"
        "        return super()._seen()[0], {'also': self.mask}\n",
    )
    with pytest.raises(BadInput, match="the model takes its mask from observation"):
        scored(job, "rl.env.id=both:Doors", "rl.env.action_mask=also")


def test_the_models_arguments_are_kept_unless_they_are_set_to_null(job):
    job.train(*words(env("choices:Doors", source="method")))
    assert scored(job, "rl.env.config=null")[0] == {'info["action_mask"]'}
    for mapping in ("{}", '{"after": 2}'):
        assert scored(job, f"rl.env.config={mapping}")[0] == {"action_masks()"}


def test_compare_goes_by_the_scenario_that_it_scored_on(job, new_job):
    job.train(*words(env("choices:Doors", source="hidden", fault="forgiving")))
    (masked := new_job({})).train(*words(env("choices:Doors")))
    keys = {"rl.env.config.source": "info"}
    assert starting.compare([job.root, masked.root], 4, keys).scenario_differences == [
        "env.config.fault"
    ]
    comparison = starting.compare([job.root, masked.root], 4, keys | {"rl.env.config.fault": "no"})
    assert not comparison.scenario_differences and "env.config.fault" in comparison.differences

import optuna
import pytest

from rl_entry.search.records import Record
from rl_entry.search.space import SearchSpace, inspect_search
from support.plans import notices, refusal, resolved

S = "rl.search.space."
UNIT = {"low": 0.5, "high": 1}


def inspected(keys):
    return inspect_search(resolved({"rl.search.trials": 4} | keys), ["policy"])


def samples(keys, count=30):
    space, study = (
        SearchSpace(inspected(keys)),
        optuna.create_study(sampler=optuna.samplers.RandomSampler(0)),
    )
    return space, [space.sample(study.ask()) for _ in range(count)]


@pytest.mark.parametrize("preset", ["mountaincarcontinuous-clippedppo", "multiagent-cartpole"])
def test_the_main_presets_ship_a_space_whose_samples_all_resolve(preset):
    space, drawn = samples({"preset": preset}, 8)
    assert len({space.plan_for(sampled).settings.algorithm.lr for sampled in drawn}) == 8


def test_ranges_choices_and_conditions():
    _, drawn = samples(
        {
            S + "training_learning_rate": '{"low": 1e-4, "high": 1e-2, "log": true}',
            S + "training_epochs": {
                "low": 2.0,
                "high": 8,
                "step": 2,
                "when": {"model.fcnet_activation": "relu"},
            },
            S + "discount": {"low": 0, "high": 1},
            S + "model.fcnet_activation": {"choices": ["relu", "tanh"]},
            S + "model.fcnet_hiddens": {"choices": [[8], [8, 8]]},
        }
    )
    assert {s.get("training_epochs") for s in drawn} == {None, 2, 4, 6, 8}
    assert all(("training_epochs" in s) == (s["model.fcnet_activation"] == "relu") for s in drawn)
    assert 8 < sum(s["training_learning_rate"] < 1e-3 for s in drawn) < 22
    assert all(0 < s["discount"] < 1 and s["model.fcnet_hiddens"] in ([8], [8, 8]) for s in drawn)
    assert not any("algorithm.lr" in s for s in drawn)


def test_links_follow_a_sampled_value():
    space, (sampled,) = samples({S + "training_freq_env_steps": {"choices": [640]}}, 1)
    assert space.plan_for(sampled).settings.schedule.evaluate_every_env_steps == 640


def test_a_job_may_fix_a_dimension_of_the_presets_space():
    space, drawn = samples({"training_epochs": 3}, 1)
    assert "algorithm.num_epochs" not in drawn[0] and "algorithm.lr" in drawn[0]
    assert "training_epochs=3 is fixed" in notices(space.plan)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({S + "discont": UNIT}, "Did you mean discount?"),
        ({S + "algorithm.gama": UNIT}, "Did you mean rl.algorithm.gamma?"),
        ({S + "algorithm.tau": UNIT}, "this job runs PPO"),
        ({S + "discount": {"low": 0.5, "high": 2}}, "less than or equal to 1"),
        ({S + "discount": {"low": 0.9, "high": 0.5}}, "is above high"),
        ({S + "discount": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({S + "discount": {"low": 0, "hihg": 1}}, "Did you mean high?"),
        ({S + "discount": {"choices": []}}, "at least one"),
        ({S + "discount": 0.5}, "must be"),
        ({S + "discount": UNIT | {"when": {"model.fcnet_activation": "relu"}}}, "is never relu"),
        (
            {
                S + "discount": UNIT | {"when": {"gae_lambda": 1}},
                S + "gae_lambda": UNIT | {"when": {"discount": 1}},
            },
            "cycle",
        ),
        ({S + "discount": UNIT, "rl.algorithm.gamma": 0.9}, "both searched and fixed"),
        ({S + "discount": UNIT, S + "algorithm.gamma": UNIT}, "the same setting"),
        ({S + "resources.gpus": {"choices": [0]}}, "cannot be searched"),
        ({"rl.search.metric": "return_men"}, "Did you mean return_mean?"),
        ({"evaluation_episodes": 0}, "needs evaluation"),
        ({"rl.search.define": "searches:misspelt"}, "Did you mean discount?"),
        ({"rl.search.define": "searches:absent"}, "has no function absent"),
        (
            {"rl.search.objective": "searches:level", S + "x": UNIT},
            "must name what the objective reports",
        ),
    ],
)
def test_a_bad_space_or_metric_is_refused(keys, cause):
    assert cause in refusal(keys, step=inspected)


@pytest.mark.slow
def test_asha_knows_the_trials_from_before_a_restart_and_has_no_limit_of_its_own():
    from rl_entry.search.tuning import Scheduler

    class Trial:
        trial_id = "new"

    keys = {"rl.search.objective": "searches:level", "rl.search.metric": "score", S + "x": UNIT}
    settings = inspected(keys).settings
    for earlier, decision in (([], "CONTINUE"), ([Record(0, {}, curve={1: 9.0})], "STOP")):
        scheduler = Scheduler(settings, settings.algorithm.num_envs_per_env_runner, earlier)
        scheduler.on_trial_add(None, Trial)
        assert (
            scheduler.on_trial_result(None, Trial, {"training_iteration": 1, "score": 1})
            == decision
        )
        assert (
            scheduler.on_trial_result(None, Trial, {"training_iteration": 500, "score": 1})
            == "CONTINUE"
        )


def test_a_preset_with_no_space_has_nothing_to_search(tmp_path):
    (tmp_path / "bare.yaml").write_text("env: {id: CartPole-v1}\nstop: {env_steps: 9999}")
    assert "nothing to search" in refusal({"preset": str(tmp_path / "bare.yaml")}, step=inspected)

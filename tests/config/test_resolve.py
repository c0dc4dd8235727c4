import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rl_entry import Launcher
from rl_entry.config.cadence import rounding_notices
from rl_entry.config.names import ALIASES
from support.plans import notices, refusal, resolved

ROLLOUT, SYNC, PERIOD = (
    f"schedule.{name}_env_steps" for name in ("train_every", "target_sync", "evaluate_every")
)
VALID = {
    "improve_steps": st.integers(1, 10**9),
    "evaluation_freq_env_steps": st.integers(1, 10**6),
    "evaluation_episodes": st.integers(0, 99),
    "discount": st.floats(0, 1),
    "gae_lambda": st.floats(0, 1),
    "training_freq_env_steps": st.integers(512, 10**6),
    "training_learning_rate": st.floats(1e-9, 1),
    "training_batch_size": st.integers(1, 512),
    "training_epochs": st.integers(1, 99),
}


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.fixed_dictionaries({}, optional=VALID), st.randoms())
def test_aliases_paths_and_order_make_no_difference(values, random):
    by_alias = resolved({"seed": 0} | {key: str(value) for key, value in values.items()})
    pairs = [(f"rl.{ALIASES[key]}", value) for key, value in values.items()]
    random.shuffle(pairs)
    assert resolved(dict(pairs) | {"seed": 0}).values == by_alias.values
    for key, value in values.items():
        assert by_alias.to_json()["settings"][ALIASES[key]] == {
            "value": value,
            "source": "hyperparameter",
            "from": key,
        }


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.sampled_from(list(VALID)), st.data())
def test_a_typo_is_refused_with_the_right_name(key, data):
    place = data.draw(st.integers(0, len(key) - 1))
    typo = key[:place] + key[place + 1 :]
    assert f"{typo}=1: no such hyperparameter. Did you mean {key}?" in refusal({typo: "1"})


def test_a_job_with_no_keys_is_the_default_preset_with_a_drawn_seed():
    plans = [resolved() for _ in range(3)]
    assert plans[0].preset == "mountaincarcontinuous-clippedppo"
    assert plans[0].notices == ()
    assert len({plan.settings.seed for plan in plans}) > 1


@pytest.mark.parametrize("algorithm", ["PPO", "dqn", "SAC"])
def test_a_job_that_names_an_environment_starts_from_the_generic_base(algorithm):
    plan = resolved({"rl.env.id": "Acrobot-v1", "rl.algorithm.name": algorithm})
    assert plan.preset == algorithm.lower()
    assert plan.settings.env.action_repeat == 1


def test_the_platforms_keys_are_left_alone():
    keys = {"sagemaker_anything": "{", "_tuning_objective_metric": "x", "seed": "1"}
    assert resolved(keys).values == resolved({"seed": "1"}).values


def test_a_hand_written_file_may_nest():
    plan = resolved({"rl.algorithm": {"gamma": 0.5}, "rl.env.config": {"a": {"b": [1]}}})
    assert (plan.settings.algorithm.gamma, plan.settings.env.config) == (0.5, {"a": {"b": [1]}})


def test_both_links_follow_the_rollout():
    settings = resolved({"training_freq_env_steps": "8192"}).to_json()["settings"]
    for path in (SYNC, PERIOD):
        assert settings[path] == {"value": 8192, "source": "link", "from": ROLLOUT}


def test_the_jobs_own_value_wins_over_a_link():
    plan = resolved({"training_freq_env_steps": "8192", "evaluation_freq_env_steps": "16384"})
    assert plan.values[PERIOD] == 16384
    assert "evaluation_freq_env_steps=16384 wins over the link" in notices(plan)


def test_the_dqn_base_scales_its_links():
    plan = resolved({"preset": "cartpole-dqn", "training_freq_env_steps": "40"})
    links = resolved({"preset": "cartpole-dqn"}).request.presets[0].links
    assert plan.values[SYNC] == 40 * links[SYNC]["times"] > 40
    assert plan.values[PERIOD] == 40 * links[PERIOD]["times"] > 40


def test_arguments_win_over_the_file():
    assert (
        resolved({"discount": "0.5"}, {"rl.algorithm.gamma": "0.7"}).values["algorithm.gamma"]
        == 0.7
    )


def test_two_names_for_one_setting_must_agree():
    assert resolved({"discount": "0.5", "rl.algorithm.gamma": 0.5}).values["algorithm.gamma"] == 0.5
    message = refusal({"discount": "0.5", "rl.algorithm.gamma": "0.7"})
    assert "discount=0.5 and rl.algorithm.gamma=0.7" in message


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"discount": "1.5"}, "discount=1.5: must be less than or equal to 1"),
        ({"discount": "nan"}, "discount=nan"),
        ({"rl.algorithm.gama": "1"}, "Did you mean rl.algorithm.gamma?"),
        ({"gamma": "1"}, "Did you mean rl.algorithm.gamma?"),
        (
            {"rl.algorithm.tau": "1"},
            "a setting of DQN, SAC, TQC, CQL and IQL, and this job runs PPO",
        ),
        ({"rl.algorithm.name": "PP0"}, "Did you mean PPO?"),
        ({"training_batch_size": "9999"}, "training_batch_size=9999 is above the rollout"),
        ({"improve_steps": "None", "rl.stop.return_mean": "90"}, "no bound"),
        ({"rl.model.use_lstm": "true", "preset": "cartpole-dqn"}, "Set rl.env.frame_stack instead"),
        ({"rl.stop": "5"}, "is a section"),
        ({"preset": "multiagent-cartpol"}, "Did you mean multiagent-cartpole?"),
        ({"preset": "ppo"}, "names no environment"),
        ({"bag_capacity": "5"}, "declare it under `aliases`"),
        ({"preset": "cartpole-dqn", "improve_steps": "10"}, "ends before learning starts"),
    ],
)
def test_bad_input_names_its_cause(keys, cause):
    assert cause in refusal(keys)


def test_all_problems_come_in_one_message_and_cannot_forge_a_line():
    message = refusal({"discount": "2", "gae_lamda": "1", "x\nmetrics: return_mean=9;": "1"})
    assert message.startswith("3 problems") and len(message.splitlines()) == 4


@pytest.mark.parametrize(
    ("keys", "notice"),
    [
        ({"preset": "cartpole-dqn", "gae_lambda": "0.9"}, "gae_lambda has no effect: DQN has no"),
        ({"rl.algorithm.kl_coeff": "0.5"}, "the KL term is off"),
        ({f"rl.{SYNC}": "7"}, "PPO renews its reference policy once a rollout"),
        ({"rl.search.max_concurrent": "2"}, "there is no search"),
    ],
)
def test_a_setting_with_no_effect_draws_a_notice(keys, notice):
    assert notice in notices(resolved(keys))


def test_another_algorithm_keeps_the_task_and_drops_the_tuning():
    plan = resolved({"preset": "cartpole-clippedppo", "rl.algorithm.name": "DQN"})
    assert plan.settings.env.id == "CartPole-v1"
    assert plan.values[ROLLOUT] == resolved({"preset": "dqn", "rl.env.id": "x"}).values[ROLLOUT]
    assert "dropped" in notices(plan) and "model.orthogonal_init" in notices(plan)


def test_rounding_gives_the_real_count():
    plan = resolved({"improve_steps": "100000", "training_freq_env_steps": "75000"})
    assert "improve_steps=100000 rounds up to 150016 env steps" in "\n".join(
        rounding_notices(plan, plan.settings.algorithm.num_envs_per_env_runner)
    )


class Own(Launcher):
    aliases = {"pull": "env.config.force", "note": None}
    links = {"algorithm.minibatch_size": {"from": ROLLOUT, "times": 0.25}, PERIOD: None}

    def default_preset_name(self):
        return "cartpole-clippedppo"

    def map_hyperparameter(self, name, value):
        if name == "width":
            self.apply_hyperparameter("model.fcnet_hiddens", [value, value])
        elif name == "broken":
            raise KeyError("oops")
        elif name != "swallowed":
            super().map_hyperparameter(name, value)


def test_a_launcher_adds_names_and_links():
    keys = {
        "pull": "3",
        "note": "x",
        "width": '"8"',
        "training_freq_env_steps": "64",
        "swallowed": "1",
    }
    plan = resolved(keys, launcher=Own)
    assert plan.preset == "cartpole-clippedppo"
    assert plan.settings.env.config == {"force": 3}
    assert (plan.values["model.fcnet_hiddens"], plan.entries["model.fcnet_hiddens"].origin) == (
        [8, 8],
        "width",
    )
    assert plan.values["algorithm.minibatch_size"] == 16
    assert plan.entries[PERIOD].source == "preset"
    assert "swallowed was taken by the launcher" in notices(plan)


def test_a_launchers_error_points_at_its_line():
    message = refusal({"broken": "1", "discount": "7"}, launcher=Own)
    assert "KeyError" in message and "test_resolve.py:" in message and "discount=7" in message


def test_cycles_of_links_and_aliases_are_refused():
    class Circular(Launcher):
        aliases = {"a": "b", "b": "a"}
        links = {ROLLOUT: PERIOD}

    message = refusal({"a": "1"}, launcher=Circular)
    assert "aliases form a cycle" in message and "links form a cycle" in message

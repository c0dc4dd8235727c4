"""Whole jobs that learn from a log."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces as gym

from rl_entry import evaluate, load_policy
from rl_entry.spaces.from_gymnasium import describe
from support.log_models import linear_model
from support.logs import (
    OFFER_COLUMNS,
    OFFERS,
    SALES,
    SEGMENTS,
    WALK_COLUMNS,
    offers,
    walked,
    walks,
    written,
)
from support.plans import LOG_PRESETS, network_of, notices, planned, refusal, running

pytestmark = pytest.mark.slow
BRIEF = {"rl.stop.env_steps": 40_960}


@pytest.fixture
def offer_keys(tmp_path):
    return OFFER_COLUMNS | {"rl.data.path": written(tmp_path / "offers.csv", offers())}


@pytest.fixture
def walk_keys(tmp_path):
    def keys(**options):
        file = tmp_path / f"walks-{len(options)}.csv"
        return WALK_COLUMNS | {"rl.data.path": written(file, walks(**options))}

    return keys


def printed(job, *arguments, status=0):
    process = job.command(*arguments).wait()
    assert process.status == status, process.output
    return process.output if status else json.loads(process.output[process.output.index("{\n") :])


def test_from_a_table_to_a_model_that_is_evaluated_and_compared(new_job, tmp_path):
    job = new_job(OFFER_COLUMNS)
    job.train("--input", f"data={written(tmp_path / 'offers.csv', offers())}")
    summary, best = job.summary, SALES.max(axis=1).mean()
    assert job.setting("algorithm.name") == "Bandit"
    chosen = load_policy(job.model)([{"segment": str(name), "age": 40} for name in SEGMENTS])
    assert list(chosen) == list(OFFERS[SALES.argmax(axis=1)])
    low, high = summary["evaluation"]["return_interval"]
    assert low < best < high and 200 < summary["evaluation"]["effective_rows"] < 330
    assert summary["baselines"]["logged"]["return_mean"] == pytest.approx(SALES.mean(), abs=0.05)
    headline = "Estimated to be better than the logging policy and the best constant action"
    assert summary["verdict"].startswith(headline)
    assert headline in (job.data / "report.html").read_text()

    again = printed(job, "evaluate", job.model, "--json")
    assert again["return_mean"] == pytest.approx(summary["evaluation"]["return_mean"], abs=1e-5)
    newer = written(tmp_path / "newer.csv", offers(seed=1))
    estimate = printed(job, "evaluate", job.model, "--data", newer, "--json")
    assert estimate["estimate"]["rows"] == 4000
    assert estimate["return_interval"][0] < best < estimate["return_interval"][1]
    part = written(tmp_path / "part.csv", {name: x[:2000] for name, x in offers().items()})
    assert "the model has seen" in printed(job, "evaluate", job.model, "--data", part, status=2)

    clone = new_job(OFFER_COLUMNS | BRIEF | {"rl.algorithm.name": "BC"})
    clone.train(f"rl.data.path={tmp_path / 'offers.csv'}")
    compared = printed(job, "compare", job.root, clone.root, "--json")
    assert compared["jobs"][1]["against_best"] == "worse"
    assert compared["jobs"][0]["return_interval"] == [low, high]


@pytest.mark.parametrize(
    ("name", "options"), [("CQL", {"rightwards": 0.25}), ("IQL", {"is_continuous": True})]
)
def test_it_learns_to_look_ahead_from_random_walks(new_job, walk_keys, name, options):
    job = new_job(walk_keys(**options) | {"rl.stop.env_steps": 204_800})
    assert "without the fast path" not in job.train()
    assert job.setting("algorithm.name") == name
    truth, estimate = walked(load_policy(job.model)), job.summary["evaluation"]
    assert truth > (12 if name == "CQL" else 6), (
        "the logger earns 0 at best, and a greedy policy -12"
    )
    low, high = estimate["return_interval"] or (-np.inf, np.inf)
    assert low < truth < high
    assert (estimate["return_interval"] is None) == job.summary["verdict"].startswith("The log can")


def test_a_deterministic_logger_earns_no_claim(new_job, tmp_path):
    columns = offers()
    columns |= {"offer": np.where(columns["age"] > 50, "gift", "none"), "chance": np.ones(4000)}
    job = new_job(OFFER_COLUMNS | BRIEF | {"rl.data.path": written(tmp_path / "log.csv", columns)})
    output = job.train()
    assert job.summary["verdict"].startswith("The log cannot tell")
    assert "better" not in job.summary["verdict"] and "model scores" not in output
    assert job.summary["baselines"]["logged"]["model_is"] is None


def test_a_stopped_job_exports_and_continues_but_not_on_another_log(new_job, offer_keys, tmp_path):
    job = new_job(
        offer_keys | {"rl.stop.env_steps": 10**9, "rl.schedule.iteration_env_steps": 2048}
    )
    process = job.start().wait_for("iteration=3;")
    process.send(signal.SIGTERM)
    process.wait()
    stopped_at = job.summary["env_steps"]
    assert job.summary["status"] == "interrupted"
    assert load_policy(job.model)({"segment": "new", "age": 30}) in OFFERS
    other = written(tmp_path / "other.csv", offers(seed=1))
    assert "the log is not the checkpoint's" in job.refused(f"rl.data.path={other}")
    job.train(f"rl.stop.env_steps={stopped_at + 4096}")
    assert job.summary["resumed_from_env_steps"] == stopped_at
    assert job.summary["evaluation"]["effective_rows"] > 100


def test_seeds_are_chosen_on_the_selection_rows_and_all_estimated(new_job, offer_keys):
    job = new_job(offer_keys | BRIEF | {"repeats": 2, "callbacks": "listening:Listener"})
    job.write(
        "code/listening.py",
        "import rl_entry\nclass Listener(rl_entry.Callback):\n"
        "    def on_evaluation(self, event): print('heard', event.is_final, flush=True)",
    )
    assert job.train().count("heard True") == 1
    by_seed = {seed["seed"]: seed["return_mean"] for seed in job.summary["repeats"]}
    best = job.summary["over_repeats"]["best_seed"]
    assert by_seed[best] == job.summary["evaluation"]["return_mean"] and min(by_seed.values()) > 0.4
    assert (job.data / "report.html").exists()


def test_a_search_ranks_on_the_selection_rows_and_its_preset_trains(new_job, offer_keys):
    job = new_job(offer_keys | BRIEF | {"rl.search.trials": 2})
    job.train()
    search, score = job.summary["search"], job.summary["evaluation"]
    assert [trial["error"] for trial in search["trials"]] == [None, None]
    assert 0.4 < search["best"]["value"] != score["return_mean"] > 0.4
    assert new_job({"preset": str(job.data / "best-preset.yaml")}).plan()["notices"]


def test_with_a_simulator_that_judges_beside_the_logged_returns(job, new_job, tmp_path):
    job.train()
    file = tmp_path / "played.parquet"
    printed(job, "evaluate", job.model, "--record", file, "--explore", "--episodes", 100, "--json")
    learner = new_job({"rl.data.path": str(file), "rl.env.id": "CartPole-v1", "seed": 1})
    learner.train("rl.stop.env_steps=204800", "rl.env.max_episode_steps=100")
    summary = learner.summary
    assert "estimate" not in summary["evaluation"] and summary["evaluation"]["episodes"] == 20
    assert summary["baselines"]["logged"]["episodes"] == 100
    assert summary["baselines"]["logged"]["model_is"] == "better"
    assert (
        printed(job, "evaluate", job.model, "--data", file, "--json")["estimate"]["horizon"] <= 50
    )


def test_the_model_of_a_log_starts_a_job_on_a_simulator(new_job, tmp_path):
    seen = np.random.default_rng(0).normal(size=(4000, 4)) * [0.5, 0.5, 0.05, 0.5]
    columns = {f"x{n}": seen[:, n] for n in range(4)}
    columns |= {"action": (3 * seen[:, 2] + seen[:, 3] > 0).astype(int), "reward": np.ones(4000)}
    keys = {"rl.data.observation": "x0,x1,x2,x3", "rl.data.action": "action", "seed": 1}
    clone = new_job(keys | {"rl.data.reward": "reward", "rl.algorithm.name": "BC"})
    clone.train(f"rl.data.path={written(tmp_path / 'log.csv', columns)}")
    played = printed(clone, "evaluate", clone.model, "rl.env.id=CartPole-v1", "--json")
    job = new_job({"rl.env.id": "CartPole-v1", "seed": 1, "rl.stop.env_steps": 4096})
    job.train("--input", f"model={clone.root}")
    assert job.setting("algorithm.name") == "PPO"
    assert job.summary["evaluation"]["return_mean"] > 0.8 * played["return_mean"] > 200
    assert "continues" in job.train("rl.stop.env_steps=6144")
    elsewhere = new_job({"rl.env.id": "Acrobot-v1"})
    assert "has 4 values" in elsewhere.refused("--input", f"model={clone.root}")


def test_the_model_of_a_recording_with_a_discrete_observation_starts_a_job(new_job, tmp_path):
    spaces, file = describe(gym.Discrete(16), gym.Discrete(4)), tmp_path / "played.csv"
    player = linear_model(tmp_path / "player", spaces, [[0, 1, 1, 0]], "FrozenLake-v1")
    evaluate(player, {"seed": 0}, 30, record=file, explore=True)
    clone = new_job({"rl.data.path": str(file), "preset": "bc", "rl.stop.env_steps": 2048})
    clone.train()
    with pytest.raises(ValueError, match="whole numbers from"):
        load_policy(clone.model)({"observation": 1.5})
    job = new_job({"rl.env.id": "FrozenLake-v1", "seed": 1, "rl.stop.env_steps": 2048})
    assert "starts by copying it" in job.train("--input", f"model={clone.root}")


def test_the_model_of_a_log_goes_on_with_a_newer_log(new_job, offer_keys, tmp_path):
    first, second = new_job(offer_keys | BRIEF), new_job({"rl.stop.env_steps": 2048})
    first.train()
    newer = written(tmp_path / "newer.csv", offers(seed=1))
    second.train(
        "--input", f"model={first.root}", "--input", f"data={newer}", "rl.algorithm.lr=1e-9"
    )
    assert second.summary["baselines"]["logged"]["model_is"] == "better"

    inherited = printed(
        second, "evaluate", second.model, "--data", offer_keys["rl.data.path"], "--json"
    )
    assert inherited["estimate"]["rows"] == 800, "only those that the first job held out"
    window = written(tmp_path / "window.csv", {name: x[300:] for name, x in offers().items()})
    message = new_job({"rl.data.path": window, **OFFER_COLUMNS}).refused(
        "--input", f"model={second.root}"
    )
    assert "the model has seen" in message

    added = offers(1000, seed=2)
    export = {name: np.append(column, added[name]) for name, column in offers().items()}
    export = written(tmp_path / "export.csv", export)
    estimate = printed(second, "evaluate", second.model, "--data", export, "--json")
    assert estimate["estimate"]["rows"] == 1000
    third = new_job({"rl.data.path": export, "rl.stop.env_steps": 2048})
    assert "4,000 of the log's 5,000 rows" in third.train("--input", f"model={second.root}")
    rows = third.summary["evaluation"]["estimate"]["rows"]
    assert 170 < rows < 230, "a fifth of the new rows"
    third.train("rl.stop.env_steps=4096")
    assert third.summary["evaluation"]["estimate"]["rows"] == rows, "a restart knows them too"


def test_a_masked_action_is_neither_learned_nor_chosen(new_job, tmp_path):
    columns = offers()
    is_legal = np.random.default_rng(1).random((4000, 3)) < 0.5
    is_legal |= columns["offer"][:, None] == OFFERS
    columns["action_mask"] = [json.dumps(row) for row in is_legal.astype(int).tolist()]
    columns["chance"] = 1 / is_legal.sum(axis=1)
    job = new_job(OFFER_COLUMNS | {"rl.data.path": written(tmp_path / "log.csv", columns)})
    job.train()
    policy, customer = load_policy(job.model), {"segment": "new", "age": 40}
    assert policy(customer | {"action_mask": [1, 1, 1]}) == "coupon"
    assert policy(customer | {"action_mask": [0, 1, 1]}) == "gift"
    assert job.summary["baselines"]["logged"]["model_is"] == "better"


def weights(keys):
    with running(keys | {"rl.stop.env_steps": 6144, "rl.evaluation.episodes": 0}, base={}) as run:
        while not run.stop_reason:
            run.advance()
    return network_of(run.state.latest["policy"])


_CHANGES = {
    "bc": {"lr": 1e-4},
    "bandit": {"caution": 1, "minibatch_size": 100},
    "cql": {"caution": 0.1, "n_step": 3, "tau": 1, "gamma": 0.5},
    "iql": {"expectile": 0.9, "beta": 5, "n_step": 1, "tau": 1, "gamma": 0.5},
}


@pytest.mark.parametrize("preset", LOG_PRESETS)
def test_each_setting_acts_and_both_paths_learn_the_same(walk_keys, preset):
    keys = walk_keys(episodes=50, **{"is_continuous": True} if preset in ("bc", "iql") else {})
    keys |= {"preset": preset, "rl.model.fcnet_hiddens": [16], "rl.fast_path": False}
    usual = weights(keys)
    assert weights(keys | {"rl.fast_path": True}) == pytest.approx(usual, abs=2e-3)
    for name, value in _CHANGES[preset].items():
        assert not np.allclose(weights(keys | {f"rl.algorithm.{name}": value}), usual), name


def test_the_units_of_the_rewards_do_not_matter(tmp_path):
    columns, learned = walks(episodes=50, is_continuous=True), []
    for unit in (1, 1024):
        scaled = columns | {"earned": np.array(columns["earned"]) * unit}
        keys = {"rl.data.path": written(tmp_path / f"{unit}.csv", scaled), "rl.fast_path": False}
        learned.append(weights(WALK_COLUMNS | keys))
    assert learned[0] == pytest.approx(learned[1], abs=1e-4)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"rl.algorithm.name": "PPO"}, "cannot learn from a log"),
        ({"rl.algorithm.name": "IQL"}, "offer"),
        ({"rl.data.reward": "sale"}, "sale"),
        ({"rl.data.group": "segment"}, "it takes 10 groups"),
        ({"rl.data.path": "nowhere.csv"}, "does not exist"),
        ({"rl.env.frame_stack": 2}, "put the earlier values into columns"),
        ({"rl.stop.return_mean": 2}, "plays no episodes"),
        (
            {"rl.constraints.cost.at_most": 2, "rl.env.info_metrics.cost": "sum"},
            "needs a simulator",
        ),
        ({"rl.search.trials": 2, "rl.search.metric": "return_mean"}, "plays no episodes"),
        ({"rl.search.trials": 2, "rl.search.space.data.reward": ["sold", "age"]}, "all trials"),
    ],
)
def test_plan_refuses_what_a_log_cannot_serve(offer_keys, keys, cause):
    assert cause in refusal(offer_keys | keys, step=planned, base={})


def test_a_channel_alone_is_learned_from_only_if_its_columns_need_no_names(new_job):
    job, columns = new_job(), offers()
    (channel := job.root / "input" / "data" / "data").mkdir(parents=True)
    written(channel / "log.csv", columns)
    assert "name its columns" in job.plan()["notices"][0]
    usual = {"observation": "age", "action": "offer", "reward": "sold"}
    written(channel / "log.csv", {name: columns[column] for name, column in usual.items()})
    assert job.plan()["preset"] == "bandit"


def test_a_setting_for_simulators_is_noted(offer_keys):
    keys = {"rl.env.config.size": 3, "rl.evaluation.baselines.mine": "toys:rule"}
    plan = planned(offer_keys | keys, base={}).plan
    assert "rl.evaluation.baselines.mine=toys:rule has no effect" in notices(plan)
    assert "rl.env.config.size=3 has no effect: there is no simulator" in notices(plan)


def test_the_example_beats_the_shops_habit_and_answers_in_its_labels(new_job):
    job, example = new_job(), Path(__file__).parents[2] / "examples" / "logged_offers"
    subprocess.run([sys.executable, example / "make_log.py"], cwd=job.folder, check=True)
    job.train(f"preset={example / 'offers.yaml'}", "seed=0")
    assert job.summary["baselines"]["logged"]["model_is"] == "better"
    customers = [{"segment": name, "months": 10, "spend": 120} for name in ("loyal", "lapsed")]
    assert list(load_policy(job.model)(customers)) == ["nothing", "coupon"]

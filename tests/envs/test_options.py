"""`env.options` and `evaluation.options`: their rules, their way to `reset`, and their level."""

import copy
import json
import signal
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import rl_entry
from rl_entry import Launcher
from rl_entry.config import options
from rl_entry.config.cadence import Cadence
from rl_entry.config.preset_writing import chosen_values
from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import EnvBatch, EnvironmentOwner, random_actions
from rl_entry.envs.episode import Episode
from rl_entry.envs.simulation import FIRST
from rl_entry.jobs.pipeline import plan_job
from rl_entry.preflight import environment
from rl_entry.runs.one import new_trainer
from rl_entry.runs.trial import TrialSetup, trial_job
from rl_entry.search.space import SearchSpace
from rl_entry.training.budget import Counters
from rl_entry.training.curriculum import level_of
from rl_entry.training.state import TrainingState
from support.jobs import TINY
from support.plans import (
    DQN,
    ONE_CPU,
    SAC,
    TQC,
    fitted,
    inputs_of,
    notices,
    planned,
    refusal,
    resolved,
    trained,
)

WIND = "rl.env.options.wind"
DIAL = {"rl.env.id": "dials:Dial", "rl.env.max_episode_steps": None}
RISING = {WIND: {"from": 0.0, "to": 10.0}}


def draws(rule, level=0.0, count=2000):
    random = np.random.default_rng(0)
    return [options.value_of(rule, level, random) for _ in range(count)]


def test_each_kind_of_rule_gives_its_values():
    assert draws([1, 2], count=1) == [[1, 2]]
    assert draws({"speed": 3}, count=1) == [{"speed": 3}]
    assert set(draws({"choices": ["calm", 7]})) == {"calm", 7}
    assert set(map(repr, draws({"low": 2, "high": 4}))) == {"2", "3", "4"}
    assert np.quantile(draws({"low": 0, "high": 1}), [0, 0.3, 1]) == pytest.approx(
        [0, 0.3, 1], abs=0.03
    )
    assert np.median(draws({"low": 0.01, "high": 100, "log": True})) == pytest.approx(1, rel=0.3)
    assert draws({"from": 0, "to": 1}, 0.25, 1) == [0.25]
    assert repr(draws({"from": 10, "to": 2}, 0.3, 1)) == "[8]"
    assert draws({"from": 1.0, "to": 100, "log": True}, 0.5, 1) == [10]
    early = {"from": 0.1, "to": 0.7, "until": 0.5}
    assert [draws(early, level, 1)[0] for level in (0, 0.5, 0.8)] == [0.1, 0.7, 0.7]
    widening = {"low": 0, "high": {"from": 1, "to": 3}}
    assert [set(draws(widening, level)) for level in (0, 1)] == [{0, 1}, {0, 1, 2, 3}]


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"low": 1}, "needs `high` too"),
        ({"low": 1, "hihg": 2}, "Did you mean high?"),
        ({"low": 2, "high": 1}, "low, 2, is above high, 1"),
        ({"low": 2.0, "high": {"from": 3.0, "to": 1.0}}, "low, 2, is above high, 1"),
        ({"low": 0, "high": 1, "log": True}, "needs numbers above 0"),
        ({"from": "Oslo", "to": "Rome"}, "write {choices: [MAPPING]}"),
        ({"from": {"low": 0, "high": 1}, "to": 2}, "move its bounds"),
        ({"from": 0, "to": 1, "until": 50}, "a share of the budget"),
        ({"choices": []}, "at least one value"),
    ],
)
def test_a_faulty_rule_is_refused(rule, said):
    for key in (WIND, "rl.evaluation.options.wind"):
        message = refusal({key: json.dumps(rule)})
        assert key in message
        assert said in message


def test_what_may_surprise_is_told_or_refused():
    assert "whole numbers" in notices(resolved({WIND: {"from": 1, "to": 3}}))
    assert "whole numbers" not in notices(resolved(RISING))
    assert "{choices" in refusal(RISING | {"rl.evaluation.options.wind": [1, 2]})
    assert "named with" in refusal({"rl.env.options.a b": 1})
    plan = resolved({"rl.env.options.api_key": "hunter2-hunter2"})
    assert "hunter2" not in json.dumps(plan.to_json())


def first_winds(task, level, seed=3, steps=24):
    """What each slot observes as its episodes begin, on a copy in this process."""
    owner, random, winds = EnvironmentOwner(), np.random.default_rng(0), []
    try:
        simulation, _ = owner.start(task.recipe, 1, Position())
        owner.set_level(level)
        envs = EnvBatch([simulation], task.policy_of, task.spaces)
        rows = envs.reset([seed])
        for _ in range(steps):
            actions = {}
            for policy, step in rows.items():
                starts = zip(step.raw, step.phases, strict=True)
                winds += [float(shown[0]) for shown, phase in starts if phase == FIRST]
                actions[policy] = random_actions(task.spaces[policy].action, step, random)
            rows = envs.step(actions)
    finally:
        owner.close()
    return winds


def made_by(name, **config):
    return {"rl.env.id": f"dials:{name}", "rl.env.config": config}


def wrapped_in(*names):
    return {"rl.env.wrappers": [f"dials:{name}" for name in names]}


@pytest.mark.parametrize(
    "kind",
    [
        made_by("Insistent"),
        {"rl.agents.count": 2},
        wrapped_in("Drops", "TakesNone"),
        wrapped_in("ResetsTwice", "GivesOthers"),
        made_by("Closed") | wrapped_in("SetsTheWind", "Drops"),
        made_by("vector"),
        made_by("vector", mode="Disabled"),
        made_by("vector", mode="SameStep", kind="AsyncVectorEnv"),
        made_by("Batched"),
        made_by("Pair"),
        made_by("by_turns"),
        pytest.param(made_by("rllibs"), marks=pytest.mark.slow),
        made_by("Old"),
    ],
    ids=str,
)
def test_every_kind_of_environment_gets_new_options_at_every_reset(kind):
    rule = {"low": {"from": 1.0, "to": 11.0}, "high": {"from": 2.0, "to": 12.0}}
    job = planned(DIAL | kind | {WIND: rule})
    assert "may have no effect" not in notices(job.plan)
    winds = first_winds(job.task, level=0.5)
    assert len(set(winds)) >= 3
    assert all(6 <= wind <= 7 for wind in winds)
    assert first_winds(job.task, level=0.5) == winds != first_winds(job.task, level=0.5, seed=9)


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (made_by("Closed"), "takes no options, so it cannot be given wind"),
        (made_by("OldAndClosed"), "takes no options"),
        (made_by("vector", kind="AsyncVectorEnv", member="Closed"), "takes no options"),
        (made_by("Batched", mode="NextStep"), "restarts them by itself"),
        ({WIND: {"from": 0.0, "to": 200.0}}, "the options of evaluation: reset() raised"),
    ],
    ids=str,
)
def test_an_environment_that_cannot_take_them_is_refused(kind, said):
    assert said in refusal(DIAL | RISING | kind, step=planned)


def test_an_option_that_is_never_read_is_noticed():
    for kind in (made_by("Deaf"), made_by("vector", kind="AsyncVectorEnv", member="Deaf")):
        assert f"{WIND} may have no effect" in notices(planned(DIAL | RISING | kind).plan)
    said = notices(planned(DIAL | RISING | {"rl.evaluation.options.wnid": 1}).plan)
    assert "rl.evaluation.options.wnid may have no effect" in said
    assert WIND not in said


def test_an_evaluation_with_its_own_config_and_options_is_tried_once(monkeypatch):
    workers = mock.Mock(wraps=environment.Worker)
    monkeypatch.setattr(environment, "Worker", workers)
    held_out = {"rl.evaluation.env_config.sutton_barto_reward": True}
    fitted({"rl.env.id": "CartPole-v1"} | RISING | held_out)
    assert workers.call_count == 2  # for training, and for evaluation


def test_an_option_that_is_copied_is_noticed_only_if_nothing_uses_it():
    keys = DIAL | RISING | {"rl.env.options.bonus": 5, "rl.env.options.wnid": 1}
    said = notices(planned(keys | made_by("Merges")).plan)
    assert "wnid may have no effect" in said and said.count("may have no effect") == 1
    assert "bonus may have no effect" in notices(planned(keys | made_by("Keeps")).plan)


def test_another_option_leaves_the_draws_alone():
    task = planned(DIAL | {WIND: {"low": 0.0, "high": 5.0}}).task
    more = replace(task.recipe, options={"gust": {"low": 0, "high": 9}, **task.recipe.options})
    assert first_winds(replace(task, recipe=more), 0) == first_winds(task, 0)


def test_a_deep_copy_of_the_environment_draws_by_itself():
    keys = DIAL | wrapped_in("TakesNone") | {WIND: {"low": 0.0, "high": 5.0}}
    env = planned(keys).task.recipe.make(Position()).env
    first = env.reset(seed=1)[0]
    twin = copy.deepcopy(env)
    assert twin.reset()[0] != first == np.float32(env.unwrapped.wind)
    assert env.reset()[0] == np.float32(twin.unwrapped.wind)


def test_the_level_follows_the_nearest_bound_and_the_last_rollout_has_the_final_one():
    def level(stop, **counters):
        settings = resolved(TINY | {f"rl.stop.{name}": x for name, x in stop.items()}).settings
        return level_of(settings, Cadence.of(settings, 1), Counters(**counters))

    assert [level({"env_steps": 384}, env_steps=n) for n in (0, 128, 256)] == [0, 0.5, 1]
    assert level({"env_steps": 100}) == 1
    assert level({"env_steps": 10**6, "seconds": 60}, env_steps=128, seconds=45) == 0.75
    assert level({"env_steps": 10**6, "episodes": 50}, env_steps=128, episodes=10) == 0.2
    assert level({"env_steps": None, "iterations": 5}, iterations=4) == 1


def test_a_return_at_an_easier_level_does_not_end_training():
    rule = {"from": 9.0, "to": 1.0, "until": 0.5}
    plan = resolved(TINY | {WIND: rule, "rl.stop.return_mean": 5})
    state = TrainingState(plan.to_stored(), recent_episodes=[Episode({"agent": 9.0}, 4)] * 20)
    reasons = []
    for number, wind in enumerate([9.0, 5.0, 1.0, 1.0, 1.0], start=1):
        row = {"episodes": 10 * number, "return_mean": 9.0, "options": {"wind": wind}}
        state.history.append(row)
        reasons.append(state.stop_reason(plan.settings))
    assert reasons == [None] * 4 + ["return_mean"]
    assert "at 50% of the budget" in notices(plan)


@pytest.mark.slow
def test_the_draws_do_not_depend_on_how_many_processes_share_the_copies():
    keys = {WIND: {"low": 0.0, "high": {"from": 1.0, "to": 9.0}}, "rl.evaluation.episodes": 0}
    job, seen = planned(DIAL | keys | {"rl.algorithm.num_envs_per_env_runner": 4}), []
    for size in (4, 1):
        state = TrainingState(job.stored_plan(), job.task.policy_of, job.task.spaces)
        trainer = new_trainer(
            replace(job, placement=replace(job.placement, copies_per_process=size)), state
        )
        trainer.advance()
        trainer.advance()
        trainer.close()
        seen.append([episode.total for episode in state.recent_episodes])
    assert seen[0] == seen[1]
    assert len(set(seen[0])) == len(seen[0]) == 64


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [DQN, SAC, TQC], ids=["DQN", "SAC", "TQC"])
def test_with_replay_each_rollout_has_its_own_level_though_it_was_ordered_ahead(algorithm):
    keys = algorithm | DIAL | {"rl.schedule.iteration_env_steps": 8, "rl.algorithm.lag_steps": 24}
    keys |= {"rl.env.id": "dials:Dial" if algorithm is DQN else "dials:Steered"}
    state = trained(keys | {WIND: {"from": 0.0, "to": 11.0}}).state
    assert [row["options"]["wind"] for row in state.history] == pytest.approx(range(12))
    # A rollout holds two episodes, of which the first began at the end of the one before.
    assert [x.total for x in state.recent_episodes[1::2]] == pytest.approx(range(12))
    assert state.best_return == 11


def test_trials_train_with_their_own_options_and_are_scored_with_the_jobs():
    space = {"rl.search.trials": 2, "rl.search.space.env.options.wind": {"low": 0.0, "high": 9.0}}

    def trial(keys, sampled):
        job = planned(DIAL | keys)
        shared = TrialSetup(job.root, SearchSpace(job.plan), job.task, job.placement, [], None)
        made = trial_job(shared, sampled, 0)
        scored = made.task.recipe.for_evaluation(made.plan.settings.evaluation)
        return made.task.recipe.options, scored.options, chosen_values(made.plan)

    assert trial(space, {"env.options.wind": 8.0})[:2] == ({"wind": 8.0}, {})
    held = space | made_by("Insistent") | {"rl.evaluation.options.wind": 2.0}
    assert trial(held, {"env.options.wind": 8.0})[:2] == ({"wind": 8.0}, {"wind": 2.0})
    ends = {"rl.search.trials": 2, "rl.search.space.env.options.wind.to": {"choices": [5.0, 20.0]}}
    in_training, scored, preset = trial(RISING | ends, {"env.options.wind.to": 20.0})
    assert (in_training, scored) == ({"wind": {"from": 0.0, "to": 20.0}}, {"wind": 10.0})
    assert preset["evaluation.options.wind"] == RISING[WIND]
    for metric in ("return_mean", "episode_len_mean"):
        keys = DIAL | space | {"rl.search.metric": metric}
        assert "cannot be compared" in refusal(keys, step=planned)
    easiest = {"rl.search.trials": 2, "rl.search.space.evaluation.options.wind": {"choices": [1]}}
    assert "the easiest episodes would win" in refusal(DIAL | easiest, step=planned)


@pytest.mark.slow
def test_a_job_keeps_its_level_through_a_restart_and_is_scored_at_the_final_one(new_job):
    keys = {"rl.stop.env_steps": 128 * 41, "rl.env.info_metrics.wind": "last"}
    job = new_job(TINY | DIAL | keys | {WIND: {"from": 0.0, "to": 40.0}})
    first = job.start().wait_for("iteration=2;")
    first.send(signal.SIGTERM)
    first.wait()
    assert "options.wind=40;" in job.train()
    summary = job.summary
    assert 0 < summary["resumed_from_env_steps"] < summary["env_steps"]
    assert [row["options"]["wind"] for row in job.rows] == pytest.approx(range(41))
    assert job.rows[-1]["return_max"] == job.rows[-1]["evaluation_return_mean"] == 40
    assert summary["evaluation"]["returns"] == summary["baselines"]["random"]["returns"] == [40, 40]
    assert summary["evaluation"]["options"] == {"wind": 40}
    assert "Scores are with the options wind=40.0." in summary["verdict"]
    assert "the curriculum changed the problem" in summary["verdict"]
    page = (job.data / "report.html").read_text()
    assert "The curriculum" in page
    assert "The first scored episode: return 40" in page

    def evaluated(*words, status=0):
        process = job.command("evaluate", job.model, "--episodes", 2, *words).wait()
        assert process.status == status, process.output
        return process.output

    assert json.loads(evaluated("--json"))["return_mean"] == 40
    rows = [line.split() for line in evaluated(f"{WIND}=[1,2.5]").splitlines()[-2:]]
    assert [(float(row[0]), float(row[1])) for row in rows] == [(1, 1), (2.5, 2.5)]
    assert "at wind=200, " in evaluated(f"{WIND}=[1,200]", status=2)
    assert "only one option" in evaluated(f"{WIND}=[1,2]", "rl.env.options.gust=[1]", status=2)

    found = rl_entry.evaluate(job.model, {"rl.evaluation.options.wind": np.array([3, 5])}, 2)
    assert found["option"] == "wind"
    assert [
        (score["value"], score["return_mean"], score["baselines"]["random"]["return_mean"])
        for score in found["scores"]
    ] == [(3, 3, 3), (5, 5, 5)]
    with pytest.raises(ValueError, match="only `rl-entry evaluate`"):
        rl_entry.compare(job.root, job.root, hyperparameters={WIND: [1, 2]})


@pytest.mark.parametrize(
    ("preset", "scored"),
    [
        ("curriculum/ferry.yaml", {"distance": 20, "current": {"low": -0.6, "high": 0.6}}),
        ("hooks/plateau.yaml", {}),
    ],
)
def test_the_examples_have_a_plan_with_no_doubt_in_it(preset, scored):
    file = Path(__file__).parents[2] / "examples" / preset
    inputs = inputs_of({"preset": file.stem}, code=file.parent)
    job = plan_job(Launcher()._request(inputs), inputs, ONE_CPU)
    assert not job.plan.notices
    assert job.task.recipe.for_evaluation(job.plan.settings.evaluation).options == scored

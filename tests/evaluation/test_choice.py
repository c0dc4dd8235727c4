"""What is exported: after a restart or a stop, with drawn actions, and on a slow simulator."""

import json
from dataclasses import replace

import onnxruntime
import pytest

from rl_entry import load_policy
from rl_entry.envs.task import draw_seed
from rl_entry.policy.loading import load_model
from rl_entry.search.space import SearchSpace
from rl_entry.serving.queries import Query, decide, nested_inputs
from rl_entry.training.evaluation_schedule import with_evaluation_share
from rl_entry.training.resume import forget_stale_scores
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import read_state
from support.jobs import TINY
from support.plans import fitted, notices, planned, running, trained
from support.rollouts import env

UNSET = {key: value for key, value in TINY.items() if not key.startswith(("rl.evalu", "rl.sched"))}


@pytest.mark.slow
def test_after_a_restart_the_best_so_far_is_scored_again():
    keys = env("bets:Bets", luck=0)
    state = trained(keys | {"rl.env.config.bonus": 100}).state
    assert state.best_return >= 800
    later = keys | {"rl.stop.env_steps": 384}
    forget_stale_scores(state, planned(later).plan)
    assert trained(later, state).state.best_return <= 8


@pytest.mark.slow
def test_what_was_learned_is_exported_until_the_starting_model_has_been_scored():
    with running(
        {"rl.stop.env_steps": 10**6, "rl.schedule.evaluate_every_env_steps": 10**5}
    ) as run:
        run.advance()
        run.state.best = replace(run.state.last(), iteration=0)
        assert run.state.selected().iteration == 1


@pytest.mark.slow
def test_drawn_actions_are_exported_scored_loaded_and_served_where_they_are_better(job):
    counts = "rl.evaluation.episodes=10", "rl.evaluation.final_episodes=10"
    job.train("rl.env.id=judged:Corridor", *counts)
    assert job.summary["exported"]["actions"] == "drawn"
    assert job.summary["evaluation"]["return_mean"] > -25
    assert set(load_policy(job.model)([[1.0]] * 100).tolist()) == {0, 1}
    queries = [Query(number, [1.0]) for number in range(100)]
    (answers,) = decide(load_model(job.model).actor(None), queries, nested_inputs)
    assert set(answers.actions()) == {0, 1} and not answers.extras
    outputs = onnxruntime.InferenceSession(job.model / "policy.onnx").get_outputs()
    assert [port.name for port in outputs] == ["action", "distribution"]
    assert read_state(job.model / "checkpoint").selected().drawing
    output = (
        job.command("evaluate", job.model, "--json", "--seed", 1, "--episodes", 10).wait().output
    )
    assert (
        json.loads(output[output.index("{\n") :])["returns"] == job.summary["evaluation"]["returns"]
    )
    job.train("rl.env.id=judged:Corridor", *counts, "rl.export.actions=fixed")
    assert job.summary["evaluation"]["return_mean"] == -40


@pytest.mark.slow
def test_actions_stay_fixed_where_that_is_as_good():
    keys = env("bets:Bets", stake=0) | {"rl.evaluation.episodes": 10}
    assert trained(keys).state.selected().drawing is None
    assert trained(keys | {"rl.export.actions": "drawn"}).state.selected().drawing


def test_a_slow_simulator_gets_a_share_unless_the_job_says_how_to_evaluate():
    def plan_for(keys):
        return planned(env("bets:Bets", pause=0.005) | keys, base=UNSET).plan

    slow = plan_for({})
    assert slow.settings.evaluation.max_share == 0.25 and "a quarter" in notices(slow)
    assert with_evaluation_share(slow, None).settings == slow.settings  # as at a restart
    assert with_evaluation_share(slow, 1e-5).settings.evaluation.max_share is None
    for keys in ({"rl.evaluation.episodes": 10}, {"training_freq_env_steps": 256}):
        assert plan_for(keys).settings.evaluation.max_share is None


@pytest.mark.slow
def test_evaluation_keeps_to_its_share_and_the_last_policy_still_plays():
    keys = {"rl.evaluation.max_share": 0.25, "rl.evaluation.episodes": 5, "rl.stop.env_steps": 896}
    state = trained(env("bets:Bets", length=10) | keys).state
    evaluated = [row["iteration"] for row in state.history if "evaluation_return_mean" in row]
    assert 100 <= state.evaluation_steps <= 896 / 4
    assert len(evaluated) > 1 and evaluated[-1] == 7


@pytest.mark.parametrize("wage", [-1, 1])
def test_a_team_whose_random_play_always_comes_to_the_same_is_no_game(wage):
    plan, _ = fitted(env("judged:Crew", wage=wage))
    assert plan.settings.evaluation.opponent is None
    assert plan.settings.algorithm.entropy_coeff == 0
    assert "rl.evaluation.opponent=random" in notices(plan)


def test_opponents_who_learn_to_gain_together_are_a_team():
    state = TrainingState(planned(env("choices:Nim")).stored_plan())
    state.history = [{"return_mean": 0.0, "return_max": 0.0}] * 2
    assert not state.is_team_after_all
    state.history = [*state.history, {"return_mean": 0.3, "return_max": 1.0}]
    assert state.is_team_after_all
    named = planned(env("choices:Nim") | {"rl.evaluation.opponent": "random"})
    assert not replace(state, plan=named.stored_plan()).is_team_after_all


def test_a_games_trials_keep_its_opponent_and_entropy_bonus():
    space = SearchSpace(planned(env("choices:Nim") | {"rl.search.trials": 2}).plan)
    assert "algorithm.entropy_coeff" not in [dimension.name for dimension in space.dimensions]
    settings = space.plan_for({}).settings
    assert (settings.evaluation.opponent, settings.algorithm.entropy_coeff) == ("random", 0.25)


@pytest.mark.slow
def test_a_slow_simulators_scores_do_not_depend_on_its_copies(job):
    keys = ["rl.env.id=judged:Lottery", "rl.env.config.pause=0.003", "rl.stop.env_steps=128"]
    keys += ["rl.evaluation.final_episodes=4", "rl.evaluation.baselines.one=judged:door_1"]
    job.train(*keys)
    expected = [draw_seed("final", 1, number) % 1000 for number in range(4)]
    scores = job.summary["evaluation"], *job.summary["baselines"].values()
    assert [score["returns"] for score in scores] == [expected] * 3
    for copies in (1, 3):
        (locks := job.folder / f"locks-{copies}").mkdir()
        limit = f"rl.resources.simulators={copies}", f"rl.env.config.locks={locks}"
        limit += ("rl.env.config.pause=0.2",)  # or further copies would not repay their start
        process = job.command("evaluate", job.model, "--json", "--seed", 1, "--episodes", 4, *limit)
        output = process.wait().output
        assert json.loads(output[output.index("{\n") :])["returns"] == expected
        most_alive = max(map(int, (locks / "alive.log").read_text().split()))
        assert min(copies, 2) <= most_alive <= copies

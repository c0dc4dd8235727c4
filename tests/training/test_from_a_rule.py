"""A job with `imitation.rule` starts as the rule's copy, and never exports clearly less."""

import contextlib
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from rl_entry.core.errors import JobFailure
from rl_entry.runs.one import new_trainer
from rl_entry.training import imitation
from rl_entry.training.checkpoints import write_checkpoint
from rl_entry.training.selection import graphs_of
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import read_state, state_files
from support.jobs import Job
from support.plans import network_of, notices, planned, refusal, resolved, running
from support.rollouts import final_score, played, words

slow = pytest.mark.slow

SHORT = {
    "seed": 1,
    "rl.stop.env_steps": 1024,
    "rl.imitation.env_steps": 512,
    "rl.model.fcnet_hiddens": [32],
    "rl.algorithm.minibatch_size": 64,
    "rl.evaluation.final_episodes": 10,
}
PPO = SHORT | {"rl.schedule.train_every_env_steps": 256}
REPLAY = SHORT | {
    "rl.schedule.iteration_env_steps": 256,
    "rl.algorithm.num_steps_sampled_before_learning_starts": 128,
}
DQN, SAC, TQC = (REPLAY | {"rl.algorithm.name": name} for name in ("DQN", "SAC", "TQC"))


def ruled(environment, rule, **config):
    keys = {f"rl.env.config.{key}": value for key, value in config.items()}
    return keys | {"rl.env.id": f"ruled:{environment}", "rl.imitation.rule": f"ruled:{rule}"}


SIDES, DIAL = ruled("Sides", "side"), ruled("Dial", "dial")
RESCALED = '[{"gymnasium.wrappers:RescaleAction": {"min_action": -9.0, "max_action": 1.0}}]'
CASES = {
    "PPO, masked": PPO | SIDES,
    "PPO, on a bound": PPO | DIAL,
    "DQN": DQN | SIDES,
    "SAC": SAC | DIAL,
    "TQC": TQC | DIAL,
    "a hundredth of its space": PPO | ruled("Dial", "dial", high=400),
    "large and unbounded": PPO | ruled("Dial", "dial", high=1e12, unit=100),
    "Dicts": PPO | ruled("Panel", "panel"),
    "separate policies": PPO | ruled("Pair", "side"),
    "a VectorEnv": PPO | ruled("dials", "plain_dial"),
    "an LSTM": PPO
    | ruled("Recall", "Remembering")
    | {"rl.model.use_lstm": True, "rl.model.max_seq_len": 4, "rl.model.lstm_cell_size": 16},
    "beneath wrappers": PPO | DIAL | {"rl.env.wrappers": '["ruled:negated"]'},
    "rescaled": PPO | DIAL | {"rl.env.wrappers": RESCALED},
}


def copy_the_rule(run):
    while run.state.copying.iteration is None:
        run.advance()


def train_to_the_end(run):
    while not run.stop_reason:
        run.advance()
    run.finish_evaluation()


@slow
@pytest.mark.parametrize("keys", CASES.values(), ids=CASES)
def test_a_policy_starts_as_the_rules_copy_and_the_first_updates_keep_it(keys):
    with running(keys | {"rl.export.select": "last", "rl.evaluation.episodes": 0}, base={}) as run:
        copy_the_rule(run)
        assert final_score(run, 10).return_mean > 9.3  # of the rule's 10
        copy = [network_of(arrays) for arrays in run.state.latest.values()]
        run.advance()
        assert final_score(run, 10).return_mean > 9
    assert not np.array_equal(copy[0], network_of(next(iter(run.state.latest.values()))))
    assert run.state.history[0]["return_mean"] is None  # those episodes were the rule's
    if not run.settings.model.use_lstm:  # which the first fit is too short for
        assert 0 <= run.state.history[1]["rule_disagreement"] < 0.25


@slow
def test_the_critic_knows_the_copys_returns_before_the_first_update():
    with running(PPO | ruled("Countdown", "dial"), base={}) as run:
        copy_the_rule(run)
        run.advance()
    assert run.state.history[-1]["explained_variance"] > 0.5


@slow
@pytest.mark.parametrize(
    "keys",
    [
        PPO | ruled("Dial", "timid_dial") | {"rl.stop.env_steps": 6144},
        DQN
        | ruled("Sides", "mostly_right")
        | {"rl.schedule.train_every_env_steps": 8, "rl.stop.env_steps": 3072},
    ],
    ids=["PPO", "DQN"],
)
def test_it_goes_on_to_beat_a_poor_rule(keys):
    with running(keys | {"rl.algorithm.gamma": 0.5}, base={}) as run:
        train_to_the_end(run)
    rule = played(run.plan, run.task, run.settings.imitation.rule, 20).return_mean
    assert played(run.plan, run.task, graphs_of(run.state.selected()), 20).return_mean > rule + 1
    assert not run.state.examples


@slow
@pytest.mark.parametrize(
    "turned_down", [{"rl.evaluation.episodes": 0}, {"rl.resources.simulators": 1}], ids=str
)
def test_the_copy_is_exported_where_training_has_ruined_it(turned_down):
    ruinous = {"rl.algorithm.lr": 10, "rl.algorithm.target_kl": None}
    with running(PPO | DIAL | ruinous | turned_down, base={}) as run:
        copy_the_rule(run)
        run.advance()
        assert run.state.selected().iteration == 2  # as a stop would find it
        train_to_the_end(run)
    assert final_score(run, 10).return_mean < 8 and run.state.selected().iteration == 2


@slow
def test_a_restart_keeps_a_half_made_copy_and_never_copies_again(tmp_path, monkeypatch):
    def restarted(state, name):
        write_checkpoint(tmp_path / name, state_files(state))
        return read_state(tmp_path / name)

    keys = PPO | ruled("Sides", "fails_later") | {"rl.imitation.env_steps": "auto"}
    with running(keys, base={}) as run:
        run.advance()
    keys |= {"rl.stop.env_steps": 10**5}  # a quarter of which would be copied
    with running(keys, restarted(run.state, "half"), base={}) as run:
        run.advance()
        run.finish_evaluation()
    assert (run.state.copying.iteration, run.state.copying.env_steps) == (2, 512)
    assert len(run.state.examples["policy"]["rule_action"]) == 512
    with running(keys, restarted(run.state, "whole"), base={}) as run:
        monkeypatch.setattr(imitation.Imitation, "fit", None)
        assert run._request(run.state.counters).rule is None
        run.advance()
        assert final_score(run, 10).return_mean > 9


@slow
def test_a_seed_copies_a_random_rule_the_same_whatever_the_processes():
    weights = []
    for copies in (8, 1):
        keys = PPO | ruled("Sides", "moody") | {"rl.env.action_repeat": 2, "rl.agents.count": 2}
        job = planned(keys, base={})
        job = replace(job, placement=replace(job.placement, copies_per_process=copies))
        state = TrainingState(job.stored_plan(), job.task.policy_of, job.task.spaces)
        with contextlib.closing(new_trainer(job, state)) as run:
            run.advance()
        weights.append(network_of(run.state.latest["policy2"]))
    assert np.array_equal(*weights)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (ruled("Sides", "raises"), "rl.imitation.rule: ruled:raises raised ZeroDivisionError"),
        (ruled("Sides", "outside"), "which is not in the action space"),
        (ruled("Sides", "illegal"), "which the action mask forbids"),
        (ruled("Sides", "absent"), "ruled has no function absent"),
        (ruled("Sides", "hangs") | {"rl.algorithm.sample_timeout_s": 2}, "ruled:hangs"),
        (DIAL | {"rl.env.wrappers": '["ruled:halved"]'}, "above_wrappers = True"),
    ],
)
def test_a_rule_that_cannot_be_copied_is_refused_by_plan(keys, cause):
    assert cause in refusal(keys, step=planned)


@slow
def test_a_rule_that_fails_in_training_ends_the_job_with_its_name(monkeypatch):
    with running(PPO | ruled("Sides", "fails_later"), base={}) as run:
        monkeypatch.setenv("RULE_FAILS", "1")
        with pytest.raises(JobFailure, match=r"rl\.imitation\.rule: .* out of stock"):
            run.advance()


def test_a_rule_with_state_in_its_module_gets_a_process_for_each_copy():
    job = planned(ruled("Sides", "counting"))
    assert job.placement.workers == 8 and "the rule keeps state in ruled.CALLS" in notices(job.plan)
    assert job.forecast.parts["imitation"] > 0


def test_the_rule_is_a_baseline_and_exploration_is_gentle_unless_the_job_sets_it():
    keys = SIDES | {"rl.algorithm.name": "DQN"}
    settings = resolved(keys).settings
    assert settings.evaluation.baselines == {"rule": "ruled:side"}
    assert settings.algorithm.epsilon_initial == 0.1
    keys |= {"rl.algorithm.epsilon_initial": 0.7, "rl.evaluation.baselines.rule": "ruled:moody"}
    settings = resolved(keys).settings
    assert settings.evaluation.baselines == {"rule": "ruled:moody", "imitated_rule": "ruled:side"}
    assert settings.algorithm.epsilon_initial == 0.7
    assert resolved(DIAL | {"rl.model.log_std_init": -1}).settings.imitation.noise is None
    assert "there is no rl.imitation.rule" in notices(resolved({"rl.imitation.noise": 1}))


@slow
def test_a_jobs_model_needs_no_rule_to_be_evaluated_or_trained_on(job, tmp_path):
    job.write("code/private.py", "from ruled import side\ndef rule(seen):\n    return side(seen)")
    keys = PPO | SIDES | {"rl.imitation.rule": "private:rule", "repeats": 2}
    job.train(*words(keys))
    summary = job.summary
    assert summary["env_steps"] == 1024 and summary["imitation"]["env_steps"] == 512
    assert summary["evaluation"]["return_mean"] > 9.3 < summary["baselines"]["rule"]["return_mean"]
    assert not list(job.model.rglob("examples*"))

    (job.root / "code" / "private.py").unlink()
    process = job.command("evaluate", job.model, "--json", "--episodes", 3).wait()
    assert process.status == 0, process.output

    later = Job(tmp_path / "later")
    shutil.copytree(job.model, later.root / "input" / "data" / "checkpoint")
    assert later.plan()["settings"]["imitation.rule"]["value"] is None
    log = later.train("rl.imitation.rule=ruled:mostly_right", "rl.stop.env_steps=256")
    assert "is only a baseline" in log and "imitation" not in later.summary
    assert later.summary["evaluation"]["return_mean"] > 9.3


@slow
@pytest.mark.parametrize(
    "spread", [{"rl.resources.env_runners": 1}, {"rl.search.trials": 2}], ids=str
)
def test_it_copies_the_rule_on_ray(job, spread):
    space = {"rl.search.space": json.dumps({"algorithm.lr": {"low": 1e-4, "high": 1e-3}})}
    job.train(*words(PPO | SIDES | spread | (space if "rl.search.trials" in spread else {})))
    assert job.summary["evaluation"]["return_mean"] > 9.3
    assert job.summary["imitation"]["iteration"] == 2

"""Slow copies run side by side and ahead of the learner, and flaky ones are replaced."""

from collections import Counter
from dataclasses import replace

import numpy as np
import psutil
import pytest

from rl_entry.core.errors import JobFailure
from rl_entry.data import recovery
from rl_entry.data.runners import LocalRunners
from rl_entry.platform.machine import Machine
from rl_entry.rllib import simulators
from rl_entry.runs.one import new_trainer
from rl_entry.runs.sizing import place_training
from rl_entry.training.state import TrainingState
from support.jobs import wait_until
from support.plans import (
    DQN,
    ONE_CPU,
    SAC,
    collected,
    network_of,
    notices,
    planned,
    running,
    trained,
)

GIB = 2**30
FOUR = {"rl.algorithm.num_envs_per_env_runner": 4, "rl.evaluation.episodes": 0}


def noted(name, folder, **config):
    keys = {f"rl.env.config.{key}": value for key, value in {"folder": folder, **config}.items()}
    return FOUR | keys | {"rl.env.id": f"simulators:{name}"}


def steps_by_copy(folder):
    file = folder / "steps.txt"
    return Counter(map(int, file.read_text().split() if file.exists() else []))


def train_to_the_end(run):
    while not run.stop_reason:
        run.advance()


@pytest.mark.parametrize("cpus", [1, 2, 64])
def test_each_waiting_copy_gets_a_process_whatever_the_cpus(cpus):
    keys = {"rl.env.id": "simulators:Waiting", "rl.evaluation.final_episodes": 20}
    placement = planned(keys, Machine(cpus, 64 * GIB)).placement
    assert placement.workers == placement.copies == 8 and placement.scorers > 1


def test_copies_share_processes_where_memory_is_short():
    keys = {"rl.env.id": "simulators:Waiting", "rl.algorithm.num_envs_per_env_runner": 128}
    placement = planned(keys, Machine(1, int(1.1 * GIB))).placement
    assert placement.copies == 128 and 1 < placement.workers < 64


def test_no_copy_waits_for_another_within_a_rollout(tmp_path):
    keys = noted("Straggler", tmp_path, others=3 * 32) | {"rl.algorithm.sample_timeout_s": 20}
    with running(keys) as run:
        (tmp_path / "training").touch()
        assert collected(run)["policy"]["is_step"].sum(axis=0).tolist() == [32] * 4


@pytest.mark.slow
def test_rollouts_are_collected_while_the_learner_is_away_and_none_beyond_the_budget(tmp_path):
    with running(DQN | noted("Noted", tmp_path) | {"rl.stop.env_steps": 400}) as run:
        (tmp_path / "training").touch()
        collected(run)
        wait_until(
            lambda: steps_by_copy(tmp_path) == dict.fromkeys(range(4), 2 + 32), "the steps ahead"
        )
    (tmp_path / "steps.txt").unlink(), (tmp_path / "training").unlink()
    with running(DQN | noted("Noted", tmp_path) | {"rl.stop.env_steps": 400}) as run:
        (tmp_path / "training").touch()
        train_to_the_end(run)
    assert steps_by_copy(tmp_path).total() == run.state.counters.env_steps == 400
    assert not list(tmp_path.glob("alive-*"))


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, SAC | {"rl.stop.env_steps": 400}], ids=["PPO", "SAC"])
def test_a_seed_learns_the_same_whatever_the_pace_and_the_processes(keys):
    keys = keys | FOUR | {"rl.env.id": "simulators:Waiting"}
    quick, slow = (trained(keys | {"rl.env.config.seconds": seconds}) for seconds in (0, 0.002))
    assert (quick.placement.workers, slow.placement.workers) == (1, 4)
    assert np.array_equal(*(network_of(run.state.latest["policy"]) for run in (quick, slow)))


@pytest.mark.slow
def test_a_seed_learns_the_same_from_global_generators_whatever_the_processes():
    keys = FOUR | {"rl.env.id": "simulators:DrawsGlobally"}
    quick, slow = (trained(keys | {"rl.env.config.seconds": seconds}) for seconds in (0, 0.002))
    assert (quick.placement.workers, slow.placement.workers) == (1, 4)
    assert np.array_equal(*(network_of(run.state.latest["policy"]) for run in (quick, slow)))
    assert planned().task.global_generators == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("copies", "more", "updates", "syncs"),
    [
        (4, {}, 192, 23),
        (64, {}, 192, 23),
        (12, {}, 192, 23),
        (64, {"updates_per_rollout": 8}, 24, 2),
    ],
)
def test_updates_and_targets_keep_their_rate_when_a_rollout_grows(copies, more, updates, syncs):
    algorithm = {"num_envs_per_env_runner": copies, "num_steps_sampled_before_learning_starts": 0}
    keys = {f"rl.algorithm.{name}": value for name, value in (algorithm | more).items()}
    keys |= {"rl.algorithm.name": "DQN", "rl.env.id": "CartPole-v1", "rl.stop.env_steps": 192}
    keys |= {"rl.schedule.train_every_env_steps": 8, "rl.schedule.target_sync_env_steps": 8}
    with running(keys | {"rl.evaluation.episodes": 0}, base={}) as run:
        learner, synced = run.policies.algorithms["policy"], []
        learner._targets.sync = lambda _tau: synced.append(True)
        train_to_the_end(run)
    assert (learner.optimizer._steps.item(), len(synced)) == (updates, syncs)


@pytest.mark.slow
def test_the_lag_changes_which_weights_act():
    keys = SAC | FOUR | {"rl.stop.env_steps": 400}
    ahead, in_turns = (trained(keys | {"rl.algorithm.lag_steps": lag}) for lag in (32, 0))
    assert not np.allclose(*(network_of(run.state.latest["policy"]) for run in (ahead, in_turns)))


@pytest.mark.slow
def test_networks_too_large_for_a_socket_reach_the_workers(tmp_path):
    keys = DQN | noted("Noted", tmp_path) | {"rl.model.fcnet_hiddens": [512, 512]}
    assert trained(keys).state.counters.env_steps == 96


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "more"), [(1, []), (3, []), (4, ["repeats=2"])])
def test_no_more_copies_are_alive_than_the_job_allows(job, tmp_path, limit, more):
    (notes := tmp_path / "notes").mkdir()
    keys = ["rl.env.id=simulators:Noted", f"rl.env.config.folder={notes}", *more]
    keys += ["rl.evaluation.final_episodes=8", "rl.schedule.evaluate_every_env_steps=128"]
    log = job.train(*keys, f"rl.resources.simulators={limit}")
    assert max(map(int, (notes / "alive.txt").read_text().split())) == limit
    assert "of its 8 copies" in log and not list(notes.glob("alive-*"))
    assert job.summary["evaluation"]["return_mean"] == 5


def test_a_limit_on_copies_holds_for_each_host():
    keys = {"rl.env.id": "simulators:Waiting", "rl.resources.simulators": 5}
    host = Machine(2, 8 * GIB)
    job = planned(keys, host, [host])
    assert job.placement.copies == 8 and "of its 8 copies" not in notices(job.plan)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [{}, DQN], ids=["PPO", "DQN"])
@pytest.mark.parametrize("how", ["raises", "dies", "hangs"])
def test_a_copy_in_trouble_costs_the_others_nothing(tmp_path, monkeypatch, algorithm, how):
    monkeypatch.setattr(recovery, "SHORTEST_PATIENCE_SECONDS", 3)
    keys = algorithm | noted("Troubled", tmp_path, how=how)
    with running(keys | {"rl.stop.env_steps": 128, "rl.algorithm.sample_timeout_s": 60}) as run:
        (tmp_path / "training").touch()
        train_to_the_end(run)
    steps = steps_by_copy(tmp_path)
    assert run.state.counters.env_steps == 128 and steps[0] == steps[2] == steps[3] == 32
    assert {episode.simulator_steps for episode in run.state.recent_episodes} == {5}


@pytest.mark.slow
def test_a_copy_that_leaks_is_replaced_before_memory_runs_out(tmp_path):
    keys = noted("Leaky", tmp_path, seconds=0.01) | {"rl.algorithm.num_envs_per_env_runner": 1}
    job = planned(keys | {"rl.schedule.train_every_env_steps": 32, "rl.stop.env_steps": 10**4})
    job = replace(job, placement=replace(job.placement, bytes_per_process=60 * 2**20))
    run = new_trainer(job, TrainingState(job.stored_plan(), job.task.policy_of, job.task.spaces))
    (tmp_path / "training").touch()
    made = len((tmp_path / "alive.txt").read_text().split())
    try:
        while len((tmp_path / "alive.txt").read_text().split()) < made + 2 and not run.stop_reason:
            run.advance()
    finally:
        run.close()
    assert not run.stop_reason and steps_by_copy(tmp_path).total() == run.state.counters.env_steps


def flaky(file, chance, length):
    config = {"file": file, "chance": chance, "length": length}
    keys = {"rl.env.id": "simulators:Flaky", "rl.schedule.train_every_env_steps": 2048}
    keys |= {"rl.algorithm.num_epochs": 1, "rl.algorithm.minibatch_size": 2048}
    return FOUR | keys | {f"rl.env.config.{key}": value for key, value in config.items()}


@pytest.mark.slow
def test_a_job_survives_a_crash_in_every_thousand_episodes(tmp_path):
    with running(flaky(tmp_path / "on", 0.001, 1) | {"rl.stop.env_steps": 20_000}) as run:
        (tmp_path / "on").touch()
        train_to_the_end(run)
    assert run.source._recovery.replacements.total() > 10


@pytest.mark.slow
@pytest.mark.parametrize(("iterations_before", "restarts"), [(0, 3), (2, 10)])
def test_an_environment_that_always_crashes_ends_the_job(tmp_path, iterations_before, restarts):
    with running(flaky(tmp_path / "on", 1, 5) | {"rl.stop.env_steps": 10**6}) as run:
        for _ in range(iterations_before):
            run.advance()
        (tmp_path / "on").touch()
        run.source.close()
        with pytest.raises(JobFailure, match=f"has gone.* after {restarts} restarts"):
            run.advance()


@pytest.mark.slow
def test_a_number_of_restarts_is_the_limit_for_the_whole_run(tmp_path):
    keys = flaky(tmp_path / "on", 0.001, 5) | {"rl.algorithm.max_num_env_runner_restarts": 2}
    with running(keys | {"rl.stop.env_steps": 10**6}) as run:
        (tmp_path / "on").touch()
        with pytest.raises(JobFailure, match="after 2 restarts"):
            train_to_the_end(run)


def test_a_slow_job_with_replay_can_save_within_seconds():
    keys = SAC | {"rl.env.id": "simulators:Waiting", "rl.env.config.seconds": 0.15}
    with running(keys | FOUR | {"rl.env.max_episode_steps": 50, "rl.stop.env_steps": 4000}) as run:
        assert run._cadence.iteration_steps == 200


def test_a_program_that_a_dead_copy_has_started_ends_before_its_replacement(tmp_path):
    with running(noted("Troubled", tmp_path, how="dies", program=True)) as run:
        (tmp_path / "training").touch()
        collected(run)
        (pid,) = map(int, (tmp_path / "program.txt").read_text().split())
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_evaluation_starts_no_more_copies_than_repay_their_imports():
    job = planned({"rl.env.id": "simulators:Waiting", "rl.evaluation.final_episodes": 20})
    pace = replace(job.task.pace, process_cpu_seconds=5)
    assert place_training(job.plan, replace(job.task, pace=pace), ONE_CPU, []).scorers == 1


@pytest.mark.slow
def test_a_quick_worker_gets_its_requests_in_bursts_and_learns_the_same(monkeypatch):
    keys, exchange = DQN | FOUR | {"rl.stop.env_steps": 400}, LocalRunners.exchange

    def network_and_bursts(quick_seconds):
        bursts = []

        def noting(runners, asked, infer):
            bursts.append(len(asked.requests[0]))
            return exchange(runners, asked, infer)

        monkeypatch.setattr(LocalRunners, "exchange", noting)
        monkeypatch.setattr(simulators, "QUICK_ROLLOUT_SECONDS", quick_seconds)
        return network_of(trained(keys).state.latest["policy"]), list(filter(None, bursts))

    (in_bursts, bursts), (one_by_one, singles) = map(network_and_bursts, (1e9, 0))
    assert bursts == [17, 12, 12, 9] and singles == [17] + [1] * 33
    np.testing.assert_array_equal(in_bursts, one_by_one)

"""Several hosts. Each is a network namespace with a root of its own."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

from rl_entry.platform import machine
from rl_entry.platform.folders import Root
from rl_entry.platform.hosts import Hosts
from support.jobs import TINY, wait_until
from support.network import namespaces

ENDLESS = "rl.stop.env_steps=1e9"
SECRET = {"RAY_AUTH_TOKEN": "a" * 64}


@pytest.mark.parametrize(
    ("config", "head"),
    [
        ({"hosts": ["algo-10", "algo-2", "algo-3"]}, "algo-2"),
        (
            {
                "hosts": ["algo-1", "algo-2", "algo-3"],
                "instance_groups": [
                    {"instance_type": "ml.c5.xlarge", "hosts": ["algo-1", "algo-2"]},
                    {"instance_type": "ml.g5.xlarge", "hosts": ["algo-3"]},
                ],
            },
            "algo-3",
        ),
    ],
)
def test_the_head_is_the_first_host_of_the_group_with_gpus(job, config, head):
    job.write("input/config/resourceconfig.json", config | {"current_host": "algo-2"})
    hosts = Hosts.read(Root(job.root))
    assert (hosts.head, len(hosts.workers)) == (head, 2)


class Host:
    """It has one CPU and its own hosts file, in which the other host appears when it is told."""

    def __init__(self, job, number, namespace):
        self.job, self.namespace, self.names = (
            job,
            namespace,
            job.write("hosts", "127.0.0.1 localhost\n"),
        )
        self.cpu = sorted(os.sched_getaffinity(0))[-number % len(os.sched_getaffinity(0))]
        config = {"current_host": f"algo-{number}", "hosts": ["algo-1", "algo-2"]}
        job.write("input/config/resourceconfig.json", config)

    def learn_names(self):
        with self.names.open("a") as file:
            file.write("10.77.0.1 algo-1\n10.77.0.2 algo-2\n")

    def start(self, *arguments, environment=SECRET, knows_names=True):
        if knows_names:
            self.learn_names()
        own_names = ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', self.names]
        prefix = ["ip", "netns", "exec", self.namespace, *own_names, "taskset", "-c", str(self.cpu)]
        return self.job.start(*arguments, prefix=prefix, environment=environment)

    def network(self):
        command = ["ip", "netns", "exec", self.namespace, "readlink", "/proc/self/ns/net"]
        return subprocess.check_output(command, text=True).strip()

    def processes(self):
        return subprocess.check_output(["ip", "netns", "pids", self.namespace]).split()


@pytest.fixture
def hosts(new_job):
    with namespaces(2) as names:
        yield [Host(new_job(TINY), number, name) for number, name in enumerate(names, start=1)]


def statuses(*processes):
    return [process.wait().status for process in processes]


@pytest.mark.slow
def test_hosts_that_start_and_resolve_late_train_together(hosts, tmp_path):
    head, worker = hosts
    keys = ("rl.env.id=habits:Placed", f"rl.env.config.notes={tmp_path / 'notes'}")
    early = worker.start(*keys, environment={}, knows_names=False).wait_for("works for algo-1")
    late = head.start(*keys, environment={})
    worker.learn_names()
    assert statuses(late, early) == [0, 0], late.output + early.output
    assert (head.job.setting("resources.env_runners"), head.job.summary["env_steps"]) == (2, 256)
    placed = {tuple(line.split()) for line in (tmp_path / "notes").read_text().splitlines()}
    preflights, runners, evaluations = (
        sorted(network for index, network in placed if index in indices)
        for indices in ("0", "12", "3")
    )
    assert preflights == runners == sorted([head.network(), worker.network()])
    assert evaluations == [head.network()]
    assert "Only the network protects the cluster" in late.output
    assert not (
        worker.job.model.exists() or worker.job.data.exists() or worker.job.checkpoints.exists()
    )
    assert head.processes() == worker.processes() == []


LATE_AGENT = """
import pathlib, sys, time

marker = pathlib.Path({marker!r})
if sys.orig_argv[2:] and sys.orig_argv[2].endswith("agent.py") and not marker.exists():
    marker.touch()
    time.sleep(20)
"""


@pytest.mark.slow
def test_ray_is_started_again_on_a_host_where_it_was_too_slow(hosts):
    for host in hosts:
        marker = str(host.job.folder / "was late")
        host.job.write("code/sitecustomize.py", LATE_AGENT.format(marker=marker))
    processes = [host.start("rl.env.id=CartPole-v1") for host in hosts]
    assert statuses(*processes) == [0, 0], [process.output for process in processes]
    assert all("Ray was too slow to start" in process.output for process in processes)
    head, worker = hosts
    assert (head.job.setting("resources.env_runners"), head.job.summary["env_steps"]) == (2, 256)
    assert head.processes() == worker.processes() == []


@pytest.mark.slow
def test_every_host_evaluates_a_slow_simulator_and_each_row_is_played_once(hosts, tmp_path):
    keys = ["rl.env.id=judged:SlowTable", f"rl.evaluation.env_config.notes={tmp_path / 'notes'}"]
    keys += ["rl.evaluation.final_episodes=4", "rl.evaluation.episodes=2"]
    processes = [host.start(*keys) for host in hosts]
    assert statuses(*processes) == [0, 0], processes[0].output
    summary = hosts[0].job.summary
    assert summary["evaluation"]["returns"] == summary["baselines"]["random"]["returns"]
    assert summary["evaluation"]["returns"] == [0, 1, 2, 3]
    assert hosts[0].job.rows[-1]["evaluation_return_mean"] == 4.5
    # The other host's preflight makes one copy.
    assert (tmp_path / "notes").read_text().split().count(hosts[1].network()) > 1
    assert hosts[0].processes() == hosts[1].processes() == []


SHAPED = {
    "rl.env.id": "combined:Team",
    "rl.env.config": {"action": "box", "has_hint": True},
    "rl.env.info_metrics": {"effort": "mean", "level": "last"},
    "rl.constraints.effort.at_most": 0.2,
    "rl.env.options.level": {"from": 1.0, "to": 2.0},
    "rl.model.critic_only": ["hint"],
    "rl.agents.central_critic": True,
    "rl.imitation.rule": "combined:box_rule",
    "rl.imitation.env_steps": 64,
    "rl.algorithm.num_envs_per_env_runner": 4,
    "rl.model.fcnet_hiddens": [8],
    "rl.schedule.train_every_env_steps": 32,
    "rl.schedule.iteration_env_steps": 32,
    "callbacks": [{"combined:Diary": {"file": "diary.jsonl"}}],
}
LEARNERS = {
    "PPO": {
        "rl.model.use_lstm": True,
        "rl.model.lstm_cell_size": 4,
        "rl.model.lstm_use_prev_action": True,
        "rl.model.lstm_use_prev_reward": True,
    },
    "SAC": {
        "rl.algorithm.name": "SAC",
        "rl.algorithm.updates_per_rollout": 2,
        "rl.algorithm.num_steps_sampled_before_learning_starts": 16,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", LEARNERS)
def test_a_rule_constraint_curriculum_critic_and_hook_work_as_on_one_host(
    hosts, new_job, algorithm
):
    keys = TINY | SHAPED | LEARNERS[algorithm]
    head, worker, alone = (job.given(keys) for job in (hosts[0].job, hosts[1].job, new_job()))
    processes = [host.start() for host in hosts]
    assert statuses(*processes) == [0, 0], processes[0].output
    alone.train()
    assert head.setting("resources.env_runners") == 2
    assert head.rows[0]["options"]["level"] < head.rows[-1]["options"]["level"] == 2
    for key in ("options", "info", "multipliers", "return_mean"):
        assert [row.get(key) for row in head.rows] == [row.get(key) for row in alone.rows], key
    for key in ("constraints", "imitation"):
        assert head.summary[key] == alone.summary[key]
    together, apart = (
        load_file(job.model / "checkpoint" / "latest.safetensors") for job in (head, alone)
    )
    np.testing.assert_equal(together, apart)
    assert (head.folder / "diary.jsonl").read_text() == (alone.folder / "diary.jsonl").read_text()
    assert not (worker.folder / "diary.jsonl").exists()


@pytest.mark.slow
def test_a_search_uses_every_host_and_the_winner_reaches_the_head(hosts, tmp_path):
    (met := tmp_path / "met").mkdir()
    keys = ["rl.search.trials=3", 'rl.search.space.discount={"low": 0.5, "high": 1}']
    keys += ["rl.env.id=toys:Meeting", f"rl.env.config.folder={met}"]
    keys += [f"rl.env.config.head_network={hosts[0].network()}"]
    processes = [host.start(*keys) for host in hosts]
    assert statuses(*processes) == [0, 0], processes[0].output
    assert "10.77.0.1:" in processes[0].output and "10.77.0.2:" in processes[0].output
    summary = hosts[0].job.summary  # the worker's trial won, and the head scored its model
    assert (summary["search"]["best"]["value"], summary["evaluation"]["return_mean"]) == (10, 5)
    assert (hosts[0].job.model / "policy.onnx").exists() and "protects" not in processes[0].output


@pytest.mark.slow
def test_a_host_with_another_token_never_comes(hosts):
    wait = "rl.resources.host_wait_seconds=3"
    processes = hosts[0].start(wait), hosts[1].start(wait, environment={"RAY_AUTH_TOKEN": "b"})
    assert statuses(*processes) == [1, 1]
    assert "host algo-2 did not come" in hosts[0].job.failure
    assert "host algo-1 did not come" in hosts[1].job.failure


@pytest.mark.slow
def test_bad_input_that_only_the_head_sees_ends_every_host(hosts):
    worker = hosts[1].start().wait_for("works for algo-1")
    assert statuses(hosts[0].start("rl.resources.gpus=99"), worker) == [2, 2]
    assert "rl.resources.gpus=99" in hosts[1].job.failure


@pytest.mark.slow
def test_when_a_worker_dies_the_head_saves_and_fails(hosts):
    head, worker = (host.start(ENDLESS) for host in hosts)
    head.wait_for("iteration=2;")
    worker.kill()
    assert statuses(head) == [1]
    assert (
        hosts[0].job.failure.startswith("host algo-2 died")
        and (hosts[0].job.model / "policy.onnx").exists()
    )


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, 1), (signal.SIGTERM, 143)])
def test_a_worker_ends_as_the_head_did(hosts, number, status):
    worker = hosts[1].start(ENDLESS).wait_for("works for algo-1")
    head = hosts[0].start(ENDLESS)
    # Ray comes after the supervisor, its keeper, the job's own process and its fork server.
    wait_until(lambda: len(hosts[1].processes()) > 4, "the worker to be invited")
    head.kill() if number == signal.SIGKILL else os.kill(head.pid, number)
    assert statuses(worker) == [status] and hosts[1].processes() == []


@pytest.mark.parametrize(
    ("config", "is_missed"),
    [
        ({"current_instance_type": "ml.g5.xlarge"}, True),
        ({"instance_groups": [{"instance_type": "ml.g5.xlarge", "hosts": ["algo-1"]}]}, True),
        ({"instance_groups": [{"instance_type": "ml.g5.xlarge", "hosts": ["algo-2"]}]}, False),
        ({"current_instance_type": "ml.m5.xlarge"}, False),
    ],
)
def test_a_gpu_that_the_container_cannot_see_is_missed(config, is_missed, tmp_path, monkeypatch):
    (tmp_path / "input/config").mkdir(parents=True)
    (tmp_path / "input/config/resourceconfig.json").write_text(json.dumps(config))
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path))
    monkeypatch.setattr(machine, "GPU_DEVICES", ())
    why = machine.this_machine().unusable_gpu
    assert why.startswith("ml.g5.xlarge has one, but it is not shown") if is_missed else why is None

import pytest

from rl_entry.config.cadence import Cadence
from rl_entry.platform.machine import Machine, this_machine
from support.plans import DQN, fitted, notices, planned, refusal

GIB = 2**30
EIGHT = Machine(cpus=8, memory=32 * GIB)
WITH_GPU = Machine(cpus=8, memory=32 * GIB, gpus=2)
SLOW = {
    "rl.env.id": "toys:Slow",
    "rl.stop.env_steps": 10**6,
    "rl.schedule.train_every_env_steps": 2048,
}


@pytest.mark.parametrize(
    ("keys", "machine", "runners"),
    [
        ({"rl.env.id": "toys:Counter"}, EIGHT, 0),
        (SLOW, EIGHT, 8),
        (SLOW, Machine(1, 32 * GIB), 0),
        (SLOW, Machine(8, 2 * GIB), 2),
        ({"rl.resources.env_runners": 3}, EIGHT, 3),
        ({"rl.resources.env_runners": 23}, EIGHT, 8),
    ],
)
def test_runners_fit_the_machine_and_the_environment(keys, machine, runners):
    job = planned(keys, machine)
    assert job.placement.runners == runners
    assert job.published_plan()["settings"]["resources.env_runners"]["value"] == runners
    assert job.plan.settings.resources.env_runners == keys.get("rl.resources.env_runners", "auto")
    assert ("is lowered to 8" in notices(job.plan)) == (keys.get("rl.resources.env_runners") == 23)


def test_other_hosts_are_used():
    job = planned({}, Machine(2, 8 * GIB), [Machine(6, 8 * GIB)])
    assert (job.placement.runners, job.placement.on_ray) == (8, True)
    assert "Ray is started" in notices(job.plan) and "several hosts" in notices(job.plan)


@pytest.mark.parametrize("cpus", [1, 2, 6, 64])
def test_more_cpus_share_the_same_environments(cpus):
    job = planned(SLOW, Machine(cpus, 256 * GIB))
    assert job.placement.copies == job.plan.settings.algorithm.num_envs_per_env_runner == 8
    assert Cadence.of(job.plan.settings, job.placement.copies).steps_per_env == 256
    assert not job.placement.on_ray and "Ray" not in notices(job.plan)


def test_a_gpu_is_used_where_it_helps_or_is_asked_for():
    small = planned({}, WITH_GPU)
    assert small.placement.gpus == 0 and "The GPU stays idle" in notices(small.plan)
    for keys in ({"rl.model.fcnet_hiddens": [1024, 1024]}, {"rl.resources.gpus": 2}):
        placement = planned(keys, WITH_GPU).placement
        assert (placement.gpus, placement.fast_path) == (1, False)


def test_what_the_machine_lacks_is_refused():
    assert "finds no GPU" in refusal({"rl.resources.gpus": 1}, step=fitted)
    huge = DQN | {"rl.algorithm.replay_buffer_config.capacity": 10**10, "rl.stop.env_steps": 10**10}
    assert "capacity=10000000000 needs about" in refusal(huge, step=fitted)


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "150000 100000", "memory.max": "1000"},
        {
            "cpu/cpu.cfs_quota_us": "50000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000",
        },
    ],
)
def test_a_containers_limits_are_read(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    machine = this_machine(tmp_path)
    assert (machine.cpus, machine.memory) == (1, 1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("lr", 1, "set rl.algorithm.lr instead"),
        ("num_env_runners", 1, "set rl.resources.env_runners instead"),
        ("use_critik", 1, "Did you mean use_critic?"),
        ("grad_clip_by", "size", "must be global_norm or norm or value"),
        ("framework", "tf", "only torch"),
    ],
)
def test_rllibs_own_settings_are_checked(name, value, cause):
    assert cause in refusal({f"rl.rllib.{name}": value}, step=fitted)


@pytest.mark.slow
def test_one_that_nothing_reads_draws_a_notice():
    assert "rl.rllib.use_gae=False has no effect" in notices(fitted({"rl.rllib.use_gae": False})[0])

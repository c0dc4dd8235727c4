import numpy as np
import pytest

from rl_entry.data import replay
from rl_entry.data.batch import Batch
from rl_entry.data.replay import ReplayBuffer
from support.plans import DQN, network_of, trained


def rollout(start, steps, *, terminates=False):
    """One agent, which sees its step's number and is paid ten to the power of it."""
    times = np.arange(start, start + steps + 1)
    columns = {
        "observation": times.astype(np.uint8),
        "action": times,
        "reward": np.float32(10.0**times),
        "terminated": (times == times[-2]) & terminates,
        "is_step": times < times[-1],
        "is_first": times == 0,
    }
    return Batch({name: column[:, None] for name, column in columns.items()})


def steps_in(buffer, n_step=1):
    steps, later = buffer.sample(200, n_step, 0.5, lambda x: x, np.random.default_rng(0))
    columns = [steps[name] for name in ("observation", "actions", "rewards", "n_step")]
    return sorted(set(zip(*columns, later["observation"], steps["terminateds"], strict=True)))


@pytest.mark.parametrize("terminates", [True, False])
def test_n_step_returns_run_across_rollouts_and_end_with_the_episode(terminates):
    buffer = ReplayBuffer(99)
    for batch in (rollout(0, 1), rollout(1, 2, terminates=terminates), rollout(0, 2)):
        buffer.add(batch)
    assert steps_in(buffer, n_step=2) == [
        (0, 0, 6, 2, 2, False),
        (1, 1, 10, 1, 2, False),  # of the second episode, whose next step is still to come
        (1, 1, 60, 2, 3, terminates),
        (2, 2, 100, 1, 3, terminates),
    ]


def test_the_oldest_rows_make_room_also_after_a_restart():
    buffer, restarted = ReplayBuffer(5), ReplayBuffer(5)
    buffer.add(rollout(0, 3))
    buffer.add(rollout(3, 4))
    assert [step[0] for step in steps_in(buffer)] == [3, 4, 5, 6]
    for _, _, rows in buffer.chunks():
        arrays = rows()
        restarted.write(arrays.pop("first").item(), arrays)
    restarted.add(rollout(0, 1))
    assert [step[0] for step in steps_in(restarted)] == [0, 5, 6]


def restored(buffer, lost=()):
    """A buffer that was read from the chunks of this one, except for some."""
    copy = ReplayBuffer(buffer.capacity)
    for chunk in buffer.chunks():
        if chunk.end not in lost:
            rows = chunk.rows()
            copy.write(rows.pop("first").item(), rows)
    return copy


@pytest.mark.parametrize("lost", [[8], [12], [16], [20], [12, 20]])
def test_lost_chunks_cost_their_own_rows_and_no_step_is_made_up(lost, monkeypatch):
    monkeypatch.setattr(replay, "SMALLEST_CHUNK_BYTES", 1)
    monkeypatch.setattr(replay, "CHUNKS", 4)
    buffer = ReplayBuffer(16)
    buffer.add(rollout(0, 21))  # rows 6 to 21 are held, in chunks of four
    held = {row for row in range(6, 22) if row // 4 * 4 + 4 not in lost}
    expected = [step for step in steps_in(buffer) if {step[0], step[0] + 1} <= held]
    damaged = restored(buffer, lost)
    assert steps_in(damaged) == steps_in(restored(damaged)) == expected
    assert all(
        set(range(step[0], step[4] + 1)) <= held and step[4] - step[0] == step[3]
        for step in steps_in(damaged, n_step=3)
    )
    damaged.add(rollout(0, 15))  # new rows fill the whole ring, the gaps included
    assert [step[0] for step in steps_in(restored(damaged))] == list(range(15))


@pytest.mark.slow
def test_a_job_stores_each_observation_once_and_as_it_was():
    keys = {"rl.env.id": "toys:Counter", "rl.env.normalize_observations": True}
    ((_, _, rows),) = trained(DQN | keys).state.replay["policy"].chunks()
    assert rows()["observation"].ravel().tolist() == [0, 1, 2, 3, 4, 5] * 19 + [0, 1]
    keys = {"rl.env.id": "toys:Spaces", "rl.env.config.observation": "image"}
    (_, _, rows), *_ = trained(DQN | keys).state.replay["policy"].chunks()
    assert rows()["observation"].dtype == np.uint8


@pytest.mark.slow
@pytest.mark.parametrize(("task", "meant"), [("MountainCar-v0", 1), ("CartPole-v1", 3)])
def test_auto_sums_several_rewards_only_where_episodes_terminate(task, meant):
    keys = DQN | {"rl.env.id": task, "rl.algorithm.num_steps_sampled_before_learning_starts": 64}
    auto, fixed = (trained(keys | {"rl.algorithm.n_step": n}) for n in ("auto", meant))
    assert (
        network_of(auto.state.latest["policy"]) == network_of(fixed.state.latest["policy"])
    ).all()

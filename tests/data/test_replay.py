import numpy as np
import pytest

from rl_entry.data.replay import ReplayBuffer, transitions


class Chunk:
    def __init__(self, is_terminated):
        self.is_terminated = is_terminated

    def __len__(self):
        return 3

    def get_observations(self):
        return [[0], [1], [2], [3]]

    def get_actions(self):
        return [0, 1, 0]

    def get_rewards(self):
        return [1, 10, 100]


@pytest.mark.parametrize("is_terminated", [True, False])
def test_n_step_rows_match_a_worked_example(is_terminated):
    rows = transitions(Chunk(is_terminated), n_step=2, gamma=0.5)
    assert rows["rewards"].tolist() == [6, 60, 100]
    assert rows["new_obs"].ravel().tolist() == [2, 3, 3]
    assert rows["n_step"].tolist() == [2, 2, 1]
    assert rows["terminateds"].tolist() == [False, is_terminated, is_terminated]


def test_the_oldest_rows_make_room_also_after_a_restart():
    buffer = ReplayBuffer(5, {"rewards": np.arange(3)})
    assert buffer.rows()["rewards"].tolist() == [0, 1, 2]
    assert set(buffer.sample(99)["rewards"]) == {0, 1, 2}
    buffer.add({"rewards": np.arange(3, 7)})
    buffer = ReplayBuffer(5, buffer.rows())
    buffer.add({"rewards": np.arange(7, 8)})
    assert buffer.rows()["rewards"].tolist() == [3, 4, 5, 6, 7]

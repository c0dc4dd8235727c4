from dataclasses import replace

import numpy as np
import pytest

from rl_entry.config.schema import Data
from rl_entry.data.logged import LoggedSteps
from rl_entry.data.sampler import SampleRequest
from rl_entry.logs.reading import read_log
from rl_entry.logs.split import Split
from support.logs import offers, written


@pytest.fixture
def read(tmp_path):
    def read(columns, **named):
        written(tmp_path / "log.csv", columns)
        usual = {"observation": ["segment", "age"], "action": "offer", "reward": "sold"}
        return read_log(tmp_path / "log.csv", Data(**usual | named))

    return read


def test_a_customer_is_in_one_part_and_every_row_in_some(read):
    customers = np.random.default_rng(0).integers(200, size=4000)
    log = read(offers() | {"customer": customers}, group="customer")
    parts = list(vars(Split.of(log)).values())
    assert sorted(np.concatenate(parts)) == list(range(4000))
    assert [len(set(customers[part])) for part in parts] == [130, 30, 40]
    assert abs(parts[2].mean() - 2000) < 200, "it is not the table's end that is held out"


def test_steps_bootstrap_at_a_time_limit_and_never_across_episodes(read):
    columns = {"at": range(7), "offer": list("abababa"), "sold": [1, 2, 4, 8, 16, 32, 64]}
    columns |= {"run": list("xxxyyyy"), "over": [0, 0, 1, 0, 0, 0, 0]}
    log = read(columns, observation=["at"], episode="run", terminated="over")

    def steps(log, n_step):
        source = LoggedSteps(log, np.arange(2), 200, n_step, gamma=0.5)
        source.order(SampleRequest({}, None, 0.0, entropy=(0,)))
        batch = source.collect().batches["policy"]
        later = np.where(batch["terminated"][0], -1, batch["observation"][-1, :, 0])
        return set(zip(batch["observation"][0, :, 0], batch["reward"][0], later, strict=True))

    ended = {(0, 2, 2), (1, 4, -1), (2, 4, -1)}
    assert steps(log, 2) == ended | {(3, 16, 5), (4, 32, 6), (5, 32, 6)}
    assert (6, 64, -1) in steps(replace(log, terminated=None), 2)
    assert {step[0] for step in steps(log, None)} == set(range(7)), "cloning uses every row"

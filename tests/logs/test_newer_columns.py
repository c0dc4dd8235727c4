"""A newer table is read into a model's columns, though it may order or name them otherwise."""

import pytest

from rl_entry import evaluate, load_policy
from rl_entry.config.schema import Data
from rl_entry.core.errors import BadInput
from rl_entry.logs.reading import read_log
from rl_entry.policy.named_columns import NamedColumns
from support.jobs import ENVIRONMENTS
from support.logs import written

ROWS = "1,Oslo,2,0.5,7.5,0\n3,Bern,4,1.5,8.5,0\n"


def read(folder, headings, observation, action, like=None):
    (path := folder / f"{headings}.csv").write_text(f"{headings},r\n{ROWS}")
    return read_log(path, Data(observation=observation, action=action, reward="r"), like=like)


@pytest.fixture
def first(tmp_path):
    return read(tmp_path, "age,city,spend,price,gift", "spend,city,age", "price,gift")


def test_callers_keep_the_first_order(tmp_path, first):
    newer = read(
        tmp_path, "years,city,spend,price,gift", "years,city,spend", "gift,price", first.spaces
    )
    assert newer.fingerprint == first.fingerprint
    assert NamedColumns(newer.spaces).names == ["spend", "city", "years"]


@pytest.mark.parametrize(
    ("headings", "observation", "action", "lost"),
    [
        ("years,city,paid,price,gift", "years,city,paid", "price,gift", "spend, age"),
        ("age,city,spend,fee,bonus", "spend,city,age", "bonus,fee", "price, gift"),
    ],
)
def test_several_new_names_are_refused(tmp_path, first, headings, observation, action, lost):
    with pytest.raises(BadInput, match=f"knows the columns {lost}, and cannot tell which"):
        read(tmp_path, headings, observation, action, first.spaces)


def test_a_recording_of_a_dict_is_read_by_its_keys(tmp_path):
    first = read(tmp_path, "age,city,spend,price,gift", "spend,age", "price")
    headings = "observation.age,city,observation.spend,price,gift"
    assert read(tmp_path, headings, None, "price", first.spaces).fingerprint == first.fingerprint


def offers(path, mask_name, start):
    rows = range(start, start + 300)
    columns = {"tenure": [row / 997 for row in rows], "spend": [row % 7 / 7 for row in rows]}
    columns |= {"offer": [row % 3 for row in rows], "profit": [row % 2 for row in rows]}
    return written(path, columns | {mask_name: ["[1,1,1]"] * 300})


NAMES = {"observation": "tenure,spend", "action": "offer", "reward": "profit"}
KEYS = {f"rl.data.{name}": value for name, value in NAMES.items()} | {"rl.stop.env_steps": 2048}


@pytest.mark.slow
def test_a_fine_tuned_model_takes_its_mask_under_the_newer_name(new_job, tmp_path):
    old, new = offers(tmp_path / "old.csv", "legal", 0), offers(tmp_path / "new.csv", "open", 300)
    (first := new_job(KEYS)).train(f"rl.data.path={old}", "rl.env.action_mask=legal")
    second = new_job({"rl.stop.env_steps": 2048, "rl.env.action_mask": "open"})
    output = second.train("--input", f"model={first.root}", "--input", f"data={new}")
    assert "masked by the log's column open" in output
    assert load_policy(second.model)({"tenure": 0, "spend": 0, "open": [0, 0, 1]}) == 2
    assert evaluate(second.model, {"rl.data.path": str(new)})["estimate"]["rows"] == 60


@pytest.mark.slow
def test_a_newer_log_may_do_without_the_simulator_that_judged_the_first(
    new_job, tmp_path, monkeypatch
):
    monkeypatch.chdir(ENVIRONMENTS)
    old, new = offers(tmp_path / "old.csv", "action_mask", 0), tmp_path / "new.csv"
    (first := new_job(KEYS)).train(f"rl.data.path={old}", "rl.env.id=customers:Customers")
    second = new_job({"rl.stop.env_steps": 2048})
    inputs = "--input", f"model={first.root}", "--input", f"data={offers(new, 'action_mask', 300)}"
    second.train(*inputs, "rl.env.id=null")
    assert second.summary["evaluation"]["estimate"]["rows"] == 60

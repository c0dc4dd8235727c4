"""The model of a log takes its columns by name, and answers in its labels."""

import io
import json
import math

import numpy as np
import pandas
import pytest
from click.testing import CliRunner

from rl_entry import load_policy
from rl_entry.aws import endpoint_check
from rl_entry.cli import main
from rl_entry.config.schema import Data
from rl_entry.logs.reading import read_log
from rl_entry.policy.loading import load_model
from rl_entry.policy.named_columns import in_labels
from rl_entry.serving.bodies import CSV, JSON, JSON_LINES, NPY, answer
from support.log_models import linear_model

LOG = 'id,city,age,past,offer,gain\n1,Oslo,0.5,"[0, 0]",=call,1\n2,Bern,2,"[0, 0]",mail,0\n'
# `=call` scores the index of the city, and `mail` the age and the last of the past.
WEIGHTS = [[0, 1], [0, 0], [0, 1], [1, 0]]
ROWS = [
    {"age": 0.5, "city": "Oslo", "past": [0, 0]},
    {"age": 0.5, "city": "Bern", "past": [0, 0], "gain": 3},
    {"age": 0.5, "city": "Oslo", "past": [0, 1]},
]
ANSWERS = ["=call", "mail", "mail"]


@pytest.fixture
def model_of(tmp_path):
    def model_of(text=LOG, weights=WEIGHTS, observation="city,age,past", action="offer"):
        (path := tmp_path / "log.csv").write_text(text)
        log = read_log(path, Data(observation=observation, action=action, reward="gain"))
        return linear_model(tmp_path / "model", log.spaces, weights)

    return model_of


def served(folder, content, given=JSON, wanted=JSON, **options):
    body = content if isinstance(content, str) else json.dumps(content)
    reply = answer(load_model(folder), body.encode(), given, wanted, None, **options)
    return json.loads(reply)["actions"] if wanted == JSON else reply


def predicted(folder, text):
    (file := folder.parent / "rows").write_text(text)
    return CliRunner().invoke(main, ["predict", str(folder), str(file)]).output


def test_python_takes_a_row_a_list_of_rows_and_a_dict_of_lists(model_of):
    policy = load_policy(model_of())
    assert [policy(row) for row in ROWS] == ANSWERS and type(policy(ROWS[0])) is str
    assert policy(ROWS).tolist() == ANSWERS
    columns = {name: [row[name] for row in ROWS] for name in ROWS[0]}
    assert (
        policy(columns).tolist() == policy(frame := pandas.DataFrame(columns)).tolist() == ANSWERS
    )
    assert policy(frame.iloc[0]) == ANSWERS[0]
    assert policy({name: np.array(values) for name, values in columns.items()}).tolist() == ANSWERS
    assert policy({"age": "0.5", "city": " Oslo", "past": "[0. 1.]"}) == "mail"
    label, log_probability = policy.sample(ROWS[0], seed=0)
    chance = 1 / (1 + math.exp(-0.5))
    assert math.exp(log_probability) == pytest.approx({"=call": chance, "mail": 1 - chance}[label])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            ROWS[0] | {"city": "oslo"},
            "column city: the model has never seen oslo. Did you mean Oslo",
        ),
        (ROWS[0] | {"age": None}, "column age is empty"),
        (ROWS[0] | {"age": "old"}, "column age must hold a number, not old"),
        (ROWS[0] | {"past": [1]}, "column past must hold a list of 2"),
        (ROWS[0] | {"action_mask": [1, 0]}, "trained without one"),
        ({"city": "Oslo", "Age": 1}, "column age is missing. Is Age meant"),
        ([1, 0.5, 0, 0], "by name: city, age, past"),
    ],
)
def test_a_bad_row_is_refused(model_of, row, message):
    folder = model_of()
    with pytest.raises(ValueError, match=message):
        load_policy(folder)(row)
    with pytest.raises(ValueError, match=f"row 2: .*{message}"):
        served(folder, {"observations": [ROWS[0], row]})


def test_every_form_of_request_takes_the_columns(model_of):
    folder, lines = model_of(), "\n".join(map(json.dumps, ROWS))
    assert served(folder, {"observations": ROWS}) == served(folder, lines, JSON_LINES) == ANSWERS
    assert served(folder, LOG, CSV, CSV) == b"'=call\nmail\n"
    assert np.load(io.BytesIO(served(folder, LOG, CSV, NPY))).tolist() == ["=call", "mail"]
    assert served(folder, "Offers\n\npast;age;city\n[0, 0];1,5;Oslo\n", CSV) == ["mail"]
    assert served(folder, "Oslo,0.5,[0 0]\nBern,0.5,[0 0]", CSV) == ["=call", "mail"]
    with pytest.raises(ValueError, match="only the first part has the header"):
        served(folder, LOG, CSV, is_batch_job=True)
    assert predicted(folder, LOG) == "id,action\n1,'=call\n2,mail\n"
    assert [json.loads(line)["action"] for line in predicted(folder, lines).splitlines()] == ANSWERS
    assert predicted(folder, json.dumps({"observation": ROWS[1]})) == '{"action": "mail"}\n'
    assert "has no column age" in predicted(folder, "city,past\nOslo,[0 0]")
    body, expected = endpoint_check.sample_request(load_model(folder))
    assert endpoint_check._agree(served(folder, body), expected["actions"]) and expected[
        "actions"
    ] == ["mail"]


def test_numbers_may_also_come_as_an_array_and_labels_keep_their_type(model_of):
    folder = model_of("x,y,offer,gain\n0,0,2,0\n0,0,9.99,0\n", np.eye(2), "x,y")
    policy = load_policy(folder)
    assert repr([policy([1, 0]), policy({"y": 1, "x": 0})]) == "[2, 9.99]"
    assert policy([{"x": 1, "y": 0}]).tolist() == policy([[1, 0]]).tolist() == [2]
    assert served(folder, "1,0\n0,1.5\n", CSV, CSV) == served(folder, "y,x\n0,1\n1,0", CSV, CSV)
    assert served(folder, "y,x\n0,1\n1,0", CSV, CSV) == b"2\n9.99\n"


def test_several_quantities_keep_their_names(model_of):
    folder = model_of("x,up,down,gain\n0,0.5,0,0\n0,1.5,4,0\n", [[1, -1]], "x", "up,down")
    assert load_policy(folder)({"x": 1}).tolist() == [1.5, 0]
    assert predicted(folder, "x\n1\n") == "up,down\n1.5,0.0\n"


def test_each_of_several_choices_has_its_own_labels(tmp_path):
    (path := tmp_path / "log.csv").write_text("x,size,count,gain\n0,10,1,0\n0,20,5,0\n0,40,5,0\n")
    log = read_log(path, Data(observation="x", action="size,count", reward="gain"))
    layout = log.spaces.action
    assert in_labels(layout, layout.decoded(log.action))[0].tolist() == [[10, 1], [20, 5], [40, 5]]


def test_one_quantity_is_a_number(model_of):
    rows = "".join(f"0,{number / 2},0\n" for number in range(21))
    action = load_policy(model_of("x,offer,gain\n" + rows, [[1]], "x"))({"x": 0.5})
    assert action == 7.5 and type(action) is float


def test_a_mask_is_a_column_of_flags_or_labels(model_of):
    log = "x,action_mask,offer,gain\n1,[1 0],a,0\n1,[0 1],b,0\n"
    folder = model_of(log, [[1, 0]], "x")
    policy = load_policy(folder)
    for mask in ([0, 1], ["b"], np.array([False, True]), "['b', 'c']"):
        assert policy({"x": 1, "action_mask": mask}) == policy({"x": 1}, mask=mask) == "b"
    assert served(folder, {"observations": [{"x": 1}], "masks": [["b"]]}) == ["b"]
    assert served(folder, log, CSV) == served(folder, "1,1,0\n1,0,1", CSV) == ["a", "b"]
    assert predicted(folder, '{"x": 1, "mask": [0, 1]}') == '{"action": "b"}\n'
    assert endpoint_check.sample_request(load_model(folder))[1] == {"actions": ["a"]}
    with pytest.raises(ValueError, match="in the column action_mask"):
        policy({"x": 1})

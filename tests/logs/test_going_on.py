"""The model of a log goes on learning on a simulator, and its callers need no change."""

import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces as gym

from rl_entry import evaluate, load_policy
from rl_entry.config.schema import Data
from rl_entry.core.errors import BadInput
from rl_entry.envs.task import Task
from rl_entry.logs.opening import OpenLog
from rl_entry.logs.reading import read_log
from rl_entry.policy.loading import load_model
from rl_entry.policy.log_interface import exported_spaces
from rl_entry.policy.named_columns import as_answered
from rl_entry.policy.on_simulator import SimulatorActor
from rl_entry.serving.bodies import CSV, JSON, NPY, answer
from rl_entry.serving.prediction import predict_csv
from rl_entry.spaces.from_gymnasium import describe
from rl_entry.spaces.layout import MaskSource
from rl_entry.spaces.log_record import LogRecord
from support.jobs import ENVIRONMENTS, RATES, Job
from support.log_models import linear_model
from support.logs import written

NUMBER = gym.Box(0, 9, (1,))
BY_KEY = gym.Dict({"tenure": NUMBER, "spend": NUMBER})  # which Gymnasium sorts
ON_CUSTOMERS = {"rl.env.id": "customers:Customers", "seed": 1, "rl.stop.env_steps": 1024}
ON_CUSTOMERS |= {"rl.schedule.train_every_env_steps": 256, "rl.algorithm.minibatch_size": 64}


def spaces_after(folder, text, observations, actions, mask=None, **names):
    """The spaces that a job on a simulator with these exports, after the log in `text`."""
    (path := folder / "log.csv").write_text(text)
    data = Data(**{"observation": "tenure,spend", "action": "a", "reward": "r"} | names)
    log = read_log(path, data, mask="legal" if "legal" in text else "auto").spaces
    record = LogRecord(2, None, "", True, 0, spaces=json.loads(json.dumps(log.to_json())))
    simulator = replace(describe(observations, actions), mask=mask)
    task = Task(None, {}, {"policy": simulator}, earlier_logs=[record])
    return exported_spaces(task)["policy"]


def continued(folder, text, observations, actions, weights, mask=None, **names):
    spaces = spaces_after(folder, text, observations, actions, mask, **names)
    return linear_model(folder / "model", spaces, weights)


def predicted(model, text):
    predict_csv(load_model(model), text.splitlines(), output := io.StringIO(), None, None)
    return output.getvalue().split()


@pytest.mark.parametrize(
    ("observations", "weights"),
    [
        (gym.Box(0, 9, (2,)), np.eye(2)),
        (gym.Box(0, 9, (2, 1)), np.eye(2)),
        (BY_KEY, np.eye(2)[::-1]),
        (gym.Tuple([NUMBER, gym.Discrete(9)]), np.eye(2)),
    ],
)
def test_it_takes_every_form_of_row_that_the_first_model_took(tmp_path, observations, weights):
    text = "tenure,spend,a,r\n0,0,false,0\n0,0,true,0\n"
    folder = continued(tmp_path, text, observations, gym.Discrete(2), weights)
    policy, model = load_policy(folder), load_model(folder)
    assert policy({"spend": 5, "tenure": 1}) is True and policy([5, 1]) is False
    for batch in ({"spend": [5, 1], "tenure": [1, 5]}, np.array([[1, 5], [5, 1]])):
        assert policy(batch).dtype == bool and policy(batch).tolist() == [True, False]
    assert predicted(folder, "spend,tenure\n5,1\n1,5") == predicted(folder, "1,5\n5,1")
    np.save(array := io.BytesIO(), [[1, 5], [5, 1]])
    for body, kind in [
        (b'{"observations": [{"spend": 5, "tenure": 1}, {"spend": 1, "tenure": 5}]}', JSON),
        (b'{"observations": [[1, 5], [5, 1]]}', JSON),
        (b"spend,tenure\n5,1\n1,5", CSV),
        (b"1,5\n5,1", CSV),
        (array.getvalue(), NPY),
    ]:
        assert answer(model, body, kind, JSON, None) == b'{"actions": [true, false]}'
    assert isinstance(policy(observations.sample()), bool), "and the simulator's own"


def test_it_answers_in_the_shape_and_order_of_the_logs_action(tmp_path):
    text = "tenure,spend,price,gift,r\n0,0,0.5,0.5,0\n0,0,1.5,1.5,0\n"
    unit = gym.Box(-1, 1, (1,))
    one = continued(tmp_path, text, BY_KEY, unit, [[0], [0.5]], action="price")
    assert load_policy(one)({"tenure": 1, "spend": 0}) == 0.5
    assert isinstance(load_policy(one)({"tenure": 1, "spend": 0}), float)
    log = read_log(
        tmp_path / "log.csv", Data(observation="tenure", action="price,gift", reward="r")
    )
    record = LogRecord(2, None, "", True, 0, spaces=log.spaces.to_json())
    simulator = describe(NUMBER, gym.Dict({"price": unit, "gift": unit}))
    task = Task(None, {}, {"policy": simulator}, earlier_logs=[record])
    (both,) = as_answered(exported_spaces(task)["policy"].action, np.float32([[[0.25]], [[1]]]))
    assert both.tolist() == [[1, 0.25]]


@pytest.mark.parametrize("source", ["info", "observation"])
def test_its_mask_keeps_the_logs_name_and_form(tmp_path, source):
    text = 'tenure,spend,a,r,legal\n0,0,1,0,"[1,1]"\n0,0,3,0,"[0,1]"\n'
    observations, mask = BY_KEY, MaskSource("info")
    if source == "observation":
        observations = gym.Dict({**BY_KEY, "open": gym.Box(0, 1, (4,))})
        mask = MaskSource("observation", "open")
    folder = continued(tmp_path, text, observations, gym.Discrete(4), [[3, 1, 4, 2]] * 2, mask)
    policy, row = load_policy(folder), {"tenure": 1, "spend": 1}
    assert [policy(row | {"legal": flags}) for flags in ([1, 1], [1, 0], [1] * 4)] == [3, 1, 2]
    assert policy(row, mask=[1, 0]) == policy([1, 1], mask=[1, 0]) == 1
    with pytest.raises(ValueError, match="legal"):
        policy(row)
    spaces = load_model(folder).actor(None).spaces
    log = read_log(tmp_path / "log.csv", Data(reward="r"), like=spaces)
    assert log.mask.tolist() == [[0, 1, 0, 1], [0, 0, 0, 1]]
    if source == "observation":
        assert policy(row | {"open": np.array([1, 1, 0, 0])}) == 0
        with pytest.raises(ValueError, match="there is a column open"):
            policy(row | {"open": np.ones(4), "legal": [1, 0]})
        own = load_model(folder).actor(None)
        seen = own.spaces.observation.inputs([row | {"open": [0, 1, 0, 1]}])
        played = SimulatorActor(own, own.spaces).run(seen, None, np.array([[0, 1, 0, 1]], bool))
        assert played.actions[0].tolist() == [3], "a model with such spaces can be a teacher"


def test_a_key_that_the_log_lacked_is_a_further_column(tmp_path):
    text, observations = "tenure,spend,a,r\n0,0,0,0\n0,0,1,0\n", gym.Dict({**BY_KEY, "age": NUMBER})
    folder = continued(tmp_path, text, observations, gym.Discrete(2), [[0, 1], [0, 0], [1, 0]])
    assert predicted(folder, "tenure,age,spend\n1,2,0\n2,1,9") == ["action", "1", "0"]
    with pytest.raises(ValueError, match="no column age"):
        predicted(folder, "tenure,spend\n1,2")


def test_masks_that_would_be_misread_are_refused(tmp_path):
    text = 'tenure,spend,b,a,r,legal\n0,0,0,0,0,"[1,1,1,1]"\n0,0,1,1,0,"[1,1,1,1]"\n'
    actions = gym.Dict({"a": gym.Discrete(2), "b": gym.Discrete(2)})
    with pytest.raises(BadInput, match="choices in another order"):
        continued(tmp_path, text, BY_KEY, actions, [], MaskSource("info"), action="b,a")


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (gym.Box(0, 9, (2,)), gym.Discrete(5)),
        (BY_KEY, gym.Discrete(4, start=1)),
        (gym.Dict({**BY_KEY, "age": NUMBER}), gym.Box(0, 7, (1,))),
    ],
)
def test_its_logs_rows_are_known_again_in_the_simulators_spaces(tmp_path, observations, actions):
    random, heading = np.random.default_rng(0), "tenure,spend,age,a,r\n"
    old, new = (
        "".join(
            f"{tenure:.5f},{spend:.5f},{age:.5f},{random.choice([1, 2, 4])},0\n"
            for tenure, spend, age in random.random((300, 3))
        )
        for _ in range(2)
    )
    spaces = spaces_after(tmp_path, heading + old, observations, actions)
    first = read_log(tmp_path / "log.csv", Data(observation="tenure,spend", action="a", reward="r"))
    record = replace(OpenLog(first, True, "").record, spaces=first.spaces.to_json())
    (both := tmp_path / "both.csv").write_text(heading + new + old)
    log = read_log(both, Data(reward="r"), like=spaces)
    assert OpenLog(log, True, "").after([record]).is_seen.tolist() == [False] * 300 + [True] * 300


def customers(path, seed):
    random = np.random.default_rng(seed)
    (tenure, spend), offer = random.random((2, 2000)), random.integers(3, size=2000)
    profit = 1.0 * (offer == 1 + (tenure <= spend))
    return written(path, {"spend": spend, "tenure": tenure, "offer": offer, "profit": profit})


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A job that has learned from a log with no mask."""
    job = Job(tmp_path_factory.mktemp("first"))
    keys = {"observation": "tenure,spend", "action": "offer", "reward": "profit"}
    keys["path"] = customers(job.folder / "log.csv", 0)
    job.given({f"rl.data.{name}": value for name, value in keys.items()} | {"seed": 1})
    job.train("rl.stop.env_steps=40960")
    yield job
    job.close()


def takes_the_columns(model):
    rows = {"spend": [0.1, 0.9], "tenure": [0.9, 0.1]}
    return (
        load_policy(model)(rows).tolist() == [1, 2]
        and predicted(model, "spend,tenure\n0.1,0.9\n0.9,0.1") == ["action", "1", "2"]
        and predicted(model, "0.9,0.1\n0.1,0.9") == ["action", "1", "2"]
    )


@pytest.mark.slow
def test_a_teacher_whose_log_had_no_mask_takes_no_illegal_action(first, new_job):
    job = new_job(ON_CUSTOMERS | {"rl.env.config.is_masked": True})
    output = job.train(
        "--input", f"model={first.root}", "rl.algorithm.max_num_env_runner_restarts=0"
    )
    assert "the new model takes the action mask" in output
    assert "the starting model" in job.summary["verdict"]
    assert "the rule" not in job.summary["verdict"]
    assert job.summary["evaluation"]["return_mean"] > 5, "the best offer is legal 2 times in 3"
    policy, row = load_policy(job.model), {"spend": 0.1, "tenure": 0.9}
    assert policy(row, mask=[1, 1, 0]) == 1 != policy(row, mask=[1, 0, 1])
    judged = new_job(json.loads((first.root / "input/config/hyperparameters.json").read_text()))
    words = "rl.env.id=customers:Customers", "rl.env.config.is_masked=true"
    assert "the log has no column action_mask" in judged.refused(*words)


@pytest.mark.slow
def test_the_columns_outlast_a_restart_and_fine_tuning(first, new_job, tmp_path, monkeypatch):
    monkeypatch.chdir(ENVIRONMENTS)
    job = new_job(ON_CUSTOMERS | {"rl.env.config.is_dict": True})
    job.train("--input", f"model={first.root}")
    assert takes_the_columns(job.model)
    assert "continues" in job.train("rl.stop.env_steps=1280") and takes_the_columns(job.model)
    later = new_job({"rl.stop.env_steps": 256, "rl.algorithm.lr": 1e-9})
    later.train("--input", f"model={job.root}")
    assert "continues" in later.train("rl.stop.env_steps=512") and takes_the_columns(later.model)
    newer = evaluate(later.model, {"rl.data.path": customers(tmp_path / "newer.csv", 1)})
    assert newer["estimate"]["rows"] == 2000 and newer["return_mean"] > 0.8

    old = first.folder / "log.csv"
    with pytest.raises(ValueError, match="has seen 2,000 of the log's 2,000 rows"):
        evaluate(later.model, {"rl.data.path": str(old)})
    inputs = "--input", f"model={later.root}", "--input", f"data={tmp_path / 'newer.csv'}"
    assert "cannot learn from a log again" in new_job({}).refused(*inputs)
    assert "The simulator gives the score" in new_job({"evaluate_episodes": 2}).train(*inputs)

    evaluate(later.model, {"seed": 0}, 30, record=(file := tmp_path / "played.csv"))
    recorded = [int(row["action"]) for row in csv.DictReader(file.read_text().splitlines())]
    assert [int(line[-1]) for line in predicted(later.model, file.read_text())[1:]] == recorded
    assert evaluate(later.model, {"rl.data.path": str(file)})["return_mean"] > 7


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", [["rl.repeats=2"], ["rl.search.trials=2", RATES.replace("1e-1", "2e-4")]]
)
def test_the_columns_outlast_repeats_and_a_search(first, new_job, words):
    job = new_job(ON_CUSTOMERS)
    job.train("--input", f"model={first.root}", *words)
    assert takes_the_columns(job.model)

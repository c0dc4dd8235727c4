"""Masks and memory in every form of request, on models that a job exported."""

import io
import json
import tracemalloc

import numpy as np
import pytest
from click.testing import CliRunner

from rl_entry import load_policy
from rl_entry.cli import main
from rl_entry.policy.actor import Decision
from rl_entry.policy.loading import load_model
from rl_entry.policy.writing import write_model
from rl_entry.serving.bodies import CSV, JSON, JSON_LINES, NPY, AnswerTooLarge, answer
from rl_entry.serving.queries import ROWS_AT_ONCE
from support.plans import trained
from support.rollouts import env

pytestmark = pytest.mark.slow

JOBS = {
    "masked": env("choices:Doors"),
    "mask in observation": env("choices:Doors", source="observation"),
    "plain": {"rl.env.id": "CartPole-v1"},
    "dict": env("canvas:Nested"),
    "memory": {"rl.env.id": "CartPole-v1", "rl.model.use_lstm": True},
}
MASKS = np.eye(4, dtype=int).tolist()  # so the actions must be 0, 1, 2 and 3
CART = [0, 0, 0, 0]
NESTED = {"flags": [0, [0, 1]], "position": [0, 0]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folders = {}

    def folder_of(name):
        if name not in folders:
            run, folders[name] = trained(JOBS[name]), tmp_path_factory.mktemp("model")
            write_model(run.state.selected(), run.task, run.plan, folders[name])
        return folders[name]

    return folder_of


def body_of(content):
    if isinstance(content, np.ndarray):
        np.save(stream := io.BytesIO(), content)
        return stream.getvalue()
    return (content if isinstance(content, str) else json.dumps(content)).encode()


def served(folder, content, given=JSON):
    return json.loads(answer(load_model(folder), body_of(content), given, JSON, None))


def predicted(folder, content, tmp_path):
    (file := tmp_path / "rows").write_bytes(body_of(content))
    return CliRunner().invoke(main, ["predict", str(folder), str(file)])


def lines(values):
    return "\n".join(map(json.dumps, values))


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


@pytest.mark.parametrize(
    ("given", "content"),
    [
        (JSON, {"observations": [[0]] * 4, "masks": MASKS}),
        (JSON_LINES, lines({"observations": [[0]], "masks": [mask]} for mask in MASKS)),
        (CSV, table("", ([0, *mask] for mask in MASKS))),
        (CSV, table("0,1,2,3,4", ([0, *mask] for mask in MASKS))),
        (CSV, table("mask_3,mask_2,mask_1,mask_0,step", ([*mask[::-1], 0] for mask in MASKS))),
        (NPY, np.array([[0, *mask] for mask in MASKS])),
    ],
)
def test_a_mask_is_honoured_in_every_format(model, given, content):
    assert served(model("masked"), content, given) == {"actions": [0, 1, 2, 3]}


@pytest.mark.parametrize("key", ["mask", "action_mask", "legalActions"])
def test_predict_honours_a_mask_by_any_of_its_names(model, tmp_path, key):
    content = lines({"observation": [0], key: mask} for mask in MASKS)
    printed = predicted(model("masked"), content, tmp_path).stdout
    assert printed == lines({"action": action} for action in range(4)) + "\n"


@pytest.mark.parametrize(
    ("name", "given", "content"),
    [
        ("plain", JSON, {"observations": [CART], "masks": [[1, 0]]}),
        ("plain", CSV, "obs_0,obs_1,obs_2,obs_3,mask_0,mask_1\n0,0,0,0,1,0"),
        ("plain", CSV, "x,y,action_mask.0,action_mask.1\n0,0,1,0"),
        ("dict", JSON, {"observations": [NESTED | {"action_mask": [1, 0]}]}),
        ("dict", JSON_LINES, NESTED | {"mask": [1, 0]}),
        (
            "mask in observation",
            JSON_LINES,
            {"step": [0], "action_mask": [1] * 4, "mask": MASKS[0]},
        ),
    ],
)
def test_a_mask_that_the_model_cannot_use_is_refused(model, tmp_path, name, given, content):
    with pytest.raises(ValueError, match="takes no separate action mask"):
        served(model(name), content, given)
    result = predicted(model(name), content, tmp_path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "takes no separate action mask" in result.stderr


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("plain", {"observation": CART, "mask": [1, 0]}, "takes no separate action mask"),
        (
            "masked",
            {"observation": [0], "mask": MASKS[0], "action_mask": MASKS[1]},
            "several masks",
        ),
        ("masked", "a,b,mask_0,mask_1,mask_2\n0,1,1,0,0", "3 columns of an action mask"),
    ],
)
def test_predict_refuses_a_mask_that_does_not_fit(model, tmp_path, name, content, cause):
    result = predicted(model(name), content, tmp_path)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_load_policy_refuses_a_mask_that_it_cannot_use(model):
    policy, single = load_policy(model("dict")), NESTED | {"action_mask": [1, 0]}
    arrays = {"flags": ([0], [[0, 1]]), "position": [[0, 0]], "action_mask": [[1, 0]]}
    for observation in (single, [single], arrays):
        with pytest.raises(ValueError, match="has the key action_mask"):
            policy(observation)
    with pytest.raises(ValueError, match="a mask for each row"):
        load_policy(model("masked"))([[0], [0]], mask=1)
    np.testing.assert_array_equal(policy(NESTED | {"note": "late"}), policy(NESTED))


def test_an_illegal_action_is_never_answered(model, monkeypatch):
    """Scores that overflow can fall below the one that marks an illegal option."""
    monkeypatch.setattr("rl_entry.policy.actor.Actor.run", lambda *_: Decision([np.array([1])]))
    with pytest.raises(ValueError, match="overrides the action mask"):
        load_policy(model("masked"))([0], mask=MASKS[0])


def test_lines_that_differ_in_their_keys_join_into_one_answer(model):
    request = {"observations": [[0]] * (ROWS_AT_ONCE + 1), "masks": [MASKS[2]] * (ROWS_AT_ONCE + 1)}
    content = lines([request, request | {"explore": True}, request])
    count = len(request["masks"])
    assert served(model("masked"), content, JSON_LINES) == {
        "actions": [2] * 3 * count,
        "log_probabilities": [None] * count + [0] * count + [None] * count,
    }


@pytest.mark.parametrize("given", [JSON, JSON_LINES])
def test_new_episodes_cannot_ask_for_an_answer_that_fills_the_memory(model, given):
    def request(count):
        return {"observations": [CART] * count, "states": [None] * count}

    loaded = load_model(model("memory"))
    body = body_of(request(50_000) if given == JSON else lines([request(500)] * 100))
    whole_answer = 50_000 * loaded.actor(None).state_size * 20  # bytes
    tracemalloc.start()
    try:
        with pytest.raises(AnswerTooLarge, match="Send fewer observations"):
            answer(loaded, body, given, given, None)
        assert tracemalloc.get_traced_memory()[1] < 80 * 2**20 < whole_answer / 2
    finally:
        tracemalloc.stop()


def test_states_that_a_request_brings_count_towards_its_answer(model, monkeypatch):
    first = served(model("memory"), {"observations": [CART] * 3, "states": [None] * 3})
    monkeypatch.setattr("rl_entry.serving.bodies.SPARE_NUMBERS", 0)
    second = served(model("memory"), {"observations": [CART] * 3, "states": first["states"]})
    assert np.shape(second["states"]) == np.shape(first["states"])
    assert second["states"] != first["states"]

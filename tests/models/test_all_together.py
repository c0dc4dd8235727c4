"""An LSTM, a frame stack, an encoder, a mask and two agents at once, through every command."""

import csv
import json
import re
import shutil
import signal
import urllib.error
import urllib.request

import numpy as np
import pytest
from safetensors.numpy import load_file

from rl_entry import load_policy
from support.jobs import TINY, Job

pytestmark = pytest.mark.slow

MASKED = TINY | {"rl.env.id": "recall:Cue", "rl.env.config.mask": "info"}
TOGETHER = MASKED | {
    "rl.agents.count": 2,
    "rl.env.frame_stack": 2,
    "rl.model.use_lstm": True,
    "rl.model.lstm_cell_size": 8,
    "rl.model.encoder": "own_networks:Normed",
    "rl.algorithm.num_epochs": 1,
    "rl.algorithm.num_envs_per_env_runner": 4,
    "rl.algorithm.minibatch_size": 64,
    "rl.evaluation.final_episodes": 30,
}
BATCHES = "policy1/network/encoder.actor_encoder.tokenizer.own.layers.1.num_batches_tracked"
STEPS = np.random.default_rng(0).uniform(-1, 1, (3, 8, 2)).tolist()
MASKS = [[1, 0, 1], [0, 1, 1], [1, 1, 1], [0, 1, 0]] * 2


def weights(job):
    return load_file(job.model / "checkpoint" / "latest.safetensors")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Its encoder's code is gone, as it is where a model is used."""
    job = Job(tmp_path_factory.mktemp("together")).given(TOGETHER)
    job.train()
    (job.root / "code" / "own_networks.py").unlink()
    yield job
    job.close()


@pytest.fixture(scope="module")
def post(finished):
    process = finished.command("serve", "--root", finished.root, "--port", 0).wait_for("Serving")
    address = re.search(r"http://127\.0\.0\.1:\d+", process.output)[0]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send(body, kind="application/json", **headers):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        headers["Content-Type"] = f"{kind}; policy=policy2"
        try:
            return json.load(
                opener.open(urllib.request.Request(f"{address}/invocations", data, headers))
            )
        except urllib.error.HTTPError as refusal:
            assert refusal.code == 400
            return json.load(refusal)

    return send


def test_a_killed_job_goes_on_with_its_buffers(new_job):
    job = new_job(TOGETHER | {"rl.checkpoint.every_iterations": 1})
    process = job.start("rl.stop.env_steps=1e6").wait_for("iteration=3;")
    process.kill()
    assert process.status == -signal.SIGKILL
    newest = max(job.checkpoints.glob("checkpoint-*/manifest.json")).parent
    steps = json.loads((newest / "state.json").read_text())["counters"]["env_steps"]
    before = load_file(newest / "latest.safetensors")[BATCHES]
    job.train(f"rl.stop.env_steps={steps + 128}")
    assert job.summary["resumed_from_env_steps"] == steps
    assert 0 < weights(job)[BATCHES] - before < before


def test_remote_runners_train_the_same_model(new_job, finished):
    job = new_job(TOGETHER)
    output = job.train("rl.resources.env_runners=2", "rl.algorithm.num_envs_per_env_runner=2")
    if job.setting("resources.env_runners") != 2:
        pytest.skip("it needs two CPUs")
    assert "Ray is started" in output
    for name, expected in weights(finished).items():
        if "/network/" in name:
            np.testing.assert_allclose(weights(job)[name], expected, atol=1e-4, err_msg=name)


def test_a_search_exports_a_model_with_memory(new_job):
    sizes = {"rl.search.space.model.lstm_cell_size": {"choices": [3, 5]}}
    fixed = {key: value for key, value in TOGETHER.items() if key != "rl.model.lstm_cell_size"}
    job = new_job(fixed | sizes | {"rl.search.trials": 2, "rl.search.max_concurrent": 1})
    job.train()
    recurrent = weights(job)["policy1/network/encoder.actor_encoder.lstm.weight_hh_l0"]
    assert recurrent.shape[1] in (3, 5)
    assert load_policy(job.model).episode()([1, 0], "policy1", mask=[0, 1, 0]) == 1


def test_evaluate_repeats_the_jobs_score(finished):
    process = finished.command("evaluate", finished.model, "--json", "--seed", 1, "--episodes", 30)
    assert process.wait().status == 0, process.output
    score = json.loads(process.output[process.output.index("{") :])
    assert score["return_mean"] == finished.summary["evaluation"]["return_mean"]


@pytest.mark.parametrize("explore", [False, True])
def test_the_client_keeps_the_state(finished, post, explore):
    policy, states = load_policy(finished.model), [None] * 8
    act, drawers = policy.episode(), [policy.episode() for _ in MASKS]
    for rows in STEPS:
        request = {"observations": rows, "masks": MASKS, "states": states, "explore": explore}
        answer = post(request)
        assert answer["states"] == post(request)["states"] != states
        states = answer["states"]
        if not explore:
            assert answer.keys() == {"actions", "states"}
            assert answer["actions"] == act(rows, "policy2", mask=MASKS).tolist()
            continue
        for drawer, row, mask, action, log_probability in zip(
            drawers, rows, MASKS, answer["actions"], answer["log_probabilities"], strict=True
        ):
            said = {}
            for seed in range(40):  # each from the same state
                twin = policy.episode()
                twin._states.update(drawer._states)
                said.update([twin.sample(row, "policy2", mask=mask, seed=seed)])
            drawer(row, "policy2", mask=mask)
            assert set(said) == set(np.flatnonzero(mask))
            assert log_probability == pytest.approx(said[action], abs=1e-5)


ONE = {"observations": [[1, 0]], "masks": [[1, 1, 0]], "states": [None]}
STATE_SIZE = 1 + 2 * 2 + 4 * 8


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"states": ...}, 'has memory, so it needs JSON: {"observations": [...], "states": [null'),
        ({"states": []}, '"states" must be a list with an item for each observation'),
        ({"states": [[0.0]]}, f"row 1: its state must be null, or {STATE_SIZE} numbers"),
        ({"states": [["0"] * STATE_SIZE]}, "its state must be null"),
        ({"states": [[float("nan")] * STATE_SIZE]}, "its state holds NaN"),
        ({"states": [[10**400] * STATE_SIZE]}, "its state holds NaN or infinity"),
        ({"masks": ...}, 'needs the action mask that the environment gives in info["action_mask"]'),
        ({"masks": [[1, 1]]}, "holds 2 values; it needs 3"),
        ({"masks": [[0, 0, 0]]}, "allows no action"),
        ({"masks": [[0, 2, 0]]}, "other than 0 and 1"),
        ({"masks": [[1, None, 0]]}, "other than numbers"),
        ({"masks": [[1, [1], 0]]}, "the action mask"),
        (
            {"observations": [[1, 0]] * 2, "masks": [[1, 1, 0], None], "states": None},
            "row 2: the model needs",
        ),
        ({"explore": "yes"}, '"explore" must be true or false'),
    ],
)
def test_a_faulty_request_is_told_why(post, changes, cause):
    request = {key: value for key, value in (ONE | changes).items() if value is not ...}
    assert cause in post(request)["error"]


def test_formats_without_room_for_a_state_are_refused(post):
    assert "has memory" in post("1,0,1,1,0\n", "text/csv")["error"]
    assert "the answer has states" in post(ONE, Accept="text/csv")["error"]


def predicted(job, name, text, *options):
    process = job.command("predict", job.model, job.write(name, text), *options).wait()
    assert process.status == 0, process.output
    return process.output.splitlines()


def test_predict_answers_a_request_with_states(finished, post):
    request = {"observations": STEPS[1], "masks": MASKS}
    request["states"] = post({"observations": STEPS[0], "masks": MASKS, "states": None})["states"]
    line = json.dumps({"id": 7} | request)
    (answer,) = predicted(finished, "in.jsonl", line, "--policy", "policy2")
    assert json.loads(answer) == {"id": 7} | post(request)


def test_predict_reads_masks_beside_observations(new_job):
    job = new_job(MASKED | {"rl.algorithm.num_epochs": 1})
    job.train()
    shutil.rmtree(job.root / "code")
    pairs = list(zip(STEPS[0], MASKS, strict=True))
    expected = load_policy(job.model)(STEPS[0], mask=MASKS).tolist()
    assert all(mask[action] for mask, action in zip(MASKS, expected, strict=True))
    table = "".join(",".join(map(str, [*row, *mask])) + "\n" for row, mask in pairs)
    for header in ("", "obs_0,obs_1,action_mask.0,action_mask.1,action_mask.2\n"):
        rows = csv.DictReader(predicted(job, "in.csv", header + table))
        assert [int(row["action"]) for row in rows] == expected
    lines = "\n".join(json.dumps({"observation": row, "mask": mask}) for row, mask in pairs)
    assert [json.loads(x)["action"] for x in predicted(job, "in.jsonl", lines)] == expected

import hashlib
import json
import shutil

import numpy as np
import onnxruntime
import pytest

from rl_entry import load_policy

pytestmark = pytest.mark.slow

POSITIONS = np.random.default_rng(0).uniform(-1, 1, (5, 2)).astype(np.float32)
NESTED = [{"flags": (i % 3, [i % 2, 1]), "position": row} for i, row in enumerate(POSITIONS)]


def test_one_observation_gives_one_action_and_a_batch_a_batch(trained):
    policy = load_policy(str(trained("canvas").model))
    rows = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    session = onnxruntime.InferenceSession(trained("canvas").model / "policy.onnx")
    expected = session.run(["action"], {"observation": rows.astype(np.float32)})[0].tolist()
    singles = [policy(row) for row in rows]
    assert singles == expected
    assert {type(action) for action in singles} == {int}
    for batch in (rows, rows.tolist(), tuple(rows)):
        assert policy(batch).tolist() == expected
    assert policy(rows[:1]).shape == (1,)


def test_dict_observations_are_batched_as_a_list_or_by_a_leading_axis(trained):
    policy = load_policy(trained("nested").model)
    singles = np.array([policy(observation) for observation in NESTED])
    assert singles.shape == (5, 2)
    assert len(np.unique(singles, axis=0)) == 5
    flags = tuple(np.array(part) for part in zip(*(o["flags"] for o in NESTED), strict=True))
    for batch in (NESTED, {"flags": flags, "position": POSITIONS}):
        np.testing.assert_allclose(policy(batch), singles, atol=1e-6)


def test_rows_of_a_tuple_space_are_not_taken_for_its_columns(trained):
    policy = load_policy(trained("cards").model)
    hands = [(total, shown, ace) for total in range(4, 22) for shown in (1, 9) for ace in (0, 1)]
    expected = [policy(hand) for hand in hands]
    assert policy(np.array(hands)).tolist() == expected
    assert policy(hands[:3]).tolist() == expected[:3]
    assert policy(tuple(np.array(hands).T)).tolist() == expected
    with pytest.raises(ValueError, match=r"shape \[4\], not \[3\]"):
        policy((12, 3, 0, 1))


@pytest.mark.parametrize(
    ("name", "observation", "cause"),
    [
        ("canvas", [0, 0, 0], r"shape \[3\], not \[2\]"),
        ("canvas", [[0, 0, 0]], r"shape \[3\], not \[2\]"),
        ("canvas", [[0, 0], [0, np.nan]], "NaN"),
        ("canvas", [[0, 0], [0]], "differing shapes"),
        ("canvas", np.zeros((0, 2)), "empty"),
        ("canvas", None, "other than numbers"),
        ("nested", {"flags": (0, [0, 0])}, "observation.position is missing"),
        ("nested", {"flags": (3, [0, 0]), "position": [0, 0]}, "whole numbers from"),
        ("nested", {"flags": ([0], [[0, 0]]), "position": POSITIONS}, "differ in length"),
    ],
)
def test_an_observation_that_does_not_fit_is_told_why(trained, name, observation, cause):
    with pytest.raises(ValueError, match=cause):
        load_policy(trained(name).model)(observation)


def test_one_of_several_policies_must_be_named(trained):
    policy, rows = load_policy(trained("pair").model), np.random.default_rng(0).normal(size=(99, 4))
    assert policy.policies == ["policy1", "policy2"]
    assert policy(rows, "policy1").tolist() != policy(rows, policy="policy2").tolist()
    with pytest.raises(ValueError, match="name one of policy1, policy2"):
        policy(rows)
    with pytest.raises(ValueError, match="unknown policy policy_2. Did you mean policy2"):  # noqa: RUF043
        policy(rows, "policy_2")


def test_an_archive_needs_only_the_graph_and_the_manifest(model, tmp_path):
    expected = load_policy(model)(POSITIONS).tolist()
    shutil.rmtree(model / "checkpoint")
    archive = shutil.make_archive(tmp_path / "model", "gztar", model)
    assert load_policy(archive)(POSITIONS).tolist() == expected


def edit_manifest(model, **changes):
    file = model / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def replace_graph(model):
    (model / "policy.onnx").write_bytes(b"junk")
    record = {"file": "policy.onnx", "sha256": hashlib.sha256(b"junk").hexdigest(), "agents": []}
    edit_manifest(model, policies={"policy": record})


OUTSIDE = {"policy": {"file": "../policy.onnx", "sha256": "", "agents": []}}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda model: (model / "manifest.json").unlink(), "manifest.json is missing"),
        (lambda model: (model / "manifest.json").write_text("{"), "damaged: manifest.json"),
        (lambda model: (model / "manifest.json").write_text("7"), "damaged: manifest.json"),
        (lambda model: edit_manifest(model, format=3), "has format 3; this release reads up to 2"),
        (lambda model: edit_manifest(model, policies=OUTSIDE), "policies.policy.file"),
        (lambda model: edit_manifest(model, spaces={}), "damaged"),
        (lambda model: (model / "policy.onnx").unlink(), "policy.onnx is missing"),
        (lambda model: (model / "policy.onnx").write_bytes(b""), "policy.onnx has changed"),
        (replace_graph, "policy.onnx cannot be loaded"),
    ],
)
def test_a_damaged_model_is_refused(model, damage, cause):
    damage(model)
    with pytest.raises(ValueError, match=cause):
        load_policy(model)


def test_a_nearby_folder_is_told_apart(model):
    with pytest.raises(ValueError, match=f"Did you mean {model}"):
        load_policy(model.parent)
    with pytest.raises(ValueError, match="is a checkpoint"):
        load_policy(model / "checkpoint")

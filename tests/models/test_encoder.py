"""`model.encoder`: the user's own torch module."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import own_networks
from rl_entry.config.algorithms import ONLINE
from rl_entry.core.errors import JobFailure
from rl_entry.policy.graph import checked_graph, is_weight
from support.plans import DQN, SAC, fitted, notices, refusal, running, trained

NORMED = {"rl.model.encoder": "own_networks:Normed", "rl.evaluation.episodes": 0}
BRIEF = {"rl.algorithm.num_epochs": 1}
EXAMPLE = Path(__file__).parents[2] / "examples" / "own_network"


def job_for(name):
    if not ONLINE[name].replays:
        return BRIEF | {"rl.algorithm.name": name}
    return (DQN if name == "DQN" else SAC) | {"rl.algorithm.name": name}


def encoders(run):
    modules = run.policies.algorithms["policy"].network.named_modules()
    return {name: x for name, x in modules if isinstance(x, own_networks.Normed)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ONLINE)
def test_it_learns_in_training_mode_and_acts_in_evaluation_mode(name):
    with running(job_for(name) | NORMED | {"rl.model.encoder_config.width": 5}) as run:
        before = run.policies.arrays()["policy"]
        while not run.stop_reason:
            run.advance()
    after = run.state.latest["policy"]
    for path, encoder in encoders(run).items():
        assert not encoder.training and encoder.shift.shape == (5,)
        if "target" in path:
            assert not any(is_training for is_training, _ in encoder.calls)
            continue
        assert set(encoder.calls) >= {(True, True)}
        if not ONLINE[name].replays:  # a replay loss has parts without a gradient
            assert set(encoder.calls) == {(True, True), (False, False)}
        for part, changes in {
            "layers.0.weight": True,
            "layers.1.running_mean": True,
            "frozen.weight": False,
            "shift": False,
        }.items():
            key = f"network/{path}.{part}"
            assert (after[key] != before[key]).any() == changes, key
    sent = run.policies.weights()["policy"]
    (key,) = (key for key in sent if key.endswith("running_mean"))
    np.testing.assert_array_equal(sent[key], after[key])
    assert checked_graph("policy", after)
    with running(run_keys := job_for(name) | NORMED | {"rl.model.encoder_config.width": 5}) as new:
        assert (new.policies.arrays()["policy"][key] != after[key]).any()
    with running(run_keys, run.state) as again:
        for key, array in again.policies.arrays()["policy"].items():
            np.testing.assert_array_equal(array, after[key], key)


@pytest.mark.slow
def test_it_gets_floats_in_the_form_of_its_space_without_the_mask():
    spot = {"rl.env.id": "recall:Spot", "rl.env.config.flip": True, "rl.env.frame_stack": 2}
    for keys, shapes in [
        (spot, {"flip": (2, 2), "picture": (2, 8, 8, 3)}),
        ({"rl.env.id": "recall:Cue", "rl.env.config.mask": "observation"}, {"seen": (2,)}),
    ]:
        with running(BRIEF | NORMED | keys) as run:
            encoder, given = next(iter(encoders(run).values())), []
            encoder.register_forward_pre_hook(lambda _, inputs, to=given: to.extend(inputs))
            run.advance()
        assert list(encoder.space) == list(shapes)
        assert {key: x.shape[1:] for key, x in given[0].items()} == shapes
        assert {x.dtype for x in given[0].values()} == {torch.float32}
        if "picture" in shapes:
            assert (given[0]["picture"].min(), given[0]["picture"].max()) == (0, 1)


@pytest.mark.slow
def test_attention_recurrence_and_embeddings_are_exported(exported):
    run = trained(DQN | {"rl.env.id": "recall:Spot", "rl.model.encoder": "own_networks:Assorted"})
    pictures = run.task.samples["policy"]["observation"]
    expected = run.policies.algorithms["policy"].policy.run({"observation": pictures})["action"]
    assert [exported(run)(pictures[0])] == expected[:1].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PPO", "DQN", "SAC"])
def test_tensors_that_it_moves_are_still_learned_stored_and_restored(name):
    def after_a_restart(moves):
        keys = job_for(name) | NORMED | {"rl.model.encoder": "own_networks:Restless"}
        keys["rl.model.encoder_config.moves"] = moves
        if name != "PPO":
            keys["rl.schedule.target_sync_env_steps"] = 16
        state = trained(keys).state
        run = trained(keys | {"rl.stop.env_steps": 2 * state.counters.env_steps}, state)
        return run.state.latest["policy"], run.policies.weights()["policy"]

    for found, expected in zip(after_a_restart(True), after_a_restart(False), strict=True):
        assert any("gru" in key for key in found)
        for key in filter(is_weight, expected):
            np.testing.assert_allclose(found[key], expected[key], atol=1e-5, err_msg=key)


EDITED = """
from torch import nn

class Encoder(nn.Sequential):
    def __init__(self, space):
        super().__init__()
        for name, (inputs, outputs) in {layers}.items():
            self.add_module(name, nn.Linear(inputs, outputs, bias=False))
"""
LAYERS = {"first": (4, 6), "second": (6, 4)}
EDITS = {
    "own.renamed.weight": {"first": (4, 6), "renamed": (6, 4)},
    "own.third.weight": LAYERS | {"third": (4, 4)},
    "own.first.weight is [5, 4] and was [6, 4]": {"first": (4, 5), "second": (5, 4)},
    "own.second.weight is [6, 4] and was [4, 6]": {"second": (4, 6), "first": (6, 4)},
    "own.second.weight": {"first": (4, 4)},
}


@pytest.mark.slow
def test_weights_that_no_longer_fit_it_are_refused_by_name(job, new_job):
    def files():
        stored = [*job.checkpoints.rglob("*"), job.model / "policy.onnx"]
        return {path: path.read_bytes() for path in stored if path.is_file()}

    arguments = ["rl.model.encoder=edited:Encoder", "rl.stop.env_steps=384"]
    job.write("code/edited.py", EDITED.format(layers=LAYERS))
    job.train(arguments[0])
    before = files()
    for named, layers in EDITS.items():
        shutil.rmtree(job.root / "code/__pycache__", ignore_errors=True)
        job.write("code/edited.py", EDITED.format(layers=layers))
        assert named in job.refused(*arguments)
    assert before.items() <= files().items()
    later = new_job()
    later.write("code/edited.py", EDITED.format(layers=EDITS["own.renamed.weight"]))
    shutil.copytree(job.model, later.root / "input/data/model")
    failure = later.refused(*arguments)
    assert "own.renamed.weight" in failure and "own.second.weight" in failure
    assert not list(later.checkpoints.glob("checkpoint-*"))
    job.write("code/edited.py", EDITED.format(layers=LAYERS))
    job.train(*arguments)
    assert (job.summary["resumed_from_env_steps"], job.summary["env_steps"]) == (256, 384)


def line_of(text):
    lines = Path(own_networks.__file__).read_text().splitlines()
    return max(number for number, line in enumerate(lines, start=1) if text in line)


@pytest.mark.parametrize(
    ("fault", "cause", "line"),
    [
        ("init", "KeyError: 'no such layer'", "no such layer"),
        ("shape", "shapes cannot be multiplied", "# shape"),
        ("rank", "must return [batch, features]", "def forward"),
        ("rows", "for a batch of 2 returned [1, 4]", "def forward"),
        ("numpy", "the export of policy", "# numpy"),
        ("branch", "depend on the others in its batch", "# branch"),
        ("operator", "cannot be exported: Exporting the operator 'aten::i0'", "# operator"),
        ("training", "no attribute 'temperature'", "# training"),
        ("backward", "modified by an inplace operation", "# backward"),
        ("loose", "Use register_buffer", "def forward"),
        ("dropout", "must depend on self.training", "def forward"),
        ("infinite", "NaN or infinity", "def forward"),
        ("hang", "took longer than 3 s", "# hang"),
    ],
)
def test_a_faulty_one_is_refused_before_training_at_its_line(fault, cause, line, capfd):
    keys = {"rl.model.encoder": "own_networks:Faulty", "rl.model.encoder_config.fault": fault}
    keys |= {"rl.algorithm.sample_timeout_s": 3} if fault == "hang" else {}
    message = refusal(step=running(keys).__enter__)
    assert message.startswith("rl.model.encoder=own_networks:Faulty: ") and cause in message
    assert f"own_networks.py:{line_of(line)}" in message
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"rl.model.encoder": "own_networks:Normd"}, "Did you mean Normed?"),
        ({"rl.model.encoder": "builtins:str"}, "returned a str, which is no torch module"),
        (NORMED | {"rl.model.encoder_config.widht": 3}, "unexpected keyword argument 'widht'"),
    ],
)
def test_one_that_cannot_be_built_is_refused(keys, cause):
    assert cause in refusal(step=running(keys).__enter__)


def test_a_layout_that_an_encoder_does_not_use_draws_a_notice():
    keys = NORMED | {"rl.env.id": "recall:Spot", "rl.env.pictures": "channels_first"}
    assert "rl.env.pictures=channels_first has no effect" in notices(fitted(keys)[0])


@pytest.mark.parametrize("name", ONLINE)
def test_the_exports_check_rejects_a_network_of_zeros(name):
    with running(job_for(name)) as run:
        arrays = run.policies.arrays()["policy"]
    assert checked_graph("policy", arrays)
    zeros = {key: np.zeros_like(x) for key, x in arrays.items() if is_weight(key)}
    zeros = {key: x for key, x in zeros.items() if key.endswith(("weight", "bias"))}
    with pytest.raises(JobFailure, match="does not act as the trained policy does"):
        checked_graph("policy", arrays | zeros)


@pytest.mark.slow
def test_the_example_learns(new_job):
    job = new_job()
    for name in ("sets.py", "dispatch.yaml"):
        job.write(f"code/{name}", (EXAMPLE / name).read_text())
    job.train("preset=dispatch", "seed=0")
    assert job.summary["evaluation"]["return_mean"] > 0.85  # the limit alone earns 0.79

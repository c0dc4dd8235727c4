"""The traced gradient against the general path, which is RLlib's loss under autograd."""

import gc
import random

import numpy as np
import onnx
import pytest
import torch

from rl_entry.algorithms.accelerators import translation
from rl_entry.algorithms.accelerators.traced_gradient import TracedGradient
from rl_entry.algorithms.accelerators.tracing import Untraceable, trace
from rl_entry.algorithms.base import Algorithm
from support.plans import DQN, SAC, TQC, fitted, network_of, planned, refusal, running, trained

pytestmark = pytest.mark.slow

BASE = {
    "rl.algorithm.num_envs_per_env_runner": 3,
    "rl.schedule.train_every_env_steps": 60,
    "rl.algorithm.minibatch_size": 16,
    "rl.algorithm.num_epochs": 3,
    "rl.algorithm.lr": 0.01,
    "rl.env.max_episode_steps": 13,
    "rl.model.fcnet_hiddens": [8, 6],
}
EVERY_TERM = {
    "rl.algorithm.use_kl_loss": True,
    "rl.algorithm.kl_target": 1e-5,
    "rl.algorithm.entropy_coeff": 0.05,
    "rl.algorithm.vf_clip_param": 9,
    "rl.algorithm.clip_param": 0.02,
    "rl.algorithm.gamma": 0.8,
}
TOYS = {"rl.env.id": "toys:Spaces"}
CASES = {
    "discrete": {"rl.algorithm.grad_clip": None, "rl.algorithm.num_epochs": 1},
    "discrete, every term": EVERY_TERM,
    "multidiscrete": EVERY_TERM
    | TOYS
    | {"rl.env.config.action": "multidiscrete", "rl.model.fcnet_activation": "elu"},
    "continuous, every term": EVERY_TERM | TOYS | {"rl.env.config.action": "bounded"},
    "noise from the state, shared layers": EVERY_TERM
    | TOYS
    | {
        "rl.env.config.action": "bounded",
        "rl.model.free_log_std": False,
        "rl.model.vf_share_layers": True,
        "rl.model.fcnet_activation": "relu",
    },
    "scheduled noise": {
        "rl.env.id": "Pendulum-v1",
        "rl.env.reward_scale": 0.1,
        "rl.model.log_std_init": -0.5,
        "rl.model.log_std_final": -2,
        "rl.model.fcnet_activation": "linear",
    },
    "schedules": {"rl.algorithm.clip_param_final": 0.01, "rl.algorithm.entropy_coeff_final": 1},
    "masks": EVERY_TERM | {"rl.env.id": "toys:Gates"},
    "three agents": EVERY_TERM
    | {"rl.agents.count": 3, "rl.agents.policies": {0: "a", 1: "a", 2: "b"}},
    "agents that take turns": EVERY_TERM | {"rl.env.id": "teams:Turns"},
    "mixed actions": EVERY_TERM | TOYS | {"rl.env.config.action": "mixed"},
    "mixed actions with a mask": EVERY_TERM
    | {"rl.env.id": "toys:Gates", "rl.env.config.action": "mixed"},
    "silu, no critic": {"rl.model.fcnet_activation": "silu", "rl.rllib.use_critic": False},
}
PLAIN_DQN = {"rl.algorithm.dueling": False, "rl.algorithm.double_q": False}
BOUNDED = TOYS | {"rl.env.config.action": "bounded"}
CASES = {f"PPO, {name}": BASE | keys for name, keys in CASES.items()} | {
    "DQN": DQN,
    "DQN, plain": DQN | PLAIN_DQN | {"rl.algorithm.td_error_loss_fn": "mse"},
    "DQN, masks": DQN | {"rl.env.id": "toys:Gates"},
    "DQN, plain with masks": DQN | PLAIN_DQN | {"rl.env.id": "toys:Gates"},
    "SAC": SAC,
    "SAC, one critic of two streams": SAC
    | BOUNDED
    | {"rl.algorithm.twin_q": False, "rl.algorithm.joint_critic": False},
    "SAC, layer normalization": SAC | {"rl.algorithm.critic_layer_norm": True},
    "TQC": TQC,
    "TQC, three critics": TQC | BOUNDED | {"rl.algorithm.n_critics": 3},
}


@pytest.mark.parametrize("keys", CASES.values(), ids=CASES)
def test_the_traced_gradient_is_autograds(keys):
    """Trains on the general path, and asks the one trace for each of its gradients too."""
    compared = []

    def watch(algorithm):
        general, traced = algorithm.gradients, None

        def gradients(minibatches):
            nonlocal traced
            traced = traced or TracedGradient(algorithm, {n: x[0] for n, x in minibatches.items()})
            for index in range(len(minibatches["obs"])):
                one = {name: x[index : index + 1] for name, x in minibatches.items()}
                with torch.random.fork_rng([]):  # both draw the same actions
                    (traced_loss,) = traced.each(one)
                actual = algorithm.optimizer.gradient.clone()
                (loss,) = general(one)
                expected = algorithm.optimizer.gradient
                np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)
                np.testing.assert_allclose(traced_loss, loss, rtol=1e-3, atol=1e-5)
                compared.append(float(expected.abs().max()))
                yield loss

        algorithm.gradients = gradients

    keys = keys | {"rl.fast_path": False, "rl.stop.env_steps": 120, "rl.evaluation.episodes": 0}
    with running(keys) as run:
        for algorithm in run.policies.algorithms.values():
            watch(algorithm)
        while not run.stop_reason:
            run.advance()
    assert len(compared) >= 8 and min(compared) > 1e-3


def test_a_job_on_the_fast_path_asks_autograd_only_to_trace(monkeypatch):
    calls, parts = [], Algorithm.gradient_parts
    monkeypatch.setattr(Algorithm, "gradient_parts", lambda *args: calls.append(1) or parts(*args))
    trained()
    assert len(calls) == 2


def test_an_operation_with_no_translation_leaves_a_job_on_the_general_path(monkeypatch, capsys):
    monkeypatch.delitem(translation._OPERATIONS, "tanh")
    (found,), (expected,) = (
        trained({"rl.fast_path": wanted}).state.latest.values() for wanted in ("auto", "false")
    )
    np.testing.assert_array_equal(network_of(found), network_of(expected))
    assert "without the fast path: the operation tanh" in capsys.readouterr().out


def test_a_graph_that_the_runtime_cannot_open_leaves_a_job_on_the_general_path(monkeypatch, capsys):
    monkeypatch.setitem(translation._OPERATIONS, "tanh", lambda writer, x: writer.node("Nil", x))
    (found,), (expected,) = (
        trained({"rl.fast_path": wanted}).state.latest.values() for wanted in ("auto", "false")
    )
    np.testing.assert_array_equal(network_of(found), network_of(expected))
    assert "without the fast path: ONNX Runtime cannot open" in capsys.readouterr().out


def test_every_node_has_a_name_of_its_own():
    """Without that, ONNX Runtime 1.20 and 1.21 cannot open the graph of a job with Box actions."""
    x = torch.ones(2, 2)
    graph, _, _ = translation.onnx_graph(trace(lambda: [(x * x).exp() * x]))
    names = [node.name for node in onnx.load_from_string(graph).graph.node]
    assert all(names) and len(set(names)) == len(names) == 4


GLOBAL_UPDATES = 0


class Progress:
    """The ways in which a loss may learn how many updates there have been."""

    updates = 0

    def __init__(self):
        self.table, self.log, self.array = {}, [], np.zeros(1)
        self.tensor, self.rebound = torch.zeros(()), torch.zeros(())
        count = 0

        def add():
            nonlocal count
            count += 1

        self._add, self.enclosed = add, lambda: count

    def advance(self):
        global GLOBAL_UPDATES
        GLOBAL_UPDATES += 1
        self.updates += 1
        self.table["late" if self.updates > 3 else "early"] = True
        self.log.append(None)
        self.array += 1
        self.tensor += 1
        self.rebound = self.rebound + 1
        self._add()

    def peek(self):
        return self.updates


BRANCHES = {
    "a tensor's value": lambda progress: progress.tensor > 3,
    "an attribute": lambda progress: progress.updates > 3,
    "a method, as in RLlib's CQL": lambda progress: progress.peek() > 3,
    "a new key": lambda progress: progress.table.get("late"),
    "a length": lambda progress: len(progress.log) > 3,
    "an array": lambda progress: progress.array[0] > 3,
    "a global": lambda progress: GLOBAL_UPDATES > 3,
    "a closure": lambda progress: progress.enclosed() > 3,
}
WEIGHTS = {
    **{
        name: lambda progress, is_late=is_late: -1.0 if is_late(progress) else 1.0
        for name, is_late in BRANCHES.items()
    },
    "a tensor that is replaced": lambda progress: 3.5 - progress.rebound,
}


def trained_with_weighted_loss(weight, fast_path):
    """The network after eight updates, four for each rollout, of a loss times `weight`."""
    global GLOBAL_UPDATES
    GLOBAL_UPDATES, progress = 0, Progress()
    keys = DQN | {"rl.algorithm.updates_per_rollout": 4, "rl.stop.env_steps": 40}
    with running(keys | {"rl.fast_path": fast_path, "rl.evaluation.episodes": 0}) as run:
        algorithm = run.policies.algorithms["policy"]
        loss, step = algorithm.loss, algorithm.optimizer.step
        algorithm.loss = lambda minibatch: loss(minibatch) * weight(progress)
        algorithm.optimizer.step = lambda lr: (step(lr), progress.advance())
        run.advance()
    assert progress.updates == 8
    return network_of(run.state.latest["policy"])


@pytest.mark.parametrize("weight", WEIGHTS.values(), ids=WEIGHTS)
def test_a_loss_that_branches_in_python_is_followed_with_a_notice(weight, capsys):
    found, expected = (trained_with_weighted_loss(weight, wanted) for wanted in ("auto", "false"))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert capsys.readouterr().out.count("without the fast path") == 1


def test_a_loss_that_branches_with_tensors_stays_on_the_fast_path(capsys):
    def weight(progress):
        return torch.where(progress.tensor > 3, -1.0, 1.0)

    found, expected = (trained_with_weighted_loss(weight, wanted) for wanted in ("auto", "false"))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert "fast path" not in capsys.readouterr().out
    assert not np.allclose(found, trained_with_weighted_loss(lambda _: 1.0, "auto"), atol=1e-4)


def test_what_the_garbage_collector_runs_is_no_part_of_the_loss(capsys):
    collections = []

    def count_collections(phase, _):
        collections.append(phase)

    def makes_garbage(_):
        return float(bool([[] for _ in range(5 * gc.get_threshold()[0])]))

    gc.callbacks.append(count_collections)
    try:
        trained_with_weighted_loss(makes_garbage, "auto")
    finally:
        gc.callbacks.remove(count_collections)
    assert collections and gc.isenabled()
    assert "fast path" not in capsys.readouterr().out


def counts_its_calls(progress):
    progress.calls = progress.calls + 1 if hasattr(progress, "calls") else 0
    return -1.0 if progress.calls > 1000 else 1.0


def keeps_an_average(progress):
    progress.average = (
        0.9 * progress.average + 0.1 if hasattr(progress, "average") else torch.ones(())
    )
    return progress.average


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (counts_its_calls, "changes calls"),
        (keeps_an_average, "carries a tensor"),
        (lambda _: 1.0 if random.random() < 0.999 else -1.0, "uses random"),
        (lambda _: 1.0 if np.random.random() < 0.999 else -1.0, "uses random"),
    ],
)
def test_a_loss_that_differs_from_call_to_call_is_not_traced(weight, cause, capsys):
    trained_with_weighted_loss(weight, "auto")
    assert f"without the fast path: the loss {cause}" in capsys.readouterr().out


def changes_a_part(x):
    doubled = 2 * x
    doubled[0].neg_()
    return doubled


@pytest.mark.parametrize(
    "function",
    [
        changes_a_part,
        lambda x: x.add_(1),
        lambda x: x * x.sum().item(),
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x if x.tolist()[0][0] else -x,
        lambda x: x if x.numpy().any() else -x,
        lambda x: x if np.asarray(x).any() else -x,
        lambda x: x if torch.equal(x, -x) else -x,
        lambda x: x * len(x[x > 0]),
        lambda x: x + torch.rand(2, 2),
        lambda x: x + torch.randn_like(x),
    ],
)
def test_what_a_trace_would_get_wrong_is_refused(function):
    x = torch.ones(2, 2)
    with pytest.raises(Untraceable):
        trace(lambda: [function(x)])


def test_the_fast_path_is_refused_where_no_accelerator_serves():
    assert planned().published_plan()["settings"]["fast_path"]["value"] is True
    keys = {"rl.model.use_lstm": True}
    assert not planned(keys).placement.fast_path
    assert "rl.model.use_lstm" in refusal(keys | {"rl.fast_path": True}, step=fitted)

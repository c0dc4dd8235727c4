"""The export's check under a GPU's TF32 arithmetic, which is emulated by cutting mantissas."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from rl_entry.core.errors import JobFailure
from rl_entry.models.precision import full_precision
from rl_entry.policy.graph import checked_graph
from rl_entry.policy.weights import CHECK, CHECK_IS_EXACT, NETWORK, prefixed, under
from support.plans import DQN, SAC, trained

pytestmark = pytest.mark.slow

SPOT = {"rl.env.id": "recall:Spot", "rl.evaluation.episodes": 0}
JOBS = {
    "DQN": DQN | SPOT,
    "PPO with an LSTM": SPOT | {"rl.model.use_lstm": True, "rl.algorithm.num_epochs": 1},
    "SAC": SAC | SPOT | {"rl.env.config.continuous": True},
}


def cut(tensor):
    """Keep 10 bits of each mantissa. The gradient passes through."""
    return tensor + (
        (tensor.detach().view(torch.int32) & -(2**13)).view(tensor.dtype) - tensor.detach()
    )


class TF32(TorchFunctionMode):
    """Cuts the operands wherever torch's switches would let a recent GPU do so."""

    cuts = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        kernel = {"conv2d": cudnn.conv, "lstm": cudnn.rnn, "linear": matmul}.get(function.__name__)
        if kernel and kernel.fp32_precision == "tf32" and not torch.jit.is_tracing():
            self.cuts += 1
            if kernel is cudnn.rnn:
                args = (cut(args[0]), args[1], list(map(cut, args[2])), *args[3:])
            else:
                args = (cut(args[0]), cut(args[1]), *args[2:])
        return function(*args, **(kwargs or {}))


@pytest.fixture(params=["highest", "high"])
def matmul_precision(request):
    """By default only cuDNN uses TF32. Users often ask for it in matrix products too."""
    with full_precision():  # which puts everything back afterwards
        torch.backends.cudnn.allow_tf32 = True
        torch.set_float32_matmul_precision(request.param)
        yield request.param


@pytest.mark.parametrize("name", JOBS)
def test_a_job_that_learns_in_tf32_is_checked_in_full_precision(name, matmul_precision):
    with TF32() as gpu:
        run = trained(JOBS[name])
    arrays = run.state.latest["policy"]
    assert gpu.cuts and CHECK_IS_EXACT in arrays and checked_graph("policy", arrays)
    np.testing.assert_equal(arrays, run.policies.arrays()["policy"])  # as the CPU computes them
    assert torch.backends.cudnn.allow_tf32
    assert torch.get_float32_matmul_precision() == matmul_precision


def with_tf32_outputs(run):
    """The run's arrays, with outputs that a GPU rounded, and no promise that they are exact."""
    arrays, policy = dict(run.state.latest["policy"]), run.policies.algorithms["policy"].policy
    del arrays[CHECK_IS_EXACT]
    with TF32(), torch.no_grad():
        outputs = policy(*policy.tensors(under(CHECK, arrays)))
    named = zip(policy.outputs, outputs, strict=True)
    return arrays | prefixed(CHECK, {name: output.numpy() for name, output in named})


@pytest.mark.parametrize("name", JOBS)
def test_outputs_that_were_stored_in_tf32_still_export_the_right_weights_only(
    name, matmul_precision
):
    arrays = with_tf32_outputs(trained(JOBS[name]))
    assert checked_graph("policy", arrays)
    wrong = {key: 0.9 * array for key, array in arrays.items() if key.startswith(NETWORK)}
    with pytest.raises(JobFailure, match="does not act as the trained policy does"):
        checked_graph("policy", arrays | wrong)


def test_only_outputs_of_unknown_precision_get_that_allowance():
    arrays = with_tf32_outputs(trained(JOBS["PPO with an LSTM"]))
    assert checked_graph("policy", arrays)
    with pytest.raises(JobFailure, match="does not act as the trained policy does"):
        checked_graph("policy", arrays | {CHECK_IS_EXACT: np.ones(1, bool)})

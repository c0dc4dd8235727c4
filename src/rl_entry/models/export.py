"""Export a policy's graph through torch, once, with its weights as inputs."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from rl_entry.core.tracebacks import is_users
from rl_entry.models.policy_module import PolicyModule
from rl_entry.models.precision import full_precision
from rl_entry.policy.feedback import LAST_ACTION_SIZE, REWARD
from rl_entry.policy.graph import DISTRIBUTION, MASK, NEXT_STATE, STATE
from rl_entry.policy.weights import Arrays
from rl_entry.spaces.actions import Array

OPSET = 17  # old enough for any runtime that is still in use
_TRACED_ROWS = 3  # not the check's number, so that a frozen batch size shows there


class NamedPolicy(nn.Module):
    """A policy whose inputs and outputs are flat tuples, named and ordered as in its graph."""

    def __init__(self, policy: PolicyModule) -> None:
        super().__init__()
        self.policy, spaces = policy, policy.spaces
        self.inputs = [leaf.name for leaf in spaces.observation.leaves]
        self.inputs += [STATE] * bool(policy.state_size) + [MASK] * spaces.has_mask_input
        self.inputs += [REWARD] * bool(policy.feedback and policy.feedback.reward)
        self.outputs = [leaf.name for leaf in spaces.action.leaves]
        self.outputs += [DISTRIBUTION] + [NEXT_STATE] * bool(policy.state_size)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        named = dict(zip(self.inputs, inputs, strict=True))
        actions, state, distribution = self.policy(named, named.get(STATE), named.get(MASK))
        return (*actions, distribution, *([] if state is None else [state]))

    def tensors(self, arrays: Mapping[str, Array], rows: slice = slice(None)) -> tuple[Tensor, ...]:
        """Pick the graph's inputs out of the arrays, as tensors on the policy's device."""
        device = next(self.parameters()).device
        return tuple(torch.tensor(arrays[name][rows], device=device) for name in self.inputs)

    @torch.no_grad()
    def run(self, arrays: Mapping[str, Array]) -> Arrays:
        """Compute with torch what the graph would give for these inputs, also on a GPU."""
        with full_precision():
            outputs = zip(self.outputs, self(*self.tensors(arrays)), strict=True)
        return {name: tensor.numpy(force=True) for name, tensor in outputs}

    def varied_inputs(self, observations: Mapping[str, Array]) -> Arrays:
        """Make inputs to check an export with, from sample observations.

        Masks and rewards are random. Every other state is an episode's first, and the rest are not.
        """
        inputs, rows = dict(observations), len(next(iter(observations.values())))
        if MASK in self.inputs:
            options = self.policy.spaces.action.options
            inputs[MASK] = np.random.default_rng(0).random((rows, options)) < 0.7
        if REWARD in self.inputs:
            inputs[REWARD] = np.random.default_rng(0).standard_normal(rows, np.float32)
        if STATE in self.inputs:
            inputs[STATE] = np.zeros((rows, self.policy.state_size), np.float32)
            inputs[STATE][1::2] = self.run(inputs)[NEXT_STATE][::-1][1::2]
        return inputs


def export_graph(policy: NamedPolicy, inputs: Mapping[str, Array]) -> tuple[bytes, list[str]]:
    """Trace the policy on the inputs, and return its ONNX graph, which holds no weights.

    Also returns the lines of the user's code at which a tensor became a Python value. A graph
    cannot follow those, so they are the likely cause if it then fails its check.
    """
    file, batched = io.BytesIO(), policy.inputs + policy.outputs
    # The exporter warns that it is the older one, and of each constant. The newer takes 10 s.
    with warnings.catch_warnings(record=True) as heard, _exporting():
        warnings.simplefilter("always")
        torch.onnx.export(
            policy,
            policy.tensors(inputs, slice(_TRACED_ROWS)),
            file,  # type: ignore[arg-type]
            dynamo=False,
            export_params=False,
            keep_initializers_as_inputs=True,  # or weights that are equal now become one
            do_constant_folding=False,
            opset_version=OPSET,
            input_names=policy.inputs,
            output_names=policy.outputs,
            dynamic_axes={name: {0: "batch"} for name in batched},
        )
    model = onnx.load_from_string(file.getvalue())
    model.producer_name = "rl-entry"
    if size := policy.policy.last_action_size:
        onnx.helper.set_model_props(model, {LAST_ACTION_SIZE: str(size)})
    names = {key: array_name(key.removeprefix("policy.")) for key in policy.state_dict()}
    for port in model.graph.input:
        port.name = names.get(port.name, port.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.doc_string = ""
    shapes = {name: output.shape[1:] for name, output in policy.run(inputs).items()}
    for port in model.graph.output:  # the exporter leaves some of their sizes unknown
        element = port.type.tensor_type.elem_type
        shape = ["batch", *shapes[port.name]]
        port.CopyFrom(onnx.helper.make_tensor_value_info(port.name, element, shape))
    frozen = {
        f"{warning.filename}:{warning.lineno}": str(warning.message).partition(". ")[0]
        for warning in heard
        if warning.category.__name__ == "TracerWarning" and is_users(warning.filename)
    }
    return bytes(model.SerializeToString()), [f"{place}: {why}" for place, why in frozen.items()]


@contextlib.contextmanager
def _exporting() -> Iterator[None]:
    """Turn off attention's fused kernel, which ONNX lacks, and the exporter's dump on failure."""
    log, is_fused = torch._C._jit_onnx_log, torch.backends.mha.get_fastpath_enabled()
    torch._C._jit_onnx_log = lambda *_: None
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch._C._jit_onnx_log = log
        torch.backends.mha.set_fastpath_enabled(is_fused)


def array_name(key: str) -> str:
    """Turn a key of a PolicyModule's state_dict into its name among a policy's arrays."""
    return key.replace(".", "/", 1)

"""A policy's ONNX graph: filling in its weights, running it, and checking it against torch.

Torch exports a graph once, with the weights as inputs. All that follows needs no torch, so a job
that is being stopped can export from a checkpoint.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime

from rl_entry.core.errors import JobFailure
from rl_entry.policy.weights import (
    CHECK,
    CHECK_IS_EXACT,
    GRAPH,
    NETWORK,
    PREPROCESSING,
    Arrays,
    under,
)
from rl_entry.spaces.actions import Array

STATE, NEXT_STATE, MASK = "state", "next_state", "action_mask"
# The network's raw outputs. An exported graph lists them only if its actions are to be drawn.
DISTRIBUTION = "distribution"
MASKED = -1e30  # the logit or Q-value of an illegal option
_TF32_TRIALS = 4
_TF32_MARGIN = 10  # a GPU also rounds each layer's inputs, and its errors differ from the trials'


def open_session(graph: bytes, threads: int = 1) -> Any:
    """Load a graph into onnxruntime, on the CPU."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    # Threads that spin between calls would take the CPUs from the environments.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def state_size(session: Any) -> int:
    """The number of values in the policy's memory, which is 0 if it has none."""
    return next((int(port.shape[1]) for port in session.get_inputs() if port.name == STATE), 0)


def is_weight(name: str) -> bool:
    """Whether the graph input of that name is a weight, and not something that a caller gives."""
    return name.startswith((NETWORK, PREPROCESSING))


def exported_graph(arrays: Mapping[str, Array], *, lists_distribution: bool = False) -> bytes:
    """Build the graph as users get it, with the weights inside, from a policy's arrays."""
    import onnx

    model = onnx.load_from_string(arrays[GRAPH].tobytes())
    graph = model.graph
    for port in [port for port in graph.input if is_weight(port.name)]:
        shape = [dimension.dim_value for dimension in port.type.tensor_type.shape.dim]
        weights = arrays[port.name].reshape(shape)
        graph.initializer.append(onnx.numpy_helper.from_array(weights, port.name))
        graph.input.remove(port)
    distribution = next(port for port in graph.output if port.name == DISTRIBUTION)
    graph.output.remove(distribution)
    if lists_distribution:  # last, so that the other outputs keep their positions
        graph.output.append(distribution)
    return bytes(model.SerializeToString())


def with_distribution(exported: bytes) -> bytes:
    """An exported graph that also lists the network's raw outputs, to draw actions from."""
    import onnx

    model = onnx.load_from_string(exported)
    if all(port.name != DISTRIBUTION for port in model.graph.output):
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info(DISTRIBUTION))
    return bytes(model.SerializeToString())


def checked_graph(policy: str, arrays: Mapping[str, Array]) -> bytes:
    """Build the exported graph, and check it against the outputs that torch gave.

    Raises JobFailure if it cannot be run, or acts otherwise on the stored observations.
    """
    graph, check = exported_graph(arrays), under(CHECK, arrays)
    try:
        outputs = _outputs(graph, check)
    except Exception as error:  # onnxruntime's errors have no common base
        raise JobFailure(f"the export of {policy} cannot be run: {error}") from None
    differing = [name for name, found in outputs.items() if not _agree(found, check[name])]
    if differing and CHECK_IS_EXACT not in arrays:
        slack = _tf32_slack(arrays, outputs)
        differing = [
            name for name in differing if not _agree(outputs[name], check[name], slack[name])
        ]
    if differing:
        name = differing[0]
        raise JobFailure(
            f"the export of {policy} does not act as the trained policy does. Its {name} is "
            f"{outputs[name].ravel()[:4].tolist()}, and not {check[name].ravel()[:4].tolist()}"
        )
    return graph


def _outputs(graph: bytes, inputs: Mapping[str, Array]) -> Arrays:
    """Run an exported graph, and return its outputs and the network's own, by name."""
    session = open_session(with_distribution(graph))
    names = [port.name for port in session.get_outputs()]
    outputs = session.run(names, {port.name: inputs[port.name] for port in session.get_inputs()})
    return dict(zip(names, outputs, strict=True))


def _tf32_slack(arrays: Mapping[str, Array], outputs: Arrays) -> dict[str, float]:
    """Estimate how far TF32 arithmetic, which keeps 10 bits, could move each of the outputs.

    That depends on the network, so it is measured: each weight is disturbed by up to its tenth bit,
    a few times over. A discrete action may then go either way.
    """
    slack = {name: 0.0 if found.dtype.kind == "f" else np.inf for name, found in outputs.items()}
    weights = {
        name: array for name, array in under(NETWORK, arrays).items() if array.dtype.kind == "f"
    }
    random = np.random.default_rng(0)
    for _ in range(_TF32_TRIALS):
        disturbed = {
            NETWORK + name: (array * random.uniform(1 - 2**-10, 1, array.shape)).astype(array.dtype)
            for name, array in weights.items()
        }
        moved = _outputs(exported_graph({**arrays, **disturbed}), under(CHECK, arrays))
        for name, found in outputs.items():
            slack[name] = max(slack[name], _TF32_MARGIN * float(np.abs(moved[name] - found).max()))
    return slack


def _agree(found: Array, expected: Array, slack: float = 0.0) -> bool:
    """Whether one of onnxruntime's outputs equals torch's, up to rounding and any `slack`."""
    if found.shape != expected.shape:
        return False
    if found.dtype.kind != "f":
        # Rounding may settle a near tie the other way. The network's outputs are compared too.
        differs = np.abs(found - expected) > slack
        return bool(differs.reshape(len(found), -1).any(axis=1).mean() <= 0.25)
    size = np.abs(expected[expected > MASKED / 2]).max(initial=0)
    return bool(np.allclose(found, expected, rtol=1e-3, atol=1e-3 * size + 1e-6 + slack))

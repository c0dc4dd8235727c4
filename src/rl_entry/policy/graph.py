"""A policy's ONNX graph: filling in its weights, running it, and checking it against torch.

Torch exports a graph once, with the weights as inputs. All that follows needs no torch, so a job
that is being stopped can export from a checkpoint.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime

from rl_entry.core.errors import JobFailure
from rl_entry.policy.weights import CHECK, GRAPH, NETWORK, PREPROCESSING, under
from rl_entry.spaces.actions import Array

STATE, NEXT_STATE, MASK = "state", "next_state", "action_mask"
# The network's raw outputs. An exported graph computes them, but does not list them as an output.
DISTRIBUTION = "distribution"
MASKED = -1e30  # the logit or Q-value of an illegal option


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


def exported_graph(arrays: Mapping[str, Array]) -> bytes:
    """Build the graph as users get it, with the weights inside, from a policy's arrays."""
    import onnx

    model = onnx.load_from_string(arrays[GRAPH].tobytes())
    graph = model.graph
    for port in [port for port in graph.input if is_weight(port.name)]:
        shape = [dimension.dim_value for dimension in port.type.tensor_type.shape.dim]
        weights = arrays[port.name].reshape(shape)
        graph.initializer.append(onnx.numpy_helper.from_array(weights, port.name))
        graph.input.remove(port)
    graph.output.remove(next(port for port in graph.output if port.name == DISTRIBUTION))
    return bytes(model.SerializeToString())


def with_distribution(exported: bytes) -> bytes:
    """An exported graph that also lists the network's raw outputs, to draw actions from."""
    import onnx

    model = onnx.load_from_string(exported)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(DISTRIBUTION))
    return bytes(model.SerializeToString())


def checked_graph(policy: str, arrays: Mapping[str, Array]) -> bytes:
    """Build the exported graph, and check it against the outputs that torch gave.

    Raises JobFailure if it cannot be run, or acts otherwise on the stored observations.
    """
    graph, check = exported_graph(arrays), under(CHECK, arrays)
    try:
        session = open_session(with_distribution(graph))
        names = [port.name for port in session.get_outputs()]
        outputs = session.run(names, {port.name: check[port.name] for port in session.get_inputs()})
    except Exception as error:  # onnxruntime's errors have no common base
        raise JobFailure(f"the export of {policy} cannot be run: {error}") from None
    for name, found in zip(names, outputs, strict=True):
        if not _agree(found, check[name]):
            raise JobFailure(
                f"the export of {policy} does not act as the trained policy does. Its {name} is "
                f"{found.ravel()[:4].tolist()}, and not {check[name].ravel()[:4].tolist()}"
            )
    return graph


def _agree(found: Array, expected: Array) -> bool:
    """Whether one of onnxruntime's outputs equals torch's, up to rounding."""
    if found.shape != expected.shape:
        return False
    if found.dtype.kind != "f":
        # Rounding may settle a near tie the other way. The network's outputs are compared too.
        return bool((found != expected).reshape(len(found), -1).any(axis=1).mean() <= 0.25)
    size = np.abs(expected[expected > MASKED / 2]).max(initial=0)
    return bool(np.allclose(found, expected, rtol=1e-3, atol=1e-3 * size + 1e-6))

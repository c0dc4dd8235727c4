"""Build a policy's ONNX graph straight from its arrays.

That takes a millisecond where torch's exporter takes seconds, so periodic evaluation can score the
very graph that would be exported, and a job that is being stopped can export from a checkpoint.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from rl_entry.config.schema import Settings
from rl_entry.envs.features import CLIP, Scaling
from rl_entry.envs.layout import ActionLayout, Array, Leaf, Spaces
from rl_entry.policy.weights import NETWORK, actor_layers, moments_from_arrays, under

# Old enough for any runtime that is still in use.
OPSET = 17
IR_VERSION = 8


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Each input is an earlier result's name, or a constant."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)


def build_graph(arrays: Mapping[str, Array], spaces: Spaces, settings: Settings) -> bytes:
    graph = _Graph()
    features = _features(graph, Scaling.of(spaces.observation, settings), arrays)
    outputs = _network(graph, features, under(NETWORK, arrays), spaces, settings)
    action = _action(graph, outputs, spaces.action, squash=settings.algorithm.name == "SAC")
    graph.nodes.append(helper.make_node("Identity", [action], ["action"]))
    inputs = [_port(leaf.name, leaf) for leaf in spaces.observation.leaves]
    body = helper.make_graph(
        graph.nodes, "policy", inputs, [_port("action", spaces.action)], graph.constants
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        body, producer_name="rl-entry", opset_imports=opsets, ir_version=IR_VERSION
    )
    return bytes(model.SerializeToString())


def _port(name: str, space: Leaf | ActionLayout) -> Any:
    element = TensorProto.FLOAT if space.kind == "box" else TensorProto.INT64
    return helper.make_tensor_value_info(name, element, ["batch", *space.shape])


def _features(graph: _Graph, scaling: Scaling, arrays: Mapping[str, Array]) -> str:
    x = graph.op("Concat", *(_flattened(graph, leaf) for leaf in scaling.layout.leaves), axis=1)
    x = graph.op("Mul", graph.op("Sub", x, scaling.offset), scaling.scale)
    x = graph.op("Reshape", x, [0, *scaling.shape])
    if (moments := moments_from_arrays(arrays)) is not None:
        mean, gain = moments.mean_and_gain()
        x = graph.op("Clip", graph.op("Mul", graph.op("Sub", x, mean), gain), -CLIP, CLIP)
    return x


def _flattened(graph: _Graph, leaf: Leaf) -> str:
    x = graph.op("Flatten", leaf.name, axis=1)
    if leaf.kind == "discrete":
        # One-hot: column j repeats the value that it belongs to, and compares it with its choice.
        owners = np.repeat(np.arange(len(leaf.sizes)), leaf.sizes)
        choices = [
            s + i for s, size in zip(leaf.starts, leaf.sizes, strict=True) for i in range(size)
        ]
        x = graph.op("Equal", graph.op("Gather", x, owners, axis=1), choices)
    return graph.op("Cast", x, to=TensorProto.FLOAT)


def _network(
    graph: _Graph, x: str, network: Mapping[str, Array], spaces: Spaces, settings: Settings
) -> str:
    layers = [(network[f"{n}.weight"], network[f"{n}.bias"]) for n in actor_layers(network)]
    if filters := settings.model.conv_filters:
        size = np.array(spaces.observation.leaves[0].shape[:2])
        x = graph.op("Transpose", x, perm=[0, 3, 1, 2])
        for (_, kernel, stride), (weight, bias) in zip(filters, layers, strict=False):
            # RLlib's "same" padding, which is negative where the stride skips the last rows.
            out_size = -(-size // stride)
            padding, size = (out_size - 1) * stride + kernel - size, out_size
            x = graph.op("Pad", x, [0, 0, *(padding // 2), 0, 0, *(padding - padding // 2)])
            x = _activated(graph, graph.op("Conv", x, weight, bias, strides=[stride] * 2), settings)
        x = graph.op("Flatten", graph.op("Transpose", x, perm=[0, 2, 3, 1]), axis=1)
        layers = layers[len(filters) :]
    for weight, bias in layers[:-1]:
        x = _activated(graph, graph.op("Gemm", x, weight, bias, transB=1), settings)
    return graph.op("Gemm", x, *layers[-1], transB=1)


def _activated(graph: _Graph, x: str, settings: Settings) -> str:
    name = settings.model.fcnet_activation
    if name in ("silu", "swish"):
        return graph.op("Mul", x, graph.op("Sigmoid", x))
    return x if name == "linear" else graph.op(name.capitalize(), x)


def _action(graph: _Graph, outputs: str, action: ActionLayout, *, squash: bool) -> str:
    if action.kind == "discrete":
        edges = np.cumsum((0, *action.sizes))
        best = [
            graph.op("ArgMax", graph.op("Slice", outputs, [start], [end], [1]), axis=1)
            for start, end in zip(edges, edges[1:], strict=False)  # noqa: RUF007
        ]
        x = graph.op("Add", graph.op("Concat", *best, axis=1), action.starts)
    else:
        x = graph.op("Slice", outputs, [0], [action.width], [1])  # the means, without deviations
        x = graph.op("Tanh", x) if squash else x
        (centre, radius), (low, high) = action.centre_and_radius, action.bounds
        x = graph.op("Add", graph.op("Mul", x, radius), centre)
        x = graph.op("Min", graph.op("Max", x, low), high)
    return graph.op("Reshape", x, [0, *action.shape])

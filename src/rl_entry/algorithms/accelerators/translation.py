"""Write a trace as an ONNX graph, operation by operation. No gradient is derived here."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from rl_entry.algorithms.accelerators.tracing import RANDOM, Trace, Traced, Untraceable

_OPSET, _IR_VERSION = 18, 8
_OUTPUTS = {"TopK": 2, "LayerNormalization": 3}  # of the nodes that have several


class GraphWriter:
    """Collects the nodes and constants of an ONNX graph.

    A value in the graph goes by its name, which the methods return. Where one takes a value, it
    also takes a `Traced` that was written earlier, or a number.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.names: dict[Traced, str] = {}
        self.result: Traced  # of the operation that is being written

    def node(self, kind: str, *values: Any, output: int = 0, **attributes: Any) -> str:
        """Add a node, and return one of its outputs. Plain numbers are shapes, axes or indices."""
        # ONNX Runtime 1.20 and 1.21 name a fused node after its parts, and refuse equal names.
        name, inputs = f"{kind}{len(self.nodes)}", list(map(self._name_of, values))
        outputs = [f"{name}.{index}" for index in range(_OUTPUTS.get(kind, 1))]
        self.nodes.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return outputs[output]

    def constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def cast(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """Convert a value, by default to the result's type, as torch promotes arguments."""
        dtype = dtype or self.result.tensor.dtype
        if isinstance(value, str):
            return value
        if not isinstance(value, Traced):
            return self.constant(torch.tensor(value, dtype=dtype).numpy())
        if value.tensor.dtype == dtype:
            return self.names[value]
        return self.node("Cast", value, to=_element_type(dtype))

    def operand(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """Convert an argument of an elementwise operation, as `cast` does.

        Where the result is [rows, 1], a constant is expanded to that shape, since ONNX Runtime
        is slow to broadcast over rows of one number.
        """
        is_constant = value.is_constant if isinstance(value, Traced) else not isinstance(value, str)
        if not (is_constant and self.result.shape[1:] == (1,)):
            return self.cast(value, dtype)
        given = value.tensor if isinstance(value, Traced) else value
        constant = torch.as_tensor(given, dtype=dtype or self.result.tensor.dtype)
        return self.constant(constant.expand(self.result.shape).numpy(force=True))

    def math(self, kind: str, *values: Any) -> str:
        """Add a node whose arguments all have the type of the result."""
        return self.node(kind, *map(self.operand, values))

    def compare(self, kind: str, a: Traced, b: Any) -> str:
        dtype = torch.result_type(a.tensor, b.tensor if isinstance(b, Traced) else b)
        return self.node(kind, self.operand(a, dtype), self.operand(b, dtype))

    def reshaped(self, value: Any, shape: Sequence[int] | None = None) -> str:
        return self.node("Reshape", value, self.result.shape if shape is None else shape)

    def times(self, value: Any, factor: float) -> Any:
        return value if factor == 1 else self.math("Mul", value, factor)

    def _name_of(self, value: Any) -> str:
        if isinstance(value, Traced):
            return self.names[value]
        return value if isinstance(value, str) else self.constant(np.array(value, np.int64))


def onnx_graph(trace: Trace) -> tuple[bytes, dict[str, Traced], dict[str, Traced]]:
    """Translate a trace. Return the graph, and its inputs and outputs by name.

    An output holds the numbers of the trace's, in their order, but may have another shape.
    """
    writer = GraphWriter()
    inputs: dict[str, Traced] = {}
    for step in trace.steps:
        writer.result = step
        if step.is_constant:
            name = writer.constant(step.tensor.numpy(force=True))
        elif step.operation in ("", RANDOM):
            name = f"input{len(inputs)}"
            inputs[name] = step
        elif step.operation in _OPERATIONS:
            name = _OPERATIONS[step.operation](writer, *step.arguments, **step.keywords)
        else:
            raise Untraceable(f"the operation {step.operation} has no translation")
        writer.names[step] = name
    outputs = {writer.node("Identity", _unviewed(step)): _unviewed(step) for step in trace.outputs}
    ports = [
        [
            helper.make_tensor_value_info(name, _element_type(step.tensor.dtype), step.shape)
            for name, step in named.items()
        ]
        for named in (inputs, outputs)
    ]
    nodes = _leading_to(set(outputs), writer.nodes)
    graph = helper.make_graph(nodes, "gradient", ports[0], ports[1], writer.constants)
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
    )
    return model.SerializeToString(), inputs, outputs


def _unviewed(step: Traced) -> Traced:
    """Undo the views at the end of a chain of operations, if they leave the numbers in order."""
    source = step
    while source.operation in ("t", "view", "_unsafe_view"):
        source = source.arguments[0]
    return source if step.tensor.is_contiguous() and source.tensor.is_contiguous() else step


def _leading_to(names: set[str], nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Keep the nodes that those values depend on. ONNX Runtime would run the others too."""
    kept = []
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            names.update(node.input)
            kept.append(node)
    return kept[::-1]


def _element_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


# Each of these takes the writer, and then the arguments of the aten operation that it stands for.


def _elementwise(kind: str) -> Callable[..., str]:
    return lambda writer, *values: writer.math(kind, *values)


def _comparison(kind: str) -> Callable[..., str]:
    return lambda writer, a, b: writer.compare(kind, a, b)


def _reduction(kind: str) -> Callable[..., str]:
    def write(writer: GraphWriter, tensor: Traced, dims: Any = None, keepdim: bool = False) -> str:
        if math.prod(tensor.shape) == math.prod(writer.result.shape):  # there is nothing to reduce
            return writer.reshaped(writer.cast(tensor))
        if (kind, len(tensor.shape), dims, keepdim) == (
            "ReduceSum",
            2,
            [0],
            True,
        ):  # a bias's gradient
            return writer.node(
                "MatMul",
                writer.constant(np.ones((1, tensor.shape[0]), np.float32)),
                writer.cast(tensor),
            )
        return writer.node(
            kind, writer.cast(tensor), dims or range(len(tensor.shape)), keepdims=int(keepdim)
        )

    return write


def _product(writer: GraphWriter, a: Traced, b: Traced, *bias: Traced) -> str:
    """Multiply matrices. A transpose before it is left to Gemm, which needs no copy for one."""
    (a, is_a_transposed), (b, is_b_transposed) = (
        (tensor.arguments[0], 1) if tensor.operation == "t" else (tensor, 0) for tensor in (a, b)
    )
    return writer.node("Gemm", a, b, *bias, transA=is_a_transposed, transB=is_b_transposed)


def _clamp(writer: GraphWriter, tensor: Traced, low: Any = None, high: Any = None) -> str:
    floored = tensor if low is None else writer.math("Max", tensor, low)
    return writer.cast(floored) if high is None else writer.math("Min", floored, high)


def _slice(
    writer: GraphWriter,
    tensor: Traced,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> str:
    return writer.node(
        "Slice", tensor, [start or 0], [tensor.shape[dim] if end is None else end], [dim], [step]
    )


def _split(writer: GraphWriter, tensor: Traced, sizes: int | list[int], dim: int = 0) -> str:
    position = writer.result.position or 0
    start = position * sizes if isinstance(sizes, int) else sum(sizes[:position])
    return _slice(writer, tensor, dim, start, start + writer.result.shape[dim])


def _select_backward(
    writer: GraphWriter, tensor: Traced, sizes: Sequence[int], dim: int, index: int
) -> str:
    before = index % sizes[dim]
    pads = [before, sizes[dim] - before - 1]
    return writer.node("Pad", writer.node("Unsqueeze", tensor, [dim]), pads, "", [dim])


def _slice_backward(
    writer: GraphWriter,
    tensor: Traced,
    sizes: Sequence[int],
    dim: int,
    start: int,
    _end: int,
    step: int,
) -> str:
    if step != 1:
        raise Untraceable("a slice with a step has no translation")
    before, _, _ = slice(start, None).indices(sizes[dim])
    return writer.node("Pad", tensor, [before, sizes[dim] - before - tensor.shape[dim]], "", [dim])


def _sort(writer: GraphWriter, tensor: Traced, dim: int = -1, descending: bool = False) -> str:
    output = writer.result.position or 0
    return writer.node(
        "TopK", tensor, [tensor.shape[dim]], axis=dim, largest=int(descending), output=output
    )


def _relu_backward(writer: GraphWriter, gradient: Traced, tensor: Traced, threshold: float) -> str:
    """Multiply the gradient by 0 or 1, which is several times faster than a Where.

    A hard sigmoid of the steepest slope is that step, in one node.
    """
    if threshold:
        raise Untraceable("a threshold other than 0 has no translation")
    passes = writer.node("HardSigmoid", tensor, alpha=torch.finfo(torch.float32).max, beta=0.0)
    return writer.math("Mul", gradient, passes)


def _where(writer: GraphWriter, condition: Any, a: Any, b: Any) -> str:
    return writer.node("Where", condition, writer.operand(a), writer.operand(b))


def _index_put(
    writer: GraphWriter, tensor: Traced, indices: Any, value: Traced, adds: bool = False
) -> str:
    if adds or value.shape or [index.shape for index in indices] != [tensor.shape]:
        raise Untraceable("an assignment other than of one number under a mask")
    return _where(writer, indices[0], value, tensor)


def _nan_to_num(
    writer: GraphWriter, tensor: Traced, nan: Any = None, high: Any = None, low: Any = None
) -> str:
    largest, value = torch.finfo(tensor.tensor.dtype).max, writer.names[tensor]
    for condition, given, default in (
        (writer.node("IsNaN", tensor), nan, 0.0),
        (writer.node("IsInf", tensor, detect_negative=0), high, largest),
        (writer.node("IsInf", tensor, detect_positive=0), low, -largest),
    ):
        value = _where(writer, condition, default if given is None else given, value)
    return value


def _layer_norm(
    writer: GraphWriter, tensor: Traced, _shape: Any, weight: Traced, bias: Traced, epsilon: float
) -> str:
    """Its results are the normalized rows, their means, and the inverses of their deviations."""
    return writer.node(
        "LayerNormalization",
        tensor,
        weight,
        bias,
        epsilon=epsilon,
        output=writer.result.position or 0,
    )


# By the name of the aten operation.
_OPERATIONS: dict[str, Callable[..., str]] = {
    **{
        name: _elementwise(name.capitalize())
        for name in ("abs", "div", "exp", "log", "neg", "relu", "sigmoid", "tanh")
    },
    "softplus": _elementwise("Softplus"),
    "elu": lambda writer, tensor, alpha=1.0: writer.node("Elu", tensor, alpha=float(alpha)),
    "minimum": _elementwise("Min"),
    "logical_and": _elementwise("And"),
    "logical_not": _elementwise("Not"),
    "add": lambda writer, a, b, alpha=1: writer.math("Add", a, writer.times(b, alpha)),
    "sub": lambda writer, a, b, alpha=1: writer.math("Sub", a, writer.times(b, alpha)),
    "mul": lambda writer, a, b: writer.math(
        "And" if writer.result.tensor.dtype == torch.bool else "Mul", a, b
    ),
    "rsub": lambda writer, a, b: writer.math("Sub", b, a),
    "pow": lambda writer, tensor, power: (
        writer.math("Mul", tensor, tensor)
        if power == 2
        else writer.cast(tensor)
        if power == 1
        else writer.math("Pow", tensor, power)
    ),
    "silu": lambda writer, tensor: writer.math("Mul", tensor, writer.math("Sigmoid", tensor)),
    "threshold_backward": _relu_backward,
    "clamp": _clamp,
    "where": _where,
    "masked_fill": lambda writer, tensor, mask, value: _where(writer, mask, value, tensor),
    "index_put": _index_put,
    "isnan": lambda writer, tensor: writer.node("IsNaN", tensor),
    "nan_to_num": _nan_to_num,
    "eq": _comparison("Equal"),
    "ne": lambda writer, a, b: writer.node("Not", writer.compare("Equal", a, b)),
    "ge": _comparison("GreaterOrEqual"),
    "gt": _comparison("Greater"),
    "le": _comparison("LessOrEqual"),
    "lt": _comparison("Less"),
    "mm": _product,
    "addmm": lambda writer, bias, a, b: _product(writer, a, b, bias),
    "sum": _reduction("ReduceSum"),
    "mean": _reduction("ReduceMean"),
    "logsumexp": _reduction("ReduceLogSumExp"),
    "argmax": lambda writer, tensor, dim, keep=False: writer.node(
        "ArgMax", tensor, axis=dim, keepdims=int(keep)
    ),
    "sort": _sort,
    "native_layer_norm": _layer_norm,
    "_softmax": lambda writer, tensor, dim, _: writer.node("Softmax", tensor, axis=dim),
    **dict.fromkeys(
        ("view", "_unsafe_view", "squeeze", "unsqueeze"),
        lambda writer, tensor, *_: writer.reshaped(tensor),
    ),
    **dict.fromkeys(("clone", "_to_copy"), lambda writer, tensor, **_: writer.cast(tensor)),
    "expand": lambda writer, tensor, *_: writer.node("Expand", tensor, writer.result.shape),
    "t": lambda writer, tensor: writer.node("Transpose", tensor),
    "cat": lambda writer, parts, dim=0: writer.node("Concat", *map(writer.cast, parts), axis=dim),
    "stack": lambda writer, parts, dim=0: writer.node(
        "Concat", *(writer.node("Unsqueeze", part, [dim]) for part in parts), axis=dim
    ),
    "slice": _slice,
    "slice_backward": _slice_backward,
    "split": _split,
    "split_with_sizes": _split,
    "select": lambda writer, tensor, dim, index: writer.node("Gather", tensor, index, axis=dim),
    "select_backward": _select_backward,
    "unbind": lambda writer, tensor, dim=0: writer.node(
        "Gather", tensor, writer.result.position, axis=dim
    ),
    "gather": lambda writer, tensor, dim, index: writer.node(
        "GatherElements", tensor, index, axis=dim
    ),
    "scatter_add": lambda writer, tensor, dim, index, addend: writer.node(
        "ScatterElements", tensor, index, addend, axis=dim, reduction="add"
    ),
}

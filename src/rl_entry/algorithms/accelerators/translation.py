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


class GraphWriter:
    """Values go by their names. A method that takes values also takes a Traced or a number."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.names: dict[Traced, str] = {}
        self.result: Traced  # of the operation that is being written

    def node(self, kind: str, *values: Any, output: int = 0, **attributes: Any) -> str:
        inputs = [self.names[x] if isinstance(x, Traced) else x for x in values]
        inputs = [x if isinstance(x, str) else self.constant(np.array(x, np.int64)) for x in inputs]
        outputs = [f"{kind}{len(self.nodes)}.{i}" for i in range(2 if kind == "TopK" else 1)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[output]

    def constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def cast(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """By default to the result's type, as torch promotes an operation's arguments."""
        dtype = dtype or self.result.tensor.dtype
        if isinstance(value, str):
            return value
        if not isinstance(value, Traced):
            return self.constant(torch.tensor(value, dtype=dtype).numpy())
        if value.tensor.dtype == dtype:
            return self.names[value]
        return self.node("Cast", value, to=_element_type(dtype))

    def math(self, kind: str, *values: Any) -> str:
        return self.node(kind, *map(self.cast, values))

    def compare(self, kind: str, a: Traced, b: Any) -> str:
        dtype = torch.result_type(a.tensor, b.tensor if isinstance(b, Traced) else b)
        return self.node(kind, self.cast(a, dtype), self.cast(b, dtype))

    def reshaped(self, value: Any, shape: Sequence[int] | None = None) -> str:
        return self.node("Reshape", value, self.result.shape if shape is None else shape)

    def times(self, value: Any, factor: float) -> Any:
        return value if factor == 1 else self.math("Mul", value, factor)


def onnx_graph(trace: Trace) -> tuple[bytes, dict[str, Traced], list[str]]:
    """Also returns its inputs by name, and the names of its outputs."""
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
    outputs = {writer.node("Identity", step): step for step in trace.outputs}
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
    return model.SerializeToString(), inputs, list(outputs)


def _leading_to(names: set[str], nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """ONNX Runtime would also run the nodes that nothing reads."""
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
    return lambda w, *values: w.math(kind, *values)


def _comparison(kind: str) -> Callable[..., str]:
    return lambda w, a, b: w.compare(kind, a, b)


def _reduction(kind: str) -> Callable[..., str]:
    def write(w: GraphWriter, x: Traced, dims: Any = None, keepdim: bool = False) -> str:
        if math.prod(x.shape) == math.prod(w.result.shape):  # each is of one value
            return w.reshaped(w.cast(x))
        if (kind, len(x.shape), dims, keepdim) == ("ReduceSum", 2, [0], True):  # a bias's gradient
            return w.node("MatMul", w.constant(np.ones((1, x.shape[0]), np.float32)), w.cast(x))
        return w.node(kind, w.cast(x), dims or range(len(x.shape)), keepdims=int(keepdim))

    return write


def _product(w: GraphWriter, a: Traced, b: Traced, *bias: Traced) -> str:
    """Gemm reads a transposed matrix in place."""
    (a, turns_a), (b, turns_b) = (
        (x.arguments[0], 1) if x.operation == "t" else (x, 0) for x in (a, b)
    )
    return w.node("Gemm", a, b, *bias, transA=turns_a, transB=turns_b)


def _clamp(w: GraphWriter, x: Traced, low: Any = None, high: Any = None) -> str:
    floored = x if low is None else w.math("Max", x, low)
    return w.cast(floored) if high is None else w.math("Min", floored, high)


def _slice(
    w: GraphWriter, x: Traced, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> str:
    return w.node("Slice", x, [start or 0], [x.shape[dim] if end is None else end], [dim], [step])


def _split(w: GraphWriter, x: Traced, sizes: int | list[int], dim: int = 0) -> str:
    position = w.result.position or 0
    start = position * sizes if isinstance(sizes, int) else sum(sizes[:position])
    return _slice(w, x, dim, start, start + w.result.shape[dim])


def _select_backward(w: GraphWriter, x: Traced, sizes: Sequence[int], dim: int, index: int) -> str:
    before = index % sizes[dim]
    pads = [before, sizes[dim] - before - 1]
    return w.node("Pad", w.node("Unsqueeze", x, [dim]), pads, "", [dim])


def _sort(w: GraphWriter, x: Traced, dim: int = -1, descending: bool = False) -> str:
    output = w.result.position or 0
    return w.node("TopK", x, [x.shape[dim]], axis=dim, largest=int(descending), output=output)


def _relu_backward(w: GraphWriter, gradient: Traced, x: Traced, threshold: float) -> str:
    """A product is several times faster than a Where."""
    passes = w.node("Cast", w.compare("Greater", x, threshold), to=onnx.TensorProto.FLOAT)
    return w.math("Mul", gradient, passes)


def _where(w: GraphWriter, condition: Any, a: Any, b: Any) -> str:
    return w.node("Where", condition, w.cast(a), w.cast(b))


def _index_put(w: GraphWriter, x: Traced, indices: Any, value: Traced, adds: bool = False) -> str:
    if adds or value.shape or [index.shape for index in indices] != [x.shape]:
        raise Untraceable("an assignment other than of one number under a mask")
    return _where(w, indices[0], value, x)


def _nan_to_num(
    w: GraphWriter, x: Traced, nan: Any = None, high: Any = None, low: Any = None
) -> str:
    largest, value = torch.finfo(x.tensor.dtype).max, w.names[x]
    for condition, given, default in (
        (w.node("IsNaN", x), nan, 0.0),
        (w.node("IsInf", x, detect_negative=0), high, largest),
        (w.node("IsInf", x, detect_positive=0), low, -largest),
    ):
        value = _where(w, condition, default if given is None else given, value)
    return value


_OPERATIONS: dict[str, Callable[..., str]] = {
    **{
        name: _elementwise(name.capitalize())
        for name in ("abs", "div", "exp", "log", "neg", "relu", "sigmoid", "tanh")
    },
    "softplus": _elementwise("Softplus"),
    "elu": lambda w, x, alpha=1.0: w.node("Elu", x, alpha=float(alpha)),
    "minimum": _elementwise("Min"),
    "logical_and": _elementwise("And"),
    "logical_not": _elementwise("Not"),
    "add": lambda w, a, b, alpha=1: w.math("Add", a, w.times(b, alpha)),
    "sub": lambda w, a, b, alpha=1: w.math("Sub", a, w.times(b, alpha)),
    "mul": lambda w, a, b: w.math("And" if w.result.tensor.dtype == torch.bool else "Mul", a, b),
    "rsub": lambda w, a, b: w.math("Sub", b, a),
    "pow": lambda w, x, n: (
        w.math("Mul", x, x) if n == 2 else w.cast(x) if n == 1 else w.math("Pow", x, n)
    ),
    "silu": lambda w, x: w.math("Mul", x, w.math("Sigmoid", x)),
    "threshold_backward": _relu_backward,
    "clamp": _clamp,
    "where": _where,
    "masked_fill": lambda w, x, mask, value: _where(w, mask, value, x),
    "index_put": _index_put,
    "isnan": lambda w, x: w.node("IsNaN", x),
    "nan_to_num": _nan_to_num,
    "eq": _comparison("Equal"),
    "ne": lambda w, a, b: w.node("Not", w.compare("Equal", a, b)),
    "ge": _comparison("GreaterOrEqual"),
    "gt": _comparison("Greater"),
    "le": _comparison("LessOrEqual"),
    "lt": _comparison("Less"),
    "mm": _product,
    "addmm": lambda w, bias, a, b: _product(w, a, b, bias),
    "sum": _reduction("ReduceSum"),
    "mean": _reduction("ReduceMean"),
    "logsumexp": _reduction("ReduceLogSumExp"),
    "argmax": lambda w, x, dim, keep=False: w.node("ArgMax", x, axis=dim, keepdims=int(keep)),
    "sort": _sort,
    "_softmax": lambda w, x, dim, _: w.node("Softmax", x, axis=dim),
    **dict.fromkeys(
        ("view", "_unsafe_view", "squeeze", "unsqueeze"), lambda w, x, *_: w.reshaped(x)
    ),
    **dict.fromkeys(("clone", "_to_copy"), lambda w, x, **_: w.cast(x)),
    "expand": lambda w, x, *_: w.node("Expand", x, w.result.shape),
    "t": lambda w, x: w.node("Transpose", x),
    "cat": lambda w, parts, dim=0: w.node("Concat", *map(w.cast, parts), axis=dim),
    "stack": lambda w, parts, dim=0: w.node(
        "Concat", *(w.node("Unsqueeze", part, [dim]) for part in parts), axis=dim
    ),
    "slice": _slice,
    "split": _split,
    "split_with_sizes": _split,
    "select": lambda w, x, dim, index: w.node("Gather", x, index, axis=dim),
    "select_backward": _select_backward,
    "unbind": lambda w, x, dim=0: w.node("Gather", x, w.result.position, axis=dim),
    "gather": lambda w, x, dim, index: w.node("GatherElements", x, index, axis=dim),
    "scatter_add": lambda w, x, dim, index, y: w.node(
        "ScatterElements", x, index, y, axis=dim, reduction="add"
    ),
}

"""Record the operations that torch runs, those of autograd's backward pass among them."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import tree
from torch import Tensor
from torch._decomp import get_decompositions
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_aten = torch.ops.aten


def _huber_loss(value: Tensor, target: Tensor, reduction: int = 1, delta: float = 1.0) -> Tensor:
    """`reduction` is aten's code: 0 for none, 1 for the mean and 2 for the sum."""
    error = (value - target).abs()
    loss = torch.where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta))
    return (loss, loss.mean(), loss.sum())[reduction]


def _layer_norm_backward(
    gradient: Tensor, rows: Tensor, _shape: Any, mean: Tensor, gain: Tensor, weight: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the rows, the weight and the bias. `gain` is 1 over a row's deviation."""
    if rows.dim() != 2:
        raise Untraceable("layer normalization of more than a batch of rows")
    standardized, averaging = (rows - mean) * gain, weight[:, None] / len(weight)
    product = gradient * standardized
    of_rows = (
        gradient * weight - gradient.mm(averaging) - standardized * product.mm(averaging)
    ) * gain
    return of_rows, product.sum(0, keepdim=True)[0], gradient.sum(0, keepdim=True)[0]


# These can be written with simpler operations, so they need no translation of their own.
_COMPOSITE = [
    *(_aten.elu_backward, _aten.silu_backward, _aten.softplus_backward, _aten.tanh_backward),
    *(_aten.huber_loss_backward, _aten.mse_loss, _aten.mse_loss_backward),
    _aten._softmax_backward_data,
]
# torch's wrappers around them, and its Huber loss, would spend most of a second importing SymPy.
_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    operator: inspect.unwrap(steps) for operator, steps in get_decompositions(_COMPOSITE).items()
} | {
    _aten.huber_loss.default: _huber_loss,
    _aten.native_layer_norm_backward.default: _layer_norm_backward,
    _aten.normal.Tensor_Tensor: lambda mean, std: torch.empty_like(mean).normal_() * std + mean,
    _aten.nansum.default: lambda terms, *dims: terms.masked_fill(terms.isnan(), 0).sum(*dims),
}
RANDOM = "normal"  # the one random operation that a trace can hold
# Parts of the names of operations whose result does not depend on their argument's values.
_NEED_ONLY_A_SHAPE = ("_like", "new_", "lift_fresh")
# These read a tensor's memory without any operation that a dispatch mode would see.
_TO_PYTHON = (Tensor.tolist, Tensor.numpy, Tensor.__array__)


class Untraceable(Exception):
    """A recording would not do what the function does. The message says why."""


@dataclass(eq=False)
class Traced:
    """A tensor as it was at one moment: the result of an operation, a constant or an input."""

    tensor: Tensor
    operation: str = ""  # aten's name for it; empty for a constant or an input
    arguments: Sequence[Any] = ()  # as the operation took them, with a Traced for each tensor
    keywords: Mapping[str, Any] = field(default_factory=dict)
    position: int | None = None  # among the results, if the operation has several
    is_constant: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def sources(self) -> list["Traced"]:
        """The tensors that its operation took."""
        arguments = tree.flatten([self.arguments, self.keywords])
        return [argument for argument in arguments if isinstance(argument, Traced)]


@dataclass(frozen=True)
class Trace:
    """What one call of a function did with tensors."""

    steps: list[Traced]  # all that the outputs depend on, each after its sources
    outputs: list[Traced]
    draws: list[Traced]  # every random tensor, in the order in which they were drawn


def trace(function: Callable[[], Sequence[Tensor]]) -> Trace:
    """Call the function, and record how its results were computed.

    Whatever tensor it reads and did not make is an input. Raises `Untraceable` if its course could
    depend on the values of those inputs.
    """
    # Under a mode, torch's warnings would seem to be this file's, and get past the log's filters.
    with warnings.catch_warnings(action="ignore"), _RefuseConversions(), _Tracer() as tracer:
        results = function()
    outputs = [tracer.traced(tensor) for tensor in results]
    needed = set(outputs)
    for step in reversed(tracer.steps):
        if step in needed and step.operation != RANDOM:
            needed.update(step.sources)
    draws = [step for step in tracer.steps if step.operation == RANDOM]
    return Trace([step for step in tracer.steps if step in needed], outputs, draws)


class _RefuseConversions(TorchFunctionMode):
    """Stops a function that turns a tensor into a list or a NumPy array."""

    def __torch_function__(
        self, function: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        if function in _TO_PYTHON:
            raise Untraceable(f"{function.__name__} turns a tensor into a Python value")
        return function(*arguments, **(keywords or {}))


class _Tracer(TorchDispatchMode):
    """Records each of torch's operations as it runs.

    Tensors are told apart by their memory, so a view that changes nothing is no step.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Traced] = []
        self._views: dict[int, dict[object, Traced]] = {}  # by storage, then by layout
        self._made: dict[int, Tensor] = {}  # by storage; held, so that no address is used twice

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes over a second

    def traced(self, tensor: Tensor) -> Traced:
        """Return the step that gave the tensor its present values. An unknown one is an input."""
        storage, layout = _place(tensor)
        if layout not in self._views.get(storage, {}):
            if storage in self._made or not tensor.is_contiguous():
                raise Untraceable("a view of a tensor that was changed in place")
            self._add(tensor, Traced(tensor))
        return self._views[storage][layout]

    def __torch_dispatch__(
        self, operator: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if operator in _DECOMPOSITIONS:
            with self:
                return _DECOMPOSITIONS[operator](*arguments, **keywords)
        name = operator.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in operator.tags and operator != _aten.normal_.default:
            raise Untraceable(f"the random operation {name} has no translation")
        if torch.Tag.dynamic_output_shape in operator.tags:
            raise Untraceable(f"{name} gives a tensor whose shape depends on values")
        positional, named = tree.map_structure(
            lambda value: self.traced(value) if isinstance(value, Tensor) else value,
            (arguments, keywords),
        )
        result = operator(*arguments, **keywords)
        if name.endswith("_"):  # it worked in place
            storage, _ = _place(result)
            if storage not in self._made:
                raise Untraceable(f"{name} changes an input")
            self._views[storage].clear()
        is_one = not isinstance(result, list | tuple)
        for index, tensor in enumerate([result] if is_one else result):
            position = None if is_one else index
            self._record(Traced(tensor, name.removesuffix("_"), positional, named, position))
        return result

    def _record(self, step: Traced) -> None:
        """Add one result of an operation, as a constant if no input has a bearing on it."""
        is_fixed = all(source.is_constant for source in step.sources)
        if not isinstance(tensor := step.tensor, Tensor):
            if not is_fixed:
                raise Untraceable(f"{step.operation} turns a tensor into a Python value")
            return
        storage, layout = _place(tensor)
        if storage not in self._views or step.operation == "lift_fresh":
            self._made[storage] = tensor
        elif layout in self._views[storage]:
            return
        is_fixed |= any(part in step.operation for part in _NEED_ONLY_A_SHAPE)
        if is_fixed and step.operation != RANDOM:
            step = Traced(tensor.clone(), is_constant=True)
        self._add(tensor, step)

    def _add(self, tensor: Tensor, step: Traced) -> None:
        storage, layout = _place(tensor)
        self._views.setdefault(storage, {})[layout] = step
        self.steps.append(step)


def _place(tensor: Tensor) -> tuple[int, object]:
    """Return the address of the tensor's storage, and how the tensor is laid out in that."""
    layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), tensor.dtype
    return tensor.untyped_storage().data_ptr(), layout

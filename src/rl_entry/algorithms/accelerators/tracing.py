"""Record the operations of RLlib's own loss and of its gradient, and replay them without Python.

On a small network most of an update is Python and autograd's bookkeeping. TorchScript, which
replays the record, is deprecated; without this file the product is only slower.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx

from rl_entry.algorithms.base import Algorithm, Minibatch, Minibatches
from rl_entry.platform.imports import heavy_imports

# Tracing takes a second or two, which a job of a few updates would never earn back.
UPDATES_BEFORE_TRACING = 100

_aten = torch.ops.aten
_RESHAPES = (_aten.view, _aten._unsafe_view, _aten.expand, _aten.slice, _aten.alias, _aten.detach)


def accelerate(algorithm: Algorithm) -> Callable[[Minibatches], Iterator[Tensor | None]]:
    general, updates, replay = algorithm.gradients, 0, None

    def gradients(minibatches: Minibatches) -> Iterator[Tensor | None]:
        nonlocal updates, replay
        if updates < UPDATES_BEFORE_TRACING:
            updates += len(minibatches["obs"])
            yield from general(minibatches)
            return
        replay = replay or _traced(algorithm, {name: x[0] for name, x in minibatches.items()})
        with torch.inference_mode(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            for columns in zip(*minibatches.values(), strict=True):
                gradient, loss = replay(*columns)
                algorithm.optimizer.gradient.copy_(gradient)
                yield loss

    return gradients


def _traced(algorithm: Algorithm, example: Minibatch) -> Any:
    """The result reads the algorithm's tensors in place, so it follows them as they change."""
    with heavy_imports():
        import torch._dynamo  # the tracer would import it
        from torch.fx.experimental.proxy_tensor import make_fx

    def gradient(*columns: Tensor) -> tuple[Tensor, Tensor]:
        return algorithm.gradient(dict(zip(example, columns, strict=True)))

    columns = tuple(column.clone() for column in example.values())
    with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
        gradient(*columns)  # what RLlib makes on first use would be recorded as a constant
        module = make_fx(gradient)(*columns)
        _simplify(module.graph)
        module.recompile()
        with torch.no_grad():
            return torch.jit.trace(module, columns, check_trace=False).forward


def _simplify(graph: fx.Graph) -> None:
    """Drops what only autograd or RLlib's metrics needed. Each operation costs a microsecond."""
    for node in list(graph.nodes):
        operation, source = (
            getattr(node.target, "overloadpacket", None),
            next(iter(node.args), None),
        )
        if operation in _RESHAPES and _shape(node) == _shape(source):
            node.replace_all_uses_with(source)
        elif operation is _aten.t and getattr(source, "target", None) is _aten.t.default:
            node.replace_all_uses_with(source.args[0])  # type: ignore[union-attr]
    graph.eliminate_dead_code()


def _shape(node: Any) -> Any:
    return getattr(node.meta.get("val"), "shape", node)

"""Run the recorded gradient of RLlib's loss in ONNX Runtime, on the memory of torch's tensors.

On a small network most of an update is Python and autograd's bookkeeping, and this has neither.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_entry.algorithms.accelerators.python_state import PythonState
from rl_entry.algorithms.accelerators.tracing import Trace, Untraceable, trace
from rl_entry.algorithms.accelerators.translation import onnx_graph
from rl_entry.algorithms.base import Algorithm, Minibatch, Minibatches
from rl_entry.core.notices import notice
from rl_entry.policy.graph import open_session

Gradients = Callable[[Minibatches], Iterator[Tensor]]


def accelerated(algorithm: Algorithm) -> Gradients:
    """Return a faster `gradients` for the algorithm, which traces the loss at its first call.

    If the loss cannot be traced, or the trace stops being true of it, that is said once. The
    algorithm's own `gradients` then takes over, from the very minibatch at which it was found.
    """
    general = algorithm.gradients
    traced: TracedGradient | None = None
    has_given_up = False

    def gradients(minibatches: Minibatches) -> Iterator[Tensor]:
        nonlocal traced, has_given_up
        done = 0
        if not has_given_up:
            try:
                if traced is None:
                    first = {name: column[0] for name, column in minibatches.items()}
                    traced = TracedGradient(algorithm, first)
                for loss in traced.each(minibatches):
                    yield loss
                    done += 1
                return
            except Untraceable as obstacle:
                notice(f"The job goes on without the fast path: {obstacle}.")
                has_given_up = True
        yield from general({name: column[done:] for name, column in minibatches.items()})

    return gradients


class TracedGradient:
    """The gradient of one algorithm's loss, for minibatches of the shape of an example.

    It reads weights and coefficients in place, so it follows them as they change.
    """

    def __init__(self, algorithm: Algorithm, example: Minibatch) -> None:
        minibatch = {
            name: column.clone(memory_format=torch.contiguous_format)
            for name, column in example.items()
        }

        def gradient_and_loss() -> list[Tensor]:
            loss = algorithm.loss(minibatch)
            return [*algorithm.gradient_parts(loss), loss.detach()]

        with torch.random.fork_rng([]):  # these trial runs must not use up the job's random numbers
            gradient_and_loss()  # what RLlib makes on first use would become a constant
            self._python_state = PythonState(lambda: algorithm.loss(minibatch))
            recorded = trace(gradient_and_loss)
        _refuse_carried_tensors(recorded, self._python_state.left_behind)
        graph, inputs, outputs = onnx_graph(recorded)
        self._columns = {name: column.numpy() for name, column in minibatch.items()}
        self._noise = {draw: torch.empty(draw.shape) for draw in recorded.draws}
        self._loss = torch.zeros(recorded.outputs[-1].shape)
        # The session holds only their addresses, so they are kept alive here.
        self._inputs = {name: self._noise.get(step, step.tensor) for name, step in inputs.items()}
        self._session = _session_for(graph)
        self._binding = self._session.io_binding()
        for name, tensor in self._inputs.items():
            _bind(self._binding.bind_input, name, tensor)
        optimizer = algorithm.optimizer
        results = [*optimizer.named(optimizer.gradient).values(), self._loss]
        for (name, step), tensor in zip(outputs.items(), results, strict=True):
            _bind(self._binding.bind_output, name, tensor.view(step.shape))

    def each(self, minibatches: Minibatches) -> Iterator[Tensor]:
        """Fill in the optimiser's gradient for each minibatch in turn, and yield its loss.

        Raises `Untraceable` instead, once a Python value that the loss reads has changed.
        """
        pairs = [(self._columns[name], column.numpy()) for name, column in minibatches.items()]
        for index in range(len(minibatches["obs"])):
            self._python_state.check()
            for bound_column, given_column in pairs:
                np.copyto(bound_column, given_column[index])
            for draw, noise in self._noise.items():
                noise.normal_(*draw.arguments[1:])
            self._session.run_with_iobinding(self._binding)
            yield self._loss


def _refuse_carried_tensors(recorded: Trace, left_behind: list[Tensor]) -> None:
    """Refuse a loss that reads what its last call stored, since a graph stores nothing."""
    read = {step.tensor.untyped_storage().data_ptr() for step in recorded.steps}
    if any(tensor.untyped_storage().data_ptr() in read for tensor in left_behind):
        raise Untraceable("the loss carries a tensor from one update to the next")


def _session_for(graph: bytes) -> Any:
    try:
        return open_session(graph, threads=torch.get_num_threads())
    except Exception as error:  # onnxruntime's errors have no common base
        raise Untraceable(f"ONNX Runtime cannot open its graph ({error})") from None


def _bind(bind: Callable[..., None], name: str, tensor: Tensor) -> None:
    bind(name, "cpu", 0, tensor.numpy(force=True).dtype.type, list(tensor.shape), tensor.data_ptr())

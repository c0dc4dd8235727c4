"""Run the recorded gradient of RLlib's loss in ONNX Runtime, on the memory of torch's tensors.

On a small network most of an update is Python and autograd's bookkeeping, and this has neither.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from rl_entry.algorithms.accelerators.tracing import Untraceable, trace
from rl_entry.algorithms.accelerators.translation import onnx_graph
from rl_entry.algorithms.base import Algorithm, Minibatch, Minibatches
from rl_entry.policy.graph import open_session

Gradients = Callable[[Minibatches], Iterator[Tensor]]


def accelerated(algorithm: Algorithm) -> Gradients:
    """Takes the place of the algorithm's `gradients`, and traces at its first call."""
    general, chosen = algorithm.gradients, None

    def gradients(minibatches: Minibatches) -> Iterator[Tensor]:
        nonlocal chosen
        if chosen is None:
            try:
                chosen = TracedGradient(algorithm, {n: x[0] for n, x in minibatches.items()}).each
            except Untraceable as obstacle:
                print(f"notice: the job goes on without the fast path: {obstacle}.")
                chosen = general
        return chosen(minibatches)

    return gradients


class TracedGradient:
    """It reads weights and coefficients in place, so it follows them as they change."""

    def __init__(self, algorithm: Algorithm, example: Minibatch) -> None:
        minibatch = {n: x.clone(memory_format=torch.contiguous_format) for n, x in example.items()}
        with torch.random.fork_rng([]):
            algorithm.gradient(minibatch)  # what RLlib makes on first use would become a constant
            recorded = trace(lambda: algorithm.gradient(minibatch))
        graph, inputs, outputs = onnx_graph(recorded)
        self._columns = {name: x.numpy() for name, x in minibatch.items()}
        self._draws = {step: torch.empty(step.shape) for step in recorded.draws}
        self._loss = torch.zeros(recorded.outputs[1].shape)
        self._inputs = {name: self._draws.get(x, x.tensor) for name, x in inputs.items()}
        self._session = open_session(graph, threads=torch.get_num_threads())
        self._binding = self._session.io_binding()
        for name, tensor in self._inputs.items():
            _bind(self._binding.bind_input, name, tensor)
        for name, tensor in zip(outputs, (algorithm.optimizer.gradient, self._loss), strict=True):
            _bind(self._binding.bind_output, name, tensor)

    def each(self, minibatches: Minibatches) -> Iterator[Tensor]:
        given = [(self._columns[name], x.numpy()) for name, x in minibatches.items()]
        for index in range(len(minibatches["obs"])):
            for column, all_minibatches in given:
                np.copyto(column, all_minibatches[index])
            for step, noise in self._draws.items():
                noise.normal_(*step.arguments[1:])
            self._session.run_with_iobinding(self._binding)
            yield self._loss


def _bind(bind: Callable[..., None], name: str, tensor: Tensor) -> None:
    bind(name, "cpu", 0, tensor.numpy(force=True).dtype.type, list(tensor.shape), tensor.data_ptr())

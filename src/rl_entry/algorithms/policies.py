"""Every policy of a job: their algorithms, their graphs and their arrays."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import torch
from threadpoolctl import threadpool_limits

from rl_entry.algorithms.accelerators.traced_gradient import accelerated
from rl_entry.algorithms.base import Algorithm, algorithm_class
from rl_entry.config.cadence import Cadence
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, JobFailure, one_line
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.task import Task
from rl_entry.models.encoder_check import check_encoder, definition_line, unexportable_line
from rl_entry.models.export import export_graph
from rl_entry.platform.placement import Placement
from rl_entry.platform.user_code import (
    USER_ERRORS,
    import_user_callable,
    time_limit,
    use_code_folders,
)
from rl_entry.policy.graph import DISTRIBUTION, NEXT_STATE, checked_graph, is_weight
from rl_entry.policy.weights import CHECK, GRAPH, Arrays, prefixed
from rl_entry.rllib.logs import quieten_ray
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import Spaces

THREADED_WEIGHTS, THREADED_VALUES = 500_000, 2**17  # the latter: observed, in a minibatch


class Policies:
    """Builds an algorithm for each policy, and exports its graph at once.

    So a network that cannot be exported is found before any training is paid for.
    """

    def __init__(
        self, plan: Plan, task: Task, placement: Placement, entropy: Sequence[int]
    ) -> None:
        settings, self._cadence = plan.settings, Cadence.of(plan.settings, placement.copies)
        _use_threads(1)
        quieten_ray(settings.rllib_settings.log_level)
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))  # CUDA's too
        self.device = torch.device("cuda:0" if placement.gpus else "cpu")
        self.algorithms: dict[str, Algorithm] = {}
        self.sampling_graphs: dict[str, bytes] = {}  # without the decoding of actions
        self._sampling_weights: dict[str, dict[str, torch.Tensor]] = {}
        self._inputs: dict[str, Arrays] = {}
        self._graphs: dict[Spaces, tuple[Array, bytes, list[str]]] = {}
        self._frozen_lines: list[str] = []
        if settings.model.encoder:
            self._build_with_users_encoder(plan, task)
        else:
            self._build(plan, task)
        if any(map(_gains_from_threads, self.algorithms.values())):
            _use_threads(placement.threads)
        if placement.fast_path:
            for algorithm in self.algorithms.values():
                algorithm.gradients = accelerated(algorithm)  # type: ignore[method-assign, assignment]

    def weights(self) -> dict[str, Arrays]:
        """Copy out what the sampling graphs take. A request may be sent some updates later."""
        return {
            policy: {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}
            for policy, tensors in self._sampling_weights.items()
        }

    def infer(self, policy: str, inputs: Mapping[str, Array]) -> list[Array]:
        """The outputs of a sampling graph, from torch on the learner's device."""
        outputs = self.algorithms[policy].policy.run(inputs)
        return [outputs[name] for name in (DISTRIBUTION, NEXT_STATE) if name in outputs]

    def arrays(self) -> dict[str, Arrays]:
        return {
            policy: algorithm.arrays()
            | prefixed(CHECK, self._inputs[policy] | algorithm.policy.run(self._inputs[policy]))
            | {GRAPH: self._graphs[algorithm.spaces][0]}
            for policy, algorithm in self.algorithms.items()
        }

    def load(self, policies: Mapping[str, Arrays]) -> None:
        for policy, arrays in policies.items():
            self.algorithms[policy].load(arrays)

    def _build(self, plan: Plan, task: Task) -> None:
        for policy, spaces in task.spaces.items():
            algorithm = algorithm_class(plan.settings)(
                plan.settings, task, policy, self.device, self._cadence
            )
            inputs = self._inputs[policy] = algorithm.policy.varied_inputs(task.samples[policy])
            if spaces not in self._graphs:  # it holds no weights, so like policies share it
                graph, self._frozen_lines = export_graph(algorithm.policy, inputs)
                self._graphs[spaces] = _with_sampling_part(graph)
            self.algorithms[policy] = algorithm
            _, self.sampling_graphs[policy], names = self._graphs[spaces]
            self._sampling_weights[policy] = {name: algorithm.tensors[name] for name in names}

    def _build_with_users_encoder(self, plan: Plan, task: Task) -> None:
        label, limit = plan.described("model.encoder"), plan.settings.algorithm.sample_timeout_s
        use_code_folders(plan.request.code_folders)
        definition, places = None, list[str | None]()
        try:
            with time_limit(limit):
                definition = definition_line(import_user_callable(plan.values["model.encoder"]))
                self._build(plan, task)
                for policy, algorithm in self.algorithms.items():
                    assert algorithm.encoder_config
                    check_encoder(
                        algorithm.encoder_config.build, _features(algorithm, task.samples[policy])
                    )
                for policy, arrays in self.arrays().items():
                    checked_graph(policy, arrays)
            return
        except BadInput as refusal:
            raise BadInput(f"{label}: {refusal}") from None
        except JobFailure as failure:
            cause, places = str(failure), [*self._frozen_lines[:3]] or [definition]
        except torch.onnx.errors.OnnxExporterError as error:
            cause = f"it cannot be exported: {str(error).partition('  [Caused by')[0][:300]}"
            places = [unexportable_line(error) or definition]
        except USER_ERRORS as error:
            cause = f"it raised {what_raised(error)}"
        see = "".join(f". See {place}" for place in places if place)
        raise BadInput(one_line(f"{label}: {cause}{see}"))


def _use_threads(count: int) -> None:
    torch.set_num_threads(count)
    threadpool_limits(count)


def _gains_from_threads(algorithm: Algorithm) -> bool:
    """Whether its updates are large. Threads slow small ones down, badly on shared CPUs."""
    values = algorithm.settings.algorithm.minibatch_size * math.prod(algorithm.preprocessing.shape)
    return bool(len(algorithm.optimizer.gradient) >= THREADED_WEIGHTS or values >= THREADED_VALUES)


def _features(algorithm: Algorithm, samples: Mapping[str, Array]) -> torch.Tensor:
    """The encoder's inputs for these observations, each filling the frame stack as at a reset."""
    frames = algorithm.preprocessing.layout.frames
    stacks = {name: algorithm.tensor(rows.repeat(frames, 0)) for name, rows in samples.items()}
    return algorithm.preprocessing(stacks)  # type: ignore[no-any-return]


def _with_sampling_part(graph: bytes) -> tuple[Array, bytes, list[str]]:
    """The graph as an array, the part of it that samples, and the weights that this takes."""
    model = onnx.load_from_string(graph)
    inputs = [port.name for port in model.graph.input]
    outputs = [port.name for port in model.graph.output if port.name in (DISTRIBUTION, NEXT_STATE)]
    part = onnx.utils.Extractor(model).extract_model(inputs, outputs)
    part.metadata_props.extend(model.metadata_props)
    return np.frombuffer(graph, np.uint8), part.SerializeToString(), list(filter(is_weight, inputs))

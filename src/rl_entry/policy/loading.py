"""Load an exported model and map raw observations to actions."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from rl_entry.core.errors import BadInput, did_you_mean, shortened
from rl_entry.envs.layout import Array, BadObservation, Leaf, Spaces
from rl_entry.policy.archive import opened
from rl_entry.policy.manifest import Manifest, read_manifest


class Actor:
    """One policy's graph, ready to run."""

    def __init__(self, graph: bytes, spaces: Spaces) -> None:
        options = onnxruntime.SessionOptions()
        # Spare threads would spin between the tiny calls that a policy gets.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.spaces = spaces
        self._containers = _containers(spaces.observation.leaves)

    def inputs(self, observations: Sequence[Any]) -> dict[str, Array]:
        """Raw observations as the graph takes them. Raises BadObservation if one does not fit."""
        inputs = self.spaces.observation.inputs(observations)
        for container, length in self._containers.items():
            for part in map(container.pick, observations):
                # Keys say which value is which, but a surplus position means another layout.
                if not isinstance(part, Mapping) and len(part) != length:
                    raise BadObservation(
                        f"{container.name} has shape [{len(part)}], not [{length}]"
                    )
        return inputs

    def act(self, inputs: Mapping[str, Array]) -> Array:
        """Like `run`, for inputs from outside, which can be finite and still overflow."""
        actions = self.run(inputs)
        if not np.isfinite(actions).all():
            raise BadObservation("the observation is so large that its action is NaN or infinite")
        return actions

    def run(self, inputs: Mapping[str, Array]) -> Array:
        actions: Array = self._session.run(["action"], inputs)[0]
        return actions


def _containers(leaves: Sequence[Leaf]) -> dict[Leaf, int]:
    """Each Dict or Tuple of an observation, and how many parts it has."""
    parts = {leaf.path[: depth + 1] for leaf in leaves for depth in range(len(leaf.path))}
    return Counter(Leaf(path[:-1], "box", ()) for path in parts)


class Model:
    def __init__(self, manifest: Manifest, actors: Mapping[str, Actor]) -> None:
        self.manifest = manifest
        self.actors = actors

    def actor(self, policy: str | None) -> Actor:
        listing = ", ".join(self.actors)
        if policy is None:
            if len(self.actors) > 1:
                raise ValueError(f"the model has several policies; name one of {listing}")
            return next(iter(self.actors.values()))
        if policy not in self.actors:
            hint = did_you_mean(policy, self.actors)
            raise ValueError(f"unknown policy {shortened(policy)}.{hint} The model has {listing}")
        return self.actors[policy]


def load_model(source: Path, known_as: Path | None = None) -> Model:
    """`known_as` names it in messages, where the source is scratch space."""
    location = known_as or source
    with opened(source) as folder:
        manifest, actors = read_manifest(folder, location), {}
        for policy, record in manifest.policies.items():
            path = folder / record.file
            if not path.is_file():
                raise BadInput(f"the model in {location} is incomplete: {record.file} is missing")
            try:
                graph = path.read_bytes()
            except OSError as error:
                raise BadInput(f"cannot read {path}: {error.strerror}") from None
            if hashlib.sha256(graph).hexdigest() != record.sha256:
                raise BadInput(f"the model in {location} is damaged: {record.file} has changed")
            try:
                actors[policy] = Actor(graph, Spaces.from_json(manifest.spaces[policy]))
            except Exception as error:  # onnxruntime's errors have no common base
                cause = f"{record.file} cannot be loaded: {shortened(repr(error))}"
                raise BadInput(f"the model in {location} is damaged: {cause}") from None
    return Model(manifest, actors)


class Policy:
    """Call it with one raw observation for one action, or with a batch for a batch."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def policies(self) -> list[str]:
        return list(self._model.actors)

    @property
    def action_repeat(self) -> int:
        """The simulator steps that each action is meant to be held for."""
        return self._model.manifest.action_repeat

    def __call__(self, observation: Any, policy: str | None = None) -> Any:
        """A batch is a list of observations, or one observation with a leading axis throughout.

        Raises ValueError for an unknown policy or an observation that does not fit the space.
        """
        actor = self._model.actor(policy)
        layout, action = actor.spaces.observation, actor.spaces.action
        if _is_single(layout.leaves[0], observation):
            return action.one_by_one(actor.act(actor.inputs([observation])))[0]
        if isinstance(observation, list | np.ndarray):
            if len(observation) == 0:
                raise BadObservation("the batch is empty")
            inputs = actor.inputs(observation)  # type: ignore[arg-type]
        else:
            inputs = {leaf.name: leaf.batch(leaf.pick(observation)) for leaf in layout.leaves}
            if len({len(rows) for rows in inputs.values()}) > 1:
                raise BadObservation("the parts of the batch differ in length")
        return actor.act(inputs).astype(action.dtype, copy=False)


def _is_single(leaf: Leaf, observation: Any) -> bool:
    """By rank alone, so that a faulty batch is told of its own fault."""
    try:
        return np.ndim(leaf.pick(observation)) <= len(leaf.shape)
    except ValueError:
        return False


def load_policy(model_dir: str | os.PathLike[str]) -> Policy:
    """Load a job's `model` folder or `model.tar.gz`. Raises ValueError if it is not whole."""
    try:
        return Policy(load_model(Path(model_dir)))
    except BadInput as error:
        raise ValueError(str(error)) from None

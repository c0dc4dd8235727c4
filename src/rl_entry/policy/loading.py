"""Load an exported model and map raw observations to actions."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime

from rl_entry.envs.layout import Array, BadObservation, Spaces
from rl_entry.errors import BadInput, did_you_mean, shortened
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

    def run(self, inputs: Mapping[str, Array]) -> Array:
        actions: Array = self._session.run(["action"], inputs)[0]
        return actions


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


def load_model(location: Path) -> Model:
    with opened(location) as folder:
        manifest, actors = read_manifest(folder), {}
        for policy, record in manifest.policies.items():
            path = folder / record.file
            if not path.is_file():
                raise BadInput(f"the model in {location} is incomplete: {record.file} is missing")
            graph = path.read_bytes()
            if hashlib.sha256(graph).hexdigest() != record.sha256:
                raise BadInput(f"the model in {location} is damaged: {record.file} has changed")
            try:
                actors[policy] = Actor(graph, Spaces.from_json(manifest.spaces[policy]))
            except Exception as error:  # onnxruntime's errors have no common base
                raise BadInput(f"the model in {location} is damaged: {error!r}") from None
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
        layout = actor.spaces.observation
        try:
            single = layout.inputs([observation])
        except BadObservation:
            with contextlib.suppress(BadObservation):
                if isinstance(observation, list):
                    return actor.run(layout.inputs(observation))
                batch = {leaf.name: leaf.batch(leaf.pick(observation)) for leaf in layout.leaves}
                if len({len(rows) for rows in batch.values()}) == 1:
                    return actor.run(batch)
            raise
        return actor.spaces.action.one_by_one(actor.run(single))[0]


def load_policy(model_dir: str | os.PathLike[str]) -> Policy:
    """Load a job's `model` folder or `model.tar.gz`. Raises ValueError if it is not whole."""
    try:
        return Policy(load_model(Path(model_dir)))
    except BadInput as error:
        raise ValueError(str(error)) from None

"""Load an exported model, and check that it is complete."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_entry.config.decoding import with_infinities
from rl_entry.core.errors import BadInput, did_you_mean, shortened
from rl_entry.core.secrets import hide
from rl_entry.envs.interface import Interface
from rl_entry.policy.actor import Actor, DrawnGraphs
from rl_entry.policy.archive import opened
from rl_entry.policy.distributions import Explorer
from rl_entry.policy.manifest import Manifest, read_manifest
from rl_entry.policy.weights import Drawing
from rl_entry.spaces.layout import Spaces


class Model:
    """A loaded model: its manifest, and an actor for each of its policies."""

    def __init__(self, manifest: Manifest, actors: Mapping[str, Actor]) -> None:
        self.manifest = manifest
        self.actors = actors
        self.graphs = {policy: actor.graph for policy, actor in actors.items()}
        if manifest.actions == "drawn" and (how := manifest.exploration):
            self.graphs = DrawnGraphs(self.graphs, Drawing(how.kind, how.epsilon))

    @property
    def policy_of(self) -> dict[str, str]:
        """By agent: the policy that plays it."""
        records = self.manifest.policies
        return {agent: policy for policy, record in records.items() for agent in record.agents}

    @property
    def has_mask(self) -> bool:
        """Whether any of its policies was trained with an action mask."""
        return any(actor.spaces.mask for actor in self.actors.values())

    @property
    def settings(self) -> dict[str, Any]:
        """By path: the settings that make the model's environment, and score it as its job did."""
        manifest, environment = self.manifest, self.manifest.environment
        masks = [actor.spaces.mask for actor in self.actors.values() if actor.spaces.mask]
        held_out, limits = manifest.evaluation.env_config, manifest.evaluation.constraints
        if (simulators := manifest.evaluation.simulators) != "auto":
            simulators = max(simulators, environment.agent_count or 1)  # those are alive together
        mask_name = "none"
        if masks:
            column = None if environment.id else masks[0].column
            mask_name = column or masks[0].key or "auto"
        recorded = {
            "algorithm.name": manifest.algorithm,
            "env.id": environment.id or None,
            **{f"data.{name}": columns for name, columns in manifest.columns.items()},
            **{f"env.config.{key}": value for key, value in environment.config.items()},
            **{f"env.options.{name}": rule for name, rule in environment.options.items()},
            "env.max_episode_steps": environment.max_episode_steps,
            "env.wrappers": environment.wrappers,
            "env.adapt_normalizers": environment.adapt_normalizers,
            "env.info_metrics": environment.info_metrics,
            "env.action_mask": mask_name,
            "agents.count": environment.agent_count,
            "evaluation.action_repeat": manifest.action_repeat,
            **{f"evaluation.env_config.{key}": value for key, value in held_out.items()},
            "evaluation.baselines": manifest.evaluation.baselines,
            **{f"constraints.{name}": limit for name, limit in limits.items()},
            "evaluation.rewards": manifest.evaluation.rewards,
            "resources.simulators": simulators,
            "evaluation.opponent": manifest.evaluation.opponent,
        }
        return dict(with_infinities(recorded))

    @property
    def wrapper_notices(self) -> list[str]:
        """What whoever runs the model must know of the wrappers that it was trained under."""
        if interface := self.manifest.interface:
            return Interface(**interface.model_dump()).sentences()
        if wrappers := self.manifest.environment.wrappers:
            return [
                f"The model was trained under the wrappers {shortened(hide(wrappers))}. It expects "
                "the outermost one's observations, and returns its actions."
            ]
        return []

    def actor(self, policy: str | None) -> Actor:
        """The actor of the named policy, or of the only one. Raises ValueError."""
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
    """Load a model folder or archive, and verify its checksums. Raises BadInput.

    Messages call the model `known_as`, if given: the user does not know a copy in scratch space.
    """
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
                spaces, how = Spaces.from_json(manifest.spaces[policy]), manifest.exploration
                explorer = Explorer(spaces.action, how.kind, how.epsilon) if how else None
                actors[policy] = Actor(graph, spaces, explorer, draws=manifest.actions == "drawn")
            except Exception as error:  # onnxruntime's errors have no common base
                cause = f"{record.file} cannot be loaded: {shortened(repr(error))}"
                raise BadInput(f"the model in {location} is damaged: {cause}") from None
    return Model(manifest, actors)

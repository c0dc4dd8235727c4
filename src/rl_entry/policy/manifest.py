"""model/manifest.json: what a model folder holds and which environment it is for."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from rl_entry.core.errors import BadInput, shortened

FORMAT = 2  # what is written; format 1 has a subset of its fields, and loads too
FILE_NAME = "manifest.json"


class EnvironmentRecord(BaseModel):
    """The settings that make the environment that it was scored on, for `Model.settings`."""

    id: str
    config: dict[str, Any]
    max_episode_steps: int | None
    agent_count: int | None
    # How the user's code registered the id, for a process that does not run that code.
    entry_point: str | None = None
    registered_config: dict[str, Any] = {}
    wrappers: list[Any] = []
    options: dict[str, Any] = {}  # as in evaluation, so with each schedule at its end
    info_metrics: dict[str, str] = {}
    adapt_normalizers: bool = False  # as for the models that do not record it


class EvaluationRecord(BaseModel):
    """How the job scored the model."""

    env_config: dict[str, Any] = {}
    baselines: dict[str, str] = {}
    constraints: dict[str, float] = {}  # by `<key>.at_least` or `<key>.at_most`
    opponent: str | None = None
    rewards: str | int = "wrapped"  # as for the models that do not record it
    simulators: int | Literal["auto"] = 1  # the copies of the environment that may be alive at once


class InterfaceRecord(BaseModel):
    """The wrappers between the environment and the model, by name, from the inside out."""

    observation_wrappers: list[str] = []
    action_wrappers: list[str] = []


class ExplorationRecord(BaseModel):
    kind: str
    epsilon: float = Field(0.0, ge=0, le=1)


class PolicyRecord(BaseModel):
    file: str = Field(pattern=r"^[\w-]+\.onnx$")
    sha256: str
    agents: list[str]


class Manifest(BaseModel):
    format: int
    algorithm: str
    environment: EnvironmentRecord
    action_repeat: int = Field(ge=1)
    spaces: dict[str, dict[str, Any]]
    policies: dict[str, PolicyRecord] = Field(min_length=1)
    iteration: int
    env_steps: int
    versions: dict[str, str]
    evaluation: EvaluationRecord = EvaluationRecord()
    exploration: ExplorationRecord | None = None
    interface: InterfaceRecord | None = None  # None if it is not known
    # The logs that it learned from, after those of the models that it descends from. With any,
    # `environment.id` may be empty.
    logs: list[dict[str, Any]] = []
    columns: dict[str, Any] = {}  # the `data.*` settings that named its latest log's columns
    actions: Literal["fixed", "drawn"] = "fixed"  # how it was scored, and is meant to act


def read_manifest(folder: Path, location: Path) -> Manifest:
    """Read and check a model's manifest. Messages name `location`, which may be an archive."""
    path = folder / FILE_NAME
    if not path.is_file():
        inner = (folder / "model" / FILE_NAME).is_file()
        hint = f". Did you mean {location / 'model'}?" if inner else ""
        raise BadInput(f"{location} holds no model: {FILE_NAME} is missing{hint}")
    try:
        content = json.loads(path.read_bytes())
        if "sha256" in content:
            raise BadInput(f"{location} is a checkpoint, not a job's model folder")
        if content["format"] not in range(1, FORMAT + 1):
            raise BadInput(
                f"the model in {location} has format {shortened(content['format'])}; "
                f"this release reads up to {FORMAT}"
            )
        return Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, LookupError, TypeError, RecursionError, OSError) as error:
        cause = f"{type(error).__name__}: {error}"
    raise BadInput(f"the model in {location} is damaged: {FILE_NAME}: {shortened(cause)}")

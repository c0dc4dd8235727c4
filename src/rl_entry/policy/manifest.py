"""model/manifest.json: what a model folder holds and which environment it is for."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from rl_entry.errors import BadInput

FORMAT = 1
FILE_NAME = "manifest.json"


class EnvironmentRecord(BaseModel):
    id: str
    config: dict[str, Any]
    max_episode_steps: int | None
    agent_count: int | None


class PolicyRecord(BaseModel):
    file: str = Field(pattern=r"^[\w-]+\.onnx$")
    sha256: str
    agents: list[str]


class Manifest(BaseModel):
    format: int = FORMAT
    algorithm: str
    environment: EnvironmentRecord
    action_repeat: int = Field(ge=1)
    spaces: dict[str, dict[str, Any]]
    policies: dict[str, PolicyRecord] = Field(min_length=1)
    iteration: int
    env_steps: int
    versions: dict[str, str]


def read_manifest(folder: Path) -> Manifest:
    path = folder / FILE_NAME
    if not path.is_file():
        raise BadInput(f"{folder} holds no model: {FILE_NAME} is missing")
    try:
        content = json.loads(path.read_bytes())
        if content["format"] != FORMAT:
            raise BadInput(f"{path} has format {content['format']}; this release reads {FORMAT}")
        return Manifest.model_validate(content)
    except (ValueError, LookupError, TypeError) as error:
        raise BadInput(f"{path} is damaged: {' '.join(str(error).split())[:300]}") from None

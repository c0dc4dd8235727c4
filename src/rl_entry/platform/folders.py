"""SageMaker's folder layout, under /opt/ml or any other root."""

import os
import secrets
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from rl_entry.config.decoding import read_json_object

SAGEMAKER_ROOT = Path("/opt/ml")
MODEL_CHANNELS = ("checkpoint", "model")  # the first that is there is used
SCRATCH_VARIABLE = "RL_ENTRY_SCRATCH"


@dataclass(frozen=True)
class Root:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "input" / "config"

    @property
    def code(self) -> Path:
        return self.path / "code"

    @property
    def checkpoints(self) -> Path:
        """Where SageMaker syncs them, if the job was given another place than the usual one."""
        file = self.config / "checkpointconfig.json"
        synced = read_json_object(file).get("LocalPath") if file.exists() else None
        place = Path(str(synced or SAGEMAKER_ROOT / "checkpoints"))
        if place.is_relative_to(SAGEMAKER_ROOT):
            return self.path / place.relative_to(SAGEMAKER_ROOT)
        return place

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def output(self) -> Path:
        return self.path / "output"

    @property
    def data(self) -> Path:
        return self.output / "data"

    @property
    def tensorboard(self) -> Path:
        return self.output / "tensorboard"

    @property
    def failure(self) -> Path:
        return self.output / "failure"

    def channel(self, name: str) -> Path:
        return self.path / "input" / "data" / name

    @property
    def model_channel(self) -> Path | None:
        """An earlier job's result, given to this one as input."""
        channels = map(self.channel, MODEL_CHANNELS)
        return next((channel for channel in channels if channel.exists()), None)


def find_root(given: Path | None) -> Root:
    """Creates nothing."""
    if given is not None:
        return Root(given.absolute())
    if base := os.environ.get("SAGEMAKER_BASE_DIR"):
        return Root(Path(base).absolute())
    if Root(SAGEMAKER_ROOT).config.is_dir():
        return Root(SAGEMAKER_ROOT)
    return Root(Path.cwd() / "runs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def scratch_folder() -> Path:
    """The supervisor removes it when the job has ended."""
    return Path(os.environ.get(SCRATCH_VARIABLE) or tempfile.gettempdir())

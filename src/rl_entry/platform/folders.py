"""SageMaker's folder layout, under /opt/ml or any other root."""

import os
import secrets
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from rl_entry.config.decoding import read_json_object
from rl_entry.core.errors import BadInput, Problems, shortened

SAGEMAKER_ROOT = Path("/opt/ml")
MODEL_CHANNELS = ("checkpoint", "model")  # the first that is there is used
SCRATCH_VARIABLE = "RL_ENTRY_SCRATCH"
METRICS_FILE = "metrics.jsonl"


@dataclass(frozen=True)
class Root:
    """The folder that holds a job's inputs and results: /opt/ml on SageMaker."""

    path: Path

    @property
    def config(self) -> Path:
        return self.path / "input" / "config"

    @property
    def code(self) -> Path:
        return self.path / "code"

    @property
    def checkpoints(self) -> Path:
        """The folder that SageMaker syncs with S3: `checkpoints`, unless the job names another."""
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
    def plan_file(self) -> Path:
        return self.data / "plan.json"

    @property
    def metrics_file(self) -> Path:
        return self.data / METRICS_FILE

    @property
    def summary_file(self) -> Path:
        return self.data / "summary.json"

    @property
    def report_file(self) -> Path:
        return self.data / "report.html"

    def data_of_seed(self, seed: int) -> Path:
        """The folder for the metrics of one seed of a job with `repeats`."""
        return self.data / "repeats" / f"seed-{seed}"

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
        """The channel that holds an earlier job's model, if this job was given one."""
        channels = map(self.channel, MODEL_CHANNELS)
        return next((channel for channel in channels if channel.exists()), None)

    def check_usable(self, *, keeps_results: bool) -> None:
        """Refuse channels that cannot be read, and folders for results that cannot be written.

        Either would otherwise fail only after paid training. The check leaves nothing behind.
        """
        problems = Problems()
        file = self.config / "inputdataconfig.json"
        for name, channel in (read_json_object(file) if file.exists() else {}).items():
            if isinstance(channel, dict) and channel.get("TrainingInputMode") == "Pipe":
                problems.append(
                    f"the channel {shortened(name)} is in Pipe mode, so it has no files to read. "
                    "Set its input mode to File or FastFile"
                )
        for folder in (self.model, self.checkpoints, self.data) if keeps_results else ():
            with problems.gathered(f"cannot write to {folder}: "):
                _try_writing(folder)
        problems.raise_any()


def _try_writing(folder: Path) -> None:
    """Write a temporary file in a folder, or in its nearest parent if it does not exist yet."""
    existing = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    if not os.path.isdir(existing):  # noqa: PTH112 (Path raises where it may not look)
        raise BadInput(f"{existing} is not a folder")
    try:
        # Permissions do not tell of a read-only mount or a full disk.
        with tempfile.TemporaryFile(dir=existing, buffering=0) as probe:
            probe.write(b"0")
    except OSError as error:
        raise BadInput(error.strerror or str(error)) from None


def find_root(given: Path | None) -> Root:
    """Choose the job's root, without creating it.

    It is the one given, or $SAGEMAKER_BASE_DIR, or /opt/ml if SageMaker has filled that, or else a
    new folder under runs/.
    """
    if given is not None:
        return Root(given.absolute())
    if base := os.environ.get("SAGEMAKER_BASE_DIR"):
        return Root(Path(base).absolute())
    if Root(SAGEMAKER_ROOT).config.is_dir():
        return Root(SAGEMAKER_ROOT)
    return Root(Path.cwd() / "runs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def scratch_folder() -> Path:
    """The job's folder for temporary files. The supervisor removes it when the job has ended."""
    return Path(os.environ.get(SCRATCH_VARIABLE) or tempfile.gettempdir())

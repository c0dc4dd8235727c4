"""Find a job's log, and read it once in each process that needs it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput, JobFailure
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.logs.log import Log
from rl_entry.logs.overlap import seen_episodes
from rl_entry.logs.row_filter import RowFilter
from rl_entry.logs.split import Split
from rl_entry.platform.folders import SAGEMAKER_ROOT, Root
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import Spaces
from rl_entry.spaces.log_record import LogRecord

if TYPE_CHECKING:
    from rl_entry.logs.table.actions import ActionKind

CHANNEL = "data"


@dataclass(frozen=True, eq=False)
class OpenLog:
    """A log, with what is worked out from it only once."""

    log: Log
    is_split: bool
    read_as: str  # the path and the settings, which tell whether it must be read again
    earlier: tuple[LogRecord, ...] = ()  # the logs that the model has learned from already
    _after: dict[tuple[LogRecord, ...], "OpenLog"] = field(default_factory=dict, init=False)

    def after(self, earlier: Sequence[LogRecord]) -> "OpenLog":
        """The same log, for a model that has learned from these logs already."""
        if not (key := tuple(earlier)):
            return self
        return self._after.setdefault(key, replace(self, earlier=key))

    @cached_property
    def is_seen(self) -> Array:
        """For each episode: whether an earlier log held it, or its group. Raises BadInput.

        This very log does not count where it was split, as it holds out the same rows each time.
        """
        own = [each for each in self.earlier if each.fingerprint == self.log.fingerprint]
        if not all(record.is_split for record in own):
            return np.ones(self.log.episodes, bool)
        return seen_episodes(self.log, [each for each in self.earlier if each not in own])

    @cached_property
    def split(self) -> Split:
        if not self.is_split:
            return Split.for_training_alone(self.log)
        split = Split.of(self.log)
        return split.training_on(self.is_seen) if self.earlier else split

    @cached_property
    def record(self) -> LogRecord:
        log = self.log
        return LogRecord(
            rows=len(log),
            episodes=None if log.edges is None else log.episodes,
            fingerprint=log.fingerprint,
            is_split=self.is_split,
            size=sum(array.nbytes for array in log.arrays),
            row_filter=RowFilter.of(log).to_bytes(),
        )


_latest: list[OpenLog] = []  # at most one: a log may take most of the memory


def log_path(settings: Settings, root: Path | None) -> Path:
    """Where the job's log is. `data.path` may be relative to its channel, root or code too."""
    job = Root(root or SAGEMAKER_ROOT)
    channel, given = job.channel(CHANNEL), settings.data.path
    if given is None:
        if not channel.exists():
            raise BadInput(
                f"there is no log: set rl.data.path, or give the job --input {CHANNEL}=PATH"
            )
        return channel
    if "://" in given:
        raise BadInput(f"rl.data.path must be a local path. For S3, submit with --input {CHANNEL}=")
    path = Path(given).expanduser()
    if path.is_relative_to(SAGEMAKER_ROOT):
        path = job.path / path.relative_to(SAGEMAKER_ROOT)
    for folder in (channel, Path.cwd(), job.path, job.code):
        if (folder / path).exists():
            return (folder / path).absolute()
    raise BadInput(f"rl.data.path: {path} does not exist")


def open_log(
    settings: Settings,
    root: Path | None,
    like: Spaces | None = None,
    actions: "ActionKind" = "auto",
) -> OpenLog:
    """Read the job's log, into the spaces `like` if they are given. Raises BadInput."""
    from rl_entry.logs.reading import read_log  # pyarrow takes a while to import

    path, mask, is_split = log_path(settings, root), settings.env.action_mask, not settings.env.id
    read_as = repr((path, settings.data, mask, is_split))
    if _latest and _latest[0].read_as == read_as and _fits(_latest[0].log.spaces, like, actions):
        return _latest[0]
    _latest.clear()
    log = read_log(path, settings.data, mask=mask, like=like, actions=actions)
    _latest.append(OpenLog(log, is_split, read_as))
    return _latest[0]


def log_of(task: Task, settings: Settings) -> OpenLog:
    """The log that a task was found in. A seed or a trial reads it for itself."""
    opened = open_log(settings, task.recipe.root, task.spaces[SOLE_POLICY])
    if task.log is None or opened.log.fingerprint != task.log.fingerprint:
        raise JobFailure("the log has changed since the job began")
    return opened.after(task.earlier_logs)


def _fits(spaces: Spaces, like: Spaces | None, actions: "ActionKind") -> bool:
    """Whether a log that was read into `spaces` would come out the same with these arguments."""
    if like is not None:
        return spaces == like and like.observation.columns in ((), spaces.observation.columns)
    if actions == "labels":
        return not spaces.action.values
    return actions == "auto" or not spaces.action.sizes

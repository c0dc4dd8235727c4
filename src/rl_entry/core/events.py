"""What happens in a job, as plain data, and the callbacks that hear of it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Row = dict[str, Any]  # one line of metrics.jsonl


def metrics_line(row: Row) -> bytes:
    return json.dumps(row, allow_nan=False).encode() + b"\n"


@dataclass(frozen=True)
class JobStarted:
    kind: Literal["train", "search", "evaluate"]
    job_id: str  # the same after a restart, and new after --fresh
    plan: Mapping[str, Any]  # as `plan --json` prints it
    history: Sequence[Row] = ()  # the rows that earlier runs of this job finished
    trials: Sequence[Mapping[str, Any]] = ()  # and their trials


@dataclass(frozen=True)
class IterationEnded:
    row: Row
    returns: Sequence[float]  # of the training episodes that ended in it
    share_done: float


@dataclass(frozen=True)
class PolicyScored:
    returns: Sequence[float]  # by episode
    is_final: bool  # the exported model's score, and not a periodic one
    info: Mapping[str, float]  # the means of `env.info_metrics`


@dataclass(frozen=True)
class CheckpointSaved:
    folder: Path


@dataclass(frozen=True)
class TrialEnded:
    trial: Mapping[str, Any]  # as in summary.json: number, params, status, value, error, ...
    best_value: float | None
    history: Sequence[Row]  # empty for an objective of the user's


@dataclass(frozen=True)
class RepeatEnded:
    seed: int
    return_mean: float | None
    history: Sequence[Row]


@dataclass(frozen=True)
class ArtefactWritten:
    kind: Literal["model", "report", "summary"]
    path: Path


@dataclass(frozen=True)
class NoticeGiven:
    text: str


@dataclass(frozen=True)
class JobEnded:
    summary: Mapping[str, Any] | None  # as in summary.json; None if the job failed
    was_filmed: bool = False  # whether its report has an animation


class Callback:
    """One of the job's own listeners, such as the console. Each method hears one kind of event.

    Events come from the job's main thread, so the methods must be quick. What users extend is the
    class of the same name in `hook.py`, which a `reporting.hooks.Hook` stands for here.
    """

    @property
    def may_end_training(self) -> bool:
        """Whether the trainer must ask `ends_training` before it begins another iteration."""
        return False

    @property
    def failures(self) -> list[str]:
        """What went wrong in the user's code that it stands for."""
        return []

    def ends_training(self, event: IterationEnded) -> str | None:
        """Its name, if training is to end with this iteration."""
        return None

    def on_start(self, event: JobStarted) -> None: ...

    def on_iteration(self, event: IterationEnded) -> None: ...

    def on_evaluation(self, event: PolicyScored) -> None: ...

    def on_checkpoint(self, event: CheckpointSaved) -> None: ...

    def on_trial(self, event: TrialEnded) -> None: ...

    def on_repeat(self, event: RepeatEnded) -> None: ...

    def on_artefact(self, event: ArtefactWritten) -> None: ...

    def on_notice(self, event: NoticeGiven) -> None: ...

    def on_end(self, event: JobEnded) -> None: ...


_METHODS: dict[type, str] = {
    JobStarted: "on_start",
    IterationEnded: "on_iteration",
    PolicyScored: "on_evaluation",
    CheckpointSaved: "on_checkpoint",
    TrialEnded: "on_trial",
    RepeatEnded: "on_repeat",
    ArtefactWritten: "on_artefact",
    NoticeGiven: "on_notice",
    JobEnded: "on_end",
}


class Callbacks(list[Callback]):
    """The listeners of a job, which hear each event in this order."""

    def emit(self, event: object) -> None:
        for callback in self:
            getattr(callback, _METHODS[type(event)])(event)

    @property
    def failures(self) -> list[str]:
        return [failure for callback in self for failure in callback.failures]

    def notice(self, text: str) -> None:
        self.emit(NoticeGiven(text))

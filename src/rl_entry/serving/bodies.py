"""From the body of a request to the body of its answer, in JSON, JSON Lines, CSV or .npy."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from rl_entry.policy.actor import Actor
from rl_entry.policy.loading import Model
from rl_entry.serving import json_lines, npy
from rl_entry.serving.csv_table import CsvTable
from rl_entry.serving.rows import Row, ToInputs, decide, flat_action, flat_inputs, nested_inputs

JSON, JSON_LINES, CSV = "application/json", "application/jsonlines", "text/csv"
NPY = "application/x-npy"


@dataclass(frozen=True)
class _Reply:
    columns: dict[str, list[Any]]  # `actions`, and to a request perhaps more
    to_a_request: bool = False  # and not to bare rows
    is_single: bool = False  # the observation came with no batch axis


def answer(model: Model, body: bytes, given: str, wanted: str, policy: str | None) -> bytes:
    """Raises ValueError, with the cause, for a body that cannot be answered."""
    return _WRITERS[wanted](_READERS[given](model, body, policy))


def _text(body: bytes) -> str:
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"the body is not UTF-8: {error}") from None
    if not text.strip():
        raise ValueError("the body is empty")
    return text


def _actions(actor: Actor, rows: Iterable[Row], to_inputs: ToInputs) -> dict[str, list[Any]]:
    return {"actions": [answer.action for _, answer in decide(actor, rows, to_inputs)]}


def _answer_json(model: Model, body: bytes, policy: str | None) -> list[_Reply]:
    request = json_lines.parsed(_text(body), "the body")
    return [_Reply(json_lines.answer_request(model, request, policy), to_a_request=True)]


def _answer_json_lines(model: Model, body: bytes, policy: str | None) -> list[_Reply]:
    rest = json_lines.parsed_lines(_text(body).split("\n"))
    lines = chain([first := next(rest)], rest)
    if not json_lines.is_request(model, first.observation):
        return [_Reply(_actions(model.actor(policy), lines, nested_inputs))]
    return [
        _Reply(json_lines.answer_line(model, line, policy), to_a_request=True) for line in lines
    ]


def _answer_csv(model: Model, body: bytes, policy: str | None) -> list[_Reply]:
    actor = model.actor(policy)
    table = CsvTable(io.StringIO(_text(body), newline=""), actor)
    return [_Reply(_actions(actor, table.rows(), flat_inputs))]


def _answer_npy(model: Model, body: bytes, policy: str | None) -> list[_Reply]:
    actor = model.actor(policy)
    table, is_single = npy.as_flat_rows(actor, npy.read_array(body))
    rows = (Row(*numbered) for numbered in enumerate(table, start=1))
    return [_Reply(_actions(actor, rows, flat_inputs), is_single=is_single)]


def _all_actions(answers: Sequence[_Reply]) -> list[Any]:
    """For a format that holds nothing else."""
    if more := {key for own in answers for key in own.columns} - {"actions"}:
        raise ValueError(f"the answer has {min(more)}, so it needs JSON or JSON Lines")
    return [action for own in answers for action in own.columns["actions"]]


def _as_json(answers: Sequence[_Reply]) -> bytes:
    joined: dict[str, list[Any]] = {key: [] for own in answers for key in own.columns}
    for own in answers:
        for key, values in joined.items():
            values += own.columns.get(key, [None] * len(own.columns["actions"]))
    return json.dumps(joined).encode()


def _as_json_lines(answers: Sequence[_Reply]) -> bytes:
    """A line for each line that came, so that a batch job can join the two."""
    lines = (
        line
        for own in answers
        for line in ([own.columns] if own.to_a_request else own.columns["actions"])
    )
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


def _as_csv(answers: Sequence[_Reply]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(flat_action, _all_actions(answers)))
    return text.getvalue().encode()


def _as_npy(answers: Sequence[_Reply]) -> bytes:
    """In the graph's own types: float32 for a Box, and otherwise int64."""
    rows = _all_actions(answers)
    actions = np.array(list(map(flat_action, rows)) if isinstance(rows[0], dict | tuple) else rows)
    actions = actions.astype(np.float32) if actions.dtype.kind == "f" else actions
    return npy.array_bytes(actions[0] if answers[0].is_single else actions)


_READERS = {JSON: _answer_json, JSON_LINES: _answer_json_lines, CSV: _answer_csv, NPY: _answer_npy}
_WRITERS = {JSON: _as_json, JSON_LINES: _as_json_lines, CSV: _as_csv, NPY: _as_npy}

"""From the body of a request to the body of its answer, in JSON, JSON Lines or CSV."""

import csv
import io
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rl_entry.core.errors import shortened
from rl_entry.envs.layout import Array, BadObservation
from rl_entry.policy.loading import Actor, Model

JSON, JSON_LINES, CSV = "application/json", "application/jsonlines", "text/csv"
ROWS_AT_ONCE = 4096  # bounds the memory of the hidden layers, however many rows a body holds

_FORM = '{"observations": [observation, ...]}, with "policy" where the model has several'


@dataclass(frozen=True)
class _Answer:
    actions: list[Any]
    to_a_request: bool  # and not to bare rows


def answer(model: Model, body: bytes, given: str, wanted: str, policy: str | None) -> bytes:
    """Raises ValueError, with the cause, for a body that cannot be answered."""
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"the body is not UTF-8: {error}") from None
    if not text.strip():
        raise ValueError("the body is empty")
    return _WRITERS[wanted](_READERS[given](model, text, policy)).encode()


def _answer_json(model: Model, text: str, policy: str | None) -> list[_Answer]:
    return [_answer_request(model, _parsed(text, "the body"), policy)]


def _answer_json_lines(model: Model, text: str, policy: str | None) -> list[_Answer]:
    lines = {
        number: _parsed(line, f"line {number}")
        for number, line in enumerate(text.split("\n"), start=1)
        if line.strip()
    }
    if not _is_request(model, next(iter(lines.values()))):
        actor = model.actor(policy)
        return [_Answer(_actions(actor, list(lines.values()), actor.inputs), to_a_request=False)]
    answers = []
    for number, request in lines.items():
        try:
            answers.append(_answer_request(model, request, policy))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    return answers


def _answer_csv(model: Model, text: str, policy: str | None) -> list[_Answer]:
    actor = model.actor(policy)
    try:
        rows = [row for row in csv.reader(io.StringIO(text, newline="")) if row]
    except csv.Error as error:
        raise ValueError(f"the body is not valid CSV: {error}") from None
    return [_Answer(_actions(actor, rows, partial(_csv_inputs, actor)), to_a_request=False)]


def _parsed(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not valid JSON: {error}") from None


def _is_request(model: Model, line: Any) -> bool:
    """A Dict observation may have a key of that name itself."""
    leaves = (leaf for actor in model.actors.values() for leaf in actor.spaces.observation.leaves)
    is_own_key = any(leaf.path[:1] == ("observations",) for leaf in leaves)
    return isinstance(line, dict) and "observations" in line and not is_own_key


def _answer_request(model: Model, request: Any, policy: str | None) -> _Answer:
    if not isinstance(request, dict) or not isinstance(request.get("observations"), list):
        raise ValueError(f"a request must have the form {_FORM}")
    if unknown := request.keys() - {"observations", "policy"}:
        raise ValueError(f"unknown key {shortened(min(unknown))}; a request has the form {_FORM}")
    if not request["observations"]:
        raise ValueError('"observations" is empty')
    policy = request.get("policy", policy)
    if not isinstance(policy, str | None):
        raise ValueError(f'"policy" must be the name of one of {", ".join(model.actors)}')
    actor = model.actor(policy)
    return _Answer(_actions(actor, request["observations"], actor.inputs), to_a_request=True)


def _csv_inputs(actor: Actor, rows: Sequence[list[str]]) -> dict[str, Array]:
    """A row holds the observation's arrays one after the other, in the manifest's order."""
    leaves = actor.spaces.observation.leaves
    widths = [math.prod(leaf.shape) for leaf in leaves]
    if wrong := {len(row) for row in rows} - {sum(widths)}:
        raise BadObservation(
            f"it has {min(wrong)} columns, but the observation's shape needs {sum(widths)}"
        )
    try:
        table = np.array(rows, np.float64)
    except ValueError as error:
        raise BadObservation(f"{shortened(error)}. CSV holds only numbers, and no header") from None
    parts = np.split(table, np.cumsum(widths[:-1]), axis=1) if len(leaves) > 1 else [table]
    return {
        leaf.name: leaf.batch(part.reshape(len(rows), *leaf.shape))
        for leaf, part in zip(leaves, parts, strict=True)
    }


def _actions(
    actor: Actor, rows: Sequence[Any], to_inputs: Callable[[Sequence[Any]], dict[str, Array]]
) -> list[Any]:
    actions = []
    for start in range(0, len(rows), ROWS_AT_ONCE):
        chunk = rows[start : start + ROWS_AT_ONCE]
        try:
            actions += actor.act(to_inputs(chunk)).tolist()
        except BadObservation:
            for number, row in enumerate(chunk, start=start + 1):
                try:
                    actor.act(to_inputs([row]))
                except BadObservation as error:
                    raise ValueError(f"row {number}: {error}") from None
            raise
    return actions


def _as_json(answers: Sequence[_Answer]) -> str:
    return json.dumps({"actions": [action for own in answers for action in own.actions]})


def _as_json_lines(answers: Sequence[_Answer]) -> str:
    """A line for each line that came, so that a batch job can join the two."""
    lines = (
        line
        for own in answers
        for line in ([{"actions": own.actions}] if own.to_a_request else own.actions)
    )
    return "".join(f"{json.dumps(line)}\n" for line in lines)


def _as_csv(answers: Sequence[_Answer]) -> str:
    text = io.StringIO()
    for own in answers:
        rows = np.reshape(own.actions, (len(own.actions), -1)).tolist()
        csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


_READERS = {JSON: _answer_json, JSON_LINES: _answer_json_lines, CSV: _answer_csv}
_WRITERS = {JSON: _as_json, JSON_LINES: _as_json_lines, CSV: _as_csv}

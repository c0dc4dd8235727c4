"""Write the actions for a file of observations, in the file's own format, as it is read."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, TextIO

from rl_entry.core.errors import one_line, shortened
from rl_entry.policy.actor import Actor
from rl_entry.policy.loading import Model
from rl_entry.serving import json_lines
from rl_entry.serving.csv_table import CsvTable
from rl_entry.serving.rows import Row, decide, flat_action, flat_inputs, nested_inputs


def predict_csv(
    model: Model, lines: Iterable[str], output: TextIO, policy: str | None, id_column: str | None
) -> None:
    """Always writes a header. Raises ValueError, with the cause, for a file that does not fit."""
    actor = model.actor(policy)
    table = CsvTable(lines, actor, id_column)
    if table.notice:
        print(one_line(f"notice: {table.notice}"), file=sys.stderr)
    writer, has_id = csv.writer(output, lineterminator="\n"), table.id_name is not None
    for count, (row, answer) in enumerate(decide(actor, table.rows(), flat_inputs)):
        cells = flat_action(answer.action)
        if count == 0:
            names = [f"action.{i}" for i in range(len(cells))] if len(cells) > 1 else ["action"]
            writer.writerow([table.id_name, *names] if has_id else names)
        writer.writerow([row.id, *cells] if has_id else cells)


def predict_json_lines(
    model: Model, lines: Iterable[str], output: TextIO, policy: str | None, id_column: str | None
) -> None:
    """Raises ValueError, with the cause, for a file that does not fit."""
    rest = json_lines.parsed_lines(lines)
    if (first := next(rest, None)) is None:
        raise ValueError("it is empty")
    id_key = id_column or "id"
    rows = _with_ids(chain([first], rest), id_key, is_required=id_column is not None)
    answers: Iterator[tuple[Row, dict[str, Any]]]
    if json_lines.is_request(model, first.observation):
        requests = (_without_key(row, id_key) for row in rows)
        answers = ((row, json_lines.answer_line(model, row, policy)) for row in requests)
    else:
        actor = model.actor(policy)
        decided = decide(actor, _unwrapped(rows, actor), nested_inputs)
        answers = ((row, {"action": own.action}) for row, own in decided)
    for row, answer in answers:
        output.write(json.dumps(answer if row.id is None else {id_key: row.id} | answer) + "\n")


def _with_ids(rows: Iterable[Row], key: str, *, is_required: bool) -> Iterator[Row]:
    for row in rows:
        if isinstance(row.observation, dict) and key in row.observation:
            yield row._replace(id=row.observation[key])
        elif is_required:
            raise ValueError(f"line {row.number} has no key {shortened(key)}")
        else:
            yield row


def _without_key(row: Row, key: str) -> Row:
    if isinstance(row.observation, dict):
        row.observation.pop(key, None)
    return row


def _unwrapped(rows: Iterable[Row], actor: Actor) -> Iterator[Row]:
    """An observation that is no object itself stands under `observation`, beside its id."""
    is_own_key = json_lines.has_key(actor, "observation")
    is_dict = any(isinstance(key, str) for key in actor.spaces.observation.leaves[0].path[:1])
    for row in rows:
        is_object = isinstance(row.observation, dict)
        if is_object and actor.spaces.has_mask_input:
            row = row._replace(mask=row.observation.pop("mask", None))
        if is_object and "observation" in row.observation and not is_own_key:
            yield row._replace(observation=row.observation["observation"])
        elif is_object and not is_dict:
            raise ValueError(f'line {row.number} is an object, so it needs the key "observation"')
        else:
            yield row

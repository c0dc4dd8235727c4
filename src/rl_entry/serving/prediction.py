"""Write the actions for a file of observations, in the file's own format, as it is read."""

import copy
import json
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

from rl_entry.core.cells import find_headings
from rl_entry.core.errors import shortened
from rl_entry.core.notices import notice
from rl_entry.core.tables import csv_text
from rl_entry.policy.actor import Actor, is_mask_name
from rl_entry.policy.loading import Model
from rl_entry.policy.named_columns import NamedColumns
from rl_entry.serving import json_requests
from rl_entry.serving.named_csv import open_csv
from rl_entry.serving.queries import Query, decide, nested_inputs
from rl_entry.spaces.actions import ActionLayout

_MOST_KEY_NOTICES = 10
_IN_EVERY_RECORDING = ("episode", "step", "reward", "terminated")
_REQUEST_SETTINGS = ("policy", "explore", "states")


def predict_csv(
    model: Model,
    lines: Iterable[str],
    output: TextIO,
    policy: str | None,
    id_column: str | None,
    has_header: bool | None = None,
) -> None:
    """Write a header, and then the id and the action of each row.

    Whatever had to be assumed draws a notice. Raises ValueError for a file that does not fit.
    """
    rest = iter(lines)
    top = list(islice(rest, 1))
    headings = find_headings(top, _IN_EVERY_RECORDING)
    actor = _reading(model.actor(policy), headings.names if headings else ())
    table = open_csv(
        chain(top, rest), actor, id_column, has_header=has_header, doubts_lone_zero=True
    )
    for assumption in table.assumptions:
        notice(f"it is assumed that {assumption.what}.")
    names = _action_names(actor.answer)
    output.write(csv_text([names if table.id_name is None else [table.id_name, *names]]))
    for answers in decide(actor, table.queries(), table.to_inputs):
        rows = answers.flat_actions()
        if table.id_name is not None:
            rows = [[query.id, *row] for query, row in zip(answers.queries, rows, strict=True)]
        output.write(csv_text(rows))


def _reading(actor: Actor, columns: Collection[str]) -> Actor:
    """The actor, or for the columns of a recording of its play, a copy that takes those."""
    recorded = NamedColumns.of_recording(actor.spaces)
    if not {*_IN_EVERY_RECORDING, *recorded.names} <= set(columns):
        return actor
    own = actor.named.names if actor.named else recorded.names
    if own != recorded.names and set(own) <= set(columns):
        return actor  # the model of a log, whose own columns are there too
    reader = copy.copy(actor)
    reader.named = recorded
    return reader


def _action_names(layout: ActionLayout) -> list[str]:
    """The heading of each value of an action. Several columns of a log keep their names."""
    widths = {"action": sum(leaf.width for leaf in layout.leaves)}
    if len(layout.log_columns) > 1:
        columns = sorted(layout.log_columns, key=lambda column: column.start)
        widths = {column.name: column.width for column in columns}
    return [
        f"{name}.{index}" if width > 1 else name
        for name, width in widths.items()
        for index in range(width)
    ]


def predict_json_lines(
    model: Model, lines: Iterable[str], output: TextIO, policy: str | None, id_column: str | None
) -> None:
    """Write a line with the id and the answer for each line, be it a request or an observation.

    Raises ValueError for a file that does not fit.
    """
    rest = json_requests.parsed_lines(lines)
    if (first := next(rest, None)) is None:
        raise ValueError("it is empty")
    id_key = id_column or "id"
    queries = _with_ids(chain([first], rest), id_key, is_required=id_column is not None)

    def echoed(query: Query) -> dict[str, Any]:
        return {} if query.id is None else {id_key: query.id}

    if json_requests.is_request(model, first.observation):
        for query in queries:
            if isinstance(query.observation, dict):
                query.observation.pop(id_key, None)
            batches = json_requests.answer_line(model, query, policy)
            output.writelines([*json_requests.answer_object(batches, echoed(query)), "\n"])
        return
    keys = first.observation if isinstance(first.observation, dict) else ()
    actor = _reading(model.actor(policy), keys)
    for answers in decide(actor, _unwrapped(queries, actor, id_key), nested_inputs):
        for query, action in zip(answers.queries, answers.actions(), strict=True):
            output.write(json.dumps(echoed(query) | {"action": action}) + "\n")


def _with_ids(lines: Iterable[Query], key: str, *, is_required: bool) -> Iterator[Query]:
    """Give each line the id that it holds under that key."""
    for line in lines:
        if isinstance(line.observation, dict) and key in line.observation:
            yield line._replace(id=line.observation[key])
        elif is_required:
            raise ValueError(f"line {line.number} has no key {shortened(key)}")
        else:
            yield line


def _row_of_a_log(line: Query, named: NamedColumns) -> Query:
    """Take a mask under another name out of a row. Any other surplus key is simply not read."""
    fields = line.observation
    others = [key for key in fields if key not in (*named.names, named.mask_name)]
    _refuse_settings(line, (key for key in others if key != "policy"))  # a log may well have that
    if (mask := next(filter(is_mask_name, others), None)) is None:
        return line
    return line._replace(mask=fields.pop(mask))


def _refuse_settings(line: Query, keys: Iterable[str]) -> None:
    for key in keys:
        if key in _REQUEST_SETTINGS:
            raise ValueError(
                f'line {line.number} has "{key}", which only a request takes: '
                f'{{"observations": [observation], "{key}": ...}}'
            )


def _unwrapped(lines: Iterable[Query], actor: Actor, id_key: str) -> Iterator[Query]:
    """Take the observation and the mask out of each line that is an object.

    The observation stands under `observation`, or is a Dict whose keys are the line's own. Any
    further key draws a notice, or is refused if leaving it out could change the action.
    """
    dict_keys = json_requests.observation_keys(actor)
    announced: set[str] = set()
    for line in lines:
        if not isinstance(fields := line.observation, dict):
            yield line
            continue
        if named := actor.named:
            if not isinstance(fields.get("observation"), dict) and set(named.names) & fields.keys():
                yield _row_of_a_log(line, named)
                continue
            if "observation" not in fields:
                yield line
                continue
        if "observation" in fields and "observation" not in dict_keys:
            observation, used = fields["observation"], {"observation"}
        elif dict_keys:
            observation = {key: value for key, value in fields.items() if key in dict_keys}
            used = dict_keys
        else:
            raise ValueError(f'line {line.number} is an object, so it needs the key "observation"')
        others = [key for key in fields if key not in used and key != id_key]
        others = [key for key in others if not actor.ignores(key)]
        masks = [key for key in others if is_mask_name(key)]
        if len(masks) > 1:
            raise ValueError(f"line {line.number} has several masks: {shortened(', '.join(masks))}")
        _refuse_settings(line, others)
        for key in others:
            if key not in masks and key not in announced and len(announced) < _MOST_KEY_NOTICES:
                announced.add(key)
                notice(f"the key {shortened(key)}, first on line {line.number}, is left out.")
        yield line._replace(observation=observation, mask=fields[masks[0]] if masks else None)

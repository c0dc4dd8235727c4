"""Requests and observations in JSON and JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from rl_entry.core.errors import shortened
from rl_entry.policy.loading import Actor, Model
from rl_entry.serving.rows import Row, decide, nested_inputs

_FORM = '{"observations": [observation, ...]}, with "policy" where the model has several'


def parsed(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not valid JSON: {error}") from None


def parsed_lines(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            yield Row(number, parsed(line, f"line {number}"))


def has_key(actor: Actor, key: str) -> bool:
    """Whether the observation is a Dict with that key."""
    return any(leaf.path[:1] == (key,) for leaf in actor.spaces.observation.leaves)


def is_request(model: Model, line: Any) -> bool:
    is_own_key = any(has_key(actor, "observations") for actor in model.actors.values())
    return isinstance(line, dict) and "observations" in line and not is_own_key


def actions_for_request(model: Model, request: Any, policy: str | None) -> list[Any]:
    if not isinstance(request, dict) or not isinstance(request.get("observations"), list):
        raise ValueError(f"a request must have the form {_FORM}")
    if unknown := request.keys() - {"observations", "policy"}:
        raise ValueError(f"unknown key {shortened(min(unknown))}; a request has the form {_FORM}")
    if not request["observations"]:
        raise ValueError('"observations" is empty')
    policy = request.get("policy", policy)
    if not isinstance(policy, str | None):
        raise ValueError(f'"policy" must be the name of one of {", ".join(model.actors)}')
    rows = (Row(*numbered) for numbered in enumerate(request["observations"], start=1))
    return [action for _, action in decide(model.actor(policy), rows, nested_inputs)]


def actions_for_line(model: Model, line: Row, policy: str | None) -> list[Any]:
    """For a line that holds a whole request."""
    try:
        return actions_for_request(model, line.observation, policy)
    except ValueError as error:
        raise ValueError(f"line {line.number}: {error}") from None

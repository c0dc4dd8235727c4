"""Requests and observations in JSON and JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from rl_entry.core.errors import shortened
from rl_entry.policy.actor import Actor
from rl_entry.policy.loading import Model
from rl_entry.serving.rows import NEW_EPISODE, Row, decide, nested_inputs

_FORM = '{"observations": [observation, ...]}, and perhaps policy, masks, states and explore'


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


def answer_request(model: Model, request: Any, policy: str | None) -> dict[str, list[Any]]:
    if not isinstance(request, dict) or not isinstance(request.get("observations"), list):
        raise ValueError(f"a request must have the form {_FORM}")
    if unknown := request.keys() - {"observations", "policy", "masks", "states", "explore"}:
        raise ValueError(f"unknown key {shortened(min(unknown))}; a request has the form {_FORM}")
    if not request["observations"]:
        raise ValueError('"observations" is empty')
    policy = request.get("policy", policy)
    if not isinstance(policy, str | None):
        raise ValueError(f'"policy" must be the name of one of {", ".join(model.actors)}')
    if not isinstance(explore := request.get("explore", False), bool):
        raise ValueError('"explore" must be true or false')
    actor = model.actor(policy)
    answers = [
        answer for _, answer in decide(actor, _rows(request), nested_inputs, explore=explore)
    ]
    actions, states, drawn = map(list, zip(*answers, strict=True))
    extras = {
        "states": states if actor.state_size else None,
        "log_probabilities": drawn if explore else None,
    }
    return {"actions": actions} | {key: values for key, values in extras.items() if values}


def _rows(request: dict[str, Any]) -> Iterator[Row]:
    count = len(request["observations"])
    given: dict[str, Any] = {}
    for key in ("masks", "states"):
        given[key] = request.get(key)
        if given[key] is None:  # null for all the states is the start of every episode
            given[key] = [None] * count
        if not isinstance(given[key], list) or len(given[key]) != count:
            raise ValueError(f'"{key}" must be a list with an item for each observation')
    start = NEW_EPISODE if "states" in request else None
    columns = zip(request["observations"], given["masks"], given["states"], strict=True)
    for number, (observation, mask, state) in enumerate(columns, start=1):
        yield Row(number, observation, mask=mask, state=start if state is None else state)


def answer_line(model: Model, line: Row, policy: str | None) -> dict[str, list[Any]]:
    """For a line that holds a request."""
    try:
        return answer_request(model, line.observation, policy)
    except ValueError as error:
        raise ValueError(f"line {line.number}: {error}") from None

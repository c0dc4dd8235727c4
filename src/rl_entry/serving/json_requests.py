"""Read requests and observations in JSON and JSON Lines, and write answers in JSON.

A request is an object that holds a list of observations, and what goes with them.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rl_entry.core.errors import shortened
from rl_entry.policy.actor import Actor
from rl_entry.policy.loading import Model
from rl_entry.serving.queries import NEW_EPISODE, Answers, Query, decide, nested_inputs

_REQUEST_KEYS = {"observations", "policy", "masks", "states", "rewards", "explore"}
_FORM = (
    '{"observations": [observation, ...]}, and perhaps policy, masks, states, rewards and explore'
)


def parsed(text: str, what: str) -> Any:
    """The value of a JSON text. Raises ValueError, which calls the text `what`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " if "\n" in text else ""
        raise ValueError(
            f"{what} is not valid JSON: {error.msg}: {place}column {error.colno}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not valid JSON: {error}") from None


def parsed_lines(lines: Iterable[str]) -> Iterator[Query]:
    """A query for each line that is not blank, with the line's whole value as its observation."""
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                value = parsed(line.rstrip(), f"line {number}")
            except ValueError as error:
                raise ValueError(f"{error}. JSON Lines has one whole value on each line") from None
            yield Query(number, value)


def observation_keys(actor: Actor) -> set[str]:
    """The keys of the observation, if it is a Dict."""
    firsts = (key for leaf in actor.spaces.observation.leaves for key in leaf.path[:1])
    return {key for key in firsts if isinstance(key, str)}


def is_request(model: Model, value: Any) -> bool:
    """Whether a line holds a request, and not an observation that has the same key."""
    return (
        isinstance(value, dict)
        and "observations" in value
        and not any("observations" in observation_keys(actor) for actor in model.actors.values())
    )


def answer_request(model: Model, request: Any, policy: str | None) -> Iterator[Answers]:
    """Answer a request's observations, with `policy` unless it names one. Raises ValueError."""
    if not isinstance(request, dict) or not isinstance(request.get("observations"), list):
        raise ValueError(f"a request must have the form {_FORM}")
    if unknown := request.keys() - _REQUEST_KEYS:
        raise ValueError(f"unknown key {shortened(min(unknown))}; a request has the form {_FORM}")
    if not request["observations"]:
        raise ValueError('"observations" is empty')
    policy = request.get("policy", policy)
    if not isinstance(policy, str | None):
        raise ValueError(f'"policy" must be the name of one of {", ".join(model.actors)}')
    if not isinstance(explore := request.get("explore", False), bool):
        raise ValueError('"explore" must be true or false')
    return decide(model.actor(policy), _queries(request), nested_inputs, explore=explore)


def answer_line(model: Model, line: Query, policy: str | None) -> Iterator[Answers]:
    """Answer the request on a line. Raises ValueError, with the line's number."""
    try:
        yield from answer_request(model, line.observation, policy)
    except ValueError as error:
        raise ValueError(f"line {line.number}: {error}") from None


def _queries(request: dict[str, Any]) -> Iterator[Query]:
    count = len(request["observations"])

    def column(key: str) -> list[Any]:
        """An item for each observation. One null stands for a null each."""
        items = [None] * count if request.get(key) is None else request[key]
        if not isinstance(items, list) or len(items) != count:
            raise ValueError(f'"{key}" must be a list with an item for each observation')
        return items

    # A null state starts an episode. Without the key, a model with memory refuses the request.
    null_state = NEW_EPISODE if "states" in request else None
    rows = zip(request["observations"], *map(column, ("masks", "states", "rewards")), strict=True)
    for number, (observation, mask, given, reward) in enumerate(rows, start=1):
        state = null_state if given is None else given
        yield Query(number, observation, mask=mask, state=state, reward=reward)


def answer_object(batches: Iterable[Answers], echoed: Mapping[str, Any] = {}) -> Iterator[str]:
    """Write `{"actions": [...], ...}` in pieces, starting with the keys in `echoed`.

    Each batch becomes text at once, which takes far less memory than lists of numbers. Where
    only some batches have a key, the others give it a null for each row.
    """
    pieces: dict[str, list[str]] = {}
    rows_before = 0
    for answers in batches:
        lists = {"actions": answers.actions()}
        lists |= {key: array.tolist() for key, array in answers.extras.items()}
        for key in lists:
            if key not in pieces:
                pieces[key] = ["null, " * rows_before]
            else:
                pieces[key].append(", ")
            pieces[key].append(json.dumps(lists[key])[1:-1])
        for key in pieces.keys() - lists.keys():
            pieces[key].append(", null" * len(answers.queries))
        rows_before += len(answers.queries)
    yield json.dumps(echoed)[:-1] + (", " if echoed else "")
    for index, (key, texts) in enumerate(pieces.items()):
        yield f'{", " if index else ""}"{key}": ['
        yield from texts
        yield "]"
    yield "}"

"""From the body of a request to the body of its answer, in JSON, JSON Lines, CSV or .npy."""

import io
import json
import math
import tokenize
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.lib import format as npy_format

from rl_entry.core.errors import shortened
from rl_entry.core.tables import csv_text
from rl_entry.policy.actor import Actor
from rl_entry.policy.loading import Model
from rl_entry.policy.named_columns import plain_array
from rl_entry.serving import json_requests
from rl_entry.serving.named_csv import open_csv
from rl_entry.serving.queries import (
    Answers,
    Query,
    decide,
    flat_inputs,
    flat_leaves,
    flat_width,
    nested_inputs,
)
from rl_entry.spaces.actions import Array

JSON, JSON_LINES, CSV = "application/json", "application/jsonlines", "text/csv"
NPY = "application/x-npy"

# An answer may hold this many numbers, and as many more as the request's body could. A few bytes
# can ask for a whole state or a wide action, so without a limit a request could fill the memory.
SPARE_NUMBERS = 1_000_000
_BYTES_PER_NUMBER = 2


class AnswerTooLarge(ValueError):
    """The answer would be out of all proportion to the request."""


@dataclass(frozen=True)
class _Reply:
    """The answers to one JSON request, or to a run of bare observations, made as they are read."""

    batches: Iterable[Answers]
    is_to_request: bool = False
    is_single: bool = False  # the observation came with no batch axis


def answer(
    model: Model,
    body: bytes,
    given: str,
    wanted: str,
    policy: str | None,
    *,
    has_header: bool | None = None,
    is_batch_job: bool = False,
) -> bytes:
    """Answer a body of the content type `given` with one of the type `wanted`.

    `has_header` is what the client says of a CSV body, if anything. Raises ValueError, with the
    cause, for a body that cannot be answered.
    """
    replies: Iterable[_Reply]
    if given == JSON:
        request = json_requests.parsed(_text(body), "the body")
        replies = [_Reply(json_requests.answer_request(model, request, policy), is_to_request=True)]
    elif given == JSON_LINES:
        replies = _answer_json_lines(model, _text(body), policy)
    elif given == CSV:
        replies = [_answer_csv(model.actor(policy), _text(body), has_header, is_batch_job)]
    else:
        replies = [_answer_npy(model.actor(policy), body)]
    replies = _limited(replies, SPARE_NUMBERS + len(body) // _BYTES_PER_NUMBER)
    if wanted == NPY:
        return _as_npy(replies)
    output = io.BytesIO()
    output.writelines(piece.encode() for piece in _TEXT_WRITERS[wanted](replies))
    return output.getvalue()


def _text(body: bytes) -> str:
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"the body is not UTF-8: {error}") from None
    if not text.strip():
        raise ValueError("the body is empty")
    return text


def _answer_json_lines(model: Model, text: str, policy: str | None) -> Iterator[_Reply]:
    """The lines are all requests or all observations, and the first one tells which."""
    rest = json_requests.parsed_lines(text.split("\n"))
    first = next(rest)
    lines = chain([first], rest)
    if json_requests.is_request(model, first.observation):
        for line in lines:
            yield _Reply(json_requests.answer_line(model, line, policy), is_to_request=True)
    else:
        yield _Reply(decide(model.actor(policy), lines, nested_inputs))


def _answer_csv(actor: Actor, text: str, has_header: bool | None, is_batch_job: bool) -> _Reply:
    """An answer has no room for a notice, so a body that would need one is refused."""
    table = open_csv(io.StringIO(text, newline=""), actor, has_header=has_header)
    if table.assumptions:
        assumption = table.assumptions[0]
        raise ValueError(
            f"the endpoint does not assume that {assumption.what}. {assumption.remedy}"
        )
    if is_batch_job and table.is_reordered:
        raise ValueError(
            "a batch job splits its file, and only the first part has the header. Put the columns "
            "in the observation's order, with no others"
        )
    return _Reply(decide(actor, table.queries(), table.to_inputs))


def _answer_npy(actor: Actor, body: bytes) -> _Reply:
    """The array is one observation, a batch of them, or a batch of flat rows."""
    array, width, leaves = _read_npy(body), flat_width(actor), list(flat_leaves(actor).values())
    shape = leaves[0].shape if len(leaves) == 1 else (width,)
    own = actor.spaces.observation.leaves[0].shape
    if len(own) > 1 and math.prod(own) == width and own in (array.shape, array.shape[1:]):
        shape = own  # a simulator's array, which a log had as flat columns
    if array.shape != shape and (array.ndim == 0 or array.shape[1:] not in (shape, (width,))):
        raise ValueError(
            f"the array has shape {list(array.shape)}, but an observation has {list(shape)}"
        )
    queries = (Query(number, row) for number, row in enumerate(array.reshape(-1, width), start=1))
    return _Reply(decide(actor, queries, flat_inputs), is_single=array.shape == shape)


def _read_npy(body: bytes) -> Array:
    """Read an array of numbers, as the SageMaker SDK sends by default. Nothing is unpickled.

    np.load is not used, because it sets aside whatever memory the header asks for.
    """
    stream = io.BytesIO(body)
    try:
        is_first_version = npy_format.read_magic(stream) == (1, 0)
        read_header = (
            npy_format.read_array_header_1_0
            if is_first_version
            else npy_format.read_array_header_2_0
        )
        shape, is_fortran, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise ValueError(f"the body is not a .npy array: {shortened(error)}") from None
    if dtype.kind not in "biuf":
        raise ValueError(
            "the array holds something other than numbers, and pickles are never read. Send a "
            "Dict or Tuple observation as JSON, or as flat rows of numbers"
        )
    if min(shape, default=1) < 1:
        raise ValueError("the array is empty")
    if math.prod(shape) * dtype.itemsize != len(body) - stream.tell():
        raise ValueError(f"the body's length does not fit its shape, {shortened(list(shape))}")
    flat = np.frombuffer(body, dtype, offset=stream.tell())
    return flat.reshape(shape, order="F" if is_fortran else "C")


def _limited(replies: Iterable[_Reply], most_numbers: int) -> Iterator[_Reply]:
    """Pass the replies on, and raise AnswerTooLarge once they hold too many numbers in all."""
    numbers = 0

    def counted(batches: Iterable[Answers]) -> Iterator[Answers]:
        nonlocal numbers
        for answers in batches:
            numbers += answers.size
            if numbers > most_numbers:
                raise AnswerTooLarge(
                    f"the answer would hold more than {most_numbers:,} numbers, at "
                    f"{answers.size // len(answers.queries):,} for each observation. Send fewer "
                    "observations at a time"
                )
            yield answers

    return (replace(reply, batches=counted(reply.batches)) for reply in replies)


def _as_json(replies: Iterable[_Reply]) -> Iterator[str]:
    return json_requests.answer_object(answers for reply in replies for answers in reply.batches)


def _as_json_lines(replies: Iterable[_Reply]) -> Iterator[str]:
    """Write a line for each line that came, so that a batch job can join the two."""
    for reply in replies:
        if reply.is_to_request:
            yield from json_requests.answer_object(reply.batches)
            yield "\n"
        else:
            for answers in reply.batches:
                yield "".join(f"{json.dumps(action)}\n" for action in answers.actions())


def _as_csv(replies: Iterable[_Reply]) -> Iterator[str]:
    for reply in replies:
        for answers in _only_actions(reply):
            yield csv_text(answers.flat_actions())


def _as_npy(replies: Iterable[_Reply]) -> bytes:
    """Write the actions as one array: float32 if any value is continuous, and otherwise int64.

    A Dict or Tuple action becomes a flat row, and a log's labels keep their type.
    """
    arrays, is_single = [], False
    for reply in replies:
        is_single = reply.is_single
        for answers in _only_actions(reply):
            is_nested = bool(answers.layout.leaves[0].path)
            array = np.array(answers.flat_actions()) if is_nested else answers.decision.actions[0]
            if any(leaf.labels or leaf.dtype == "bool" for leaf in answers.layout.leaves):
                arrays.append(plain_array(array))
            else:
                arrays.append(array.astype(np.float32 if array.dtype.kind == "f" else np.int64))
    actions, output = np.concatenate(arrays), io.BytesIO()
    np.save(output, actions[0] if is_single else actions, allow_pickle=False)
    return output.getvalue()


def _only_actions(reply: _Reply) -> Iterator[Answers]:
    """Pass the batches on to a format that holds actions alone, unless they hold more."""
    for answers in reply.batches:
        if answers.extras:
            raise ValueError(
                f"the answer has {min(answers.extras)}, so it needs JSON or JSON Lines"
            )
        yield answers


_TEXT_WRITERS = {JSON: _as_json, JSON_LINES: _as_json_lines, CSV: _as_csv}

"""SageMaker's hosting contract, for real-time endpoints and batch transform jobs."""

import asyncio
import os
import signal
from email.message import Message
from functools import lru_cache, partial

import numpy as np
from aiohttp import web

from rl_entry.core.errors import BadInput, one_line, shortened
from rl_entry.core.notices import notice
from rl_entry.policy.loading import Model
from rl_entry.serving.bodies import CSV, JSON, JSON_LINES, NPY, AnswerTooLarge, answer
from rl_entry.serving.connections import Listener

MIB = 2**20
PAYLOAD_MIB = 6  # what SageMaker lets through to an endpoint
MOST_PAYLOAD_MIB = 100  # and at most to a batch job
INLINE_BYTES = 64 * 1024  # a larger body is answered on a thread, so that /ping need not wait
SHUTDOWN_SECONDS = 20.0  # SageMaker kills the container 30 s after SIGTERM
CLOSING_SECONDS = 3.0  # then, for the last answers to be sent

_FORMATS = {
    **{name: name for name in (JSON, JSON_LINES, CSV, NPY)},
    **dict.fromkeys(("application/jsonl", "application/x-ndjson"), JSON_LINES),
}
_HEADER_IS = {None: None, "present": True, "absent": False}  # RFC 4180's parameter of text/csv
_LISTING = f"{JSON}, {JSON_LINES}, {CSV} or {NPY}"


class _Endpoint:
    """The handlers of the three routes that SageMaker calls."""

    def __init__(self, model: Model, payload_mib: int, is_batch_job: bool) -> None:
        self._model, self._payload_mib, self._is_batch_job = model, payload_mib, is_batch_job
        self._one_large_body = asyncio.Lock()  # parsed, it takes many times its size

    async def ping(self, _request: web.Request) -> web.Response:
        return web.Response()

    async def execution_parameters(self, _request: web.Request) -> web.Response:
        """Tell a batch transform job how to send its file, where the user has not said."""
        return web.json_response(
            {
                "MaxConcurrentTransforms": 1,
                "BatchStrategy": "MULTI_RECORD",
                "MaxPayloadInMB": self._payload_mib,
            }
        )

    async def invocations(self, request: web.Request) -> web.Response:
        """Answer a body of observations with actions, or refuse it with the cause."""
        content_type = request.headers.get("Content-Type", "")
        accept = request.headers.get("Accept", "")
        given, policy, header = _read_content_type(content_type)
        if given is None:
            shown = shortened(content_type or "(none)")
            return _refusal(415, f"unknown content type {shown}; send {_LISTING}")
        if header not in _HEADER_IS:
            return _refusal(415, f"header={shortened(header)} must be present or absent")
        if (wanted := _read_accept(accept, given)) is None:
            return _refusal(406, f"cannot answer in {shortened(accept)}; accept {_LISTING}")
        if (request.content_length or 0) > self._payload_mib * MIB:
            return self._too_large()
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return self._too_large()
        except (web.RequestPayloadError, ConnectionError) as error:
            return _refusal(400, f"the body cannot be read: {shortened(error)}")
        work = partial(
            answer,
            self._model,
            body,
            given,
            wanted,
            policy,
            has_header=_HEADER_IS[header],
            is_batch_job=self._is_batch_job,
        )
        try:
            if len(body) <= INLINE_BYTES:
                return web.Response(body=work(), content_type=wanted)
            async with self._one_large_body:
                return web.Response(body=await asyncio.to_thread(work), content_type=wanted)
        except AnswerTooLarge as error:
            return _refusal(413, str(error))
        except ValueError as error:
            return _refusal(400, str(error))

    def _too_large(self) -> web.Response:
        limit = f"{self._payload_mib} MiB ({self._payload_mib * MIB:,} bytes)"
        return _refusal(413, f"the body is larger than the limit of {limit}")


def serve(model: Model, host: str, port: int, payload_mib: int, *, is_batch_job: bool) -> None:
    """Serve the model until SIGTERM or Ctrl-C, and then finish the requests that had begun."""
    np.seterr(over="ignore")  # a number beyond float32 is refused, and needs no warning too
    asyncio.run(_serve(model, host, port, payload_mib, is_batch_job))


async def _serve(model: Model, host: str, port: int, payload_mib: int, is_batch_job: bool) -> None:
    endpoint, stop = _Endpoint(model, payload_mib, is_batch_job), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    application = web.Application(client_max_size=payload_mib * MIB)
    application.router.add_get("/ping", endpoint.ping)
    application.router.add_get("/execution-parameters", endpoint.execution_parameters)
    application.router.add_post("/invocations", endpoint.invocations)
    listener = Listener(application, closing_seconds=CLOSING_SECONDS)
    try:
        port = await listener.start(host, port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise BadInput(f"cannot listen on {host}:{port}: {cause}") from None
    for text in model.wrapper_notices:
        notice(text)
    what = f"{', '.join(model.actors)} for {model.manifest.environment.id or 'its log'}"
    print(one_line(f"Serving {what} at http://{host}:{port}"), flush=True)
    await stop.wait()
    await listener.stop(SHUTDOWN_SECONDS)


@lru_cache(maxsize=64)
def _read_content_type(content_type: str) -> tuple[str | None, str | None, str | None]:
    """The body's format, and the parameters `policy` and `header`.

    Those travel in the content type, because a batch job can set no other HTTP header.
    """
    message = Message()
    message["Content-Type"] = content_type
    parameters = {name: str(value) for name, value in message.get_params([])}
    given = _FORMATS.get(message.get_content_type())
    return given, parameters.get("policy"), parameters.get("header")


@lru_cache(maxsize=64)
def _read_accept(header: str, given: str) -> str | None:
    """The format to answer in: the request's own, unless the client accepts only others.

    It is None if the client accepts none that is known.
    """
    names = [part.partition(";")[0].strip().lower() for part in header.split(",")]
    formats = [_FORMATS[name] for name in names if name in _FORMATS]
    if formats:
        return given if given in formats else formats[0]
    return given if {"", "*/*", f"{given.partition('/')[0]}/*"} & set(names) else None


def _refusal(status: int, cause: str) -> web.Response:
    return web.json_response({"error": cause}, status=status)

"""Let requests that are still arriving finish when the server stops.

aiohttp's own shutdown discards whatever a connection receives from then on.
"""

import asyncio
import time

from aiohttp import StreamReader, web


class _Connection(web.RequestHandler):
    """A connection that knows whether a request has begun to arrive and is not answered yet."""

    is_owed_an_answer = False
    answered_body: StreamReader | None = None

    def data_received(self, data: bytes) -> None:
        # The rest of a body that was refused early is no new request.
        if data and (self.answered_body is None or self.answered_body.is_eof()):
            self.is_owed_an_answer = True
        super().data_received(data)


class Listener:
    """Accepts an application's connections, and keeps track of them so as to stop gracefully."""

    def __init__(self, application: web.Application, *, closing_seconds: float) -> None:
        application.on_response_prepare.append(self._note_answer)
        self._runner = web.AppRunner(application, shutdown_timeout=closing_seconds)
        self._is_stopping = False

    async def start(self, host: str, port: int) -> int:
        """Start listening, and return the port. Raises OSError."""
        await self._runner.setup()
        loop, manager = asyncio.get_running_loop(), self._runner.server
        assert manager is not None
        self._manager = manager
        self._server = await loop.create_server(
            lambda: _Connection(manager, loop=loop, access_log=None),  # type: ignore[arg-type]
            host,
            port,
            backlog=128,
        )
        return int(self._server.sockets[0].getsockname()[1])

    async def stop(self, seconds: float) -> None:
        """Stop taking connections, and give the requests that have begun that long to finish."""
        self._is_stopping, deadline = True, time.monotonic() + seconds
        self._server.close()
        while time.monotonic() < deadline:
            await asyncio.sleep(0.02)  # first, so that bytes that wait in the kernel are seen
            if not any(
                isinstance(connection, _Connection)
                and connection.is_owed_an_answer
                and connection.transport
                for connection in self._manager.connections
            ):
                break
        await self._runner.cleanup()

    async def _note_answer(self, request: web.Request, response: web.StreamResponse) -> None:
        """Mark a connection as answered, and have it closed if the server is stopping."""
        if isinstance(connection := request.protocol, _Connection):
            connection.is_owed_an_answer, connection.answered_body = False, request.content
        if self._is_stopping:
            response.force_close()
            response.headers["Connection"] = "close"

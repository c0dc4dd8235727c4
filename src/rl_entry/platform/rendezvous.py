"""How a job's hosts find each other, and learn at once that one of them has ended.

Ray cannot do this: its workers take a head that finished for one that died, a minute late. So each
worker keeps a connection to the head, and both sides send their state as a line of JSON twice a
second.
"""

import contextlib
import hmac
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from rl_entry.core.errors import JobFailure, one_line
from rl_entry.platform import stopping
from rl_entry.platform.hosts import TOKEN_VARIABLE, Hosts
from rl_entry.platform.machine import Machine, this_machine

PORT = 7749
BEAT_SECONDS = 0.5
SILENCE_SECONDS = 60.0
FAREWELL_SECONDS = 10.0  # how long a host that ends waits for the others to hear of it
_LINE_BYTES = 65_536

State = dict[str, Any]


class Rendezvous:
    """This host's connections to its peers: the head's to all workers, a worker's to the head.

    In a job with one host it does nothing.
    """

    def __init__(self, hosts: Hosts) -> None:
        self.hosts = hosts
        self.address: str | None = None  # this host's, as the others reach it
        self._peers = hosts.workers if hosts.is_head else (hosts.head,)
        self._state: State = {}
        self._heard: dict[str, State] = {}
        self._gone: set[str] = set()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Stay in touch with the peers during the block, and then tell them how it ended.

        They end in the same way, whether the block completed, failed or was stopped.
        """
        if self.hosts.is_head and self._peers:
            _in_background(self._accept, socket.create_server(("", PORT)))
        elif self._peers:
            _in_background(self._call_head)
        ending: State = {"status": 0}
        try:
            yield
        except BaseException as error:
            ending = _ending(error)
            raise
        finally:
            self.announce(ending=ending)
            deadline = time.monotonic() + FAREWELL_SECONDS
            while self._gone != set(self._peers) and time.monotonic() < deadline:
                time.sleep(0.05)

    def announce(self, **news: Any) -> None:
        """Add to the state that is sent to the peers with every heartbeat."""
        self._state = self._state | news

    def announce_ready(self) -> None:
        """Tell the head that this host is ready to work, and what hardware it has."""
        self.announce(machine=asdict(this_machine()))

    def machines(self, seconds: float) -> dict[str, Machine]:
        """Wait until every worker is ready, and return each one's hardware."""
        self._wait_for_everyone("machine", seconds)
        return {host: Machine(**self._heard[host]["machine"]) for host in self._peers}

    def invitation(self, seconds: float) -> State | None:
        """Wait for the head to name the Ray cluster to join. None if it finished without one."""
        self._wait_for_everyone("host", seconds)
        while not (self.head_is_done or "cluster" in self._heard[self.hosts.head]):
            time.sleep(0.1)  # a head that ends or falls silent interrupts this
        return None if self.head_is_done else self._heard[self.hosts.head]["cluster"]

    @property
    def head_is_done(self) -> bool:
        return self._heard.get(self.hosts.head, {}).get("ending") == {"status": 0}

    def _wait_for_everyone(self, news: str, seconds: float) -> None:
        """Wait until the state of every peer has the key `news`, and fail after `seconds`."""
        deadline = time.monotonic() + seconds
        while absent := [host for host in self._peers if news not in self._heard.get(host, {})]:
            if time.monotonic() > deadline:
                raise JobFailure(
                    f"host {', '.join(absent)} did not come within {seconds:g} s "
                    f"(rl.resources.host_wait_seconds). Hosts must reach each other on all TCP "
                    f"ports and share one {TOKEN_VARIABLE}"
                )
            time.sleep(0.1)

    def _accept(self, server: socket.socket) -> None:
        """On the head: talk to each worker that connects, in a thread of its own."""
        while True:
            _in_background(self._converse, server.accept()[0])

    def _call_head(self) -> None:
        """On a worker: connect to the head, again and again until it has answered."""
        while not self._heard:
            # Its name may not resolve yet, and it may not have started.
            with contextlib.suppress(OSError):
                self._converse(socket.create_connection((self.hosts.head, PORT), timeout=5))
            time.sleep(BEAT_SECONDS)

    def _converse(self, connection: socket.socket) -> None:
        """Exchange states with one peer, until either side ends or the connection is lost."""
        peer, me = None, self.hosts.current
        connection.settimeout(SILENCE_SECONDS)
        with (
            contextlib.suppress(OSError, ValueError),
            connection,
            connection.makefile("rb") as lines,
        ):
            while True:
                sent = self._state | {"host": me, "proof": self._proof(me)}
                connection.sendall(json.dumps(sent).encode() + b"\n")
                heard = json.loads(lines.readline(_LINE_BYTES))
                if not self._is_from_peer(heard):
                    break
                self.address = connection.getsockname()[0]
                peer = heard["host"]
                self._heard[peer] = heard
                if "ending" in sent or "ending" in heard:
                    break
                time.sleep(BEAT_SECONDS)
        if peer is not None:
            self._gone.add(peer)
            self._stop_with(peer, self._heard[peer].get("ending"))

    def _proof(self, host: str) -> str:
        """Evidence that `host` knows the job's token, which does not give the token away."""
        return hmac.new(self.hosts.token.encode(), host.encode(), "sha256").hexdigest()

    def _is_from_peer(self, heard: Any) -> bool:
        if not isinstance(heard, dict) or heard.get("host") not in self._peers:
            return False
        return hmac.compare_digest(
            str(heard.get("proof")).encode(), self._proof(heard["host"]).encode()
        )

    def _stop_with(self, peer: str, ending: State | None) -> None:
        """Stop this host because a peer failed, was stopped or, with no `ending`, fell silent."""
        if "ending" in self._state or ending == {"status": 0}:
            return
        if ending is None:
            stopping.request(JobFailure(f"host {peer} died or lost its network"))
        elif "cause" in ending:
            failure = JobFailure(f"host {peer} failed: {ending['cause']}")
            failure.exit_status = ending["status"]
            stopping.request(failure)
        else:
            stopping.request()


def _ending(error: BaseException) -> State:
    """Describe how this host ends, for its peers: an exit status, and the cause of a failure."""
    cause = stopping.failure() if isinstance(error, KeyboardInterrupt) else error
    if cause is None:
        return {"status": 143}
    status = cause.exit_status if isinstance(cause, JobFailure) else 1
    return {"status": status, "cause": one_line(str(cause)[:1000])}


def _in_background(function: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()

"""The Ray cluster of a job: none, its own on one host or several, or one that exists already."""

import contextlib
import itertools
import logging
import os
import secrets
import site
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, JobFailure, one_line
from rl_entry.core.notices import notice
from rl_entry.platform import stopping
from rl_entry.platform.folders import scratch_folder
from rl_entry.platform.hosts import NO_TOKEN_NOTICE, TOKEN_VARIABLE
from rl_entry.platform.machine import Machine, this_machine
from rl_entry.platform.rendezvous import Rendezvous
from rl_entry.rllib.shipping import code_to_ship

JOIN_SECONDS = 120.0
# A node gives its agents a fixed 15 s to start, which a busy machine or a cold disk can exceed.
START_ATTEMPTS = 3
_SLOW_START = "timed out during startup"  # what Ray then says
CLIENT_SCHEME = "ray://"
CLIENT_ATTEMPTS = 4
_STORE_SHARE = 0.15  # of memory. Ray's own 30% is of the host's, and only batches pass through it
_LARGEST_STORE = 8 * 2**30

_Result = TypeVar("_Result")
_HOME_VARIABLE = "RL_ENTRY_HOME"
_VARIABLES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # or Tune ignores our progress table
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # so that the user's relative paths hold
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a result without it costs only that trial
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process starves trials and runners
    "RAY_USAGE_STATS_ENABLED": "0",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",  # Docker's /dev/shm has 64 MB
}


class Cluster:
    """Starts Ray on the job's hosts, or joins an existing cluster.

    It never shuts down what it starts: the supervisor ends it all at once, seconds sooner.
    """

    def __init__(self, rendezvous: Rendezvous, plan: Plan) -> None:
        self._rendezvous, self._hosts = rendezvous, rendezvous.hosts
        self._resources = plan.settings.resources
        self._code_folders = plan.request.code_folders
        self._log_level = plan.settings.rllib.get("log_level")
        self._workers: Mapping[str, Machine] = {}

    @property
    def notices(self) -> list[str]:
        if self._hosts.workers and self._resources.server_address:
            return ["The job runs on rl.resources.server_address, so its other hosts stay idle."]
        return [NO_TOKEN_NOTICE] if self._hosts.workers and not self._hosts.has_secret else []

    def others(self) -> list[Machine]:
        """The machines besides this one: the job's other hosts, or an existing cluster's nodes."""
        if self._resources.server_address:
            return self._connect(self._resources.server_address)
        self._workers = self._rendezvous.machines(self._resources.host_wait_seconds)
        return list(self._workers.values())

    def start(self, processes: int, *, on_gpus: bool = False) -> None:
        """Makes room for that many runners or trials, spread evenly over the hosts or GPUs."""
        if processes == 0 or self._resources.server_address:
            return
        with stopping.deferred():
            os.environ.update(_VARIABLES)
            import ray

            from rl_entry.rllib import compat

            machine = this_machine()
            room = spread(processes, {**self._workers, self._hosts.head: machine}, on_gpus=on_gpus)
            if not self._workers:
                compat.stay_on_loopback()
            token = self._hosts.token if self._workers else secrets.token_hex(32)
            os.environ.update(RAY_AUTH_MODE="token", **{TOKEN_VARIABLE: token})
            compat.keep_signal_handlers()
            compat.show_every_log_line()
            compat.start_no_idle_services()
        address = _retry_slow_start(lambda: self._start_head(machine, room[self._hosts.head]))
        self._rendezvous.announce(cluster={"address": address, "cpus": room})
        deadline = time.monotonic() + JOIN_SECONDS
        while ray.cluster_resources().get("CPU", 0) < sum(room.values()):
            if time.monotonic() > deadline:
                raise JobFailure(
                    f"not every host joined the cluster at {address} within {JOIN_SECONDS:g} s. "
                    "Hosts must reach each other on all TCP ports"
                )
            time.sleep(0.1)

    def _start_head(self, machine: Machine, cpus: int) -> str:
        """Start the cluster's first node, and return its address."""
        import ray

        from rl_entry.rllib import compat

        with stopping.deferred(), self._ray_environment(), _blaming_ray("Ray did not start"):
            context = ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=machine.gpus,
                object_store_memory=_store_bytes(machine),
                include_dashboard=False,
                **self._common_arguments(),
                **compat.listening_on(self._rendezvous.address),
            )
        return str(context.address_info["gcs_address"])  # type: ignore[attr-defined]

    def lend_this_host(self) -> None:
        """Offer this host to the head's cluster, and return when the head has finished."""
        rendezvous, hosts = self._rendezvous, self._hosts
        print(f"{hosts.current} works for {hosts.head}, which writes the job's log and outputs.")
        rendezvous.announce_ready()
        invitation = rendezvous.invitation(self._resources.host_wait_seconds)
        if invitation is None:
            return
        machine = this_machine()
        command = [
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block"),
            f"--address={invitation['address']}",
            f"--node-ip-address={rendezvous.address}",
            f"--num-cpus={invitation['cpus'][hosts.current]}",
            f"--num-gpus={machine.gpus}",
            f"--object-store-memory={_store_bytes(machine)}",
            f"--temp-dir={scratch_folder() / 'ray'}",
        ]
        os.environ.update(_VARIABLES)
        os.environ.update(RAY_AUTH_MODE="token", **{TOKEN_VARIABLE: hosts.token})
        _retry_slow_start(lambda: self._run_node(command))

    def _run_node(self, command: list[str]) -> None:
        """Run a further node of the cluster until the head has finished."""
        log = scratch_folder() / "ray-start.log"
        with self._ray_environment(), log.open("wb") as output:
            node = subprocess.Popen(command, stdout=output, stderr=output)
        while not self._rendezvous.head_is_done:
            if node.poll() is not None:
                said = " ".join(log.read_text("utf-8", "replace").split())[-500:]
                raise JobFailure(one_line(f"Ray ended on {self._hosts.current}: {said}"))
            time.sleep(0.1)

    @contextlib.contextmanager
    def _ray_environment(self) -> Iterator[None]:
        """What Ray's own processes start with.

        Ray asks the clouds' metadata addresses at every start, unless its home holds this file.
        So it gets a home of its own, and its Python workers get the user's back.
        """
        home = scratch_folder()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        paths = [*map(str, self._code_folders), *filter(None, [os.environ.get("PYTHONPATH")])]
        before = dict(os.environ)
        os.environ.update(
            {_HOME_VARIABLE: before.get("HOME", "")},
            HOME=str(home),
            RAY_TMPDIR=str(home),
            PYTHONUSERBASE=site.getuserbase(),
            PYTHONPATH=os.pathsep.join(paths),
        )
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)

    def _common_arguments(self) -> dict[str, Any]:
        return {"logging_level": self._log_level or logging.CRITICAL}

    def _connect(self, address: str) -> list[Machine]:
        _check_reachable(address)
        with stopping.deferred():
            import ray

            from rl_entry.rllib import compat

        os.environ.update(_VARIABLES)
        shipped = {"working_dir": str(code_to_ship(self._code_folders)), "env_vars": _VARIABLES}
        compat.keep_signal_handlers()
        compat.show_every_log_line()
        with _blaming_ray(f"cannot use the Ray cluster at {address}"):
            _retry_client(
                lambda: ray.init(address=address, runtime_env=shipped, **self._common_arguments())
            )
        deadline = time.monotonic() + self._resources.host_wait_seconds
        while (free := ray.available_resources()).get("CPU", 0) < 1:
            if time.monotonic() > deadline or ray.cluster_resources().get("CPU", 0) < 1:
                raise JobFailure(f"the Ray cluster at {address} has no free CPU")
            time.sleep(1)
        return [Machine(int(free["CPU"]), int(free.get("memory", 0)), int(free.get("GPU", 0)))]


def restore_home() -> None:
    """Give a Ray worker the user's home folder back, before it runs the user's code."""
    if home := os.environ.pop(_HOME_VARIABLE, None):
        os.environ["HOME"] = home


@contextlib.contextmanager
def _blaming_ray(what_failed: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray raises many kinds, and none of them is our bug
        raise JobFailure(one_line(f"{what_failed}: {error}")) from None


def _retry_slow_start(start: Callable[[], _Result]) -> _Result:
    """Start a node, and start it again if it gave up on its own agents."""
    for _ in range(START_ATTEMPTS - 1):
        try:
            return start()
        except JobFailure as failure:
            if _SLOW_START not in str(failure):
                raise
            notice("Ray was too slow to start. Trying again.")
    return start()


def _check_reachable(address: str) -> None:
    """Fail at once if nothing listens at the address. Ray would try for many minutes."""
    if address == "auto":
        return
    host, _, port = address.removeprefix(CLIENT_SCHEME).rpartition(":")
    if not (host and port.isdigit() and int(port) < 2**16):
        raise BadInput(
            f"rl.resources.server_address={address}: must be HOST:PORT or ray://HOST:PORT"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=20).close()
    except OSError as error:
        raise JobFailure(one_line(f"no Ray cluster answers at {address}: {error}")) from None


def _retry_client(connect: Callable[[], object]) -> None:
    """Connect, trying again if the server that Ray Client forks for us dies in gRPC's race."""
    for attempt in range(1, CLIENT_ATTEMPTS + 1):
        try:
            connect()
            return
        except ConnectionAbortedError:
            if attempt == CLIENT_ATTEMPTS:
                raise
            notice("Ray Client's server did not start. Trying again.")


def spread(processes: int, machines: Mapping[str, Machine], *, on_gpus: bool) -> dict[str, int]:
    """CPUs to offer, by host. Ray fills one node before the next, so each offers just its share."""
    room = {host: min(m.cpus, m.gpus) if on_gpus else m.cpus for host, m in machines.items()}
    turns = itertools.zip_longest(*([host] * count for host, count in room.items()))
    taken = Counter([host for turn in turns for host in turn if host][:processes])
    return {host: taken[host] for host in machines}


def _store_bytes(machine: Machine) -> int:
    return min(max(int(machine.memory * _STORE_SHARE), 100 * 2**20), _LARGEST_STORE)

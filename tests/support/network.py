"""Hosts that are network namespaces, joined by a bridge and to nothing else."""

import contextlib
import secrets
import shutil
import subprocess

import pytest


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


@contextlib.contextmanager
def namespaces(count):
    """Yields their names. Host number n, from 1, has the address 10.77.0.n."""
    names = [f"rl-{secrets.token_hex(3)}-{number}" for number in range(count + 1)]
    if (
        not shutil.which("ip")
        or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode
    ):
        pytest.skip("making network namespaces needs root and iproute2")
    switch, *hosts = names
    try:
        ip("-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        for number, host in enumerate(hosts, start=1):
            ip("netns", "add", host)
            ip(
                "-n",
                switch,
                "link",
                "add",
                f"port{number}",
                "type",
                "veth",
                "peer",
                "eth0",
                "netns",
                host,
            )
            ip("-n", switch, "link", "set", f"port{number}", "up", "master", "bridge0")
            ip("-n", host, "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
            ip("-n", host, "link", "set", "eth0", "up")
            ip("-n", host, "link", "set", "lo", "up")
        yield hosts
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)

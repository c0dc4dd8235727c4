"""Jobs and searches on a Ray cluster that exists already."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from support.jobs import RATES, TINY, wait_until
from support.network import namespaces

pytestmark = pytest.mark.slow

# What a race in Ray's proxy does to a few connections in a hundred.
FIRST_CLIENT_SERVER_DIES = """
import os, pathlib, sys
died = pathlib.Path(__file__).with_name("died")
if "--mode=specific-server" in sys.orig_argv and not died.exists():
    died.touch()
    os._exit(1)
"""


def test_an_address_where_nothing_answers_fails_at_once(job):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    job.train("--server-address", f"127.0.0.1:{port}", status=1)
    assert "no Ray cluster answers" in job.failure


def test_an_existing_cluster_runs_a_job_and_a_search_with_shipped_code(new_job, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses
    (home / "sitecustomize.py").write_text(FIRST_CLIENT_SERVER_DIES)
    variables = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "c" * 64,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    jobs = [new_job(TINY | {"rl.env.id": "toys:Counter"}) for _ in range(2)]
    with namespaces(1) as (host,), (home / "log").open("w") as log:
        inside = ["ip", "netns", "exec", host]
        # The cluster cannot see the jobs' folders, so it has only the code that is sent to it.
        blind = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', jobs[0].folder.parent]
        start = [
            sys.executable,
            "-m",
            "ray.scripts.scripts",
            "start",
            "--head",
            "--block",
            "--num-cpus=1",
        ]
        start += [
            "--include-dashboard=false",
            "--disable-usage-stats",
            "--port=6400",
            "--ray-client-server-port=6401",
        ]
        cluster = subprocess.Popen(
            [*inside, *blind, *start],
            env=os.environ | variables | {"HOME": str(home), "PYTHONPATH": str(home)},
            cwd=home,
            stdout=log,
            stderr=log,
        )
        try:
            wait_until(lambda: "will now block" in (home / "log").read_text(), "the cluster")
            options = {"prefix": inside, "environment": variables}
            jobs[0].train("--server-address", "127.0.0.1:6400", **options)
            output = jobs[1].train(
                "--server-address", "ray://127.0.0.1:6401", "rl.search.trials=2", RATES, **options
            )
        finally:
            for process in [*psutil.Process(cluster.pid).children(recursive=True), cluster]:
                process.kill()
    assert jobs[0].setting("resources.env_runners") == 1
    assert [job.summary["evaluation"]["return_mean"] for job in jobs] == [5, 5]
    assert "Ray Client's server did not start. Trying again." in output

"""How soon `rl-entry serve` is healthy, and how fast it answers on one core.

    python benchmarks/serving.py [--root DIR] [--seconds 10]

Needs Linux, two cores and wrk. Without --root, it serves the model of a smoke test, which has the
default job's network.
"""

import argparse
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from rl_entry import load_policy

COMMAND = str(Path(sys.executable).with_name("rl-entry"))
CONNECTIONS = 8
COMPARED = 500
START_LIMIT_SECONDS = 60

# Every answer under load is compared with the right one.
WRK_SCRIPT = """
wrk.method, wrk.body = "POST", os.getenv("BODY")
wrk.headers["Content-Type"] = "application/json"
local expected, only = os.getenv("EXPECTED"), nil
wrong = 0
function setup(thread) only = thread end
function response(status, headers, body)
  if status ~= 200 or body ~= expected then wrong = wrong + 1 end
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
        e.connect + e.read + e.write + e.timeout + only:get("wrong"))
end
"""


def send(port: int, path: str, body: str | None = None) -> tuple[int, str]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        headers = {"Content-Type": "application/json"}
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def wait_until_healthy(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + START_LIMIT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            if send(port, "/ping")[0] == 200:
                return
        except ConnectionError:
            time.sleep(0.01)
    sys.exit("the server did not become healthy")


def requests_and_answers(model: Path) -> list[tuple[str, str]]:
    policy = load_policy(model)
    name = policy.policies[0]
    leaf = json.loads((model / "manifest.json").read_bytes())["spaces"][name]["observation"][0]
    if leaf["path"] or leaf["kind"] != "box":
        sys.exit("the benchmark needs a model whose observation is one Box")
    rows = np.random.default_rng(0).uniform(-1, 1, (COMPARED, *leaf["shape"])).tolist()
    return [
        (
            json.dumps({"observations": [row], "policy": name}),
            json.dumps({"actions": policy([row], name).tolist()}),
        )
        for row in rows
    ]


def measure(root: Path, seconds: int, scratch: Path) -> dict[str, str]:
    pairs = requests_and_answers(root / "model")
    server_core, load_core = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, {load_core})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (script := scratch / "load.lua").write_text(WRK_SCRIPT)
    started = time.perf_counter()
    server = subprocess.Popen(
        ["taskset", "-c", str(server_core), COMMAND, "serve", f"--root={root}", f"--port={port}"],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"RL_ENTRY_IN_CONTAINER": "0"},
    )
    try:
        wait_until_healthy(server, port)
        healthy = time.perf_counter() - started
        equal = sum(send(port, "/invocations", body) == (200, answer) for body, answer in pairs)
        url = f"http://127.0.0.1:{port}/invocations"
        printed = subprocess.check_output(
            ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", str(script), url],
            env=os.environ | {"BODY": pairs[0][0], "EXPECTED": pairs[0][1]},
            timeout=seconds + 30,
        )
    finally:
        server.terminate()
        server.wait()
    requests, microseconds, median, p99, errors = map(float, printed.splitlines()[-1].split())
    return {
        "Healthy after": f"{healthy:.2f} s",
        "Single-observation requests a second": f"{requests / microseconds * 1e6:,.0f}",
        f"Median latency at {CONNECTIONS} connections": f"{median / 1000:.2f} ms",
        f"p99 latency at {CONNECTIONS} connections": f"{p99 / 1000:.2f} ms",
        "Errors or wrong answers under load": f"{errors:,.0f} of {requests:,.0f}",
        "Actions equal to `load_policy`'s": f"{equal} of {len(pairs)}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--root", type=Path, help="a finished job's folder")
    parser.add_argument("--seconds", type=int, default=10, help="of load, from 1 to 60")
    options = parser.parse_args()
    if not 1 <= options.seconds <= 60:
        parser.error("--seconds must be from 1 to 60")
    if not shutil.which("wrk") or len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs wrk, one core for that and one for the server")
    with tempfile.TemporaryDirectory() as scratch:
        root = options.root or Path(scratch) / "job"
        if not options.root:
            training = [COMMAND, "train", "--smoke-test", f"--root={root}", "seed=0"]
            subprocess.run(training, check=True, stdout=subprocess.DEVNULL)
        figures = measure(root, options.seconds, Path(scratch))
    print("| Measure | Result |\n|---|---|")
    print("\n".join(f"| {name} | {figure} |" for name, figure in figures.items()))


if __name__ == "__main__":
    main()

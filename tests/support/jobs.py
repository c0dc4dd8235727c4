"""Run `rl-entry` in real processes.

They are forked from a server that has torch and RLlib imported, which saves each one seconds.
`cold=True` starts the installed command instead.
"""

import contextlib
import json
import multiprocessing.forkserver
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil

COMMAND = str(Path(sys.executable).with_name("rl-entry"))
ENVIRONMENTS = Path(__file__).parent / "environments"

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["support.warm"])

# A job of two short iterations. It goes in the file, so that a test's arguments win over it.
TINY = {
    "rl.env.id": "CartPole-v1",
    "seed": "1",
    "rl.stop.env_steps": "256",
    "rl.schedule.train_every_env_steps": "128",
    "rl.algorithm.minibatch_size": "32",
    "rl.evaluation.episodes": "1",
    "rl.evaluation.final_episodes": "2",
    "rl.env.max_episode_steps": "50",
}
RATES = 'rl.search.space.training_learning_rate={"low": 1e-4, "high": 1e-1, "log": true}'


def _start_fork_server():
    """Start it unless it runs. It takes no path from this process, and must find `support.warm`."""
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(paths)):
        multiprocessing.forkserver.ensure_running()


def _run_forked(arguments, folder, environment, log):
    assert "support.warm" in sys.modules, "the fork server could not import support.warm"
    os.chdir(folder)
    # pytest has put the test environments there, but a job must find its code by itself.
    sys.path[:] = [entry for entry in sys.path if entry != str(ENVIRONMENTS)]
    os.environ.clear()
    os.environ.update(environment)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout.reconfigure(line_buffering=True)
    from rl_entry.cli import main

    main(arguments, prog_name="rl-entry")


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)


class Process:
    def __init__(self, arguments, folder, log, environment=None, cold=False, prefix=()):
        self.log = log
        log.write_text("")
        environment = {**os.environ, **(environment or {})}
        arguments = [str(argument) for argument in arguments]
        if cold or prefix:
            with log.open("ab") as output:
                self._process = subprocess.Popen(
                    [*prefix, COMMAND, *arguments],
                    cwd=folder,
                    env=environment,
                    stdout=output,
                    stderr=output,
                )
        else:
            _start_fork_server()
            self._process = _forks.Process(
                target=_run_forked, args=(arguments, folder, environment, log)
            )
            self._process.start()
        self.pid = self._process.pid

    @property
    def status(self):
        is_forked = not isinstance(self._process, subprocess.Popen)
        return self._process.exitcode if is_forked else self._process.poll()

    @property
    def output(self):
        return self.log.read_text()

    def wait(self, seconds=240):
        wait_until(lambda: self.status is not None, "the job to end", seconds)
        return self

    def wait_for(self, text):
        wait_until(lambda: text in self.output or self.status is not None, repr(text))
        assert text in self.output, self.output
        return self

    def send(self, number):
        os.kill(self.pid, number)

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def kill(self):
        if self.status is None:
            for process in [*self.descendants(), psutil.Process(self.pid)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self.wait()


class Job:
    """One root, and the commands that are run on it. Its code is the test environments."""

    def __init__(self, folder):
        self.folder, self.root = folder, folder / "root"
        self.model, self.data = self.root / "model", self.root / "output" / "data"
        self.checkpoints = self.root / "checkpoints"
        self.processes = []
        self.root.mkdir(parents=True)
        (self.root / "code").mkdir()
        for file in ENVIRONMENTS.glob("*.py"):
            (self.root / "code" / file.name).symlink_to(file)

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)  # it may be a link to one of the shared environments
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        return file

    def given(self, hyperparameters):
        self.write("input/config/hyperparameters.json", hyperparameters)
        return self

    def command(self, *arguments, **options):
        """Starts any command, and does not wait for it."""
        log = self.folder / f"log-{len(self.processes)}.txt"
        self.processes.append(Process(arguments, self.folder, log, **options))
        return self.processes[-1]

    def start(self, *arguments, **options):
        return self.command("train", "--root", self.root, *arguments, **options)

    def train(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options).wait()
        assert process.status == status, process.output
        return process.output

    def refused(self, *arguments, **options):
        """The failure file of a job that must end as bad input."""
        output = self.train(*arguments, status=2, **options)
        assert "Traceback" not in output
        return self.failure

    def plan(self, *arguments):
        process = self.command("plan", "--json", "--root", self.root, *arguments).wait()
        assert process.status == 0, process.output
        return json.loads(process.output[process.output.index("{\n") :])

    @property
    def summary(self):
        return json.loads((self.data / "summary.json").read_text())

    @property
    def rows(self):
        return [json.loads(line) for line in (self.data / "metrics.jsonl").read_text().splitlines()]

    @property
    def failure(self):
        return (self.root / "output" / "failure").read_text()

    def setting(self, path):
        return json.loads((self.data / "plan.json").read_text())["settings"][path]["value"]

    def close(self):
        for process in self.processes:
            process.kill()

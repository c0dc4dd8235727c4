"""Kill jobs with SIGKILL at 200 seeded moments, and restart each from a file-by-file copy.

python benchmarks/kills.py [JOB ...]
"""

import json
import multiprocessing
import os
import random
import shutil
import sys
import time
from pathlib import Path

from common import heading, new_root, row
from rl_entry.training.checkpoints import Checkpoints

PERIOD = 2  # iterations
SMALL = [
    *("seed=0", f"rl.checkpoint.every_iterations={PERIOD}", "rl.env.max_episode_steps=50"),
    *("rl.model.fcnet_hiddens=[16]", "rl.evaluation.episodes=1", "rl.evaluation.final_episodes=1"),
    *("rl.schedule.evaluate_every_env_steps=384", "rl.schedule.train_every_env_steps=128"),
    *("rl.algorithm.minibatch_size=64", "rl.resources.env_runners=0"),
]
PPO = ["rl.env.id=CartPole-v1", "rl.algorithm.num_epochs=1"]
REPLAY = [
    *("rl.algorithm.replay_buffer_config.capacity=9000", "rl.algorithm.updates_per_rollout=1"),
    "rl.algorithm.num_steps_sampled_before_learning_starts=0",
]
JOBS = {  # the number of kills, and the arguments
    "PPO with memory": (48, [*PPO, "rl.model.use_lstm=true", "rl.model.lstm_cell_size=8"]),
    "DQN": (48, [*REPLAY, "rl.algorithm.name=DQN", "rl.env.id=CartPole-v1"]),
    "SAC": (48, [*REPLAY, "rl.algorithm.name=SAC", "rl.env.id=Pendulum-v1"]),
    "Three agents": (48, [*PPO, "rl.agents.count=3"]),
    "Search": (8, [*PPO, "rl.stop.env_steps=512", "rl.search.max_concurrent=1"]),
}

# Jobs are forked from a server that has made the slow imports.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    ["rl_entry.cli", *(f"rl_entry.algorithms.{name}" for name in ("policies", "ppo", "dqn", "sac"))]
)


def _train(root: Path, arguments: list[str]) -> None:
    from rl_entry.cli import main

    with (root / "log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    main(["train", "--root", str(root), *arguments])


def saved(checkpoint: Path | None) -> int:
    """The iterations that it holds, or the trials."""
    if checkpoint is None:
        return 0
    if (journal := checkpoint / "study.journal").exists():
        return journal.read_text().count('"datetime_complete"')
    return json.loads((checkpoint / "state.json").read_text())["counters"]["iterations"]


class Bucket:
    """What SageMaker's sync agent may have copied when the machine goes."""

    def __init__(self, folder: Path, chance: random.Random) -> None:
        self.folder, self.chance = folder, chance
        self.ever: dict[Path, bytes] = {}

    def sync(self, started: float) -> Path | None:
        """Harms the newest files, brings back deleted ones, and returns what must still open."""
        intact = Checkpoints(self.folder).intact
        settled = (intact[-2] / "manifest.json").stat().st_mtime if len(intact) > 1 else 0
        is_late, is_harmed = self.chance.random() < 0.5, False
        files = [path for path in sorted(self.folder.rglob("*")) if path.is_file()]
        for path in self.ever.keys() - set(files):
            if self.chance.random() < 0.2:
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(self.ever[path])
                os.utime(path, (0, 0))
        for path in files:
            if is_late and path.stat().st_mtime > max(settled, started):
                if (fate := self.chance.random()) < 0.2:
                    path.unlink()
                elif fate < 0.4:
                    os.truncate(path, path.stat().st_size // 2)
                is_harmed |= fate < 0.4
        self.ever |= {path: path.read_bytes() for path in files if path.exists()}
        safe = intact[:-1] if is_harmed else intact
        return safe[-1] if safe else None


class Job:
    def __init__(self, root: Path, arguments: list[str], is_search: bool) -> None:
        self.root, self.arguments = root, [*SMALL, *arguments]
        self.is_search = is_search
        self.bound = "rl.search.trials" if is_search else "rl.stop.iterations"
        self.arguments += [] if is_search else ["rl.stop.env_steps=1e9"]

    def start(self, bound: int) -> None:
        for lost in ("output", "model"):  # only the checkpoints outlive a machine
            shutil.rmtree(self.root / lost, ignore_errors=True)
        (self.root / "log").unlink(missing_ok=True)
        self.begun_at = saved(Checkpoints(self.root / "checkpoints").newest)
        arguments = self.root, [*self.arguments, f"{self.bound}={bound}"]
        self.process = _forks.Process(target=_train, args=arguments)
        self.process.start()

    @property
    def reached(self) -> int:
        if self.is_search:
            log = self.root / "log"
            ended = log.read_text().count("metrics: trial=") if log.exists() else 0
            return self.begun_at + ended
        rows = self.root / "output/data/metrics.jsonl"
        return rows.read_text().count("\n") if rows.exists() else 0

    def check(self, status: int | None) -> None:
        if self.process.exitcode != status:
            raise SystemExit(f"a restart failed:\n{(self.root / 'log').read_text()[-3000:]}")


def kill_repeatedly(name: str, root: Path) -> None:
    kills, arguments = JOBS[name]
    job, chance = Job(root, arguments, name == "Search"), random.Random(name)
    bucket, unsaved, harmed = Bucket(root / "checkpoints", chance), [], 0
    for _ in range(kills):
        started = time.time()
        job.start(10_000)
        if chance.random() < 0.15:
            time.sleep(chance.uniform(0, 1))  # during start-up
        else:
            target = job.begun_at + chance.randint(1, 3)
            while job.reached < target:
                job.check(None)
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.05))
        job.check(None)
        job.process.kill()
        job.process.join()
        time.sleep(0.1)  # its children end with it
        newest = Checkpoints(bucket.folder).newest
        unsaved.append(job.reached - saved(newest))
        safe = bucket.sync(started)
        harmed += safe != newest
        if saved(Checkpoints(bucket.folder).newest) < saved(safe):
            raise SystemExit(f"{safe} arrived intact, and is not used")
    job.start(bound := saved(Checkpoints(bucket.folder).newest) + 2)
    job.process.join()
    job.check(0)
    row(name, kills, harmed, max(unsaved), "none" if job.reached == bound else "SOME")


if __name__ == "__main__":
    heading("Job", "Kills", "Newest checkpoint harmed", "Most unsaved", "Gaps or repeats")
    for name in sys.argv[1:] or JOBS:
        with new_root() as root:
            kill_repeatedly(name, root)

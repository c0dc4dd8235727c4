"""Kill the default job with SIGKILL at 20 seeded moments, and see what each restart lost."""

import json
import random
import subprocess
import time
from pathlib import Path
from statistics import median

from common import COMMAND, heading, new_root, row, train
from rl_entry.training.checkpoints import Checkpoints

KILLS, PERIOD_SECONDS, DEFAULT_PERIOD_SECONDS = 20, 1.0, 60.0
JOB = ["seed=0", f"rl.checkpoint.every_seconds={PERIOD_SECONDS}"]


def rows_in(root: Path) -> list[dict]:
    file = root / "output/data/metrics.jsonl"
    lines = file.read_text().splitlines(keepends=True) if file.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def saved_counters(root: Path) -> dict:
    newest = Checkpoints(root / "checkpoints").newest
    start = {"seconds": 0.0, "iterations": 0}
    return json.loads((newest / "state.json").read_text())["counters"] if newest else start


def kill_once(root: Path, moments: random.Random) -> float:
    """Returns the seconds of finished iterations that no checkpoint holds."""
    expected = saved_counters(root)["iterations"] + 1
    job = subprocess.Popen(
        [COMMAND, "train", "--root", root, *JOB], stdout=subprocess.PIPE, text=True
    )
    is_early = moments.random() < 0.2  # these fall into start-up
    if not is_early:
        first = next(line for line in job.stdout if line.startswith("metrics:"))
        if f" iteration={expected};" not in first:
            raise SystemExit(f"the job should have gone on with iteration {expected}: {first}")
    time.sleep(moments.uniform(0, 2.2))
    job.kill()
    job.communicate()
    reached = rows_in(root)[-1]["seconds"] if rows_in(root) else 0.0
    return max(reached - saved_counters(root)["seconds"], 0.0)


if __name__ == "__main__":
    with new_root() as root:
        moments = random.Random(0)
        losses = [kill_once(root, moments) for _ in range(KILLS)]
        last = train(*JOB, root=root)
    is_whole = [r["iteration"] for r in last.rows] == list(range(1, last.summary["iterations"] + 1))
    heading(
        "Kills", "Period (s)", "Median loss (s)", "Largest loss (s)", "Rows whole", "Final score"
    )
    row(
        KILLS,
        PERIOD_SECONDS,
        median(losses),
        max(losses),
        is_whole,
        last.summary["evaluation"]["return_mean"],
    )

    job = train("seed=0", "rl.checkpoint.every_iterations=1", "rl.stop.iterations=30")
    seconds_each = job.summary["seconds_spent"]["checkpoints"] / 30
    heading("One checkpoint (ms)", "Share of training at the default period")
    row(1000 * seconds_each, f"{seconds_each / DEFAULT_PERIOD_SECONDS:.3%}")

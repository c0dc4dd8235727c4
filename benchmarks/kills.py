"""Kill the default job with SIGKILL at 20 seeded moments, and see what each restart lost."""

import json
import random
import subprocess
import time
from pathlib import Path
from statistics import median

from common import COMMAND, heading, new_root, row, train
from rl_entry.training.checkpoints import Checkpoints

KILLS, PERIOD_SECONDS, DEFAULT_PERIOD_SECONDS = 20, 0.5, 60.0
ITERATIONS = 120  # of the default job
JOB = ["seed=0", f"rl.checkpoint.every_seconds={PERIOD_SECONDS}"]


def rows_in(root: Path) -> list[dict]:
    file = root / "output/data/metrics.jsonl"
    lines = file.read_text().splitlines(keepends=True) if file.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def saved_counters(root: Path) -> dict:
    newest = Checkpoints(root / "checkpoints").newest
    start = {"seconds": 0.0, "iterations": 0}
    return json.loads((newest / "state.json").read_text())["counters"] if newest else start


def kill_once(root: Path, at_iteration: int, moments: random.Random) -> float:
    """Returns the seconds of finished iterations that no checkpoint holds."""
    expected = saved_counters(root)["iterations"] + 1
    job = subprocess.Popen(
        [COMMAND, "train", "--root", root, *JOB], stdout=subprocess.PIPE, text=True
    )
    if moments.random() < 0.2:
        time.sleep(moments.uniform(0, 2))  # during start-up
    else:
        lines = (line for line in job.stdout if line.startswith("metrics:"))
        for iteration, line in enumerate(lines, expected):
            if f" iteration={iteration};" not in line:
                raise SystemExit(f"the job should have gone on with iteration {iteration}: {line}")
            if iteration >= at_iteration:
                break
        time.sleep(moments.uniform(0, 0.05))  # anywhere in the next iteration
    job.kill()
    job.communicate()
    rows = rows_in(root)
    reached = rows[-1]["seconds"] if rows else 0.0
    return max(reached - saved_counters(root)["seconds"], 0.0)


if __name__ == "__main__":
    with new_root() as root:
        moments = random.Random(0)
        # By progress, not by the clock, so that no machine finishes the job before the last kill.
        iterations = sorted(moments.sample(range(1, ITERATIONS - 5), KILLS))
        losses = [kill_once(root, iteration, moments) for iteration in iterations]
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

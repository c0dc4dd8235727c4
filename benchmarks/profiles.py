"""Where training's time goes on one core, in the workloads of `speed.py`.

    python benchmarks/profiles.py [JOB ...]

py-spy samples the stacks of all of a job's processes, which it may need root for.
"""

import re
import sys
from collections import Counter

from common import COMMAND, heading, new_root, row, run
from speed import MATCHED_PPO, QUIET, matched_replay

JOBS = {
    "PPO": [*MATCHED_PPO, "rl.stop.env_steps=400000"],
    "DQN-64": [*matched_replay("DQN", 64), "rl.stop.env_steps=40000"],
    "DQN-256": [*matched_replay("DQN", 256), "rl.stop.env_steps=20000"],
    "SAC-64": [*matched_replay("SAC", 64), "rl.stop.env_steps=16000"],
    "SAC-256": [*matched_replay("SAC", 256), "rl.stop.env_steps=5000"],
    "pictures": ["rl.env.id=workloads:Catch", "rl.stop.env_steps=4096", *QUIET],
}
IS_TRAINING = r"advance \(|collect \(|channel\.py"
# Start-up, and the write in which the learner stands still while the worker that it woke runs.
IS_LEFT_OUT = r"importlib|tracing\.py|_commit \(|exchange \(.*feed \("
PARTS = {  # a stack counts for the first whose pattern it holds
    "Optimiser": r"optimizer\.py",
    "Gradient": r"gradients \(",
    "Preparing": r"_update \(.*trainer\.py",
    "Environment": r"gymnasium/|workloads\.py",
    "Choosing actions": r"onnxruntime",
    "Messages": r"channel\.py|worker\.py\)$|runners\.py\)$",
    "Sampler and loop": r"",
}


def samples_by_part(hyperparameters: list[str]) -> Counter[str]:
    with new_root() as root:
        spy = ["py-spy", "record", "--subprocesses", "--nolineno", "--full-filenames"]
        spy += ["--format", "raw", "--output", root / "stacks", "--"]
        job = run([*spy, COMMAND, "train", "--root", root, *hyperparameters], cores=1)
        if not (root / "model" / "policy.onnx").exists():  # py-spy hides the job's status
            raise SystemExit(job.output)
        lines = (root / "stacks").read_text().splitlines()
    samples = Counter[str]()
    for stack, _, count in (line.rpartition(" ") for line in lines):
        frames = stack.rpartition('";')[2]  # before them stand the processes' command lines
        if re.search(IS_TRAINING, frames) and not re.search(IS_LEFT_OUT, frames):
            part = next(part for part, pattern in PARTS.items() if re.search(pattern, frames))
            samples[part] += int(count)
    return samples


if __name__ == "__main__":
    heading("Job", "Samples", *PARTS)
    for name in sys.argv[1:] or JOBS:
        samples = samples_by_part(JOBS[name])
        row(name, samples.total(), *(f"{samples[part] / samples.total():.0%}" for part in PARTS))

"""Jobs on simulators that wait, against their floor.

    python benchmarks/slow_simulators.py [commands] [peer] [copies] [hosts]

The floor is the time of training's steps alone, if all copies wait at once.
`hosts` makes network namespaces, which needs root. The others need no privileges.
"""

import json
import secrets
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from common import COMMAND, HERE, heading, new_root, peer, row, train
from workloads import SlowPendulum

SLOW = ["rl.env.id=workloads:SlowPendulum", "rl.env.max_episode_steps=200", "seed=0"]
QUIET = ["rl.evaluation.episodes=0", "rl.evaluation.final_episodes=1"]
MANY, MANY_STEP_SECONDS, MANY_STEPS = 64, 0.05, 20_480
MANY_COPIES = [
    *(*SLOW, *QUIET, f"rl.algorithm.num_envs_per_env_runner={MANY}"),
    *(f"rl.env.config.step_seconds={MANY_STEP_SECONDS}", f"rl.stop.env_steps={MANY_STEPS}"),
]
MANY_COLUMNS = "Job", "Spread of a step", "Env steps a second", "Of the floor's rate", "Busy"


def floor(steps: int, copies: int, step_seconds: float = SlowPendulum.STEP_SECONDS) -> float:
    return steps / copies * (step_seconds + SlowPendulum.RESET_SECONDS / 200)


def rate(rows: Sequence[Any]) -> float:
    """Env steps a second, after the first iteration."""
    first, last = rows[0], rows[-1]
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


def commands() -> None:
    heading("Preset", "Command (s)", "Times the floor", "Forecast (s)", "Score", "Busy", "Seconds")
    for preset, steps, copies in (("ppo", 20_480, 8), ("sac", 8000, 4)):
        with new_root() as root:
            job = train(f"preset={preset}", *SLOW, f"rl.stop.env_steps={steps}", root=root)
            forecast = json.loads((root / "output/data/plan.json").read_text())["forecast"]
        summary = job.summary
        spent = ", ".join(
            f"{name} {seconds:.1f}" for name, seconds in summary["seconds_spent"].items()
        )
        score, busy = summary["evaluation"]["return_mean"], summary["simulators_busy"]
        row(
            preset,
            job.seconds,
            job.seconds / floor(steps, copies),
            forecast["seconds"],
            score,
            busy,
            spent,
        )


def against_peer() -> None:
    heading("PPO's env steps a second", "Stable-Baselines3", "Ratio")
    ours = rate(train(*SLOW, *QUIET, "rl.stop.env_steps=10240").rows)
    seconds = peer("sb3_on_the_slow_pendulum", 4).summary[1:]
    theirs = 2048 * len(seconds) / sum(seconds)
    row(ours, theirs, ours / theirs)


def many_copies(preset: str, sigma: float) -> list[str]:
    """With its usual rate of updates, `sac` would measure the learner and not the copies."""
    updates = ["rl.algorithm.keep_update_rate=false"] if preset == "sac" else []
    return [f"preset={preset}", *MANY_COPIES, f"rl.env.config.sigma={sigma}", *updates]


def many_row(preset: str, sigma: float, rows: Sequence[Any], summary: Any) -> None:
    best = MANY_STEPS / floor(MANY_STEPS, MANY, MANY_STEP_SECONDS)
    row(preset, sigma, rate(rows), rate(rows) / best, summary["simulators_busy"])


def copies() -> None:
    heading(*MANY_COLUMNS)
    for preset, sigma in (("ppo", 0.0), ("ppo", 0.8), ("sac", 0.8)):
        job = train(*many_copies(preset, sigma))
        many_row(preset, sigma, job.rows, job.summary)


def hosts() -> None:
    sys.path.append(str(HERE.parent / "tests"))
    from support.network import namespaces

    heading(*MANY_COLUMNS)
    for preset, sigma in (("ppo", 0.0), ("sac", 0.8)):
        with namespaces(3) as spaces, new_root() as folder:
            keys = many_copies(preset, sigma)
            data = _on_hosts(spaces, folder, keys)
            rows = list(map(json.loads, (data / "metrics.jsonl").read_text().splitlines()))
            many_row(preset, sigma, rows, json.loads((data / "summary.json").read_text()))


def _on_hosts(spaces: Sequence[str], folder: Path, keys: Sequence[str]) -> Path:
    """Run one job with a host in each namespace. Returns the head's folder of results."""
    names = [f"algo-{number}" for number in range(1, len(spaces) + 1)]
    addresses = [f"10.77.0.{number} {name}" for number, name in enumerate(names, start=1)]
    (folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *addresses, ""]))
    token, started = f"RAY_AUTH_TOKEN={secrets.token_hex(32)}", []
    for name, space in zip(names, spaces, strict=True):
        (config := folder / name / "input" / "config").mkdir(parents=True)
        (config / "resourceconfig.json").write_text(
            json.dumps({"current_host": name, "hosts": names})
        )
        with_names = ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', folder / "hosts"]
        job = ["env", token, COMMAND, "train", "--root", folder / name, *keys]
        with (folder / f"{name}.log").open("w") as log:
            command = ["ip", "netns", "exec", space, *with_names, *job]
            started.append(subprocess.Popen(command, stdout=log, stderr=log, cwd=HERE))
    if any([host.wait() for host in started]):  # noqa: C419 (all are waited for)
        raise SystemExit((folder / "algo-1.log").read_text()[-3000:])
    return folder / names[0] / "output" / "data"


TABLES = {"commands": commands, "peer": against_peer, "copies": copies, "hosts": hosts}

if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        TABLES[name]()

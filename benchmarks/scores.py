"""What each preset's exported model scores, against its bar.

    python benchmarks/scores.py [PRESET ...]

It runs a job on each core at once, so the times are upper bounds.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from common import CPUS, heading, row, train

HUNDRED = "rl.evaluation.final_episodes=100"
JOBS = {  # the bar, the number of seeds, and other arguments
    "mountaincarcontinuous-clippedppo": (98.75, 5, []),
    "cartpole-clippedppo": (495, 3, [HUNDRED]),
    "cartpole-dqn": (475, 3, [HUNDRED]),
    "mountaincar-dqn": (-115, 3, [HUNDRED]),
    "pendulum-sac": (-170, 3, [HUNDRED]),
    "ppo": (-100, 3, [HUNDRED, "rl.env.id=Acrobot-v1"]),
}

if __name__ == "__main__":
    with ThreadPoolExecutor(len(CPUS)) as pool:
        started = {
            name: [
                pool.submit(train, f"preset={name}", f"seed={seed}", *JOBS[name][2])
                for seed in range(JOBS[name][1])
            ]
            for name in sys.argv[1:] or JOBS
        }
        heading("Preset", "Bar", "Score by seed, from 0", "Met", "Env steps", "Longest job (s)")
        for name, futures in started.items():
            jobs, bar = [future.result() for future in futures], JOBS[name][0]
            scores = [job.summary["evaluation"]["return_mean"] for job in jobs]
            listed = ", ".join(f"{score:.2f}" for score in scores)
            seconds = round(max(job.seconds for job in jobs))
            row(
                name,
                str(bar),
                listed,
                "yes" if min(scores) >= bar else "NO",
                jobs[0].summary["env_steps"],
                seconds,
            )

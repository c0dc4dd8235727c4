"""The examples of a curriculum and of hooks, each beside the same job without that aid.

python benchmarks/options_and_hooks.py [JOB ...]
"""

from example_jobs import tabulate

FERRY, CARTPOLE = ["curriculum", "preset=ferry"], ["hooks", "preset=plateau"]
JOBS = {  # the example's folder, and the hyperparameters
    "ferry": FERRY,
    "ferry-no-curriculum": [*FERRY, "rl.env.options.distance=20.0"],
    "ferry-no-randomisation": [
        *FERRY,
        "rl.env.options.current=0.0",
        'rl.evaluation.options.current={"low": -0.6, "high": 0.6}',
    ],
    "plateau": [*CARTPOLE, "callbacks=hooks:Plateau"],
    "plateau-no-hook": [*CARTPOLE, "callbacks=[]"],
}

if __name__ == "__main__":
    tabulate(JOBS)

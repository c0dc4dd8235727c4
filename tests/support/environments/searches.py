"""Spaces and objectives that are code."""

import os
import time

from ray import tune


def misspelt(trial):
    trial.suggest_float("discont", 0.5, 1)


def one_of_each(trial):
    """Training: a sound trial, an invalid one, one that crashes, one that diverges, and so on."""
    trial.suggest_float("discount", 0.5, 1)
    return [
        {},
        {"training_batch_size": 999},
        {"rl.env.config.fault": "raise"},
        {"rl.env.config.fault": "huge"},
    ][trial.number % 4] | {"rl.env.config.after": 110}


def numbered(trial):
    trial.suggest_float("x", 0, 1)
    return {"kind": ["sound", "nan", "raise", "die", "silent"][trial.number % 5]}


def level(config):
    for _ in range(3):
        time.sleep(config.get("seconds", 0))
        match config.get("kind"):
            case "nan":
                tune.report({"score": float("nan")})
            case "raise":
                tune.report({"score": 99})
                raise ValueError("no luck")
            case "die":
                os._exit(1)
            case "silent":
                tune.report({"other": 1})
            case _:
                tune.report({"score": config["x"]})


def niceness(config):
    tune.report({"score": os.nice(0)})


def lengths(trial):
    trial.suggest_float("discount", 0.5, 1)
    return {"rl.env.max_episode_steps": [1, 1, 7, 4][trial.number % 4]}

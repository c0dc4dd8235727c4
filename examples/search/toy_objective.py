"""A search over any function, with a space that is code. See toy-search.yaml."""

from ray import tune


def define(trial):
    activation = trial.suggest_categorical("activation", ["relu", "tanh"])
    trial.suggest_float("width", 0, 20)
    trial.suggest_float("height", -100, 100)
    if activation == "relu":
        trial.suggest_float("mult", 1, 2)
    return {"steps": 20}


def objective(config):
    floor = 0.1 * config["height"] * config.get("mult", 1)
    for step in range(config["steps"]):
        tune.report({"mean_loss": floor + 10 / (1 + config["width"] * step / 10)})

"""The request of a job that scores an earlier job's model, and trains nothing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rl_entry.config.decoding import unquote
from rl_entry.config.names import PRESET_KEYS
from rl_entry.config.plan import Entry, SetBy
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve_what_is_valid

# Either key makes a job an evaluation. They are what AWS's evaluate-ray.py and -coach.py took.
LENGTH_KEYS = {
    "evaluate_episodes": "evaluation.final_episodes",
    "evaluate_steps": "evaluation.final_env_steps",
}


def is_evaluation(request: Request) -> bool:
    """Whether the job only evaluates. A launcher may declare such a key for its own use."""
    names = {override.name for override in request.overrides} - request.aliases.keys()
    return bool(names & LENGTH_KEYS.keys())


def evaluating(request: Request, recorded: Mapping[str, Any]) -> Request:
    """Build the request that scores a model with the `recorded` settings, and the job's changes."""
    algorithm, overrides = recorded["algorithm.name"], []
    notices, problems = list(request.notices), list(request.problems)
    for given in request.overrides:
        if given.name in PRESET_KEYS:
            notices.append(f"{given} has no effect: the model names its own environment.")
        elif given.name != "algorithm":
            overrides.append(given)
        elif unquote(str(given.value)).upper() != algorithm:
            notices.append(f"{given} has no effect: the model's algorithm.name is {algorithm}.")
    if LENGTH_KEYS.keys() <= {given.name for given in overrides}:
        problems.append(f"{' and '.join(LENGTH_KEYS)} both say how long; keep one")
    # A preset has no say in what is evaluated, but it may declare the names that the job uses.
    declared = resolve_what_is_valid(request)[0].request.declared_aliases
    return replace(
        request,
        overrides=overrides,
        launcher_preset=None,
        presets=(),
        aliases={**LENGTH_KEYS, "env": "env.id", **declared},
        links={},
        inherited={
            path: Entry(value, SetBy.MODEL, "the model") for path, value in recorded.items()
        },
        trains=False,
        notices=notices,
        problems=problems,
    )

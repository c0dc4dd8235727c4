"""A search space written as data: ranges, choices and conditions."""

import graphlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rl_entry.core.errors import BadInput, Problems, did_you_mean

_KEYS = ("low", "high", "log", "step", "choices", "when")
_FORMS = '{"low": 0.1, "high": 0.5} or {"choices": [...]}'

# Takes a searched name and a value. Returns the value as that setting holds it, or refuses it.
Coerce = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Dimension:
    """One searched name, with its choices or else its range."""

    name: str
    when: Mapping[str, list[Any]]  # it is sampled only if each of these has one of its values
    choices: list[Any] | None = None
    low: float = 0
    high: float = 0
    log: bool = False
    step: float | None = None

    def suggest(self, trial: Any) -> Any:
        if self.choices is None:
            if isinstance(self.low, int):
                return trial.suggest_int(
                    self.name, self.low, self.high, step=self.step or 1, log=self.log
                )
            return trial.suggest_float(self.name, self.low, self.high, step=self.step, log=self.log)
        # Optuna stores only plain values, so a list or a mapping goes in as its JSON.
        labels = [
            json.dumps(choice) if isinstance(choice, list | dict) else choice
            for choice in self.choices
        ]
        return self.choices[labels.index(trial.suggest_categorical(self.name, labels))]


def declarations(space: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each searched name with its declaration.

    YAML may nest the sections of a name's path. A declaration of None is left out, which is how a
    job removes a preset's dimension.
    """
    for key, value in space.items():
        is_section = isinstance(value, dict) and value and not set(value) & set(_KEYS)
        if is_section and all(isinstance(inner, dict) for inner in value.values()):
            yield from declarations(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


def read_dimension(name: str, declared: Any, coerce: Coerce) -> Dimension:
    if not isinstance(declared, dict):
        raise BadInput(f"must be {_FORMS}")
    Problems(
        f"it has no key {key}.{did_you_mean(key, _KEYS)}" for key in declared if key not in _KEYS
    ).raise_any()
    conditions = declared.get("when", {})
    if not isinstance(conditions, dict):
        raise BadInput('`when` must be a mapping, such as {"model.fcnet_activation": "relu"}')
    when = {other: _accepted(other, wanted, coerce) for other, wanted in conditions.items()}
    if set(declared) - {"when"} == {"choices"}:
        if not (isinstance(declared["choices"], list) and declared["choices"]):
            raise BadInput("`choices` must be a list of at least one value")
        return Dimension(name, when, [coerce(name, choice) for choice in declared["choices"]])
    if "choices" in declared or not {"low", "high"} <= set(declared):
        raise BadInput(f"must be {_FORMS}")
    return _range(name, when, declared, coerce)


def _accepted(name: str, wanted: Any, coerce: Coerce) -> list[Any]:
    """The values that meet a condition. A list is several, unless it is one of that setting."""
    if isinstance(wanted, list):
        try:
            return [wanted, *(coerce(name, value) for value in wanted)]
        except BadInput:
            pass
    return [coerce(name, wanted)]


def _range(
    name: str, when: dict[str, list[Any]], declared: dict[str, Any], coerce: Coerce
) -> Dimension:
    low, high = coerce(name, declared["low"]), coerce(name, declared["high"])
    log, step = declared.get("log", False), declared.get("step")
    numbers = [low, high, *([] if step is None else [step])]
    if not all(type(number) in (int, float) and math.isfinite(number) for number in numbers):
        raise BadInput("a range needs numbers; use `choices` for anything else")
    if low > high:
        raise BadInput(f"low, {low}, is above high, {high}")
    if not isinstance(log, bool) or (log and (low <= 0 or step is not None)):
        raise BadInput("`log` must be true or false, and true needs a low above 0 and no step")
    if step is not None and step <= 0:
        raise BadInput("`step` must be above 0")
    if isinstance(low, int) and isinstance(high, int) and (step or 1) % 1 == 0:
        return Dimension(name, when, None, low, high, log, step and int(step))
    return Dimension(name, when, None, coerce(name, float(low)), float(high), log, step)


def in_order(
    dimensions: Mapping[str, Dimension], identify: Callable[[str], str]
) -> list[Dimension]:
    """Sort dimensions so that each follows those which its conditions read.

    `dimensions` is keyed by what `identify` gives for a name.
    """
    reads = {key: list(map(identify, dimension.when)) for key, dimension in dimensions.items()}
    try:
        order = graphlib.TopologicalSorter(reads).static_order()
        return [dimensions[key] for key in order if key in dimensions]
    except graphlib.CycleError as error:
        raise BadInput(f"the conditions form a cycle: {' -> '.join(error.args[1])}") from None

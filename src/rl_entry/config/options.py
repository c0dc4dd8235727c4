"""The rules in `env.options` and `evaluation.options`, and the values that they give.

A rule is a plain value, a range `{low, high}`, a `{choices}` or a schedule `{from, to}`. Either
bound of a range may itself be a schedule. The *level* says how far schedules have moved, from 0 at
the start of training to 1 at its end.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rl_entry.config.paths import is_under, nest
from rl_entry.core.errors import BadInput, Problems, did_you_mean, shortened

if TYPE_CHECKING:
    from numpy.random import Generator

    from rl_entry.config.plan import Plan
    from rl_entry.config.schema import Settings

Rules = Mapping[str, Any]  # by the name of an option

TRAINING, EVALUATION = "env.options", "evaluation.options"
_RANGE, _SCHEDULE, _CHOICES = ("low", "high"), ("from", "to"), ("choices",)
# By the keys that make a mapping a rule: the further ones that it may have.
_FORMS = {_RANGE: ("log",), _SCHEDULE: ("log", "until"), _CHOICES: ()}
_NAME = re.compile(r"[\w/-]{1,64}")  # it goes into log lines, where a regex must find it


def training_rules(settings: "Settings") -> dict[str, Any]:
    """The options that training passes. One that is None is left out.

    An option that only a search's trials have takes evaluation's value in the job itself, whose
    environment is tried before any trial exists.
    """
    searched = {
        name: rule
        for name, rule in settings.evaluation.options.items()
        if settings.search.trials and f"{TRAINING}.{name}" in settings.search.space
    }
    return _without_none(searched | settings.env.options)


def final_rules(training: Rules, evaluation: Rules) -> dict[str, Any]:
    """The options that evaluation passes: its own over training's, each schedule at its end."""
    rules = _without_none({**training, **evaluation})
    return {name: _at_level(rule, 1.0) for name, rule in rules.items()}


def scored_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """By their paths in `env.options`: evaluation's rules, given a job's settings by path."""
    tree = nest({path: values[path] for path in values if is_under(path, TRAINING, EVALUATION)})
    training, evaluation = (tree.get(part, {}).get("options", {}) for part in ("env", "evaluation"))
    return {f"{TRAINING}.{name}": rule for name, rule in final_rules(training, evaluation).items()}


def value_of(rule: Any, level: float, random: "Generator") -> Any:
    """The option's value for one episode."""
    rule = _at_level(rule, level)
    if _is(rule, _CHOICES):
        return rule["choices"][random.integers(len(rule["choices"]))]
    if not _is(rule, _RANGE):
        return rule
    low, high, share = rule["low"], rule["high"], random.random()
    if _are_whole(low, high):
        return min(math.floor(_between(low, high + 1, share, rule)), high)
    return _between(low, high, share, rule)


def scheduled_values(rules: Rules, level: float) -> dict[str, float]:
    """Where each schedule stands, by its option's name, or as `name.low` or `name.high`."""
    return {name: _at_level(schedule, level) for name, schedule in _schedules(rules)}


def final_level(rules: Rules) -> float:
    """The level from which no schedule moves any more. It is 0 where there is none."""
    return max((schedule.get("until", 1.0) for _, schedule in _schedules(rules)), default=0.0)


def holds_a_list(rule: Any) -> bool:
    """Whether the values that the environment gets for this rule are lists."""
    values = rule["choices"] if _is(rule, _CHOICES) else [rule]
    return isinstance(values, list) and any(isinstance(value, list) for value in values)


def in_words(rules: Rules) -> str:
    """Rules without schedules, as part of a sentence."""

    def phrase(name: str, rule: Any) -> str:
        if _is(rule, _RANGE):
            return f"{name} drawn from {rule['low']:g} to {rule['high']:g}"
        if _is(rule, _CHOICES):
            return f"{name} drawn from {shortened(rule['choices'])}"
        return f"{name}={shortened(rule)}"

    return ", ".join(phrase(name, rule) for name, rule in rules.items())


def rule_problems(plan: "Plan") -> Problems:
    """What is wrong with the job's rules, one line each."""
    problems, training = Problems(), plan.settings.env.options
    for section, rules in _by_section(plan.settings).items():
        for name, rule in rules.items():
            with problems.gathered(f"{described(plan, section, name)}: "):
                if not _NAME.fullmatch(name):
                    raise BadInput("an option is named with up to 64 letters, digits and / - _")
                check_rule(rule)
                is_single = training.get(name) is not None and not holds_a_list(training[name])
                if plan.request.trains and isinstance(rule, list) and is_single:
                    raise BadInput(
                        "reset() would get this whole list, where training gives it one value. "
                        "Write {choices: [...]} to draw from it. `rl-entry evaluate` gives the "
                        "score at each value of a list"
                    )
    return problems


def rule_notices(plan: "Plan") -> Iterator[str]:
    """What the user may not expect of rules that are valid."""
    settings = plan.settings
    for section, rules in _by_section(settings).items():
        for name, rule in rules.items():
            pairs = [
                [schedule[key] for key in _SCHEDULE] for _, schedule in _schedules({name: rule})
            ]
            pairs += [[rule[key] for key in _RANGE]] if _is(rule, _RANGE) else []
            if any(_are_whole(*pair) for pair in pairs):
                yield (
                    f"rl.{section}.{name} goes in whole numbers, as its ends are written. For "
                    "any number, write them with a decimal point."
                )
    if settings.stop.return_mean is not None and (level := final_level(settings.env.options)):
        yield (
            f"{plan.described('stop.return_mean')} counts only once the schedules of "
            f"rl.{TRAINING} have ended, at {level:.0%} of the budget. A schedule's `until` ends "
            "it sooner."
        )


def _by_section(settings: "Settings") -> dict[str, Rules]:
    return {TRAINING: settings.env.options, EVALUATION: settings.evaluation.options}


def described(plan: "Plan", section: str, name: str) -> str:
    """An option as the user gave it, for messages. It may have come in several keys."""
    path = f"{section}.{name}"
    given = [each for each in plan.entries if each == path or is_under(each, path)]
    return " with ".join(map(plan.described, given)) or f"rl.{path}"


def check_rule(rule: Any) -> None:
    """Raise BadInput for a mapping that has a key of a rule, and is no valid one."""
    form = next((form for form in _FORMS if _is(rule, form)), None)
    if form is None:
        return
    allowed = (*form, *_FORMS[form])
    as_it_is = "To pass a mapping with such a key as it is, write {choices: [MAPPING]}"
    for key in rule:
        if key not in allowed:
            hint = did_you_mean(key, allowed) or f" It takes {', '.join(allowed)}."
            raise BadInput(
                f"{{{', '.join(form)}}} does not go with {shortened(key)}.{hint} {as_it_is}"
            )
    if missing := [key for key in form if key not in rule]:
        raise BadInput(f"it needs `{missing[0]}` too. {as_it_is}")
    if form is _CHOICES:
        if not (isinstance(rule["choices"], list) and rule["choices"]):
            raise BadInput("`choices` must be a list of at least one value")
        return
    for key in form:
        if form is _RANGE and _is(rule[key], _SCHEDULE):
            check_rule(rule[key])
        elif form is _SCHEDULE and _is(rule[key], _RANGE):
            raise BadInput(
                "to move a range, move its bounds: {low: 0.0, high: {from: 1.0, to: 5.0}}"
            )
        elif not _is_number(rule[key]):
            raise BadInput(f"`{key}` must be a finite number. {as_it_is}")
    _check_numbers(rule, form)


def _check_numbers(rule: Mapping[str, Any], form: tuple[str, ...]) -> None:
    """Refuse a range or schedule whose `until`, `log` or order of bounds cannot work."""
    until, is_log = rule.get("until", 1), rule.get("log", False)
    if not (_is_number(until) and 0 < until <= 1):
        raise BadInput("`until` is a share of the budget, so it must be above 0 and at most 1")
    # Between these levels both bounds move steadily.
    for level in (0.0, 1.0, *(bound.get("until", 1.0) for _, bound in _schedules(rule))):
        first, second = (_at_level(rule[key], level) for key in form)
        if not isinstance(is_log, bool) or (is_log and min(first, second) <= 0):
            raise BadInput("`log` must be true or false, and true needs numbers above 0")
        if form is _RANGE and first > second:
            raise BadInput(f"low, {first:g}, is above high, {second:g}")


def _is(rule: Any, form: tuple[str, ...]) -> bool:
    """Whether a rule has that form: a mapping with any of its keys."""
    return isinstance(rule, Mapping) and any(key in rule for key in form)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _are_whole(first: Any, second: Any) -> bool:
    """Whether only whole numbers lie between two ends. From 0 to 1 is a share, however written."""
    return type(first) is type(second) is int and {first, second} != {0, 1}


def _without_none(rules: Rules) -> dict[str, Any]:
    return {name: rule for name, rule in rules.items() if rule is not None}


def _schedules(rules: Rules) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield each schedule among the rules, by its name, or as `name.low` or `name.high`."""
    for name, rule in rules.items():
        if _is(rule, _SCHEDULE):
            yield name, rule
        elif _is(rule, _RANGE):
            yield from _schedules({f"{name}.{bound}": rule[bound] for bound in _RANGE})


def _at_level(rule: Any, level: float) -> Any:
    """The rule with each of its schedules replaced by the number that it has reached."""
    if _is(rule, _RANGE):
        bounds = {bound: _at_level(rule[bound], level) for bound in _RANGE}
        if any(_is(rule[bound], _SCHEDULE) for bound in _RANGE):
            low = bounds["low"] = min(bounds.values())  # they may cross on their way
            if type(low) is type(bounds["high"]) is int and not _are_whole(low, bounds["high"]):
                return {"choices": [0, 1]}  # whole bounds that only pass through 0 and 1
        return {**rule, **bounds}
    if not _is(rule, _SCHEDULE):
        return rule
    start, end, share = rule["from"], rule["to"], min(level / rule.get("until", 1.0), 1.0)
    value = _between(start, end, share, rule)
    return round(value) if _are_whole(start, end) else value


def _between(start: float, end: float, share: float, rule: Mapping[str, Any]) -> float:
    """The number that lies this share of the way, on the rule's scale. Both ends are exact."""
    if share in (0, 1):
        return float(end if share else start)
    if rule.get("log"):
        return float(start * (end / start) ** share)
    return start + (end - start) * share

"""The rules from which the tables of old names are built. Each translates one old setting."""

from collections.abc import Callable, Mapping
from typing import Any

from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.decoding import decoded
from rl_entry.config.request import Translation
from rl_entry.core.errors import BadInput

# A path stands for "the same value, under this name". A function gets the value and the algorithm.
Rule = str | Callable[[Any, str], Translation]


def applied(rule: Rule, value: Any, algorithm: str) -> Translation:
    """Translate a value by a rule."""
    return Translation({rule: value}) if isinstance(rule, str) else rule(value, algorithm)


def no_effect(why: str) -> Rule:
    """A rule that sets nothing, and gives a notice that says `why`."""
    return lambda _value, _algorithm: Translation(notice=f"it has no effect, since {why}.")


def refused(what_to_do: str) -> Rule:
    """A rule that refuses the job, and says what to do."""

    def refuse(_value: Any, _algorithm: str) -> Translation:
        raise BadInput(what_to_do)

    return refuse


def by_algorithm(*, on_policy: Rule, replaying: Rule) -> Rule:
    """A rule that chooses between two others, by whether the algorithm has a replay buffer."""

    def choose(value: Any, algorithm: str) -> Translation:
        return applied(replaying if ALGORITHMS[algorithm].replays else on_policy, value, algorithm)

    return choose


def by_value(rules: Mapping[Any, Rule], otherwise: Rule) -> Rule:
    """A rule that chooses among others by the setting's value."""

    def choose(value: Any, algorithm: str) -> Translation:
        given = decoded(value)
        rule = next((rule for case, rule in rules.items() if case == given), otherwise)
        return applied(rule, value, algorithm)

    return choose


def sets(path: str, value: Any) -> Rule:
    """A rule that gives one of our settings a fixed value."""
    return lambda _value, _algorithm: Translation({path: value})

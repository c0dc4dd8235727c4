"""A list of values that was given to `evaluate` for one option, to score a model at each."""

from collections.abc import Mapping
from typing import Any

from rl_entry.config import options
from rl_entry.config.plan import Entry, Plan
from rl_entry.core.errors import BadInput, Problems

_AS_ONE_VALUE = "To pass a list as one value, write {choices: [LIST]}"


class SeveralValues(BadInput):
    """An option has a list of values. Only a caller that scores each in turn can go on."""

    def __init__(self, plan: Plan, path: str) -> None:
        super().__init__(
            f"{plan.described(path)}: only `rl-entry evaluate` and `rl_entry.evaluate` give the "
            f"score at each of several values. {_AS_ONE_VALUE}"
        )
        self.path, self.name, self.entry = path, path.rpartition(".")[2], plan.entries[path]

    def __reduce__(self) -> Any:
        return BadInput, tuple(self.problems)

    def entries(self) -> list[Entry]:
        """An entry for each value."""
        return [Entry(value, self.entry.set_by, self.entry.origin) for value in self.entry.value]


def check_single_values(plan: Plan, recorded: Mapping[str, Any]) -> None:
    """Raise SeveralValues if the job gives a list for an option of the model with those settings.

    Where the model's own value of an option is a list, such as a position, a list is one value,
    and it takes a list of lists to give several.
    """
    swept = [path for path in plan.entries if _has_several_values(plan, path, recorded)]
    if not swept:
        return
    if len(swept) > 1:
        both = " and ".join(map(plan.described, swept))
        raise BadInput(f"{both}: only one option can have several values. {_AS_ONE_VALUE}")
    several, problems = SeveralValues(plan, path := swept[0]), Problems()
    if not several.entries():
        problems.append(f"{plan.described(path)}: the list needs at least one value")
    if path.startswith(options.TRAINING) and several.name in plan.settings.evaluation.options:
        winner = options.described(plan, options.EVALUATION, several.name)
        problems.append(f"{winner} would take the place of {plan.described(path)}; keep one")
    for entry in several.entries():
        with problems.gathered(f"{entry.described(path)}: "):
            options.check_rule(entry.value)
    problems.raise_any()
    raise several


def _has_several_values(plan: Plan, path: str, recorded: Mapping[str, Any]) -> bool:
    (section, _, name), value = path.rpartition("."), plan.entries[path].value
    is_given = plan.set_by_job(path) and path not in plan.request.fixed
    if not (is_given and section in (options.TRAINING, options.EVALUATION)):
        return False
    if not isinstance(value, list):
        return False
    takes_lists = options.holds_a_list(recorded.get(f"{options.TRAINING}.{name}"))
    return not takes_lists or (bool(value) and all(isinstance(item, list) for item in value))

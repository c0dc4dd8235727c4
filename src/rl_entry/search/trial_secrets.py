"""Give a finished trial back the secrets that its stored record lacks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from optuna.trial import FixedTrial

from rl_entry.core.secrets import HIDDEN
from rl_entry.search.records import Record
from rl_entry.search.space import SearchSpace


def with_secrets(record: Record, space: SearchSpace) -> Record:
    """Sample the space again as that trial did, and take from it the values that hold a secret."""
    stored = record.without_secrets()
    if HIDDEN not in str((stored.params, stored.distributions)):
        return record
    trial = _RepeatedTrial(record)
    sampled = space.sample(trial)
    params = {
        name: sampled.get(name, value) if HIDDEN in str(stored.params[name]) else value
        for name, value in record.params.items()
    }
    return replace(record, params=params, suggested=trial.params, distributions=trial.distributions)


class _RepeatedTrial(FixedTrial):
    """Suggests what a record holds. A choice is found by its position, as its text may differ."""

    def __init__(self, record: Record) -> None:
        self._record, self._answers = record, dict(record.suggested)
        super().__init__(self._answers, record.number)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        if name in self._record.suggested:
            earlier = self._record.distributions[name].choices
            self._answers[name] = choices[earlier.index(self._record.suggested[name])]
        return super().suggest_categorical(name, choices)

"""Which column of a table plays which part: as the job names them, or as `--record` writes them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from rl_entry.config.schema import Data
from rl_entry.core.errors import Problems, shortened
from rl_entry.envs.masks import KEY as MASK_COLUMN
from rl_entry.logs.table.files import Table
from rl_entry.spaces.columns import Column, range_column
from rl_entry.spaces.layout import Spaces

# By setting: the further columns that `evaluate --record` writes.
_RECORDED = {
    "probability": "probability",
    "episode": "episode",
    "order": "step",
    "terminated": "terminated",
}
# By setting: names that leave little doubt, and what happens if the column is not named.
_OBVIOUS = {
    "probability": (
        r"(action|logging)?(prob|probability|propensity|propensityscore|pscore)",
        "how likely each action was is not known",
    ),
    "episode": (r"(episode|eps|trajectory|mdp)(id)?", "each row stands alone"),
    "order": (r"step|timestep|t|sequencenumber", "an episode's rows are in the file's order"),
    "terminated": (r"(is)?(done|terminal|terminated)s?", "true ends are not known"),
}


@dataclass(frozen=True)
class Roles:
    """The columns that are read."""

    observation: list[str]
    action: list[str]
    reward: str
    probability: str | None
    episode: str | None
    order: str | None
    terminated: str | None
    group: str | None
    mask: str | None
    ranges: dict[str, str]  # by column of a discrete observation: the one that holds its range
    is_recorded: bool  # the job named none of the first three

    @classmethod
    def of(cls, table: Table, data: Data, mask: str, like: Spaces | None) -> Self:
        """Raises BadInput unless every file has every column."""
        is_recorded = not (data.observation or data.action or data.reward)
        mask_column = _mask_column(table, mask, like)
        observation = _named(table, data.observation) or _unnamed(
            table, "observation", like.observation.columns if like else ()
        )
        observation = [name for name in observation if name != mask_column]
        action = _named(table, data.action) or _unnamed(
            table, "action", like.action.log_columns if like else ()
        )
        reward = data.reward or ("reward" if "reward" in table.columns else "")
        needed = {"observation": observation, "action": action, "reward": reward}
        problems = Problems()
        if lacking := [f"rl.data.{setting}" for setting, names in needed.items() if not names]:
            problems.append(
                f"name the columns of {table.path} with {', '.join(lacking)}. {table.listing}"
            )
        further = {
            setting: getattr(data, setting)
            or (name if is_recorded and name in table.columns else None)
            for setting, name in _RECORDED.items()
        }
        ranges = {
            name: range_column(name)
            for name in observation
            if not like and all(range_column(name) in file.columns for file in table.files)
        }
        roles = cls(
            observation,
            action,
            reward,
            **further,
            group=data.group,
            mask=mask_column,
            ranges=ranges,
            is_recorded=is_recorded,
        )
        problems.extend(roles._clashes())
        with problems.gathered():
            table.require(roles.settings)
        problems.raise_any()
        return roles

    @property
    def settings(self) -> dict[str, str]:
        """By column: the setting that names it."""
        single = ("reward", *_RECORDED, "group")
        named = {
            **dict.fromkeys([*self.observation, *self.ranges.values()], "rl.data.observation"),
            **dict.fromkeys(self.action, "rl.data.action"),
            **{getattr(self, setting): f"rl.data.{setting}" for setting in single},
            self.mask: "rl.env.action_mask",
        }
        return {name: setting for name, setting in named.items() if name}

    def _clashes(self) -> Iterator[str]:
        for setting, names in (("observation", self.observation), ("action", self.action)):
            for name in (name for name, count in Counter(names).items() if count > 1):
                yield f"rl.data.{setting} names {shortened(name)} twice"
        for name in self.observation:
            if name == self.reward or name in self.action:
                yield (
                    f"rl.data.observation names {shortened(name)}, which is the "
                    f"{'reward' if name == self.reward else 'action'}. An observation holds only "
                    "what was known before the decision"
                )
        if self.reward in self.action:
            yield f"rl.data.action and rl.data.reward both name {shortened(self.reward)}"

    def notices(self, table: Table) -> Iterator[str]:
        """Tell of columns that look as if they should have been named."""
        spare = [name for name in table.columns if name not in self.settings]
        for setting, (pattern, outcome) in _OBVIOUS.items():
            if getattr(self, setting) or (setting in ("order", "terminated") and not self.episode):
                continue
            for name in spare:
                if re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower())):
                    yield (
                        f"The log's column {name} is not used, so {outcome}. To use it, set "
                        f"rl.data.{setting}={name}."
                    )
                    break


def expected_names(data: Data, like: Spaces | None) -> set[str]:
    """The names that a table's columns are likely to have."""
    names = {"observation", "action", "reward", *_RECORDED.values()}
    given = [*(data.observation or ()), *(data.action or ()), data.reward, data.episode]
    for name in filter(None, given):
        names |= {name, *_parts(name)}
    columns = (*like.observation.columns, *like.action.log_columns) if like else ()
    return names | {column.name for column in columns}


def _parts(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _named(table: Table, names: Sequence[str] | None) -> list[str]:
    """The columns of a setting, where `a,b` is two unless a column has that name."""
    return [
        part for name in names or () for part in ([name] if name in table.columns else _parts(name))
    ]


def _unnamed(table: Table, stem: str, of_the_model: Sequence[Column]) -> list[str]:
    """A model's own columns, or else those that `--record` writes: `stem`, or `stem.KEY`."""
    names = [column.name for column in of_the_model]
    recorded = [name for name in table.columns if name.startswith(f"{stem}.")]
    recorded = [stem] if stem in table.columns else recorded
    return names if set(names) & set(table.columns) else recorded or names


def _mask_column(table: Table, setting: str, like: Spaces | None) -> str | None:
    if setting == "none":
        return None
    names = [MASK_COLUMN if setting == "auto" else setting]
    if like and like.mask:  # a simulator's key need not be the log's name for it
        names += [like.mask.name_in_log, MASK_COLUMN]
    found = next((name for name in names if name in table.columns), None)
    return found or (None if setting == "auto" or like else setting)

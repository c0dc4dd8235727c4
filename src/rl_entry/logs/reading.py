"""Read a table of logged decisions into a `Log`. See docs/reference/log-format.md."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from rl_entry.config.schema import Data
from rl_entry.core.errors import BadInput
from rl_entry.envs.masks import KEY as MASK_COLUMN
from rl_entry.logs.log import Log
from rl_entry.logs.table.actions import ActionKind, ActionReader, action_notices
from rl_entry.logs.table.episodes import EpisodeReader
from rl_entry.logs.table.files import Cells, Table
from rl_entry.logs.table.formats import first_true
from rl_entry.logs.table.masks import MaskColumnReader, check_legal
from rl_entry.logs.table.observations import ObservationReader
from rl_entry.logs.table.roles import Roles, expected_names
from rl_entry.logs.table.values import LARGEST, GrowingArray, HoldsText, NotANumber, single_numbers
from rl_entry.spaces.actions import Array
from rl_entry.spaces.columns import leaf_places
from rl_entry.spaces.layout import MaskSource, Spaces

_REORDERED_BYTES = 2**26  # of an array, at a time


def read_log(
    path: Path,
    data: Data,
    *,
    mask: str = "auto",
    like: Spaces | None = None,
    actions: ActionKind = "auto",
) -> Log:
    """Read a file or a folder. Raises BadInput, with the file and the row of a bad cell.

    `mask` is `env.action_mask`. With `like`, which are a model's or a simulator's spaces, the table
    is read into those. Otherwise the table gives the spaces, and `actions` may say what its are.
    """
    table = Table(path, expected_names(data, like))
    roles = Roles.of(table, data, mask, like)
    if like and like.mask and _needs_mask_column(like) and not roles.mask:
        raise BadInput(
            "the policy needs an action mask, but the log has no column "
            f"{like.mask.name_in_log}. {table.listing}"
        )
    first_words: dict[str, NotANumber] = {}
    while True:  # once more for each column that turns out to hold text
        try:
            return _Reading(table, roles, like, actions, first_words).log()
        except HoldsText as found:
            first_words[found.name] = found.fault.with_traceback(None)


class _Reading:
    """One pass over the table."""

    def __init__(
        self,
        table: Table,
        roles: Roles,
        like: Spaces | None,
        actions: ActionKind,
        first_words: dict[str, NotANumber],
    ) -> None:
        self._table, self._roles, self._like = table, roles, like
        self._observations = ObservationReader(roles, like, first_words)
        self._actions = ActionReader(
            roles.action, like.action if like else None, actions, first_words
        )
        self._episodes = EpisodeReader(roles, table)
        self._rewards, self._probabilities = GrowingArray(np.float32), GrowingArray(np.float32)
        takes_mask_column = not like or _needs_mask_column(like)
        self._masks = MaskColumnReader(roles.mask) if roles.mask and takes_mask_column else None

    def log(self) -> Log:
        table, roles, like = self._table, self._roles, self._like
        for batch in table.batches(list(roles.settings)):
            self._add(batch)
        pa.default_memory_pool().release_unused()
        layout, observation = self._observations.finish()
        table.check_decimal_marks()
        probability = self._probabilities.array if roles.probability else None
        are_chances = probability is not None and probability.max() <= 1
        action_layout = self._actions.layout(table, looks_discrete=bool(are_chances or self._masks))
        if self._masks and not like:
            action_layout = self._masks.with_unlogged_options(action_layout)
        action = self._actions.encoded(action_layout, table)
        if not action_layout.values:
            self._refuse_densities()
        spaces = Spaces(layout, action_layout)
        spaces = replace(like, observation=layout, action=action_layout) if like else spaces
        spaces, mask = self._masked(spaces, observation)
        if mask is not None:
            check_legal(mask, action, action_layout, table)
        episodes = self._episodes.finish()
        if episodes.rows is not None:
            for array in (*observation.values(), action, self._rewards.array, probability, mask):
                if array is not None:
                    _reorder(array, episodes.rows)
        notices = [*table.notices, *roles.notices(table), *self._episodes.notices]
        if not like:
            notices += [*self._observations.notices(), *action_notices(action_layout)]
        if roles.mask and mask is None:
            notices.append(f"The log's column {roles.mask} is not used: the policy has no mask.")
        return Log(
            spaces,
            observation,
            action,
            self._rewards.array,
            probability,
            mask,
            episodes.edges,
            episodes.terminated,
            episodes.group,
            tuple(notices),
        )

    def _add(self, batch: dict[str, Cells]) -> None:
        roles = self._roles
        self._observations.add(batch)
        self._actions.add(batch)
        self._rewards.add(single_numbers(batch[roles.reward]))
        self._episodes.add(batch)
        if roles.probability:
            values = single_numbers(cells := batch[roles.probability], largest=np.finfo(float).max)
            if (index := first_true(values <= 0)) is not None:
                raise cells.fault(index, _no_probability(f"{values[index]:g}"))
            self._probabilities.add(values.clip(np.finfo(np.float32).tiny, LARGEST))
        if self._masks and roles.mask:
            self._masks.add(batch[roles.mask])

    def _refuse_densities(self) -> None:
        """Refuse a probability above 1, which only a quantity can have."""
        name = self._roles.probability
        if name and (row := first_true(self._probabilities.array > 1)) is not None:
            place, content = self._table.cell(row, name)
            raise BadInput(f"{place}: {_no_probability(content)}")

    def _masked(self, spaces: Spaces, observation: dict[str, Array]) -> tuple[Spaces, Array | None]:
        """The spaces with their mask, and the masks. Adds those to an observation with a mask."""
        if not self._masks:
            return spaces, spaces.mask_in(observation) == 1 if spaces.mask else None
        name = self._roles.mask
        if not spaces.action.options:
            raise BadInput(
                f"the log has the action mask {name}, but its actions are quantities. To leave it "
                "out, set rl.env.action_mask=none"
            )
        masks, lists_labels = self._masks.finish(spaces, self._table)
        source = spaces.mask or MaskSource("info", None if name == MASK_COLUMN else name)
        source = replace(source, column=None if name == (source.key or MASK_COLUMN) else name)
        leaves = spaces.leaves_of_only_the_mask
        for leaf, places in zip(leaves, leaf_places(leaves), strict=True):
            part = masks[:, places.start : places.stop].astype(np.int8)
            observation[leaf.name] = part.reshape(-1, *leaf.shape)
        return replace(spaces, mask=replace(source, lists_labels=lists_labels)), masks


def _needs_mask_column(spaces: Spaces) -> bool:
    """Whether the spaces have a mask, and it does not lie among a flat observation's values."""
    return spaces.mask is not None and spaces.mask.start is None


def _no_probability(content: str) -> str:
    return (
        f"{content} is no probability of an action that was taken. That is above 0, and at most 1 "
        "unless it is the density of a quantity"
    )


def _reorder(array: Array, rows: Array) -> None:
    """Put an array's rows in that order, in place and a few columns at a time."""
    flat = array.reshape(len(array), -1)
    step = max(_REORDERED_BYTES // (len(array) * array.itemsize), 1)
    for start in range(0, flat.shape[1], step):
        flat[:, start : start + step] = flat[rows, start : start + step]

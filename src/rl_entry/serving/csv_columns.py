"""Work out from a CSV header which column holds each value of an observation, and which the id."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from rl_entry.core.errors import did_you_mean, shortened
from rl_entry.policy.actor import Actor, is_mask_name
from rl_entry.serving.queries import flat_leaves

Header = Mapping[int, str]  # each column's name, by its position in a row

_ID_NAME = re.compile(r"(.*[\W_])?(?i:id)|.*[a-z]I[dD]")  # order_id, Order ID, orderId
_INDEX_NAME = re.compile(r"(Unnamed: 0)?")  # what pandas calls the column of a frame's index
_PREFIXES = (["observation"], ["obs"])
_MASK_PREFIX = re.compile(r"^(action[\W_]?)?masks?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Assumption:
    """Something that a file leaves open. `predict` announces it, and the endpoint refuses it."""

    what: str
    remedy: str


@dataclass(frozen=True)
class Columns:
    """Where a row holds what."""

    positions: Sequence[int]  # of each value of a flat row
    id_position: int | None = None
    assumptions: Sequence[Assumption] = ()


def match_columns(
    header: Header, actor: Actor, id_column: str | None, text_positions: Container[int]
) -> Columns:
    """Find the observation's values and the mask's by name, or else take them in order.

    `text_positions` are the columns that hold words, and so cannot be values. Raises ValueError if
    the header does not fit, with a message whose subject, the header, is left to the caller.
    """
    names = _value_names(actor)
    header = _without_hidden(header, names, actor, id_column)
    id_position = find_id(header, names, id_column)
    columns = {position: name for position, name in header.items() if position != id_position}
    groups = _split_off_mask(columns, names, actor)
    numbers = list(map(str, range(len(names))))
    if set(numbers) <= set(columns.values()):  # pandas' default names are places in a flat row
        groups = [(numbers, columns)]
    positions: list[int] = []
    assumptions: list[Assumption] = []
    for group_names, group in groups:
        if (found := _by_name(group, group_names)) is None:
            if len(group) > len(group_names):
                group = {
                    position: name
                    for position, name in group.items()
                    if position not in text_positions
                }
            found = _in_order(group, group_names, needs_names=_needs_names(actor))
            if len(found) > 1:
                order = _listing(list(group.values()))
                remedy = f"Name them {_listing(_as_typed(group_names))}, or leave the header out"
                assumptions.append(Assumption(f"the values are in order: {order}", remedy))
        positions += found
    used = set(positions)
    if unused := [name for position, name in columns.items() if position not in used]:
        _check_unused(unused, names)
        what = f"these columns can be left out: {_listing(unused)}"
        assumptions.append(Assumption(what, "Remove them"))
    return Columns(positions, id_position, assumptions)


def names_every_value(header: Header, actor: Actor) -> bool:
    """Whether each value of a flat row has a column of its name."""
    return _by_name(header, _value_names(actor)) is not None


def may_name_an_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name) or _INDEX_NAME.fullmatch(name))


def _value_names(actor: Actor) -> list[str]:
    """The name of each value of a flat row, such as `observation.0`, `price` or `stock.1`."""
    names = []
    for leaf in flat_leaves(actor).values():
        name = leaf.name.removeprefix("observation.")
        width = math.prod(leaf.shape)
        names += [f"{name}.{index}" for index in range(width)] if width > 1 else [name]
    return names


def _without_hidden(
    header: Header, names: Sequence[str], actor: Actor, id_column: str | None
) -> Header:
    """The header without the columns of what only critics saw, unless no other would be left."""
    hidden, stems = list(map(_key, actor.spaces.critic_only)), set(map(_stem, names))

    def is_hidden(name: str) -> bool:
        if name == id_column or (_stem(name) in stems and _key(name) not in hidden):
            return False
        return any(key and _key(name)[: len(key)] == key for key in hidden)

    return {position: name for position, name in header.items() if not is_hidden(name)} or header


def _needs_names(actor: Actor) -> bool:
    """Whether the observation has a Dict, whose order is Gymnasium's and seldom the user's."""
    leaves = actor.spaces.observation.leaves
    return len(leaves) > 1 and any(isinstance(key, str) for leaf in leaves for key in leaf.path)


def find_id(header: Header, names: Sequence[str], id_column: str | None) -> int | None:
    """The position of the column that was asked for, or of the only one that looks like an id."""
    if id_column is not None:
        if id_column not in header.values():
            hint = did_you_mean(id_column, header.values())
            raise ValueError(f"has no column {shortened(id_column)}.{hint}")
        return next(position for position, name in header.items() if name == id_column)
    keys = set(map(_key, names))
    spare = {position: name for position, name in header.items() if _key(name) not in keys}
    ids = [position for position, name in spare.items() if name.lower() == "id"]
    if not ids and len(header) > len(names):  # else `store_id` is one of the values
        ids = [position for position, name in spare.items() if _ID_NAME.fullmatch(name)]
    if not ids and _INDEX_NAME.fullmatch(header[first := min(header)]):
        ids = [first]
    return ids[0] if len(ids) == 1 else None


def _split_off_mask(
    columns: Header, names: Sequence[str], actor: Actor
) -> list[tuple[Sequence[str], Header]]:
    """Pair the observation's names with its columns, and the mask's with those named as a mask.

    Where no column is named so, there is one pair. A mask that the model would ignore is refused.
    """
    options = actor.spaces.action.options if actor.spaces.has_mask_input else 0
    observation_names, mask_names = names[: len(names) - options], names[len(names) - options :]
    stems = {_stem(name) for name in observation_names}
    masks = {
        position: _MASK_PREFIX.sub("action_mask", name)
        for position, name in columns.items()
        if is_mask_name(name) and _stem(name) not in stems
    }
    if not masks:
        return [(names, columns)]
    if not options:
        raise ValueError(f"has the column {shortened(columns[min(masks)])}, but {actor.mask_use}")
    if len(masks) != options:
        raise ValueError(f"has {len(masks)} columns of an action mask, but it needs {options}")
    others = {position: name for position, name in columns.items() if position not in masks}
    return [(observation_names, others), (mask_names, masks)]


def _by_name(columns: Header, names: Sequence[str]) -> list[int] | None:
    """The position of each name's column, or None unless each has exactly one."""
    by_spelling: dict[object, list[int]] = defaultdict(list)
    for position, name in columns.items():
        by_spelling[name].append(position)
        by_spelling[_key(name)].append(position)
    positions = []
    for name in names:
        found = by_spelling[name] or by_spelling[_key(name)] or by_spelling[_key(f"{name}.0")]
        if len(found) != 1:
            return None
        positions += found
    return positions if len(set(positions)) == len(names) else None


def _in_order(columns: Header, names: Sequence[str], *, needs_names: bool) -> list[int]:
    """Take the columns as they come, unless their number or their names speak against it."""
    keys, wanted = list(map(_key, columns.values())), list(map(_key, names))
    if not needs_names and len(keys) != len(wanted):
        raise ValueError(
            f"has {len(keys)} columns besides an id, but the observation's shape "
            f"needs {len(wanted)}"
        )
    places = {key: place for place, key in enumerate(wanted)}
    is_misplaced = any(places.get(key, place) != place for place, key in enumerate(keys))
    counts_from_one = [key[-1:] for key in keys] == [(str(n + 1),) for n in range(len(wanted))]
    if needs_names or (is_misplaced and not counts_from_one):
        raise ValueError(f"must name each of {_listing(_as_typed(names))} once, in any order")
    return list(columns)


def _check_unused(unused: Sequence[str], names: Sequence[str]) -> None:
    """Refuse a column such as `stock.2` beside `stock.0` and `stock.1`: it is another model's."""
    stems = set(map(_stem, names))
    if surplus := [name for name in unused if _stem(name) in stems]:
        raise ValueError(
            f"has {_listing(surplus)}, but the observation holds only {_listing(_as_typed(names))}"
        )


def _key(name: str) -> tuple[str, ...]:
    """A name's words, so that `observation.position.0`, `Position[0]` and `position_0` agree."""
    words = re.findall(r"[^\W\d_]+|\d+", name.lower()) or [name]
    return tuple(words[1:] if words[:1] in _PREFIXES else words)


def _stem(name: str) -> tuple[str, ...]:
    """The words that name the array which a value is in: its key without the index."""
    key = _key(name)
    return key[:-1] if key and key[-1].isdecimal() else key


def _as_typed(names: Sequence[str]) -> list[str]:
    """The names as a header should spell them, since bare numbers could be an observation."""
    return [f"observation.{name}" if name[:1].isdecimal() else name for name in names]


def _listing(names: Sequence[str]) -> str:
    return shortened(", ".join(name or "(no name)" for name in names))

"""Gather what only critics see, as further columns of each row."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rl_entry.core.errors import EnvironmentCrash, EnvironmentFault
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.simulation import TERMINATED, Rows, Simulation, Slot, copied
from rl_entry.platform.user_code import USER_ERRORS
from rl_entry.spaces.actions import Array
from rl_entry.spaces.critic_inputs import IN_PLAY, OBSERVATIONS, SEAT, STATE, is_central
from rl_entry.spaces.layout import BadObservation, Leaf, Spaces

_SEAT_COLUMN = Leaf((SEAT,), "discrete", ()).name


def state_method(env: Any) -> Callable[[], Any] | None:
    """The environment's `state` method, if it has one. A Gymnasium wrapper would hide it."""
    methods = (getattr(layer, "state", None) for layer in (env, getattr(env, "unwrapped", env)))
    return next(filter(callable, methods), None)


class TeamView:
    """Adds the central critic's view of one copy of the environment to its agents' rows."""

    def __init__(self, simulation: Simulation, slots: Sequence[Slot]) -> None:
        self._simulation, self._agents = simulation, [slot.agent for slot in slots]
        self._groups = list({id(slot.group): slot.group for slot in slots}.values())
        self._seats = {(id(slot.group), slot.index): seat for seat, slot in enumerate(slots)}
        # Every policy has the same view.
        leaves = slots[0].group.spaces.critic.leaves
        self._leaves = [leaf for leaf in leaves if is_central(leaf.path) and leaf.path != (SEAT,)]
        self._has_state = self._leaves[0].path[0] == STATE
        self._state: Any = None

    def look(self) -> None:
        """Complete the rows that the simulation's latest reset or step has added.

        It must come before the next reset, so that an episode's last rows show how it ended.
        """
        in_play, new_rows = dict(self._simulation.observations_in_play()), []
        for group in self._groups:
            rows = group.rows
            for row in range(len(rows.extras.get(_SEAT_COLUMN, ())), len(rows.slots)):
                seat = self._seats[id(group), rows.slots[row]]
                new_rows.append((rows, seat))
                # At a time limit the agents still count, as the value of going on is asked for.
                if rows.phases[row] != TERMINATED:
                    in_play[self._agents[seat]] = rows.observations[row]
        if not new_rows:
            return
        columns = self._state_columns() if self._has_state else self._team_columns(in_play)
        for rows, seat in new_rows:
            for name, value in (*columns.items(), (_SEAT_COLUMN, seat)):
                rows.extras.setdefault(name, []).append(value)

    def _state_columns(self) -> dict[str, Any]:
        """The leaves of `state()`. Where that fails once the episode is over, its last answer."""
        method = state_method(self._simulation.env)
        assert method is not None  # the preflight has called it
        try:
            self._state = copied(method())
        except USER_ERRORS as error:
            if self._simulation.is_running:
                raise EnvironmentCrash(f"state() raised {what_raised(error)}") from None
        return {leaf.name: self._picked(leaf, {STATE: self._state}) for leaf in self._leaves}

    def _team_columns(self, in_play: Mapping[str, Any]) -> dict[str, Any]:
        """The leaves of every agent's observation. They are blank for one that is not in play."""
        columns = {}
        for leaf in self._leaves:
            if leaf.path == (IN_PLAY,):
                columns[leaf.name] = np.array([agent in in_play for agent in self._agents])
            elif leaf.path[1] in in_play:
                columns[leaf.name] = copied(self._picked(leaf, {OBSERVATIONS: in_play}))
            else:
                first_options = np.reshape(leaf.starts, leaf.shape) if leaf.starts else None
                columns[leaf.name] = (
                    np.zeros(leaf.shape) if first_options is None else first_options
                )
        return columns

    def _picked(self, leaf: Leaf, view: Mapping[str, Any]) -> Any:
        try:
            return leaf.pick(view)
        except BadObservation as error:
            place = self._simulation.where("state" if self._has_state else "step")
            raise EnvironmentFault(f"{error}, which does not fit its space. See {place}") from None


def critic_columns(spaces: Spaces, rows: Rows) -> dict[str, Array]:
    """Check and stack each leaf that only critics see. The view is taken out of the rows' extras.

    Raises BadObservation if one does not fit its space.
    """
    columns = {}
    for leaf in spaces.critic.leaves:
        if is_central(leaf.path):
            column = leaf.batch(rows.extras.pop(leaf.name))
        else:
            column = leaf.batch([leaf.pick(observation) for observation in rows.observations])
        if not leaf.fits_dtype(column):
            raise BadObservation(f"{leaf.name} holds a value that is no {leaf.dtype}")
        columns[leaf.name] = column.astype(leaf.dtype) if leaf.dtype else column
    return columns

"""A log's rows as an earlier model would have read them, so that its rows are known again.

A model that went on learning on a simulator reads a table into the simulator's spaces. Those may
hold the columns in another order, further columns, and more actions than its first log had.
"""

import numpy as np

from rl_entry.logs.log import Log
from rl_entry.policy.named_columns import in_labels, joined
from rl_entry.policy.on_simulator import action_places, by_value, observation_places
from rl_entry.spaces.actions import Array
from rl_entry.spaces.columns import leaf_places
from rl_entry.spaces.layout import Spaces


def observations_in(spaces: Spaces, log: Log, rows: Array) -> Array:
    """The values of the columns that `spaces` has, as [rows, values] in their order."""
    places = by_value(observation_places(spaces, log.spaces))
    return joined(list(log.inputs(rows).values()))[:, places]


def actions_in(spaces: Spaces, log: Log, rows: Array) -> Array:
    """The actions as a graph with `spaces` gives them, as [rows, values]. A label is its index."""
    earlier, current = spaces.action, log.spaces.action
    decoded = current.decoded(log.action[rows])
    if earlier.leaves == current.leaves:  # as always with text labels, which no simulator takes
        return joined(decoded)
    values = joined(in_labels(current, decoded))[:, by_value(action_places(earlier, current))]
    for leaf, places in zip(earlier.leaves, leaf_places(earlier.leaves), strict=True):
        for place, labels in zip(places, leaf.labels, strict=False):
            values[:, place] = _indices(values[:, place], np.array(labels, float))
    return values.astype(np.float32)


def _indices(values: Array, labels: Array) -> Array:
    """Each value's index among sorted labels. A number that is none of them gets the nearest."""
    midpoints = (labels[1:] + labels[:-1]) / 2
    return np.asarray(midpoints.searchsorted(values.astype(float)))

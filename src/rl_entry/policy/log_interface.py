"""Give a model that went on learning on a simulator the columns and the answers of its log.

It trains in the simulator's spaces. Only its manifest says where the log's columns lie in those.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rl_entry.core.errors import BadInput, shortened
from rl_entry.envs.task import Task
from rl_entry.policy.on_simulator import action_places, observation_places, option_places
from rl_entry.spaces.actions import ActionLayout, ActionLeaf
from rl_entry.spaces.columns import Column, leaf_places
from rl_entry.spaces.layout import MaskSource, ObservationLayout, Spaces


def exported_spaces(task: Task) -> dict[str, Spaces]:
    """By policy: the spaces for the model's manifest. Raises BadInput if the log's do not fit."""
    if (log := inherited_spaces(task)) is None:
        return task.acting_spaces
    return {policy: _named_after(log, spaces) for policy, spaces in task.acting_spaces.items()}


def inherited_spaces(task: Task) -> Spaces | None:
    """The spaces of the log's model that a job on a simulator descends from, if it does."""
    stored = task.earlier_logs[-1].spaces if task.earlier_logs and not task.log else None
    return Spaces.from_json(stored) if stored else None


def inherited_columns(task: Task) -> Mapping[str, Any]:
    """The `data.*` settings that named the columns of that log."""
    return task.earlier_logs[-1].columns if inherited_spaces(task) else {}


def _named_after(log: Spaces, simulator: Spaces) -> Spaces:
    action = replace(
        simulator.action,
        log_columns=tuple(_moved(action_places(log.action, simulator.action))),
        answer=_answer(log.action, simulator.action),
    )
    observation = _observation(log, simulator)
    return replace(simulator, observation=observation, action=action, mask=_mask(log, simulator))


def _moved(places: Mapping[Column, Sequence[int]]) -> list[Column]:
    """The columns at their new places. Raises BadInput for one whose values lie apart."""
    for column, own in places.items():
        if own[-1] - own[0] >= column.width:
            raise BadInput(
                f"the action mask lies among the values of the column {shortened(column.name)}. "
                "Give that column one key of the observation"
            )
    return [replace(column, start=own[0]) for column, own in places.items()]


def _observation(log: Spaces, simulator: Spaces) -> ObservationLayout:
    """The observation with the log's columns, and then one for each key that the log lacked."""
    columns, leaves = _moved(observation_places(log, simulator)), simulator.observation.leaves
    filled = {place for each in columns for place in range(each.start, each.start + each.width)}
    further = [
        Column(leaf.name.removeprefix("observation."), leaf.shape, places.start)
        for leaf, places in zip(leaves, leaf_places(leaves), strict=True)
        if places.start not in filled and leaf not in simulator.leaves_of_only_the_mask
    ]
    return replace(simulator.observation, columns=(*columns, *further))


def _answer(log: ActionLayout, simulator: ActionLayout) -> ActionLayout:
    """The form of the log's action, with types that hold whatever the simulator may take."""
    taken = [(leaf, value) for leaf in simulator.leaves for value in range(leaf.width)]
    sources = {
        column.start + offset: taken[place]
        for column, places in action_places(log, simulator).items()
        for offset, place in enumerate(places)
    }
    leaves = []
    for leaf, places in zip(log.leaves, leaf_places(log.leaves), strict=True):
        own = [sources[place] for place in places]
        dtype = "int64" if all(source.is_whole for source, _ in own) else "float32"
        was_truth = {type(label) for each in leaf.labels for label in each} == {bool}
        if was_truth and all(each.sizes and each.option_labels[at] == (0, 1) for each, at in own):
            dtype = "bool"
        leaves.append(ActionLeaf("box", leaf.shape, dtype=dtype, path=leaf.path))
    return ActionLayout(tuple(leaves), log.log_columns)


def _mask(log: Spaces, simulator: Spaces) -> MaskSource | None:
    """The simulator's mask, to be given under the log's name for it and in the log's form."""
    if not (log.mask and simulator.mask):
        return simulator.mask
    places = tuple(option_places(log.action, simulator.action))
    if len(places) == simulator.action.options and places != tuple(sorted(places)):
        raise BadInput(
            "the log's masks hold the choices in another order than the environment's, so callers "
            "would be misread. Give rl.data.action and the masks the environment's order"
        )
    return replace(
        simulator.mask,
        column=log.mask.name_in_log,
        lists_labels=log.mask.lists_labels,
        logged_options=places if len(places) < simulator.action.options else (),
    )

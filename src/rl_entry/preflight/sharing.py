"""Find out whether copies of an environment can share a process without disturbing each other.

Two signs must both be good. An episode must go the same way alone as beside another copy, and
playing must leave the variables of the user's modules and classes as they were.

A doubt costs only processes, except for the agents of `agents.count`, which have to share one. For
those a longer trial settles whether a neighbour really changes what a copy shows.
"""

import contextlib
import inspect
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import Space

from rl_entry.core.errors import JobFailure
from rl_entry.core.tracebacks import is_users
from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import (
    EnvBatch,
    EnvironmentOwner,
    TimeStep,
    random_actions,
    seed_global_generators,
)
from rl_entry.envs.simulation import SOLE_AGENT
from rl_entry.envs.task import Task
from rl_entry.platform.code_snapshot import users_modules

FEWEST_STEPS, MOST_STEPS, SECONDS = 8, 100, 0.1  # that a copy plays
LONG_STEPS, LONG_SECONDS = 5000, 0.5  # likewise, in the longer trial
_FURTHER_PLAYS_ALONE, _VALUES_COMPARED = 4, 64
NEIGHBOURS_EPISODE_STEPS = 7  # so that its resets fall into the other copy's episodes
_DEPTH, _ENTRIES, _ARRAY_VALUES = 4, 1000, 100_000  # how far a variable is looked into
_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)

Shown = list[tuple[Hashable, ...]]  # for each step of a copy: its rewards, phases and observations


@dataclass(frozen=True)
class Doubt:
    """Why copies may not share a process."""

    reason: str
    is_proven: bool  # they were seen to disturb each other, and not merely left unexplained


class SharingTrial(EnvironmentOwner):
    """Plays one copy alone, and then the same again beside another one."""

    def __init__(self, task: Task, action_repeat: int, position: Position, seed: int) -> None:
        super().__init__()
        # The agents of `agents.count` are copies, which have to share a process.
        self._needs_proof = task.recipe.has_copies_as_agents
        if task.recipe.agent_count:
            policy = next(iter(task.spaces))
            recipe = replace(task.recipe, agent_count=None)
            task = Task(recipe, {SOLE_AGENT: policy}, {policy: task.spaces[policy]})
        self._task, self._action_repeat, self._position = task, action_repeat, position
        self._seed = seed

    def doubt(self) -> Doubt | None:
        """What speaks against sharing, if anything does."""
        alone, changed = self._play(MOST_STEPS, seconds=SECONDS)
        if changed and not self._needs_proof:
            return Doubt(f"it keeps state in {changed}", is_proven=False)
        try:
            together, changed_together = self._play(len(alone), has_neighbour=True)
        except JobFailure as failure:
            return Doubt(f"a second copy in one process fails ({failure})", is_proven=True)
        if changed := changed or changed_together:
            is_proven = self._needs_proof and self._is_disturbed()
            return Doubt(f"it keeps state in {changed}", is_proven)
        if together == alone:
            return None
        if self._is_disturbed() if self._needs_proof else self._play(len(alone))[0] == alone:
            return Doubt("two copies in one process disturb each other", is_proven=True)
        return Doubt("the same seed and actions do not give the same episode", is_proven=False)

    def _is_disturbed(self) -> bool:
        """Whether a neighbour changes anything that is otherwise the same in every play.

        Each value is judged by itself, so one that chance moves neither hides a disturbance nor
        passes for one. The plays are long, as a shared clock may show only at an episode's end.
        """
        alone, _ = self._play(LONG_STEPS, seconds=LONG_SECONDS)

        def columns(*, has_neighbour: bool) -> set[tuple[int, Hashable]]:
            return _columns(self._play(len(alone), has_neighbour=has_neighbour)[0])

        usual = _columns(alone)
        if together := columns(has_neighbour=True) - usual:
            together &= columns(has_neighbour=True)
        suspects = {number for number, _ in together}
        for _ in range(_FURTHER_PLAYS_ALONE):
            if suspects:
                suspects &= {number for number, _ in usual & columns(has_neighbour=False)}
        return bool(suspects)

    def _play(
        self, steps: int, *, seconds: float = np.inf, has_neighbour: bool = False
    ) -> tuple[Shown, str | None]:
        """What a new copy shows at each step, and a variable that changed meanwhile, if any did."""
        try:
            player = self._player(0, LONG_STEPS)
            neighbour = self._player(1, NEIGHBOURS_EPISODE_STEPS) if has_neighbour else None
            shown = [next(player)]  # the first reset may fill a cache
            before, deadline = users_variables(), time.monotonic() + seconds
            while len(shown) < steps and (len(shown) < FEWEST_STEPS or time.monotonic() < deadline):
                if neighbour:
                    next(neighbour)
                shown.append(next(player))
            after = users_variables()
            return shown, next((name for name in before if before[name] != after.get(name)), None)
        finally:
            self.close()

    def _player(self, index: int, episode_steps: int) -> Iterator[tuple[Hashable, ...]]:
        """Make a copy. Each item of the result is what its next reset or step shows."""
        task, seed = self._task, self._seed + index * LONG_STEPS
        seed_global_generators(seed)
        position = replace(self._position, vector_index=index)
        simulation, _ = self.start(task.recipe, self._action_repeat, position)
        envs = EnvBatch([simulation], task.policy_of, task.spaces)
        random = np.random.default_rng(seed)
        inner = getattr(simulation.env, "unwrapped", simulation.env)
        space = getattr(inner, "observation_space", None)

        def play() -> Iterator[tuple[Hashable, ...]]:
            actions: dict[str, list[Any]] = {}
            for number in range(LONG_STEPS):
                # Copies may draw from the same generators. That does no harm, so it must not show.
                seed_global_generators(seed + number)
                if isinstance(space, Space):
                    space.seed(seed + number)
                steps = (
                    envs.step(actions) if number % episode_steps else envs.reset([seed + number])
                )
                actions = {
                    policy: random_actions(task.spaces[policy].action, step, random)
                    for policy, step in steps.items()
                }
                yield tuple(value for step in steps.values() for value in _values(step))

        return play()


def _values(step: TimeStep) -> Iterator[Hashable]:
    """What a time step shows: each leaf of the observation as a whole, and its first values."""
    yield from (tuple(step.rewards), tuple(step.phases))
    for rows in step.observation.values():
        yield hash(rows.tobytes())
        yield from rows[0].ravel()[:_VALUES_COMPARED].tolist()


def _columns(shown: Shown) -> set[tuple[int, Hashable]]:
    """Each of a play's values over all of its steps, with the value's number."""
    return set(enumerate(zip(*shown, strict=False)))


def users_variables() -> dict[str, Hashable]:
    """By name: a fingerprint of each variable of the user's modules, classes included."""
    return {
        f"{module_name}.{name}": _fingerprint(value, _DEPTH)
        for module_name, module in users_modules().items()
        for name, value in list(vars(module).items())
        if not name.startswith("__")
    }


def _fingerprint(value: Any, depth: int) -> Hashable:
    """Something that changes when the value does, as far as Python can see into it."""
    if isinstance(value, _PLAIN):
        return repr(value) if value != value else value  # NaN differs from itself
    if isinstance(value, np.ndarray):
        return hash(value.flat[:_ARRAY_VALUES].tobytes())
    if depth == 0:
        return None
    parts: Any = None
    if isinstance(value, dict):
        parts = value.values()
    elif isinstance(value, list | tuple | set):
        parts = value
    elif _is_of_users_class(value):
        parts = [part for name, part in vars(value).items() if not name.startswith("__")]
    if parts is None:
        return id(value)
    return len(parts), *(_fingerprint(part, depth - 1) for part in list(parts)[:_ENTRIES])


def _is_of_users_class(value: Any) -> bool:
    """Whether it is a class that the user wrote, or an object of one with attributes."""
    with contextlib.suppress(TypeError, OSError):  # a built-in class has no file
        file = inspect.getfile(value if isinstance(value, type) else type(value))
        return is_users(file) and hasattr(value, "__dict__")
    return False

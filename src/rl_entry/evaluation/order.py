"""Find out what decides an environment's episodes: the seed, or also what it has played before.

Many environments ignore the seed, and take the next day or customer of a table. Episode number n
is then the n-th of a new copy. The scorer must know, to give every contender the same episodes.
"""

import math
import sys
import time
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from rl_entry.envs.env_batch import EnvBatch, TimeStep, random_actions, seed_global_generators
from rl_entry.envs.task import generator_for_actions
from rl_entry.platform.code_snapshot import is_users_module

# How much of an episode is played twice. It is enough for one of them to be reached.
TRIAL_STEPS, TRIAL_SECONDS = 300, 0.2


class Order(Enum):
    """What decides which episode an environment plays next."""

    # The seed decides, or else chance does. Any copy can play any episode.
    FREE = auto()
    # Each reset moves on. A new copy reaches an episode by resetting that many times.
    BY_RESETS = auto()
    # An episode starts where the last one ended. One new copy must play them all in turn.
    BY_STEPS = auto()


@dataclass(frozen=True)
class Examination:
    """What one new copy showed."""

    order: Order | None  # None if it did not repeat itself, and only a second copy can tell why
    steps: int
    checksum: int  # of its first steps
    repeats_itself: bool = False  # a whole episode went the same way twice

    def compared_with(self, second: "Examination") -> Order:
        """The order, given a second new copy. If both start alike, they follow a sequence."""
        return Order.BY_RESETS if second.checksum == self.checksum else Order.FREE


def examine(envs: EnvBatch, seed: int, steps: int | None = None) -> Examination:
    """Play the start of an episode twice, with one seed and the same actions, and compare."""
    env = envs.simulations[0].env
    _, first, steps = _play(envs, seed, steps)
    second_start, second, _ = _play(envs, seed, steps)
    repeats_itself = first == second and not envs.is_running
    third_start = _play(envs, seed, 0)[0]
    fourth_start = _play(envs, seed, 0)[0]
    resets_move_on = fourth_start[1] != third_start[1]
    order: Order | None
    if first == second and third_start[0] == fourth_start[0] == second_start[0]:
        # The next row of a table may look the same so far.
        order = Order.BY_RESETS if resets_move_on or _holds_iterator(env) else Order.FREE
    elif third_start == fourth_start and second_start != third_start:
        order = Order.BY_STEPS
    else:
        order = Order.BY_RESETS if resets_move_on or _holds_iterator(env) else None
    return Examination(order, steps, first, repeats_itself)


def _play(envs: EnvBatch, seed: int, most_steps: int | None) -> tuple[tuple[int, Any], int, int]:
    """Reset, and take random steps.

    Returns how it began (a checksum and its counters), a checksum of it all, and the steps taken.
    """
    seed_global_generators(seed)
    random, steps = generator_for_actions(seed), envs.reset([seed])
    checksum, taken = _checksum(steps, 0), 0
    start = checksum, _counters(envs.simulations[0].env)
    deadline = time.monotonic() + (TRIAL_SECONDS if most_steps is None else math.inf)
    most_steps = TRIAL_STEPS if most_steps is None else most_steps
    while envs.is_running and taken < most_steps and time.monotonic() < deadline:
        actions = {
            name: random_actions(envs.groups[name].spaces.action, step, random)
            for name, step in steps.items()
        }
        steps = envs.step(actions, restart=False)
        checksum, taken = _checksum(steps, checksum), taken + 1
    return start, checksum, taken


def _checksum(steps: Mapping[str, TimeStep], so_far: int) -> int:
    for step in steps.values():
        for array in (*step.observation.values(), np.array(step.rewards)):
            so_far = zlib.crc32(array.tobytes(), so_far)
    return so_far


def _attributes(env: Any) -> list[tuple[str, Any]]:
    """The variables in which an environment could keep its place in a table.

    Those are its own, its class's, and those of the user's module that defines it.
    """
    inner = getattr(env, "unwrapped", env)
    holders = [inner, type(inner)]
    if is_users_module(module := sys.modules.get(type(inner).__module__)):
        holders.append(module)
    return [pair for holder in holders for pair in getattr(holder, "__dict__", {}).items()]


def _counters(env: Any) -> list[tuple[str, int]]:
    return [
        (name, int(value))
        for name, value in _attributes(env)
        if isinstance(value, int | np.integer)
    ]


def _holds_iterator(env: Any) -> bool:
    """Whether it has an iterator, such as `itertools.cycle`. Open files do not count."""
    values = (value for _, value in _attributes(env))
    return any(isinstance(value, Iterator) and not hasattr(value, "fileno") for value in values)

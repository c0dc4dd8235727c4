"""About how much memory and disk a job needs, and which setting is the cause."""

import itertools
import math
from collections import Counter

import numpy as np

from rl_entry.config.algorithms.replay_settings import CAPACITY
from rl_entry.config.algorithms.spec import MINIBATCH, ROLLOUT
from rl_entry.config.cadence import Cadence
from rl_entry.config.plan import Plan
from rl_entry.envs.task import Task
from rl_entry.spaces.features import FeatureLayout, convolved_shape
from rl_entry.spaces.layout import Spaces

ENVS = "algorithm.num_envs_per_env_runner"
_NETWORK = "model.fcnet_hiddens"
_COPY_BYTES = 8_000  # of the smallest environment, with its generator
_SAVING = 1.1  # a buffer is written in chunks, and those of earlier checkpoints stay a while


def weights(plan: Plan, spaces: Spaces) -> int:
    """Of one network of a policy."""
    layout, model = FeatureLayout.of(spaces, plan.settings), plan.settings.model
    inputs = sum(
        math.prod(convolved_shape(layout.pictures[leaf.name]))
        if leaf.name in layout.pictures
        else leaf.width * layout.frames
        for leaf in layout.leaves
    )
    widths = [inputs, *model.fcnet_hiddens, spaces.action.options + 2 * spaces.action.values]
    lstm = 8 * model.lstm_cell_size**2 * model.use_lstm
    return lstm + sum(a * b for a, b in itertools.pairwise(widths))


def memory_needs(plan: Plan, task: Task) -> Counter[str]:
    """Bytes, by setting."""
    settings, cadence, needs = plan.settings, Cadence.of(plan.settings), Counter[str]()
    needs[ENVS] = cadence.rollout_steps // cadence.steps_per_env * len(task.policy_of) * _COPY_BYTES
    for policy, spaces in task.spaces.items():
        agents, outputs = len(task.agents_of(policy)), spaces.action.options + spaces.action.values
        # It is held by the runner, in transit and by the learner.
        needs[ROLLOUT] += (
            3 * cadence.rollout_steps * agents * (_row_bytes(plan, spaces) + 8 * outputs)
        )
        widths = spaces.features.width * settings.env.frame_stack + sum(
            settings.model.fcnet_hiddens
        )
        needs[MINIBATCH] = max(needs[MINIBATCH], 24 * plan.values[MINIBATCH] * (widths + outputs))
        # With gradients, Adam's two moments, and the copies that are evaluated and saved.
        needs[_NETWORK] += 4 * 12 * plan.algorithm.networks * weights(plan, spaces)
    return needs + _replay_needs(plan, task)


def disk_needs(plan: Plan, task: Task) -> Counter[str]:
    """Bytes of checkpoints, by setting."""
    copies = (max(plan.settings.checkpoint.keep, 2) + 1) * 2 * 3  # latest and best, with Adam's
    total = sum(weights(plan, spaces) for spaces in task.spaces.values())
    return Counter({_NETWORK: 4 * copies * plan.algorithm.networks * total}) + _replay_needs(
        plan, task
    )


def _replay_needs(plan: Plan, task: Task) -> Counter[str]:
    needs = Counter[str]()
    for policy, spaces in task.spaces.items() if plan.algorithm.replays else ():
        steps = (plan.settings.stop.env_steps or math.inf) * len(task.agents_of(policy))
        needs[CAPACITY] += int(
            _SAVING * min(plan.values[CAPACITY], steps) * _row_bytes(plan, spaces)
        )
    return needs


def _row_bytes(plan: Plan, spaces: Spaces) -> int:
    observed = sum(
        math.prod(leaf.shape)
        * np.dtype(leaf.dtype or ("f4" if leaf.kind == "box" else "i8")).itemsize
        for leaf in spaces.features.leaves
    )
    acted = 4 * (len(spaces.action.sizes) + spaces.action.values)
    mask = spaces.action.options if spaces.mask else 0
    return observed * plan.settings.env.frame_stack + acted + mask + 16

"""About how much memory and disk a job needs, and which setting is the cause.

`plan` and `train` check their machine with it, and `submit` sizes the job's volume.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rl_entry.config.algorithms.replay_settings import CAPACITY
from rl_entry.config.algorithms.spec import MINIBATCH, ROLLOUT
from rl_entry.config.cadence import Cadence
from rl_entry.config.plan import Plan
from rl_entry.envs.task import Task
from rl_entry.spaces.features import FeatureLayout, convolved_shape
from rl_entry.spaces.layout import ObservationLayout, Spaces

GIB = 2**30
PROCESS_BYTES = GIB // 2  # Python with torch and RLlib
COPIES = "algorithm.num_envs_per_env_runner"
_NETWORK = "model.fcnet_hiddens"
_FLOAT_BYTES = 4
# Beside the log itself. The most is needed while the filter of its rows is made.
_LOG_ROW_BYTES = 46
_COPY_BYTES = 8_000  # of the smallest environment, with its generator
# A buffer is written in chunks, and those of earlier checkpoints stay a while.
_REPLAY_OVERHEAD = 1.1


@dataclass(frozen=True)
class PolicySize:
    """What one policy's footprint depends on."""

    agents: int
    weights: int  # of one of its networks
    step_bytes: int  # of one step's experience

    @classmethod
    def of(cls, plan: Plan, spaces: Spaces, agents: int = 1) -> Self:
        layout, action = FeatureLayout.of(spaces, plan.settings), spaces.action
        inputs = sum(
            math.prod(convolved_shape(each.pictures[leaf.name]))
            if leaf.name in each.pictures
            else leaf.width * each.frames
            for each in filter(None, (layout, FeatureLayout.of_critic(spaces, plan.settings)))
            for leaf in each.leaves
        )
        observed = _stored_bytes(spaces.features)
        # What only critics see is stored once for each step, as the action is, and not stacked.
        acted = _FLOAT_BYTES * (len(action.sizes) + action.values) + _stored_bytes(spaces.critic)
        acted += action.options if spaces.mask else 0
        return cls.given(plan, agents, inputs, action.options + 2 * action.values, observed, acted)

    @classmethod
    def given(
        cls, plan: Plan, agents: int, inputs: int, outputs: int, observed: int, acted: int = 0
    ) -> Self:
        """From the network's inputs and outputs, and the bytes of an observation and an action."""
        model = plan.settings.model
        widths = [inputs, *model.fcnet_hiddens, outputs]
        weights = sum(fan_in * fan_out for fan_in, fan_out in itertools.pairwise(widths))
        weights += 8 * model.lstm_cell_size**2 * model.use_lstm
        return cls(agents, weights, observed * plan.settings.env.frame_stack + acted + 16)


def _stored_bytes(layout: ObservationLayout) -> int:
    return sum(
        math.prod(leaf.shape)
        * np.dtype(leaf.dtype or ("f4" if leaf.kind == "box" else "i8")).itemsize
        for leaf in layout.leaves
    )


def policy_sizes(plan: Plan, task: Task) -> list[PolicySize]:
    return [
        PolicySize.of(plan, spaces, len(task.agents_of(policy)))
        for policy, spaces in task.spaces.items()
    ]


def memory_needs(plan: Plan, task: Task, copies: int) -> Counter[str]:
    """Bytes, by setting, for one training on that many copies of the environment."""
    settings, sizes = plan.settings, policy_sizes(plan, task)
    rollout_steps = Cadence.of(settings, copies).rollout_steps
    needs = Counter({COPIES: copies * len(task.policy_of) * _COPY_BYTES})
    for spaces, size in zip(task.spaces.values(), sizes, strict=True):
        outputs = spaces.action.options + spaces.action.values
        # A rollout is held by the runner, in transit and by the learner.
        needs[ROLLOUT] += 3 * rollout_steps * size.agents * (size.step_bytes + 8 * outputs)
        activations = spaces.features.width * settings.env.frame_stack + outputs
        activations += sum(settings.model.fcnet_hiddens) + spaces.critic.width
        needs[MINIBATCH] = max(needs[MINIBATCH], 24 * plan.values[MINIBATCH] * activations)
        # With gradients, Adam's two moments, and the copies that are evaluated and saved.
        needs[_NETWORK] += 12 * _FLOAT_BYTES * plan.algorithm.networks * size.weights
    if task.log:
        needs["data.path"] = task.log.size + _LOG_ROW_BYTES * task.log.rows
    return needs + Counter({CAPACITY: _replay_bytes(plan, sizes)})


def disk_needs(plan: Plan, sizes: Sequence[PolicySize]) -> Counter[str]:
    """Bytes of checkpoints, by setting, for the whole job.

    Each seed has checkpoints of its own. A search keeps its best trial's networks, and no replay.
    """
    settings = plan.settings
    checkpoints = max(settings.checkpoint.keep, 2) + 1  # one more is being written
    arrays = checkpoints * 2 * 3  # the latest and the best weights, each with Adam's two moments
    networks = _FLOAT_BYTES * arrays * plan.algorithm.networks * sum(size.weights for size in sizes)
    if settings.search.trials:
        return Counter({_NETWORK: networks})
    # With several seeds, the job's own checkpoints repeat the best one's networks.
    trainings = settings.repeats + (settings.repeats > 1)
    replay = settings.repeats * _replay_bytes(plan, sizes)
    return Counter({_NETWORK: trainings * networks, CAPACITY: replay})


def _replay_bytes(plan: Plan, sizes: Sequence[PolicySize]) -> int:
    if not plan.algorithm.replays:
        return 0
    capacity, budget = plan.values[CAPACITY], plan.settings.stop.env_steps or math.inf
    stored = sum(min(capacity, budget * size.agents) * size.step_bytes for size in sizes)
    return int(_REPLAY_OVERHEAD * stored)

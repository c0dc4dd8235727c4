"""What SageMaker's instance types offer, and what a job's settings need of them."""

import itertools
import math
import re

import gymnasium as gym

from rl_entry.config.algorithms.replay_settings import CAPACITY
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput
from rl_entry.jobs.sizing import LARGE_NETWORK_WEIGHTS

LEAST_VOLUME_GB, MOST_VOLUME_GB = 30, 16_384
SPARE_GB = 20  # for the code, its packages, inputs and outputs
# Only making the environment would tell an observation's size. These are an Atari frame's and
# a long vector's.
PICTURE_BYTES, VECTOR_BYTES = 100_000, 8_000
REPLAY_COPIES = 1.2  # checkpoints share their chunks of the buffer
BYTES_PER_WEIGHT = 64  # up to four networks, each with a best copy and Adam's two moments
_VECTOR_FAMILIES = r"gymnasium\.envs\.(classic_control|toy_text|mujoco|box2d\.(lunar|bipedal))"


def has_gpu(instance_type: str) -> bool:
    return bool(re.match(r"ml\.[gp]\d", instance_type))


def has_own_disk(instance_type: str) -> bool:
    """Whether the instance has a local disk in place of a volume.

    Such a disk has a fixed size, and SageMaker encrypts it and refuses a KMS key for it.
    """
    return bool(re.match(r"ml\.(g\d|trn|p([4-9]|\d\d)|\w+dn?\.)", instance_type))


def volume_gb(plan: Plan | None, instance_type: str) -> int:
    if plan is None or has_own_disk(instance_type):
        return LEAST_VOLUME_GB
    values = plan.values
    observation = VECTOR_BYTES if _is_known_vector(plan) else PICTURE_BYTES
    agents = values["agents.count"] or 1
    capacity = values.get(CAPACITY, 0)
    replay = REPLAY_COPIES * min(capacity, values["stop.env_steps"] or capacity) * observation
    # Convolutions leave about as many features as a long vector has values.
    weights = VECTOR_BYTES // 4 * values["model.fcnet_hiddens"][0] + _hidden_weights(plan)
    # One more checkpoint is being written, and the model holds another.
    networks = (values["checkpoint.keep"] + 2) * weights * BYTES_PER_WEIGHT
    needed = SPARE_GB + math.ceil(agents * (replay + networks) / 1e9)
    return int(min(max(needed, LEAST_VOLUME_GB), MOST_VOLUME_GB))


def idle_hardware(plan: Plan | None, instance_type: str, count: int) -> str | None:
    """A warning about hardware that the job would pay for and not use, or None.

    A job that asks for a GPU on an instance that has none is refused.
    """
    if instance_type.startswith("ml.trn"):
        return f"rl-entry cannot use the Trainium chips of {instance_type}."
    if plan is None or plan.values["resources.server_address"]:
        return None
    gpus = plan.values["resources.gpus"]
    idle = f"the GPU of {instance_type} will be paid for and idle"
    if not has_gpu(instance_type):
        if instance_type and gpus not in ("auto", 0):
            raise BadInput(f"{plan.described('resources.gpus')}, but {instance_type} has no GPU")
        return None
    if gpus == 0:
        return f"{idle}, because of {plan.described('resources.gpus')}."
    is_small = not _has_encoder(plan) and _hidden_weights(plan) < LARGE_NETWORK_WEIGHTS
    if gpus == "auto" and is_small:
        return (
            f"{idle} unless the observation is a picture or very large: a network this small "
            "trains faster on the CPU. Choose a CPU instance, or give rl.resources.gpus=1."
        )
    if count > 1 and not plan.values["search.trials"]:
        return f"one learner uses one GPU, so those of the other {count - 1} hosts will be idle."
    return None


def _has_encoder(plan: Plan) -> bool:
    return bool(plan.values["model.conv_filters"] or plan.values["model.encoder"])


def _is_known_vector(plan: Plan) -> bool:
    spec = gym.registry.get(plan.values["env.id"])
    is_plain = not (plan.values["env.wrappers"] or _has_encoder(plan))
    return bool(is_plain and spec and re.match(_VECTOR_FAMILIES, str(spec.entry_point)))


def _hidden_weights(plan: Plan) -> int:
    return sum(a * b for a, b in itertools.pairwise(plan.values["model.fcnet_hiddens"]))

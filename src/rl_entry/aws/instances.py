"""What SageMaker's instance types offer, and what a job's settings need of them."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput
from rl_entry.platform.hosts import has_gpu
from rl_entry.runs.footprint import PolicySize, disk_needs
from rl_entry.runs.sizing import LARGE_NETWORK_WEIGHTS

_ARM = re.compile(r"ml\.([cmrt]\d+g|p\d+e?-gb)")  # Graviton, and NVIDIA's Grace
_KEPLER = re.compile(r"ml\.p2\.")
_VOLTA = re.compile(r"ml\.p3")
_BLACKWELL = re.compile(r"ml\.(p6|g7)")
_VOLUME_STEPS_GB = (30, 100, 200, 500, 1000, 2000, 5000, 10_000)

LEAST_VOLUME_GB, MOST_VOLUME_GB = 30, 16_384
SPARE_GB = 20  # for the code, its packages, inputs and outputs
# Only making the environment would tell an observation's size. These are an Atari frame's and
# a long vector's.
PICTURE_BYTES, VECTOR_BYTES = 100_000, 8_000
_VECTOR_FAMILIES = r"gymnasium\.envs\.(classic_control|toy_text|mujoco|box2d\.(lunar|bipedal))"


class Group(NamedTuple):
    """Instances of one type."""

    instance_type: str
    size: int


def clusters(resources: Mapping[str, Any]) -> list[list[Group]]:
    """Every cluster that a job with this ResourceConfig may run on.

    There is one, unless `InstancePreferences` lets SageMaker choose. A cluster has one group of
    instances, unless `InstanceGroups` lists several.
    """

    def group(fields: Mapping[str, Any]) -> Group:
        size = fields.get("InstanceCount", resources.get("InstanceCount", 1))
        return Group(fields.get("InstanceType", ""), size)

    if preferences := resources.get("InstancePreferences"):
        return [[group(preference)] for preference in preferences]
    return [[group(fields) for fields in resources.get("InstanceGroups") or [resources]]]


def instance_types(resources: Mapping[str, Any]) -> list[str]:
    """Every instance type that a job with this ResourceConfig may run on."""
    groups = itertools.chain.from_iterable(clusters(resources))
    return list(dict.fromkeys(group.instance_type for group in groups))


def gpu_image_tag(types: Iterable[str]) -> str | None:
    """The tag of the image whose torch can use these instances' GPUs, or None if they have none.

    No one build serves them all. CUDA 12.6 lacks Blackwell, and CUDA 13 lacks Volta and needs
    driver 580, which older hosts do not have.
    """
    with_gpu = [name for name in types if has_gpu(name) and not _KEPLER.match(name)]
    if not with_gpu:
        return None
    return "cuda13" if any(map(_BLACKWELL.match, with_gpu)) else "gpu"


def instance_problems(types: Sequence[str], image: str) -> Iterator[str]:
    """Yield the reasons why one image cannot serve these instance types."""
    if "arm64" not in image:
        for name in filter(_ARM.match, types):
            yield (
                f"{name} has an arm64 processor, and the image is built for x86-64. Choose another "
                "instance type, or give an --image of your own with arm64 in its name"
            )
    if any(map(_VOLTA.match, types)) and any(map(_BLACKWELL.match, types)):
        yield f"no build of torch can use all the GPUs of {', '.join(types)}; leave ml.p3 out"


def stepped_volume_gb(needed_gb: int) -> int:
    """Round a volume up to one of a few sizes, as a warm pool serves only jobs with the same."""
    return next((step for step in _VOLUME_STEPS_GB if step >= needed_gb), MOST_VOLUME_GB)


def has_own_disk(instance_type: str) -> bool:
    """Whether the instance has a local disk in place of a volume.

    Such a disk has a fixed size, and SageMaker encrypts it and refuses a KMS key for it.
    """
    return bool(re.match(r"ml\.(g\d|trn|dl1|p([4-9]|\d\d)|\w+dn?\.)", instance_type))


def volume_gb(plan: Plan | None, instance_type: str) -> int:
    """The volume that the job's checkpoints need, by the estimate that the job itself checks."""
    if plan is None or has_own_disk(instance_type):
        return LEAST_VOLUME_GB
    observed = VECTOR_BYTES if _is_known_vector(plan) else PICTURE_BYTES
    # Convolutions leave about as many features as a long vector has values.
    size = PolicySize.given(plan, agents=1, inputs=VECTOR_BYTES // 4, outputs=0, observed=observed)
    needs = disk_needs(plan, [size] * (plan.settings.agents.count or 1))
    needed = SPARE_GB + math.ceil(needs.total() / 1e9)
    return int(min(max(needed, LEAST_VOLUME_GB), MOST_VOLUME_GB))


def idle_hardware(plan: Plan | None, cluster: Sequence[Group]) -> str | None:
    """A warning about hardware that the job would pay for and not use, or None.

    A job that asks for a GPU on a cluster that has none is refused.
    """
    for group in cluster:
        if group.instance_type.startswith("ml.trn"):
            return f"rl-entry cannot use the Trainium chips of {group.instance_type}."
    with_gpu = [group for group in cluster if has_gpu(group.instance_type)]
    instance_type = (with_gpu or cluster)[0].instance_type  # of the head, where the learner runs
    count = sum(group.size for group in with_gpu)
    idle = f"the GPU of {instance_type} will be paid for and idle"
    is_local = plan is not None and not plan.values["resources.server_address"]
    gpus = plan.values["resources.gpus"] if plan and is_local else "auto"
    if not with_gpu or _KEPLER.match(instance_type):
        if plan and instance_type and gpus not in ("auto", 0):
            raise BadInput(
                f"{plan.described('resources.gpus')}, but {instance_type} has no GPU that torch "
                "can use"
            )
        return f"{idle}: it is too old for torch." if with_gpu else None
    if plan is None or not is_local:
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
    widths = plan.values["model.fcnet_hiddens"]
    return sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))

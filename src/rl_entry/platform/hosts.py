"""Which hosts a job has, which of them leads, and the secret that they share."""

import hashlib
import os
import re
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from rl_entry.config.decoding import read_json_object
from rl_entry.core.errors import BadInput
from rl_entry.platform.folders import Root

_FILE = "resourceconfig.json"
TOKEN_VARIABLE = "RAY_AUTH_TOKEN"
NO_TOKEN_NOTICE = (
    f"The job has no {TOKEN_VARIABLE}, so its hosts use a token made from the job's name, which is "
    "no secret. Only the network protects the cluster: SageMaker's isolation of a job's hosts, or "
    f"your VPC's security groups. `rl-entry submit` sets {TOKEN_VARIABLE}."
)


class _Group(BaseModel):
    instance_type: str = ""
    hosts: list[str]


class _ResourceConfig(BaseModel):
    current_host: str = "algo-1"
    current_instance_type: str = ""
    hosts: list[str] = []
    instance_groups: list[_Group] = []


@dataclass(frozen=True)
class Hosts:
    """The names of a job's hosts. The head learns and writes the results; workers only help."""

    current: str = "algo-1"
    head: str = "algo-1"
    workers: tuple[str, ...] = ()

    @classmethod
    def read(cls, root: Root) -> Self:
        """Read the hosts from SageMaker's resourceconfig.json. With no such file, there is one."""
        config = _read_config(root)
        groups = [group for group in config.instance_groups if group.hosts]
        names = {*config.hosts, *(host for group in groups for host in group.hosts)}
        if len(names) < 2:
            return cls(config.current_host, config.current_host)
        if config.current_host not in names:
            raise BadInput(
                f"{root.config / _FILE}: current_host {config.current_host} is not among its hosts"
            )
        # The learner runs on the head, so a group with GPUs leads, and otherwise the first.
        groups.sort(key=lambda group: not has_gpu(group.instance_type))
        head = min(groups[0].hosts if groups else names, key=_natural)
        return cls(config.current_host, head, tuple(sorted(names - {head}, key=_natural)))

    @property
    def is_head(self) -> bool:
        return self.current == self.head

    @property
    def has_secret(self) -> bool:
        """Whether the token was given to the job, and so is not one that anyone can work out."""
        return os.environ.get(TOKEN_VARIABLE, self._public_token) != self._public_token

    @property
    def token(self) -> str:
        """What the hosts authenticate each other with."""
        return os.environ.get(TOKEN_VARIABLE) or self._public_token

    @property
    def _public_token(self) -> str:
        """The token of a job that was given none. Every host derives the same from the names."""
        job = os.environ.get("TRAINING_JOB_NAME", "")
        return hashlib.sha256(" ".join([job, self.head, *self.workers]).encode()).hexdigest()


def has_gpu(instance_type: str) -> bool:
    return bool(re.match(r"ml\.[gp]\d", instance_type))


def current_instance_type(root: Root) -> str:
    """The instance type that SageMaker says this host has, or "" if it names none."""
    config = _read_config(root)
    of_group = (
        group.instance_type
        for group in config.instance_groups
        if config.current_host in group.hosts
    )
    return config.current_instance_type or next(of_group, "")


def _read_config(root: Root) -> _ResourceConfig:
    file = root.config / _FILE
    try:
        return _ResourceConfig.model_validate(read_json_object(file) if file.exists() else {})
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"{file}: {first['loc'][0]}: {first['msg']}") from None


def _natural(name: str) -> list[Any]:
    """A sort key by which algo-2 comes before algo-10."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]

"""How a setting is declared, with all that the rest of the product needs to know about it."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo


@dataclass(frozen=True)
class Facts:
    may_change_on_restart: bool = False
    of_the_run: bool = False  # a job that starts from a model does not inherit it
    of_the_environment: bool = False  # nor this, if it names another environment
    shapes_network: bool = False  # stored weights mean nothing with another value
    evaluates: bool = False  # it acts in a job that only evaluates, and changes a score
    final_only: bool = False  # it acts on the final score, and not on the choice of the export
    continuous_only: bool = False  # it needs actions with continuous values
    smoke: float | None = None  # its ceiling in a smoke test
    rllib: str = ""  # RLlib's names for it, by spaces, where they differ from ours
    formerly: str | None = None  # an earlier path, which stays accepted
    before: Any = ...  # the value that acts as releases without it did, if not the default


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def setting(default: Any, meaning: str, **facts: Any) -> Any:
    return Field(default=default, description=meaning, json_schema_extra=facts)


def section(kind: type[Section], **facts: Any) -> Any:
    """Its facts hold for each setting in it."""
    return Field(default_factory=kind, json_schema_extra=facts)


def declared_facts(field: FieldInfo) -> dict[str, Any]:
    return field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}

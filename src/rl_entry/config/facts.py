"""How a setting is declared, with all that the rest of the product needs to know about it."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo


@dataclass(frozen=True)
class Facts:
    """What the product needs to know about a setting, beside its type and default."""

    # A job continues from its checkpoint even if this has changed.
    may_change_on_restart: bool = False
    # It is about one run, as the seed is, so fine-tuning does not inherit it from the model.
    of_the_run: bool = False
    # Fine-tuning drops it when the new job names another environment.
    of_the_environment: bool = False
    # Stored weights mean nothing with another value.
    shapes_network: bool = False
    # It changes a score, and so also acts in a job that only evaluates.
    evaluates: bool = False
    # It acts on the final score, but not on the evaluations that choose the export.
    final_only: bool = False
    # It acts only on actions with continuous values.
    continuous_only: bool = False
    # A smoke test lowers it to this.
    smoke: float | None = None
    # RLlib's names for it, separated by spaces, where they differ from ours.
    rllib: str = ""


class Section(BaseModel):
    """A group of settings, such as `env`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def setting(default: Any, meaning: str, **facts: Any) -> Any:
    """Declare a setting. Its `meaning` goes into docs/reference/settings.md."""
    return Field(default=default, description=meaning, json_schema_extra=facts)


def section(kind: type[Section], **facts: Any) -> Any:
    """Declare a section. Its facts hold for each setting in it."""
    return Field(default_factory=kind, json_schema_extra=facts)


def declared_facts(field: FieldInfo) -> dict[str, Any]:
    return field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}

"""What a model takes and gives, where wrappers stand between it and the environment."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Interface:
    """The wrappers that production has to apply as training did, by name, from the inside out."""

    observation_wrappers: Sequence[str] = ()
    action_wrappers: Sequence[str] = ()

    def sentences(self) -> list[str]:
        """What the user must know to run the model. Empty if it needs no wrapper."""
        sentences = []
        if self.observation_wrappers:
            sentences.append(
                "The model expects observations as they are after "
                f"{_in_order(self.observation_wrappers)}, and not the environment's raw ones."
            )
        if self.action_wrappers:
            sentences.append(
                "The model returns actions that must still go through "
                f"{_in_order(self.action_wrappers[::-1])} to reach the environment."
            )
        return sentences


def _in_order(names: Sequence[str]) -> str:
    return f"the wrapper{'s' * (len(names) > 1)} {', then '.join(names)}"

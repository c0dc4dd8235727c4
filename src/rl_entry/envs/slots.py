"""Where agents leave what they observe, and find their actions."""

from dataclasses import dataclass, field
from typing import Any

# A row is the start of an agent's episode, a later step of it, or its end.
FIRST, MIDDLE, TERMINATED, TRUNCATED = range(4)


@dataclass
class SlotGroup:
    """The agents that share a policy, over all copies of the environment."""

    size: int = 0
    # Each is (slot, observation, reward since the agent's last decision, phase, mask).
    rows: list[tuple[int, Any, float, int, Any]] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)  # one for each of the last rows


class Slot:
    """One agent of one copy of the environment."""

    def __init__(self, group: SlotGroup, agent: str, mask_source: str | None) -> None:
        self.group, self.index, self.agent = group, group.size, agent
        self.mask_source = mask_source
        group.size += 1

    def observe(self, observation: Any, reward: float, phase: int, mask: Any = None) -> None:
        rows = self.group.rows
        self._row = len(rows)
        rows.append((self.index, observation, reward, phase, mask))

    @property
    def action(self) -> Any:
        return self.group.actions[self._row]

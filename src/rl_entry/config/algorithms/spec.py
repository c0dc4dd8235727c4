"""The half of an algorithm that needs no Ray: its settings, what it accepts and its schedules."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from rl_entry.config.schema import Settings

if TYPE_CHECKING:
    from rl_entry.config.plan import Draft, Plan

Exploration = Literal["stochastic", "squashed", "epsilon_greedy"]
Conflict = tuple[tuple[str, ...], str]  # the settings involved, and the problem

ROLLOUT, MINIBATCH = "schedule.train_every_env_steps", "algorithm.minibatch_size"
CRITIC_INPUTS = ("model.critic_only", "agents.central_critic")  # these let critics see more


class AlgorithmSpec:
    """Describes one algorithm to the resolver. Its base preset has its name, in lower case."""

    settings: ClassVar[type[Settings]]
    defaults: ClassVar[Mapping[str, Any]] = {}  # by path, where the shared default does not suit
    actions: ClassVar[str]  # what it accepts, in words
    exploration: ClassVar[Exploration]  # how a network's outputs become an action
    replays: ClassVar[bool] = False  # it learns from a buffer, and not from each rollout alone
    learns_from_log: ClassVar[bool] = False  # and not from a simulator
    looks_ahead: ClassVar[bool] = True  # it values an action by later rewards too
    is_recurrent: ClassVar[bool] = False  # it can have an LSTM
    networks: ClassVar[int] = 2  # about how many it holds, for sizing

    def accepts(self, choices: Sequence[int], values: int, *, is_bounded: bool) -> bool:
        """Whether it can act with discrete choices of these sizes, and that many real values."""
        raise NotImplementedError

    def schedules(self, settings: Any, share: float, iterations: int) -> dict[str, float]:
        """The values for a rollout that starts at this share of the budget, after `iterations`."""
        algorithm = settings.algorithm
        return {"lr": algorithm.lr * (1 - share if algorithm.lr_decay == "linear" else 1)}

    def adjusted(self, plan: "Draft") -> "Draft":
        """Let a preset's value give way where it would conflict with one that the job set."""
        return plan

    def conflicts(self, plan: "Plan") -> Iterator[Conflict]:
        yield from ()

    def idle_settings(self, plan: "Plan") -> dict[str, str]:
        """By path: why it has no effect, given the others."""
        return {}


def between(first: float, last: float, share: float) -> float:
    return first + (last - first) * share

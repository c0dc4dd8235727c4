"""A training that starts from a rule: copying it, and then handing over to the algorithm."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from rl_entry.config.cadence import Cadence
from rl_entry.config.imitation import handover_steps
from rl_entry.config.schema import Settings
from rl_entry.data.batch import Batch
from rl_entry.data.examples import count_of, examples_in, joined
from rl_entry.data.rule_labels import RuleRequest
from rl_entry.policy.weights import Arrays
from rl_entry.training.budget import Counters, stop_reason

if TYPE_CHECKING:
    from rl_entry.algorithms.base import Algorithm

RULES_SHARE = 0.2  # of the copying steps, which the rule plays itself
# Gradient steps on the examples: one for every so many new ones, and more for the finished copy.
EXAMPLES_FOR_AN_UPDATE, FEWEST_UPDATES, MOST_UPDATES = 8, 40, 500
LAST_UPDATES = 1500
LAST_LOSS_WEIGHT = 0.003  # of the rule's loss, just before it is dropped
RAMP_SHARE = 0.25  # of the handover, over which the actor's updates grow to their full size


@dataclass(frozen=True)
class CopyProgress:
    """How far a training has come with its rule. A checkpoint holds it."""

    env_steps: int  # that go into copying. Once that has ended, those that did
    iteration: int | None = None  # that finished the copy
    noise: Mapping[str, list[float]] = field(default_factory=dict)  # by policy, for each value
    disagreement: float | None = None  # with the rule, as last measured on new steps

    def to_summary(self, env_steps_done: int) -> dict[str, Any]:
        return {
            "env_steps": min(self.env_steps, env_steps_done),
            "iteration": self.iteration,
            "disagreement": self.disagreement,
        }


class Imitation:
    """Has every policy copy the rule, and then fades the rule out.

    Nothing here enters the TrainingState before the trainer takes `progress` and `examples`.
    """

    def __init__(
        self,
        settings: Settings,
        cadence: Cadence,
        algorithms: Mapping[str, "Algorithm"],
        progress: CopyProgress,
        examples: Mapping[str, Arrays],
    ) -> None:
        from rl_entry.algorithms.imitation import Imitator

        self._settings, self._cadence, self.progress = settings, cadence, progress
        self._imitators: dict[str, Imitator] = {}
        for policy, algorithm in algorithms.items():
            noise = (
                np.array(progress.noise[policy], np.float32) if policy in progress.noise else None
            )
            self._imitators[policy] = Imitator(algorithm, noise)
            self._imitators[policy].take(examples.get(policy, {}))
        self._new_examples: dict[str, list[Arrays]] = {policy: [] for policy in algorithms}
        self._disagreements: list[float] = []
        self._on_order: deque[RuleRequest] = deque()  # for the rollouts that have yet to come

    @property
    def is_copying(self) -> bool:
        return self.progress.iteration is None

    @property
    def examples(self) -> dict[str, Arrays]:
        return {policy: each.examples for policy, each in self._imitators.items() if each.examples}

    def request(self, counters: Counters) -> RuleRequest | None:
        """Order the rule's part in the next rollout, which begins at these counters."""
        if not self.is_copying:
            return None
        assert self._settings.imitation.rule
        self._on_order.append(RuleRequest(self._settings.imitation.rule, self.rule_acts(counters)))
        return self._on_order[-1]

    def rule_acts(self, counters: Counters) -> bool:
        """Whether the rule plays at these counters. Later it only labels the policy's steps."""
        is_early = counters.env_steps < RULES_SHARE * self.progress.env_steps
        return self.is_copying and (is_early or counters.iterations == 0)

    def take(self, batches: Mapping[str, Batch], counters: Counters) -> dict[str, dict[str, float]]:
        """Keep a rollout's examples, and warm the critics up on it. Returns figures by policy."""
        figures, request = {}, self._on_order.popleft()
        for policy, batch in batches.items():
            if batch["is_step"].any():
                imitator = self._imitators[policy]
                self._new_examples[policy].append(examples_in(batch))
                if imitator.examples and not request.acts:
                    self._disagreements.append(imitator.disagreement(batch))
                figures[policy] = imitator.warm_up(batch, counters.env_steps)
        return figures

    def fit(self, counters: Counters) -> dict[str, float]:
        """End an iteration of copying: fit the policies. Returns figures for its row."""
        progress = self.progress
        is_copied = counters.env_steps >= progress.env_steps
        is_last = is_copied or stop_reason(self._settings, counters, None)
        noise = dict(progress.noise)
        for policy, imitator in self._imitators.items():
            new, self._new_examples[policy] = self._new_examples[policy], []
            imitator.take(joined([imitator.examples, *new]))
            if imitator.examples:
                rows = count_of(imitator.examples) if is_last else sum(map(count_of, new))
                updates = fitting_updates(self._settings, rows, is_last=bool(is_last))
                imitator.fit(updates, is_final=is_copied)
                noise[policy] = np.asarray(imitator.noise).tolist()
        measured, self._disagreements = self._disagreements, []
        disagreement = fmean(measured) if measured else progress.disagreement
        self.progress = replace(progress, noise=noise, disagreement=disagreement)
        if is_copied:
            self.progress = replace(
                self.progress, env_steps=counters.env_steps, iteration=counters.iterations
            )
        return {"rule_disagreement": fmean(measured)} if measured else {}

    def hand_over(self, env_steps: float) -> None:
        """Fade the rule out: set its weight and the actor's pace for these env steps."""
        copied = self.progress.env_steps
        share = max(env_steps - copied, 0) / handover_steps(self._settings, self._cadence, copied)
        for imitator in self._imitators.values():
            imitator.actor_pace = min(share / RAMP_SHARE, 1.0)
            imitator.loss_weight = LAST_LOSS_WEIGHT**share
            if share > 1:
                imitator.take({})


def fitting_updates(settings: Settings, examples: int, *, is_last: bool) -> int:
    """How many gradient steps fit a policy to its rule, after an iteration of copying.

    `examples` counts the iteration's new ones, or after the last iteration all of them.
    """
    if settings.smoke_test:
        return FEWEST_UPDATES
    if is_last:
        return min(max(examples, FEWEST_UPDATES), LAST_UPDATES)
    return min(max(examples // EXAMPLES_FOR_AN_UPDATE, FEWEST_UPDATES), MOST_UPDATES)

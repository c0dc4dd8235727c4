"""The doubly robust estimate of a one-step policy (Dudík et al. 2011).

It predicts what the policy's actions earn, and corrects that by the prediction's errors on the
rows where the log agrees with the policy, each weighted by 1 / its probability. So it is right if
either the probabilities or the predictions are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from rl_entry.estimation.estimator import Decide, Estimator, Fold
from rl_entry.estimation.regression import NetworkInputs, fitted, squared_error, standardized
from rl_entry.estimation.value import Assessment, Sides, Value, effective_rows, support_doubts
from rl_entry.logs.log import Log
from rl_entry.policy.named_columns import in_labels
from rl_entry.spaces.actions import Array
from rl_entry.spaces.columns import Label

_UPDATES = 1500
_CONSTANTS_TRIED, _CONSTANTS_CHECKED, _ROWS_TO_TRY_ON = 1000, 5, 1000


class RewardModel:
    """Predicts what an action earns."""

    def __init__(self, inputs: NetworkInputs) -> None:
        log, rows, self._inputs = inputs.log, inputs.rows, inputs
        targets, self._mean, self._spread = standardized(log.reward[rows, None])
        acted = inputs.acted(rows, log.action[rows])
        self._network = fitted(acted, targets, 1, squared_error, _UPDATES)

    def __call__(self, rows: Array, actions: Array) -> Array:
        def predicted(part: slice) -> Any:
            return self._network(self._inputs.acted(rows[part], actions[part]))[:, 0]

        return np.asarray(self._inputs.in_parts(rows, predicted) * self._spread + self._mean)


# The selection and the reporting rows share the network that is fitted on the training rows.
_reward_model = lru_cache(maxsize=1)(RewardModel)


@dataclass(frozen=True)
class _Terms:
    """For each row, what the estimate of one policy is made of."""

    predicted: Array  # for the policy's action
    predicted_for_logged: Array
    rewards: Array
    weights: Array
    is_unsupported: Array

    def scores(self, largest_weight: float = math.inf) -> Array:
        errors = self.rewards - self.predicted_for_logged
        return np.asarray(self.predicted + self.weights.clip(max=largest_weight) * errors)


class DoublyRobust(Estimator):
    method = "doubly robust"

    def __init__(self, log: Log, folds: Sequence[Fold]) -> None:
        super().__init__(log, folds)
        self._models = [_reward_model(fold.inputs) for fold in folds]
        self._worst, self._best = float(log.reward.min()), float(log.reward.max())

    def rank(self, decide: Decide) -> Value:
        """Weights are capped (Ionides 2008), so that no policy wins by one lucky row."""
        scores = self._terms([decide(fold.episodes) for fold in self.folds]).scores(
            math.sqrt(self.rows)
        )
        return Value.of(scores, self.groups, Sides())

    def assess(self, decide: Decide) -> Assessment:
        return self._assessment([decide(fold.episodes) for fold in self.folds])

    def _assessment(self, actions: Sequence[Array]) -> Assessment:
        terms = self._terms(actions)
        weights = terms.weights
        # The weights have a mean of 1 if the logging policy does all that this one does.
        mean_weight = Value.of(weights, self.groups, Sides(0, self._largest_weight / self.rows))
        shortfall = 1 - mean_weight.mean - 1.5 * mean_weight.margins.above
        unsupported = max(float(terms.is_unsupported.mean()), shortfall)
        effective = effective_rows(weights)
        doubts = support_doubts(effective, unsupported, is_deterministic=self.is_deterministic())
        if mean_weight.mean - 2 * mean_weight.margins.below > 1.1:
            doubts.append(
                f"the probabilities do not fit the logged actions: the weights have a mean of "
                f"{mean_weight.mean:.3g}, where it should be 1"
            )
        figures = {
            "mean_weight": mean_weight.mean,
            "largest_weight": float(weights.max()),
            "unsupported_share": unsupported,
            "importance_sampling": _weighted_mean(terms.rewards, weights),
        }
        return Assessment(self._value(terms, mean_weight, unsupported), effective, doubts, figures)

    def baselines(self) -> dict[str, Assessment]:
        actions = list(map(self._best_constant, self.folds, self._models))
        pairs = zip(actions, self.folds, strict=True)
        constant = self._assessment([self._on_rows(action, fold.rows) for action, fold in pairs])
        layout = self.log.spaces.action
        parts = in_labels(layout, layout.decoded(actions[0][None]))
        answer = [_as_logged(label) for part in parts for label in part.ravel().tolist()]
        figures = constant.figures | {"action": answer if answer[1:] else answer[0]}
        return super().baselines() | {"best_constant": replace(constant, figures=figures)}

    def _value(self, terms: _Terms, mean_weight: Value, unsupported: float) -> Value:
        """The estimate, with an interval that allows for large weights that did not turn up.

        Those are bounded in two ways, and the tighter holds: by the log's least probability, and
        by how much of the weights' mean of 1 is not accounted for, which may have earned anything.
        """
        scores, weights = terms.scores(), terms.weights
        mean = min(max(float(scores.mean()), self._worst), self._best)
        to_extremes = np.array([mean - self._worst, self._best - mean])
        # Within a cell of a continuous action, only the prediction tells two values apart.
        unchecked = abs(np.mean(weights * (terms.predicted - terms.predicted_for_logged)))

        def allowing(weight: float, share: float) -> Value:
            """For one more row of that weight, and for that share of decisions unseen."""
            reach, bias = to_extremes * weight / self.rows, to_extremes * share + unchecked
            value = Value.of(scores, self.groups, Sides(*reach), Sides(*bias))
            return replace(value, mean=mean, limits=(self._worst, self._best))

        by_probability = allowing(self._largest_weight, unsupported)
        usual_weight = weights.sum() / (effective_rows(weights) or 1.0) or 1.0
        by_mean_weight = allowing(usual_weight, max(1 - mean_weight.mean, unsupported))
        # The mean weight has a sampling error of its own, which is unrelated to the rewards'.
        margins = np.array(by_mean_weight.margins) - by_mean_weight.bias
        further = np.hypot(margins, to_extremes * min(mean_weight.margins.below, 1)) - margins
        by_mean_weight = replace(by_mean_weight, bias=Sides(*further + by_mean_weight.bias))
        return min(by_probability, by_mean_weight, key=lambda value: sum(value.margins))

    @cached_property
    def _largest_weight(self) -> float:
        """That any policy could get, on any row that was looked at."""
        return max(
            1 / float(fold.logging_policy.of_logged(rows).min())
            for fold in self.folds
            for rows in (fold.rows, fold.inputs.rows)
        )

    def _terms(self, actions: Sequence[Array]) -> _Terms:
        by_fold = [
            self._terms_on(fold, model, fold.rows, chosen)
            for fold, model, chosen in zip(self.folds, self._models, actions, strict=True)
        ]
        by_field = zip(*(vars(terms).values() for terms in by_fold), strict=True)
        return _Terms(*map(np.concatenate, by_field))

    def _terms_on(self, fold: Fold, model: RewardModel, rows: Array, actions: Array) -> _Terms:
        return _Terms(
            model(rows, actions).clip(self._worst, self._best),
            model(rows, self.log.action[rows]).clip(self._worst, self._best),
            self.log.reward[rows].astype(float),
            fold.logging_policy.weights(rows, actions),
            fold.logging_policy.never_takes(rows, actions),
        )

    def _best_constant(self, fold: Fold, model: RewardModel) -> Array:
        """The one action that earns most on the rows that the networks were fitted on."""
        rows, few = fold.inputs.rows, fold.inputs.rows[:_ROWS_TO_TRY_ON]
        actions = np.unique(self.log.action[rows], axis=0)
        most = 30 if self.log.spaces.action.values else _CONSTANTS_TRIED
        actions = actions[np.unique(np.linspace(0, len(actions) - 1, most).astype(int))]
        predicted = [model(few, self._on_rows(action, few)).mean() for action in actions]

        def checked(action: Array) -> float:
            terms = self._terms_on(fold, model, rows, self._on_rows(action, rows))
            return float(terms.scores(math.sqrt(len(rows))).mean())

        return max(actions[np.argsort(predicted)[-_CONSTANTS_CHECKED:]], key=checked)  # type: ignore[no-any-return]

    def _on_rows(self, action: Array, rows: Array) -> Array:
        """That action for each row. Where a mask forbids it, the first legal option stands in."""
        actions = np.tile(action, (len(rows), 1))
        for choice, block in enumerate(self.log.spaces.action.blocks):
            if self.log.mask is not None:
                legal = self.log.mask[rows, block]
                is_forbidden = ~legal[:, int(action[choice])]
                actions[is_forbidden, choice] = legal[is_forbidden].argmax(axis=1)
        return actions


def _as_logged(label: Label) -> Label:
    """A label or quantity without the digits that a float32 gains when it is widened."""
    return float(f"{label:.7g}") if isinstance(label, float) else label


def _weighted_mean(rewards: Array, weights: Array) -> float | None:
    """The self-normalised importance-sampling estimate, which needs no prediction."""
    return float(weights @ rewards / weights.sum()) if weights.any() else None

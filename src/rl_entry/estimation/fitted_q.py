"""Fitted Q evaluation (Le et al. 2019) of a policy's return over whole episodes, undiscounted.

No such fit comes with a bound on its bias. So there are several, of two kinds, and the interval
spans them all.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from rl_entry.estimation.estimator import Decide, Estimator, Fold
from rl_entry.estimation.outlook import Outlook, OutlookModel, Steps
from rl_entry.estimation.q_fits import Fit, linear_fit, neighbour_fits
from rl_entry.estimation.value import Assessment, Sides, Value, effective_rows, support_doubts
from rl_entry.logs.log import Log
from rl_entry.spaces.actions import Array

_SMOOTHNESSES, _NEIGHBOURS = (1.0, 0.5, 1.5), (12, 6)  # of each linear fit, and each of the others
_MOST_ROWS_FOR_NEIGHBOURS, _MOST_STEPS_FOR_NEIGHBOURS = 30_000, 3000
SHARED_BIAS = 0.2  # of a lead over the logging policy, which all fits may have in common
_FEWEST_EFFECTIVE_EPISODES = 30  # for importance sampling to be a check


@dataclass(frozen=True)
class _Prepared:
    """One fold, with what does not depend on the policy."""

    fold: Fold
    steps: Steps
    model: OutlookModel
    logged: Outlook


class FittedQ(Estimator):
    method = "fitted Q evaluation"

    def __init__(self, log: Log, folds: Sequence[Fold]) -> None:
        super().__init__(log, folds)
        self._horizon = horizon = int(log.lengths_of(np.arange(log.episodes)).max())
        self._prepared = []
        for fold in folds:
            model, steps = _outlook_model(fold.inputs, horizon), Steps.of(log, fold.rows, horizon)
            logged = model(fold.rows, log.action[fold.rows])
            self._prepared.append(_Prepared(fold, steps, model, logged))
        worst, best = float(log.reward.min()), float(log.reward.max())
        self._limits = min(worst, worst * horizon), max(best, best * horizon)

    def description(self) -> dict[str, Any]:
        return super().description() | {"horizon": self._horizon}

    def rank(self, decide: Decide) -> Value:
        """From one fit of each kind."""
        outlooks = self._outlooks([decide(fold.episodes) for fold in self.folds])
        return self._blend(self._linear(outlooks, 1), self._by_neighbours(outlooks, 1))[0]

    def assess(self, decide: Decide) -> Assessment:
        actions = [decide(fold.episodes) for fold in self.folds]
        outlooks, pairs = self._outlooks(actions), list(zip(self.folds, actions, strict=True))
        linear, by_neighbours = self._linear(outlooks), self._by_neighbours(outlooks)
        value, effective = self._blend(linear, by_neighbours)
        value = self._with_bias(value, [*linear, *by_neighbours])
        is_unsupported = [fold.logging_policy.never_takes(fold.rows, each) for fold, each in pairs]
        unsupported = float(np.concatenate(is_unsupported).mean())
        doubts = support_doubts(effective, unsupported, is_deterministic=self.is_deterministic())
        if len(linear) < 2:
            doubts.append(
                f"fitted Q evaluation does not settle over {self._horizon:,} steps, as happens "
                "when the model would lead where the log has not been"
            )
        figures: dict[str, Any] = {"unsupported_share": unsupported}
        if not self.has_fitted_probabilities:
            ratios = [fold.logging_policy.weights(fold.rows, each) for fold, each in pairs]
            check = self._importance_sampling(np.concatenate(ratios))
            figures["importance_sampling"] = check and check.mean
            if check and (value - check).outcome() != "unclear":
                doubts.append("fitted Q evaluation and importance sampling disagree")
        return Assessment(value, effective, doubts, figures)

    def _blend(self, *kinds: Sequence[Fit]) -> tuple[Value, float]:
        """The mean of the kinds of fit, and its effective rows. With none, the worst there is."""
        if not any(kinds):
            return Value(self._limits[0], np.zeros(self.groups[-1] + 1)), 0.0
        blend = _mean_of([_mean_of(fits) for fits in kinds if fits])
        mean = np.clip(blend.mean, *self._limits)
        influence = np.bincount(self.groups, blend.influence)
        return Value(float(mean), influence), effective_rows(blend.weights)

    def _with_bias(self, value: Value, fits: Sequence[Fit]) -> Value:
        """Allow for a bias, which is judged by three signs.

        Those are how far the single fits lie apart, how far neighbours miss the logging policy's
        known return, and how far the policy is from that return.
        """
        logged = self.logged().mean
        of_logger = self._by_neighbours([each.logged for each in self._prepared], 1)
        shared = SHARED_BIAS * abs(value.mean - logged)
        shared += sum(abs(fit.mean - logged) for fit in of_logger)
        means = np.clip([value.mean, *(fit.mean for fit in fits)], *self._limits)
        bias = Sides(value.mean - means.min() + shared, means.max() - value.mean + shared)
        return Value(value.mean, value.influence, bias=bias, limits=self._limits)

    def _outlooks(self, actions: Sequence[Array]) -> list[Outlook]:
        pairs = zip(self._prepared, actions, strict=True)
        return [prepared.model(prepared.fold.rows, chosen) for prepared, chosen in pairs]

    def _linear(self, outlooks: Sequence[Outlook], most: int | None = None) -> list[Fit]:
        """The linear fits that have settled on a return that is possible."""
        pairs, fits = list(zip(self._prepared, outlooks, strict=True)), []
        for smoothness in _SMOOTHNESSES[:most]:
            by_fold = [
                fit
                for each, chosen in pairs
                if (fit := linear_fit(each.steps, each.logged, chosen, self._horizon, smoothness))
            ]
            fits += [_joined(by_fold)] if len(by_fold) == len(pairs) else []
        worst, best = self._limits
        slack = (best - worst) / 10
        return [fit for fit in fits if worst - slack <= fit.mean <= best + slack]

    def _by_neighbours(self, outlooks: Sequence[Outlook], most: int | None = None) -> list[Fit]:
        """No fits where episodes are so long that they would take minutes."""
        rows = max(len(fold.rows) for fold in self.folds)
        if rows > _MOST_ROWS_FOR_NEIGHBOURS or self._horizon > _MOST_STEPS_FOR_NEIGHBOURS:
            return []
        if not all(each.steps.is_known.any() for each in self._prepared):
            return []
        by_fold = [
            neighbour_fits(each.steps, each.logged, chosen, self._horizon, _NEIGHBOURS[:most])
            for each, chosen in zip(self._prepared, outlooks, strict=True)
        ]
        return list(map(_joined, zip(*by_fold, strict=True)))

    def _importance_sampling(self, ratios: Array) -> Value | None:
        """The weighted per-decision estimate (Precup et al. 2000).

        It is None if too few episodes follow the policy to their end.
        """
        lengths = self.log.lengths_of(self.episodes)
        rewards = self.log.reward[self.log.rows_of(self.episodes)]
        firsts = lengths.cumsum() - lengths
        weights, influence, mean = np.ones(len(lengths)), np.zeros(len(lengths)), 0.0
        for step in range(lengths.max()):
            running, earned = lengths > step, np.zeros(len(lengths))
            weights[running] *= ratios[firsts[running] + step]
            earned[running] = rewards[firsts[running] + step]
            if effective_rows(weights) < _FEWEST_EFFECTIVE_EPISODES:
                return None
            weights /= weights.sum()
            mean += (at_step := float(weights @ earned))
            influence += weights * (earned - at_step)
        return Value(mean, np.bincount(self.groups, influence))


# The selection and the reporting rows share the network that is fitted on the training rows.
_outlook_model = lru_cache(maxsize=1)(OutlookModel)


def _mean_of(fits: Sequence[Fit]) -> Fit:
    return Fit(*(np.mean(parts, axis=0) for parts in zip(*map(astuple, fits), strict=True)))


def _joined(by_fold: Sequence[Fit]) -> Fit:
    """One fit from those of the folds, each of which counts by its episodes."""
    episodes = sum(len(fit.influence) for fit in by_fold)
    shares = [(len(fit.influence) / episodes, fit) for fit in by_fold]
    return Fit(
        sum(share * fit.mean for share, fit in shares),
        np.concatenate([share * fit.influence for share, fit in shares]),
        np.concatenate([share * fit.weights for share, fit in shares]),
    )

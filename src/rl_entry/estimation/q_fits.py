"""Two ways to fit a policy's Q, backwards from the horizon, on the rows of whole episodes.

Both take the outlooks of the `logged` actions and of those that the policy has `chosen`. They err
differently: a linear fit reaches beyond the log and may diverge, and neighbours cannot diverge
but blur.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rl_entry.estimation.outlook import Outlook, Steps
from rl_entry.spaces.actions import Array

_RANDOM_FEATURES, _RIDGE = 96, 1e-4
_LARGEST_MEAN = 2.0  # a fit diverges if it expects more of a feature that never exceeds 1
_REWARD_WEIGHT = 0.3  # in the distance between two outlooks


@dataclass(frozen=True)
class Fit:
    """One answer to what the policy earns in an episode."""

    mean: float
    influence: Array  # by episode: its part of the sampling error
    weights: Array  # by row: how much its reward counts in the mean


def linear_fit(
    steps: Steps, logged: Outlook, chosen: Outlook, horizon: int, smoothness: float
) -> Fit | None:
    """Q is linear in random features, so it has a closed form, as its error has (Hao et al. 2021).

    It is None if the fit diverges.
    """
    spread = logged.reward.std() or 1.0
    features, of_policy = (_features(each, spread, smoothness) for each in (logged, chosen))
    known, following = features * steps.is_known[:, None], steps.following(of_policy)
    inverse, inverse_of_known = _inverse_gram(features), _inverse_gram(known)
    # With k steps left, Q is features @ w[k], where w[k] = of_reward + transition @ w[k - 1].
    of_reward = inverse @ (features.T @ steps.rewards)
    transition = inverse_of_known @ (known.T @ following)
    by_steps_left = [np.zeros_like(of_reward)]
    expected = [of_policy[steps.is_first].mean(axis=0)]  # the policy's mean features at each step
    for _ in range(horizon):
        by_steps_left.append(of_reward + transition @ by_steps_left[-1])
        expected.append(expected[-1] @ transition)
        if max(abs(expected[-1][0]), *np.abs(expected[-1][-_RANDOM_FEATURES:])) > _LARGEST_MEAN:
            return None
    # How each row's errors move the result, to first order.
    visits = np.array(expected[:-1])
    weights = features @ (inverse @ visits.sum(axis=0))
    through_values = inverse_of_known @ (visits.T @ np.array(by_steps_left[-2::-1]))
    by_row = weights * (steps.rewards - features @ of_reward)
    by_row += ((known @ through_values) * (following - known @ transition)).sum(axis=1)
    return _fit(steps, of_policy[steps.is_first] @ by_steps_left[-1], by_row, weights)


def neighbour_fits(
    steps: Steps, logged: Outlook, chosen: Outlook, horizon: int, counts: Sequence[int]
) -> list[Fit]:
    """Q is the mean over the logged steps with the nearest outlook (Ormoneit and Sen 2002).

    There is a fit for each of these numbers of neighbours.
    """
    candidates, spread = np.flatnonzero(steps.is_known), logged.reward.std() or 1.0
    points, queries = _points(logged, spread)[candidates], _points(chosen, spread)
    norms, most = points.square().sum(1), min(max(counts), len(candidates))
    nearest = [
        torch.addmm(norms, part, points.T, alpha=-2).topk(most, largest=False).indices
        for part in queries.split(256)
    ]
    neighbours = candidates[torch.cat(nearest).numpy()].T.copy()
    surprises = steps.rewards - logged.reward
    return [
        _neighbour_fit(steps, chosen.reward, surprises, neighbours[:count], horizon)
        for count in counts
    ]


def _neighbour_fit(
    steps: Steps, predicted: Array, surprises: Array, neighbours: Array, horizon: int
) -> Fit:
    """`neighbours` is [count, rows]. A step earns its prediction, plus their mean surprise."""
    count, rows = neighbours.shape
    rewards = predicted + surprises[neighbours].mean(axis=0)
    values, typical_values = np.zeros(rows), np.zeros(rows)
    occupancy, visits = steps.is_first / steps.is_first.sum(), np.zeros(rows)

    def passed_to_neighbours(mass: Array) -> Array:
        return np.bincount(neighbours.ravel(), np.tile(mass / count, count), rows)

    for _ in range(horizon):
        typical_values += values / horizon
        values = rewards + steps.following(values).take(neighbours).mean(axis=0)
        visits += occupancy
        occupancy = np.roll(passed_to_neighbours(occupancy) * steps.goes_on, 1)
    outcomes = (surprises + steps.following(typical_values))[neighbours]
    errors = (outcomes - outcomes.mean(axis=0)) * visits / count
    by_row = np.bincount(neighbours.ravel(), errors.ravel(), rows)
    return _fit(steps, values[steps.is_first], by_row, passed_to_neighbours(visits))


def _fit(steps: Steps, at_starts: Array, errors_by_row: Array, weights: Array) -> Fit:
    influence = steps.by_episode(errors_by_row) + at_starts / len(at_starts)
    return Fit(float(at_starts.mean()), influence - influence.mean(), weights)


def _points(outlook: Outlook, reward_spread: float) -> torch.Tensor:
    reward = outlook.reward * _REWARD_WEIGHT / reward_spread
    points = np.column_stack([reward, outlook.goes_on, outlook.observation])
    return torch.from_numpy(points).float()


def _features(outlook: Outlook, reward_spread: float, smoothness: float) -> Array:
    """A constant, the reward, and random Fourier features of where the step leads."""
    later, goes_on = outlook.observation, outlook.goes_on[:, None]
    random, width = np.random.default_rng(int(100 * smoothness)), later.shape[1]
    frequencies = random.standard_normal((width, _RANDOM_FEATURES)) / (smoothness * width**0.5)
    angles = later @ frequencies + random.uniform(0, 2 * math.pi, _RANDOM_FEATURES)
    waves = np.cos(angles, dtype=np.float32)
    plain = [np.ones(len(later)), outlook.reward / reward_spread, goes_on]
    return np.column_stack([*plain, goes_on * later, goes_on * waves])


def _inverse_gram(features: Array) -> Array:
    """For ridge regression that leaves the first three features all but free."""
    ridge = np.full(features.shape[1], _RIDGE * len(features))
    ridge[:3] *= 1e-4
    return np.linalg.inv(features.T @ features + np.diag(ridge))

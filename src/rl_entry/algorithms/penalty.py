"""Learn under constraints: rewards get each step's slack, weighed by a Lagrange multiplier.

No setting depends on a unit. Rewards and slack are each measured in the spread of their discounted
returns, and a multiplier answers to its figure's distance from the bound in standard deviations.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean, pvariance

import numpy as np

from rl_entry.config.constraints import Constraint
from rl_entry.core.errors import JobFailure
from rl_entry.data.batch import Batch
from rl_entry.data.moments import Moments, RewardScaler
from rl_entry.envs.episode import SLACK_COLUMN, Episode
from rl_entry.policy.weights import Arrays, prefixed, under
from rl_entry.spaces.actions import Array

# A multiplier moves on a logarithmic scale between these two. At the lower end it counts as 0.
SMALLEST_MULTIPLIER, LARGEST_MULTIPLIER = 0.01, 100.0
FIRST_MULTIPLIER = 0.2
# For an error of one standard deviation, the logarithm moves this far over the whole training,
INTEGRAL_GAIN = 40.0
# and lies this much further out while the error lasts. That damps its swings.
PROPORTIONAL_GAIN = 1.0
# A damped multiplier halves both gains whenever its error swings from one side to the other, this
# far out. While the error stays that far out, they double again within this share of training.
FAR_ERROR, RECOVERY_SHARE, LEAST_GAIN = 0.7, 0.2, 1 / 8
AIM_IN_ROOMS = 1.8  # training aims beyond the room that a policy needs to be selected
MEAN_EPISODES, VARIANCE_EPISODES = 10, 50  # the lengths of the moving averages
MOST_EPISODES_WITHOUT_FIGURE = 100
_LOWEST, _HIGHEST = math.log(SMALLEST_MULTIPLIER), math.log(LARGEST_MULTIPLIER)


@dataclass
class Multiplier:
    """A PI controller of one constraint's weight, after Stooke et al. (2020)."""

    integral: float = math.log(FIRST_MULTIPLIER)
    error: float = 0.0  # from -1 to 1; above 0 while the figure falls short of what is aimed at
    progress: float = 0.0  # of training, at its latest update
    mean: float = 0.0  # of the figure, over recent episodes
    variance: float = 0.0
    episodes: float = 0.0  # that have shown the figure
    gain: float = 1.0  # the share of the full gains that damping has left
    far_side: float = 0.0  # the sign of the error when it was last far out

    @property
    def value(self) -> float:
        logarithm = self.integral + self.gain * PROPORTIONAL_GAIN * self.error
        if logarithm >= _HIGHEST:
            return LARGEST_MULTIPLIER
        return math.exp(logarithm) - SMALLEST_MULTIPLIER if logarithm > _LOWEST else 0.0

    def update(
        self,
        constraint: Constraint,
        figures: Sequence[float],
        progress: float,
        *,
        is_learning: bool = True,
        is_damped: bool = False,
    ) -> None:
        """Take in the figures of the episodes that have just ended.

        Until the policy `is_learning` it cannot respond, so the error does not add up.
        """
        count, mean = len(figures), fmean(figures)
        self.episodes += count
        # A single episode has no spread of its own, so it is measured against those before it.
        centre = self.mean if count == 1 < self.episodes else mean
        variance = pvariance(figures) if count > 1 else (mean - centre) ** 2
        self.variance += self._share(count, VARIANCE_EPISODES) * (variance - self.variance)
        self.mean += self._share(count, MEAN_EPISODES) * (mean - self.mean)
        std = math.sqrt(self.variance)
        lack = AIM_IN_ROOMS * constraint.room(std) - constraint.slack(self.mean)
        self.error = lack / max(std, abs(lack)) if lack else 0.0
        # Progress goes back when a restart raises the budget, or another job takes the model.
        passed, self.progress = max(progress - self.progress, 0.0), progress
        if not is_learning:
            return
        if is_damped:
            self._damp(passed)
        step = self.gain * min(INTEGRAL_GAIN * passed, 1.0) * self.error
        self.integral = min(max(self.integral + step, _LOWEST), _HIGHEST)

    def _damp(self, passed: float) -> None:
        """Lower the gains if the figure has overshot, and raise them while it stays far off."""
        if abs(self.error) < FAR_ERROR:
            return
        has_swung = self.error * self.far_side < 0
        self.gain *= 0.5 if has_swung else 2 ** (passed / RECOVERY_SHARE)
        self.gain = min(max(self.gain, LEAST_GAIN), 1.0)
        self.far_side = math.copysign(1.0, self.error)

    def _share(self, count: int, length: int) -> float:
        """The weight of that many new episodes in a moving average."""
        return max(1 - (1 - 1 / length) ** count, count / self.episodes)


class Penalty:
    """What a job's constraints add to one policy's rewards, for learning only.

    Every policy's multipliers hear of the same episodes, and so are the same.

    `is_damped` is for learning from replay. There a change of the multiplier reaches the policy
    late, by way of the critic, and then in full, so at the full gains the two chase each other
    between extremes.
    """

    def __init__(
        self,
        constraints: Sequence[Constraint],
        rewards: RewardScaler,
        gamma: float,
        *,
        is_damped: bool = False,
    ) -> None:
        self._constraints, self._rewards, self._is_damped = constraints, rewards, is_damped
        self._multipliers = [Multiplier() for _ in constraints]
        self._reward_spread = RewardScaler(1.0, rewards.clip, gamma)
        self._slack_spreads = [RewardScaler(1.0, None, gamma) for _ in constraints]
        self._episodes = 0  # since the job last started

    @property
    def multipliers(self) -> dict[str, float]:
        """Their present values, by the constraint's name."""
        pairs = zip(self._constraints, self._multipliers, strict=True)
        return {constraint.name: multiplier.value for constraint, multiplier in pairs}

    def adapt(
        self, episodes: Sequence[Episode], progress: float, *, is_learning: bool = True
    ) -> None:
        """Move the multipliers by the episodes that have just ended. `progress` rises to 1."""
        self._episodes += len(episodes)
        for constraint, multiplier in zip(self._constraints, self._multipliers, strict=True):
            key = constraint.key
            if figures := [episode.info[key] for episode in episodes if key in episode.info]:
                multiplier.update(
                    constraint,
                    figures,
                    progress,
                    is_learning=is_learning,
                    is_damped=self._is_damped,
                )
            elif not multiplier.episodes and self._episodes >= MOST_EPISODES_WITHOUT_FIGURE:
                raise JobFailure(
                    f"rl.constraints.{constraint.name} cannot act: in {self._episodes} episodes, "
                    f"no step gave info[{key!r}]"
                )

    def observe(self, batch: Batch) -> None:
        """Add a rollout to the spreads of the rewards and of the slack."""
        self._reward_spread.observe(batch)
        for index, spread in enumerate(self._slack_spreads):
            spread.observe(Batch(batch, reward=batch[SLACK_COLUMN][..., index]))

    def applied(self, rewards: Array, slack: Array) -> Array:
        """Add `slack`, [..., constraints], to scaled rewards, at the present multipliers.

        The sum keeps the rewards' spread, so that a critic's targets keep their size.
        """
        values = np.array([multiplier.value for multiplier in self._multipliers])
        reward_spread = self._reward_spread.divisor * self._rewards.factor
        weights = values * reward_spread / [spread.divisor for spread in self._slack_spreads]
        total: Array = (rewards + slack @ weights) / math.hypot(1.0, *values)
        return total.astype(np.float32)

    def arrays(self) -> Arrays:
        """All that a checkpoint needs."""
        arrays = prefixed("rewards/", self._reward_spread.moments.arrays())
        for index, constraint in enumerate(self._constraints):
            multiplier = {"multiplier": np.array(astuple(self._multipliers[index]))}
            moments = self._slack_spreads[index].moments.arrays()
            arrays |= prefixed(f"{constraint.name}/", moments | multiplier)
        return arrays

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Take what `arrays()` gave. A constraint that a starting model lacks begins afresh."""
        for index, constraint in enumerate(self._constraints):
            if stored := under(f"{constraint.name}/", arrays):
                self._reward_spread.moments = Moments.from_arrays(under("rewards/", arrays))
                self._slack_spreads[index].moments = Moments.from_arrays(stored)
                self._multipliers[index] = Multiplier(*stored["multiplier"].tolist())

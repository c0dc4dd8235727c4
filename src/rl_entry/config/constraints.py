"""`constraints.<key>.at_least` and `.at_most`: bounds on the means of the user's own figures."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from rl_entry.config.value_types import MetricName, Number, reason_of
from rl_entry.core.errors import BadInput, did_you_mean

if TYPE_CHECKING:
    from rl_entry.config.plan import Plan
    from rl_entry.config.schema import Settings

SECTION = "constraints"
AT_LEAST, AT_MOST = SIDES = ("at_least", "at_most")

# A 95% interval over n episodes reaches about 2 / sqrt(n) standard deviations from their mean.
# The rest allows for the luck of the episodes that select a policy.
_ROOM_IN_STANDARD_ERRORS = 3.0
# Room for fewer episodes would cost too much return, and races of more too much time.
FEWEST_JUDGING_EPISODES, MOST_JUDGING_EPISODES = 50, 200


@dataclass(frozen=True)
class Constraint:
    """One bound on the mean, over episodes, of one of `env.info_metrics`."""

    key: str
    side: str  # one of SIDES
    limit: float
    episodes: int = MOST_JUDGING_EPISODES  # that are to show that it is met
    most_room: float = math.inf  # where the key has a bound on its other side too

    def __str__(self) -> str:
        return f"{self.key} {self.side.replace('_', ' ')} {self.limit:.12g}"

    @property
    def name(self) -> str:
        """Its path below `constraints`."""
        return f"{self.key}.{self.side}"

    @property
    def sign(self) -> int:
        """1 if a higher figure is safer, and -1 if a lower one is."""
        return 1 if self.side == AT_LEAST else -1

    def slack(self, figure: float) -> float:
        """How far a figure lies inside the bound. It is negative outside, and 0 within rounding."""
        is_at_limit = math.isclose(figure, self.limit, rel_tol=1e-12)
        return 0.0 if is_at_limit else self.sign * (figure - self.limit)

    def room(self, std: float) -> float:
        """The slack that a mean needs, for the final score's interval to lie inside the bound.

        `std` is the figure's standard deviation over episodes.
        """
        return min(_ROOM_IN_STANDARD_ERRORS * std / math.sqrt(self.episodes), self.most_room)


def constraints_of(settings: "Settings") -> tuple[Constraint, ...]:
    """A job's constraints, in the order of their names."""
    episodes = max(settings.evaluation.final_episodes, FEWEST_JUDGING_EPISODES)
    episodes, constraints = min(episodes, MOST_JUDGING_EPISODES), []
    for key, limits in limits_by_key(settings.constraints).items():
        width = limits.get(AT_MOST, math.inf) - limits.get(AT_LEAST, -math.inf)
        constraints += [
            Constraint(key, side, limit, episodes, most_room=width / 5)
            for side, limit in limits.items()
        ]
    return tuple(constraints)


def limits_by_key(section: Mapping[str, float | None]) -> dict[str, dict[str, float]]:
    """`{"fill.at_least": 0.9}` as `{"fill": {"at_least": 0.9}}`, without those that are None."""
    limits: dict[str, dict[str, float]] = {}
    for name, limit in sorted(section.items()):
        if limit is not None:
            key, _, side = name.rpartition(".")
            limits.setdefault(key, {})[side] = limit
    return limits


def checked_limit(path: str, value: Any) -> float | None:
    """The value of a setting under `constraints`. None lifts a preset's or a model's bound."""
    key, _, side = path.removeprefix(f"{SECTION}.").rpartition(".")
    if not key or side not in SIDES:
        hint = did_you_mean(side, SIDES) if key else ""
        raise BadInput(f"a constraint is rl.{SECTION}.KEY.at_least or .at_most.{hint}".rstrip("."))
    try:
        return TypeAdapter(tuple[MetricName, Number | None]).validate_python((key, value))[1]
    except ValidationError as error:
        raise BadInput(reason_of(error.errors()[0])) from None


def constraint_problems(plan: "Plan") -> Iterator[str]:
    """Bounds on figures that the job does not follow, and pairs of bounds that leave no room."""
    followed = plan.settings.env.info_metrics
    for key, limits in limits_by_key(plan.settings.constraints).items():
        described = " and ".join(plan.described(f"{SECTION}.{key}.{side}") for side in limits)
        if key not in followed:
            yield (
                f"{described}: {key} is not one of rl.env.info_metrics."
                f"{did_you_mean(key, followed)} To bound info[{key!r}], say what an episode's "
                f"figure is: rl.env.info_metrics.{key}=last, sum, mean, min or max"
            )
        if limits.get(AT_LEAST, -math.inf) > limits.get(AT_MOST, math.inf):
            yield f"{described} cannot both be met"

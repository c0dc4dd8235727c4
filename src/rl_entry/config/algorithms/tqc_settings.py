"""TQC's settings."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from rl_entry.config.algorithms.sac_settings import SACSpec, SoftSection
from rl_entry.config.algorithms.spec import Conflict
from rl_entry.config.facts import section, setting
from rl_entry.config.schema import Settings
from rl_entry.config.value_types import Count, Whole

if TYPE_CHECKING:
    from rl_entry.config.plan import Plan


class TQCSection(SoftSection):
    n_critics: Annotated[Count, Field(le=20)] = setting(2, "Critics", shapes_network=True)
    n_quantiles: Annotated[Count, Field(le=200)] = setting(
        25, "Quantiles of the return that each critic estimates", shapes_network=True
    )
    top_quantiles_to_drop_per_net: Whole = setting(
        2, "The highest quantiles left out of the target, for each critic; more is less optimistic"
    )


class TQCSettings(Settings):
    algorithm: TQCSection = section(TQCSection)


class TQCSpec(SACSpec):
    settings = TQCSettings

    def conflicts(self, plan: "Plan") -> Iterator[Conflict]:
        yield from super().conflicts(plan)
        dropped, quantiles = "algorithm.top_quantiles_to_drop_per_net", "algorithm.n_quantiles"
        if plan.values[dropped] >= plan.values[quantiles]:
            problem = f"{plan.described(dropped)} leaves none of {plan.described(quantiles)}"
            yield (dropped, quantiles), problem

"""Truncated quantile critics (Kuznetsov et al. 2020), on RLlib's module and loss."""

from typing import Any

from ray.rllib.algorithms.tqc import TQCConfig
from ray.rllib.algorithms.tqc.tqc_catalog import TQCCatalog

from rl_entry.algorithms.sac import SoftActorCritic


class TQC(SoftActorCritic):
    """Its critics estimate quantiles of the return, and the targets leave out the highest."""

    rllib_config, rllib_catalog = TQCConfig, TQCCatalog

    def model_config(self) -> dict[str, Any]:
        names = {"n_critics", "n_quantiles", "top_quantiles_to_drop_per_net"}
        return dict(self.settings.algorithm.model_dump(include=names))

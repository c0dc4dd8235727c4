"""The profit on `Warehouse` under a bound on its fill rate, beside the best base-stock rule's.

    python benchmarks/fill_rates.py [JOB ...]

All of them take about five minutes.
"""

import sys

from common import heading, row, train

SEEDS = range(3)
WAREHOUSE = ["rl.env.id=workloads:Warehouse", "rl.env.info_metrics.fill_rate=last"]


def bounded(algorithm: str, percent: int) -> list[str]:
    return [
        f"rl.algorithm.name={algorithm}",
        f"rl.constraints.fill_rate.at_least={percent / 100}",
        f"rl.evaluation.baselines.rule=workloads:base_stock_{percent}",
    ]


JOBS = {
    "ppo-98": bounded("PPO", 98),
    "ppo-99": bounded("PPO", 99),
    "sac-98": bounded("SAC", 98),
}

if __name__ == "__main__":
    heading("Job", "Seed", "Fill rate", "Finding", "Profit", "Share of the rule's")
    for name in sys.argv[1:] or JOBS:
        for seed in SEEDS:
            summary = train(*WAREHOUSE, *JOBS[name], f"seed={seed}").summary
            model, rule = summary["evaluation"], summary["baselines"]["rule"]
            finding = summary["constraints"]["fill_rate"]["finding"]
            share = model["return_mean"] / rule["return_mean"]
            fill_rate = f"{model['info']['fill_rate']:.2%}"
            row(name, seed, fill_rate, finding, round(model["return_mean"]), f"{share:.1%}")

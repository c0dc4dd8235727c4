"""What a job that starts from a rule scores on the stock problem, as a share of that rule.

python benchmarks/from_a_rule.py [JOB ...]
"""

import sys

from common import heading, row, train

SEEDS, STEPS = range(3), 20_480
JOBS = {  # the algorithm, the environment and the rule
    "ppo": ("PPO", "Warehouse", "base_stock"),
    "ppo-poor": ("PPO", "Warehouse", "low_stock"),
    "sac": ("SAC", "Warehouse", "base_stock"),
    "sac-poor": ("SAC", "Warehouse", "low_stock"),
    "tqc": ("TQC", "Warehouse", "base_stock"),
    "dqn": ("DQN", "PalletWarehouse", "base_stock_in_pallets"),
}


def share_of_rule(algorithm: str, environment: str, rule: str, seed: int) -> str:
    summary = train(
        f"rl.algorithm.name={algorithm}",
        f"rl.env.id=workloads:{environment}",
        f"rl.imitation.rule=workloads:{rule}",
        f"rl.stop.env_steps={STEPS}",
        f"seed={seed}",
    ).summary
    share = summary["evaluation"]["return_mean"] / summary["baselines"]["rule"]["return_mean"]
    return f"{share:.1%}"


if __name__ == "__main__":
    heading("Algorithm", "Environment", "Rule", "Seeds 0, 1 and 2")
    for name in sys.argv[1:] or JOBS:
        row(*JOBS[name], ", ".join(share_of_rule(*JOBS[name], seed) for seed in SEEDS))

"""Critics that see more, and an LSTM that sees its last action and reward, each beside one without.

python benchmarks/critics.py [JOB ...]
"""

from example_jobs import tabulate

SPREAD, BAKERY = ["critics", "preset=spread"], ["critics", "preset=bakery"]
LEVERS = ["feedback", "preset=levers"]
JOBS = {  # the example's folder, and the hyperparameters
    "spread": SPREAD,
    "spread-central": [*SPREAD, "rl.agents.central_critic=true"],
    "bakery": BAKERY,
    "bakery-blind": [*BAKERY, "rl.model.critic_only=[]", "rl.env.config.shows_future=false"],
    "levers": LEVERS,
    "levers-blind": [
        *LEVERS,
        "rl.model.lstm_use_prev_action=false",
        "rl.model.lstm_use_prev_reward=false",
    ],
}

if __name__ == "__main__":
    tabulate(JOBS)

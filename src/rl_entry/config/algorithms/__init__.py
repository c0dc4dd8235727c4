"""The registry of algorithms. What trains each one is in `rl_entry.algorithms`, under its name."""

from rl_entry.config.algorithms.dqn_settings import DQNSpec
from rl_entry.config.algorithms.log_settings import BanditSpec, BCSpec, CQLSpec, IQLSpec
from rl_entry.config.algorithms.ppo_settings import PPOSpec
from rl_entry.config.algorithms.sac_settings import SACSpec
from rl_entry.config.algorithms.spec import AlgorithmSpec
from rl_entry.config.algorithms.tqc_settings import TQCSpec

ALGORITHMS: dict[str, AlgorithmSpec] = {
    "PPO": PPOSpec(),
    "DQN": DQNSpec(),
    "SAC": SACSpec(),
    "TQC": TQCSpec(),
    "BC": BCSpec(),
    "Bandit": BanditSpec(),
    "CQL": CQLSpec(),
    "IQL": IQLSpec(),
}
# Those that learn on a simulator.
ONLINE = {name: spec for name, spec in ALGORITHMS.items() if not spec.learns_from_log}
DEFAULT_ALGORITHM = "PPO"

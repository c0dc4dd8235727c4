"""The defaults of Coach 1.0, written as our settings. They apply where a Coach preset is silent."""

from typing import Any

_SHARED = {
    "env.normalize_observations": False,
    "algorithm.gamma": 0.99,
    "algorithm.lr": 0.00025,
    "algorithm.lr_decay": "none",
    "algorithm.grad_clip": None,
}
_PPO = _SHARED | {
    "algorithm.minibatch_size": 64,
    "algorithm.num_epochs": 10,
    "algorithm.lambda_": 0.95,
    "algorithm.clip_param": 0.2,
    "algorithm.entropy_coeff": 0.01,
    "model.fcnet_activation": "tanh",
    "model.log_std_init": 0.0,
    "schedule.train_every_env_steps": 2048,
}
_DQN = _SHARED | {
    "algorithm.num_envs_per_env_runner": 1,
    "algorithm.minibatch_size": 32,
    "algorithm.updates_per_rollout": 1,
    "algorithm.n_step": 1,
    "algorithm.double_q": False,
    "algorithm.dueling": False,
    "algorithm.epsilon_final": 0.1,
    "algorithm.replay_buffer_config.capacity": 1_000_000,
    "model.fcnet_activation": "relu",
    "schedule.train_every_env_steps": 4,
    "schedule.target_sync_env_steps": 10_000,
}
_DDQN = _DQN | {
    "algorithm.double_q": True,
    "algorithm.epsilon_final": 0.01,
    "schedule.target_sync_env_steps": 30_000,
}
AGENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "ClippedPPOAgentParameters": ("PPO", _PPO),
    "DQNAgentParameters": ("DQN", _DQN),
    "DDQNAgentParameters": ("DQN", _DDQN),
}
SCHEDULES: dict[str, dict[str, Any]] = {
    "SimpleSchedule": {
        "stop.env_steps": 10**10,
        "schedule.evaluate_every_episodes": 50,
        "evaluation.episodes": 5,
    },
    "SimpleScheduleWithoutEvaluation": {"stop.env_steps": 10**10, "evaluation.episodes": 0},
}
EPSILON_STEPS = 1_000_000

# The layer widths of Coach's named schemes, for the embedder and for the middleware.
EMBEDDERS = {"Empty": [], "Shallow": [128], "Medium": [256], "Deep": [128, 128, 128]}
MIDDLEWARES = {"Empty": [], "Shallow": [64], "Medium": [512], "Deep": [128, 128, 128]}

# Classes that stand for what is used here anyway, so that only their attributes matter.
HOLDERS = (
    *("GymVectorEnvironment", "GymEnvironmentParameters", "EGreedyParameters"),
    *("InputEmbedderParameters", "FCMiddlewareParameters", "ExperienceReplayParameters"),
    *("InputFilter", "NoInputFilter", "NoOutputFilter"),
)

# Limits of our own, which Coach did not have.
MOST_COPIES = 16  # of the environment, among which a rollout's episodes are shared
SMALLEST_CLIP = 1e-6  # a schedule may end at 0, which the setting cannot hold

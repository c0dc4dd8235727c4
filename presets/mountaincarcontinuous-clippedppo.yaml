# MountainCarContinuous with clipped PPO. The default job.
#   rl-entry train
extends: ppo
env:
  id: MountainCarContinuous-v0
  # Noise that changes every step cancels out, never reaches the goal, and teaches PPO to
  # stand still. Held for 8 steps, it rocks the car out of the valley.
  action_repeat: 8
  reward_scale: 0.1
  # Position (-1.2 to 0.6) and velocity (within 0.07), each brought to about -1 to 1.
  observation_offset: [-0.3, 0]
  observation_scale: [1.1, 14.3]
  normalize_observations: false
algorithm:
  num_envs_per_env_runner: 32
  gamma: 1.0  # the score counts fuel, not time
  lambda_: 0.95
  lr: 3e-3
  minibatch_size: 512
  num_epochs: 8
model:
  fcnet_hiddens: [32, 32]
  # Noise costs fuel, so learning it would shrink it before the goal is found.
  log_std_init: -0.5
  log_std_final: -3
schedule:
  train_every_env_steps: 4096
  evaluate_every_env_steps: 81920
evaluation:
  action_repeat: 1  # the export is asked at every step of the unmodified environment
stop:
  env_steps: 409600
search:  # what rl.search.trials=12 searches
  space:
    algorithm.lr: {low: 5e-4, high: 1e-2, log: true}
    algorithm.lambda_: {low: 0.9, high: 1.0}
    algorithm.num_epochs: {low: 4, high: 12}
    model.log_std_init: {low: -1.0, high: 0.0}

# Soft actor-critic for any environment with bounded Box actions.
#   rl-entry train rl.algorithm.name=SAC rl.env.id=Pendulum-v1
env:
  normalize_observations: true
  normalize_rewards: true
algorithm:
  name: SAC
  num_envs_per_env_runner: 4
  lr: 1e-3
  minibatch_size: 128
  updates_per_rollout: 4
  n_step: auto
  keep_update_rate: true
  tau: 0.03
  initial_alpha: 0.05
  joint_critic: true
  replay_buffer_config: {capacity: 500000}
model:
  fcnet_hiddens: [128, 128]
  fcnet_activation: relu
schedule:
  train_every_env_steps: 8
  target_sync_env_steps: 8  # the targets move by tau after every rollout
  evaluate_every_env_steps: 2000
stop:
  env_steps: 20000
links:  # a rollout is only a few steps long, so the period that follows it is scaled
  schedule.evaluate_every_env_steps: {from: schedule.train_every_env_steps, times: 250}
search:  # what rl.search.trials=12 searches
  space:
    algorithm.lr: {low: 2e-4, high: 3e-3, log: true}
    algorithm.gamma: {choices: [0.95, 0.98, 0.99, 0.995]}
    algorithm.n_step: {choices: [1, 3, 5]}
    algorithm.initial_alpha: {low: 0.005, high: 0.5, log: true}

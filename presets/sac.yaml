# Soft actor-critic for any environment with bounded Box actions.
#   rl-entry train rl.algorithm.name=SAC rl.env.id=Pendulum-v1
algorithm:
  name: SAC
  num_envs_per_env_runner: 2
  lr: 1e-3
  minibatch_size: 128
  updates_per_rollout: 4
  tau: 0.04
model:
  fcnet_hiddens: [64, 64]
  fcnet_activation: relu
schedule:
  train_every_env_steps: 8
  target_sync_env_steps: 8  # the targets move by tau after every rollout
  evaluate_every_env_steps: 2000
stop:
  env_steps: 20000
links:  # a rollout is only a few steps long, so the period that follows it is scaled
  schedule.evaluate_every_env_steps: {from: schedule.train_every_env_steps, times: 250}

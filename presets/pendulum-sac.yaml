# Pendulum with SAC.
#   rl-entry train preset=pendulum-sac
extends: sac
env:
  id: Pendulum-v1
  observation_scale: [1, 1, 0.25]  # the angular velocity reaches 8
  normalize_observations: false
  reward_scale: 0.2  # a step costs up to 16, and smaller values are learned sooner
algorithm:
  lr: 0.003
  lr_decay: none
  gamma: 0.99
  updates_per_rollout: 4  # this small task needs no more, and so takes seconds
  keep_update_rate: true
  n_step: 3
  tau: 0.03
  critic_layer_norm: false
model:
  fcnet_hiddens: [64, 64]
evaluation:
  episodes: 20  # the start decides much of a score, so fewer cannot tell the best policy
stop:
  env_steps: 12000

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
  gamma: 0.99
  n_step: 3
model:
  fcnet_hiddens: [64, 64]
evaluation:
  episodes: 20  # the start decides much of a score, so fewer cannot tell the best policy
stop:
  env_steps: 12000

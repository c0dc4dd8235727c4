# Pendulum with SAC.
#   rl-entry train preset=pendulum-sac
extends: sac
env:
  id: Pendulum-v1
  observation_scale: [1, 1, 0.25]  # the angular velocity reaches 8
algorithm:
  gamma: 0.98
  initial_alpha: 0.2
stop:
  env_steps: 10000

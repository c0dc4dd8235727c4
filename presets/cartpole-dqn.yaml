# CartPole with DQN.
#   rl-entry train preset=cartpole-dqn
extends: dqn
env:
  id: CartPole-v1
  observation_scale: [1, 1, 10, 1]  # the pole's angle stays within 0.2
  normalize_observations: false
  reward_scale: 0.1
algorithm:
  num_envs_per_env_runner: 8
  n_step: 5
# DQN's policy swings from one iteration to the next, so the best of many is exported.
schedule:
  evaluate_every_env_steps: 2000
evaluation:
  episodes: 20
stop:
  env_steps: 50000

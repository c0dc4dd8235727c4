# CartPole with clipped PPO.
#   rl-entry train preset=cartpole-clippedppo
extends: ppo
env:
  id: CartPole-v1
algorithm:
  minibatch_size: 128
schedule:
  train_every_env_steps: 1024
  evaluate_every_env_steps: 10240
stop:
  env_steps: 61440

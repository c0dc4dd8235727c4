# CartPole with DQN.
#   rl-entry train preset=cartpole-dqn
extends: dqn
env:
  id: CartPole-v1
stop:
  env_steps: 50000

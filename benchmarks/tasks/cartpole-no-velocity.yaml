# CartPole, where the policy sees the position and the angle only.
#   rl-entry train preset=benchmarks/tasks/cartpole-no-velocity.yaml
extends: ppo-lstm
env:
  id: CartPole-v1
  observation_scale: [1, 0, 1, 0]  # both velocities are always 0
algorithm:
  gamma: 0.98
schedule:
  evaluate_every_env_steps: 10240
stop:
  env_steps: 99328

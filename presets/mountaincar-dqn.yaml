# MountainCar, the discrete one, with DQN.
#   rl-entry train preset=mountaincar-dqn
extends: dqn
env:
  id: MountainCar-v0
  # Random pushes that change every step cancel out. Held for 4 steps, some reach the goal.
  action_repeat: 4
  reward_scale: 0.025
  # Position (-1.2 to 0.6) and velocity (within 0.07), each brought to about -2 to 2.
  observation_offset: [-0.3, 0]
  observation_scale: [2.2, 28.6]
  normalize_observations: false
evaluation:
  action_repeat: 1  # the export is asked at every step of the unmodified environment
  episodes: 20
schedule:
  evaluate_every_env_steps: 3000
stop:
  env_steps: 24000

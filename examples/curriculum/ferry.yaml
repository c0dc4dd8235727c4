# A curriculum and a randomised current. From this folder:
#   rl-entry train --root job preset=ferry
#   rl-entry evaluate job/model 'rl.env.options.current=[0.0,0.3,0.6,0.9]'
extends: ppo
env:
  id: ferry:Ferry
  options:
    distance: {from: 1.0, to: 20.0, until: 0.7}  # random play finds only a dock that is near
    current: {low: -0.6, high: 0.6}
evaluation:
  baselines: {straight: "ferry:straight_for_the_dock"}
  final_episodes: 100
stop:
  env_steps: 61440

# The critic sees the demand to come, and so can tell a good decision from a lucky day.
# From this folder:
#   rl-entry train preset=bakery
extends: ppo
env:
  id: bakery:Bakery
model:
  critic_only: [coming_demand]
algorithm:
  gamma: 0.9
schedule:
  train_every_env_steps: 512
stop:
  env_steps: 20480
evaluation:
  final_episodes: 200
  baselines:
    as_lately: bakery:as_lately

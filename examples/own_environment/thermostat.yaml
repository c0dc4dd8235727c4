# The thermostat, with PPO. From this folder:
#   rl-entry train preset=thermostat
extends: ppo
env:
  id: thermostat:Thermostat
  max_episode_steps: 48
  reward_scale: 0.1
algorithm:
  gamma: 0.9
stop:
  env_steps: 40960

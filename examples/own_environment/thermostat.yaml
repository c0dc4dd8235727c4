# The thermostat, with PPO. From this folder:
#   rl-entry train preset=thermostat
extends: ppo
env:
  id: thermostat:Thermostat
  max_episode_steps: 48
algorithm:
  gamma: 0.9
evaluation:
  baselines: {on_or_off: "thermostat:on_or_off"}
stop:
  env_steps: 40960

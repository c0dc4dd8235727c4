# The least rent that serves 97% of an hour's requests, on average. From this folder:
#   rl-entry train preset=servers
extends: ppo
env:
  id: servers:Servers
  info_metrics: {served: mean}
constraints:
  served: {at_least: 0.97}
algorithm:
  gamma: 0.5  # an hour's servers have no effect on later hours
evaluation:
  baselines: {to_forecast: "servers:to_forecast", half_again: "servers:half_again"}

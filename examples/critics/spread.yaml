# Three agents cover three landmarks without colliding. It needs `pip install --no-deps mpe2`.
# From this folder:
#   rl-entry train preset=spread
extends: ppo-team
env:
  id: mpe2.simple_spread_v4:parallel_env
stop:
  env_steps: 100000
evaluation:
  final_episodes: 100
  baselines:
    greedy: spread_rule:greedy

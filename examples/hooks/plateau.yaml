# CartPole, until its score stops rising. From this folder:
#   rl-entry train preset=plateau
extends: ppo
env:
  id: CartPole-v1
callbacks:
  - hooks:Table
  - hooks:Plateau: {patience: 3}
schedule:
  evaluate_every_env_steps: 8192
evaluation:
  final_episodes: 100
stop:
  env_steps: 204800

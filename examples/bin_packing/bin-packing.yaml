# Bin packing with an action mask, scored beside the best-fit rule. From this folder:
#   rl-entry train preset=bin-packing
extends: ppo
env:
  id: bin_packing:BinPacking
evaluation:
  baselines:
    best_fit: bin_packing:best_fit
stop:
  env_steps: 299008  # 146 rollouts

# One-step decisions from a log: predict what each action earns, and take the best.
#   rl-entry train --input data=log.csv rl.algorithm.name=Bandit
env:
  normalize_observations: true
algorithm:
  name: Bandit
  lr: 2e-3
  lr_decay: linear
  minibatch_size: 256
model:
  fcnet_hiddens: [64, 64]
  fcnet_activation: relu
search:  # what rl.search.trials=12 searches
  space:
    algorithm.lr: {low: 1e-4, high: 1e-2, log: true}
    algorithm.caution: {low: 1e-4, high: 0.1, log: true}

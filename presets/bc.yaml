# Behaviour cloning: copy the decisions in a log, whatever they earned.
#   rl-entry train --input data=log.csv rl.algorithm.name=BC
env:
  normalize_observations: true
algorithm:
  name: BC
  lr: 2e-3
  lr_decay: linear
  minibatch_size: 256
model:
  fcnet_hiddens: [128, 128]
  fcnet_activation: relu
search:  # what rl.search.trials=12 searches
  space:
    algorithm.lr: {low: 2e-4, high: 5e-3, log: true}

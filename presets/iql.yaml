# Implicit Q-learning, for a log with continuous actions.
#   rl-entry train --input data=log.csv rl.algorithm.name=IQL
env:
  normalize_observations: true
  reward_scale: 0.1
algorithm:
  name: IQL
  lr: 2e-3
  lr_decay: linear
  minibatch_size: 128
  n_step: 3
  tau: 0.3
model:
  fcnet_hiddens: [128, 128]
  fcnet_activation: relu
search:  # what rl.search.trials=12 searches
  space:
    algorithm.lr: {low: 2e-4, high: 5e-3, log: true}
    algorithm.expectile: {low: 0.5, high: 0.9}
    algorithm.beta: {low: 0.3, high: 5, log: true}

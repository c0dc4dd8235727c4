# Conservative Q-learning, for a log of episodes with discrete actions.
#   rl-entry train --input data=log.csv rl.algorithm.name=CQL
env:
  normalize_observations: true
algorithm:
  name: CQL
  lr: 2e-3
  lr_decay: linear
  minibatch_size: 128
  tau: 0.3
  grad_clip: 10
model:
  fcnet_hiddens: [128, 128]
  fcnet_activation: relu
search:  # what rl.search.trials=12 searches
  space:
    algorithm.lr: {low: 2e-4, high: 5e-3, log: true}
    algorithm.caution: {low: 0.005, high: 0.3, log: true}
    algorithm.gamma: {choices: [0.95, 0.98, 0.99, 0.995]}

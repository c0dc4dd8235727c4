# Three CartPoles, each with its own policy, until their returns sum to 200.
#   rl-entry train preset=multiagent-cartpole
extends: ppo
env:
  id: CartPole-v1
agents:
  count: 3
  policies: separate  # or shared, or a map such as {0: left, 1: left, 2: right}
algorithm:
  num_envs_per_env_runner: 8
  lr: 3e-3
  lr_decay: none
  minibatch_size: 128
schedule:
  train_every_env_steps: 512
  evaluate_every_env_steps: 8192
evaluation:
  episodes: 5
stop:
  return_mean: 200
  env_steps: 102400
search:  # what rl.search.trials=12 searches
  space:
    algorithm.lr: {low: 3e-4, high: 1e-2, log: true}
    algorithm.num_epochs: {low: 4, high: 20}
    algorithm.clip_param: {low: 0.1, high: 0.4}
    model.fcnet_hiddens: {choices: [[32, 32], [64, 64]]}

# Double, dueling DQN for any environment with Discrete actions.
#   rl-entry train rl.algorithm.name=DQN rl.env.id=Acrobot-v1
env:
  normalize_observations: true
  normalize_rewards: true
algorithm:
  name: DQN
  num_envs_per_env_runner: 4
  lr: 1e-3
  lr_decay: linear
  minibatch_size: 128
  updates_per_rollout: 8
  n_step: 3
  keep_update_rate: true
  grad_clip: 10
model:
  fcnet_hiddens: [128, 128]
  fcnet_activation: relu
schedule:
  train_every_env_steps: 40
  target_sync_env_steps: 200
  evaluate_every_env_steps: 5000
stop:
  env_steps: 50000
links:  # a rollout is only a few steps long, so the periods that follow it are scaled
  schedule.target_sync_env_steps: {from: schedule.train_every_env_steps, times: 5}
  schedule.evaluate_every_env_steps: {from: schedule.train_every_env_steps, times: 125}
search:  # what rl.search.trials=12 searches
  space:
    algorithm.lr: {low: 1e-4, high: 3e-3, log: true}
    algorithm.gamma: {choices: [0.95, 0.98, 0.99, 0.995]}
    algorithm.n_step: {choices: [1, 3, 5]}
    algorithm.epsilon_fraction: {low: 0.05, high: 0.5}

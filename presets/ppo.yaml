# Clipped PPO for any environment.
#   rl-entry train rl.env.id=Acrobot-v1
env:
  normalize_observations: true
  normalize_rewards: true
algorithm:
  name: PPO
  num_envs_per_env_runner: 8
  lr: 1e-3
  lr_decay: linear
  minibatch_size: 256
  clip_param: 0.2
  target_kl: 0.03
  use_kl_loss: false  # clipping and that stop bound each update
  grad_clip: 0.5
  separate_grad_clip: true
model:
  fcnet_hiddens: [64, 64]
  fcnet_activation: tanh
  orthogonal_init: true
  log_std_init: -0.5
schedule:
  train_every_env_steps: 2048
  evaluate_every_env_steps: 20480
stop:
  env_steps: 204800
search:  # what rl.search.trials=12 searches
  space:
    algorithm.lr: {low: 1e-4, high: 3e-3, log: true}
    algorithm.gamma: {choices: [0.9, 0.98, 0.99, 0.995, 0.999]}
    algorithm.lambda_: {low: 0.8, high: 1.0}
    algorithm.entropy_coeff: {low: 1e-5, high: 3e-2, log: true}

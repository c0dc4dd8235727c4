# Clipped PPO for any environment.
#   rl-entry train rl.env.id=Acrobot-v1
env:
  normalize_observations: true
algorithm:
  name: PPO
  num_envs_per_env_runner: 8
  lr: 1e-3
  lr_decay: linear
  minibatch_size: 256
  num_epochs: 10
  clip_param: 0.2
  use_kl_loss: false  # clipping alone bounds each update
  grad_clip: 0.5
model:
  fcnet_hiddens: [64, 64]
  fcnet_activation: tanh
schedule:
  train_every_env_steps: 2048
  evaluate_every_env_steps: 20480
stop:
  env_steps: 204800

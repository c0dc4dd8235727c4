# PPO with an LSTM, for any environment that hides part of its state.
#   rl-entry train preset=ppo-lstm rl.env.id=Acrobot-v1
extends: ppo
algorithm:
  num_envs_per_env_runner: 16
  lr: 2e-3
  num_epochs: 6
  target_kl: null
model:
  use_lstm: true
  fcnet_hiddens: [64]
  max_seq_len: 16
schedule:
  train_every_env_steps: 1024

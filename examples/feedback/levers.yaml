# An LSTM that sees its last action and reward learns to find the lever that pays.
# From this folder:
#   rl-entry train preset=levers
extends: ppo-lstm
env:
  id: levers:Levers
model:
  lstm_use_prev_action: true
  lstm_use_prev_reward: true
  max_seq_len: 20
algorithm:
  gamma: 0.8
stop:
  env_steps: 30720
evaluation:
  final_episodes: 200

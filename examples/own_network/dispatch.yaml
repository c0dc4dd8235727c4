# PPO with an encoder of your own. From this folder:
#   rl-entry train preset=dispatch
extends: ppo
env:
  id: sets:Dispatch
model:
  encoder: sets:SetEncoder
  encoder_config: {width: 32}
  fcnet_hiddens: [32]
algorithm:
  lr: 3e-3
  num_epochs: 4
schedule:
  train_every_env_steps: 512
evaluation:
  episodes: 100
  final_episodes: 500
stop:
  env_steps: 10240

# MiniGrid's DoorKey-5x5, through convolutions. It needs `pip install minigrid`.
#   rl-entry train preset=benchmarks/tasks/minigrid-doorkey.yaml
extends: ppo
env:
  id: minigrid:MiniGrid-DoorKey-5x5-v0
  wrappers: [minigrid.wrappers:ImgObsWrapper]
  observation_scale: [0.3]  # the picture holds codes up to 10, so 1/255 would leave too little
  normalize_observations: false
  normalize_rewards: false
algorithm:
  lr: 2e-3
  num_epochs: 4
  target_kl: null
  entropy_coeff: 0.01
model:
  fcnet_hiddens: [64]
  vf_share_layers: true
schedule:
  train_every_env_steps: 1024
  evaluate_every_env_steps: 10240
evaluation:
  episodes: 30
  final_episodes: 100
stop:
  env_steps: 102400

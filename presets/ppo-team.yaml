# PPO for a team of like agents, with one policy for all.
#   rl-entry train preset=ppo-team rl.env.id=mpe2.simple_spread_v4:parallel_env
extends: ppo
agents:
  policies: shared  # separate, if their spaces differ
  central_critic: false  # try true where an agent sees little of the others
algorithm:
  gamma: 0.9  # it looks about ten steps ahead. Raise it if rewards come later than that
  lambda_: 0.8
  lr: 2e-3
  minibatch_size: 512
  num_epochs: 6
  entropy_coeff: 0.01
  target_kl: null
model:
  fcnet_hiddens: [128, 128]
  fcnet_activation: relu
schedule:
  train_every_env_steps: 1000
  evaluate_every_env_steps: 25000
stop:
  env_steps: 300000

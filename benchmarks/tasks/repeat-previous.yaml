# POPGym's RepeatPreviousEasy: name the suit of an earlier card. It needs `pip install popgym`.
#   rl-entry train preset=benchmarks/tasks/repeat-previous.yaml
extends: ppo-lstm
env:
  id: popgym:popgym-RepeatPreviousEasy-v0
algorithm:
  gamma: 0.5  # an answer is paid at once
  lr: 3e-3
  num_epochs: 4
stop:
  env_steps: 1999872
  return_mean: 0.9

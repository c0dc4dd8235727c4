# MountainCarContinuous with clipped PPO. The default job.
#   rl-entry train
extends: ppo
env:
  id: MountainCarContinuous-v0
  # Noise that changes every step cancels out, never reaches the goal, and teaches PPO to
  # stand still. Held for 8 steps, it rocks the car out of the valley.
  action_repeat: 8
  reward_scale: 0.1
  # Position is measured from the valley's floor. Velocity is magnified far more, so that the policy
  # tells the direction of a car that hardly moves. With three times as much, it may learn to brake
  # such a car, which noise keeps it from ever seeing in training.
  observation_offset: [-0.52, 0]
  observation_scale: [2.2, 400]
  normalize_observations: false
algorithm:
  num_envs_per_env_runner: 32
  gamma: 0.99995  # the score counts only fuel, but nearer 1 the policy cuts the time limit too fine
  lambda_: 0.95
  lr: 5e-3
  clip_param: 0.3
  minibatch_size: 512
  num_epochs: 8
  target_kl: null  # with so little noise, any useful step is a large divergence
model:
  fcnet_hiddens: [32, 32]
  # Noise costs fuel, so learning it would shrink it before the goal is found. And since it
  # costs the same in every step, much of it favours a dash of two swings, which scores 96.6 and is
  # a local optimum even once the noise has gone.
  log_std_init: -0.85
  log_std_init_if_short: -0.6  # with less, a few updates leave a policy that stays in the valley
  log_std_final: -3.5
  log_std_min_rollouts: 40  # or a job of few updates loses its noise before it finds the goal
schedule:
  train_every_env_steps: 2048
  evaluate_every_env_steps: 61440
evaluation:
  action_repeat: 1  # the export is asked at every step of the unmodified environment
export:
  actions: fixed  # noise only costs fuel here, so trying drawn actions would be wasted
stop:
  env_steps: 245760
search:  # what rl.search.trials=12 searches
  space:
    algorithm.lr: {low: 5e-4, high: 1e-2, log: true}
    algorithm.lambda_: {low: 0.9, high: 1.0}
    algorithm.num_epochs: {low: 4, high: 12}
    model.log_std_init: {low: -1.0, high: 0.0}

env: {id: Pendulum-v1, max_episode_steps: 20, normalize_observations: true}
algorithm: {name: SAC, minibatch_size: 8, num_steps_sampled_before_learning_starts: 16}
seed: 0
model: {fcnet_hiddens: [4]}
schedule: {train_every_env_steps: 32, target_sync_env_steps: 32}
evaluation: {episodes: 1, final_episodes: 1}
stop: {env_steps: 64}

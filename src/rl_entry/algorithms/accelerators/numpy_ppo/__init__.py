"""The gradient of RLlib's PPO loss for plain layers, derived by hand and computed in NumPy."""

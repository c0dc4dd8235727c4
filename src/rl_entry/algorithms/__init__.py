"""What trains each algorithm. Its settings are in `rl_entry.config.algorithms`."""

"""What the commands and the Python functions do: train, plan, evaluate and compare."""

"""From hyperparameters and presets to a validated Plan. Imports no Ray, torch or AWS."""

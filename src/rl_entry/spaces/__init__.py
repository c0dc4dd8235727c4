"""Observations and actions as arrays: their layouts, and the features that networks see."""

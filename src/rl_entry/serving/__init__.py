"""Answering observations with actions. Imports no Ray or torch."""

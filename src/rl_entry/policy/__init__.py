"""The exported policy: building, loading, scoring and serving it. Imports no Ray or torch."""

"""Modules that the old images had, made in memory for the job that imports them."""

"""Policies as torch modules, and their export."""

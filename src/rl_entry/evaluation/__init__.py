"""Playing episodes with exported policies. Imports no Ray or torch."""

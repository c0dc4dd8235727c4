"""Making, checking and stepping environments. Imports no Ray or torch."""

"""Answer observations with actions, over HTTP or from a file, without Ray or torch."""

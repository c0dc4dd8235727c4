"""The kinds of run: one training, several seeds and a search, and how each is sized."""

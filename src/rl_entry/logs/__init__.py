"""Tables of logged decisions: reading, splitting and writing them. Nothing here needs torch."""

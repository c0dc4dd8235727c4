"""The only package that starts Ray, and the glue to RLlib's learners and runners."""

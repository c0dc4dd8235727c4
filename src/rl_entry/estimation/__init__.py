"""Off-policy evaluation: what a policy is worth, from a log of another policy's decisions."""

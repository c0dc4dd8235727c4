"""What a policy is worth: scorers, races between policies, and intervals. No Ray or torch."""

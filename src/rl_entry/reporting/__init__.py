"""What a job tells people and CloudWatch."""

"""Submitting jobs to SageMaker and following them."""

"""Try the environment before anything costly starts, and check the job against it."""

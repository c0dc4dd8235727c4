"""The three kinds of job, the pipeline that runs them, and their sizing to the machines."""

"""The three kinds of job, the pipeline that runs them, and their sizing to the machines."""

import os

# torch's threads would spin while they wait, and starve each other whenever a runner or the
# evaluator takes one of the CPUs. It reads this when it is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

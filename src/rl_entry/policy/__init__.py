"""Export, load and run a policy, without Ray or torch."""

import os

# onnxruntime would write a device id to the home folder and report to Microsoft. It reads this
# when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

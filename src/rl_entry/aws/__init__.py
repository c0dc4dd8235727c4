"""Training jobs and endpoints on SageMaker, from the user's own machine."""

import importlib.util

from rl_entry.core.errors import BadInput


def require_extra() -> None:
    """Refuse to go on unless boto3 and the SageMaker SDK are installed."""
    if not all(map(importlib.util.find_spec, ("boto3", "sagemaker"))):
        raise BadInput('working with AWS needs the extra `aws`: pip install ".[aws]"')

"""What the user of an old launcher class should know."""

import sys
from collections.abc import Iterator, Sequence

from rl_entry.old_jobs.stand_ins.finder import is_stand_in


def launcher_notices(launcher: object, module: str, never_called: Sequence[str]) -> Iterator[str]:
    if is_stand_in(f"sagemaker_rl.{module}"):
        is_carried = "sagemaker_rl" in sys.modules and not is_stand_in("sagemaker_rl")
        instead = ", in place of the copy in the job's code" if is_carried else ""
        yield f"sagemaker_rl.{module} is rl-entry's own{instead}."
    for method in never_called:
        if hasattr(launcher, method):
            yield f"The launcher's {method} has no effect: nothing calls it here."

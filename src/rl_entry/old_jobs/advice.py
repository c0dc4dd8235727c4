"""Tell the user of an old job what to change in its code, and which parts have no effect."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from rl_entry.core.tracebacks import is_users
from rl_entry.old_jobs.stand_ins.finder import is_stand_in
from rl_entry.old_jobs.stand_ins.missing_imports import FRAMEWORKS, missing_import_notices

_MODELS = (
    "A model that only applies `action_mask` is not needed, since masks are built in. Write any "
    "other as a torch module, and name it in rl.model.encoder"
)
_EVALUATION = (
    "To score a model, run the job without this script, with the model in the `model` channel and "
    "evaluate_steps or evaluate_episodes"
)
_BY_MODULE = {
    "gym": "The old gym is not installed, and its stand-in does not serve this import. List gym "
    "in requirements.txt, or use `import gymnasium as gym`",
    "sagemaker_rl": "Of that package only the two launchers are offered; see "
    "docs/reference/old-jobs.md",
    "h5py": "The old images had it; add the line h5py to requirements.txt beside your code",
    "ray.rllib.agents": "RLlib has removed that package; name the algorithm in `run` instead",
}


def import_advice(error: BaseException) -> str:
    """A sentence that says how to mend a failed import of an old library, or ""."""
    if not isinstance(error, ImportError):
        return ""
    name = error.name or ""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)
    ]
    is_old = name.startswith(("sagemaker_rl", "ray.rllib.agents", "tensorflow"))
    if is_old and frames and Path(frames[0].filename).name.startswith("evaluate"):
        return f". {_EVALUATION}"
    if name.partition(".")[0] in FRAMEWORKS and frames:
        first = frames[0]
        return (
            f". Only torch trains here, so remove `{first.line}` at "
            f"{Path(first.filename).name}:{first.lineno}, and the lines that use it. {_MODELS}"
        )
    known = (advice for module, advice in _BY_MODULE.items() if f"{name}.".startswith(f"{module}."))
    return next((f". {advice}" for advice in known), "")


def launcher_notices(launcher: object, module: str, never_called: Sequence[str]) -> Iterator[str]:
    """Yield notices of the launcher's base class, its missing imports and its unused methods."""
    if is_stand_in(f"sagemaker_rl.{module}"):
        is_carried = "sagemaker_rl" in sys.modules and not is_stand_in("sagemaker_rl")
        instead = ", in place of the copy in the job's code" if is_carried else ""
        yield f"sagemaker_rl.{module} is rl-entry's own{instead}."
    yield from missing_import_notices()
    for method in never_called:
        if hasattr(launcher, method):
            yield f"The launcher's {method} has no effect: nothing calls it here."

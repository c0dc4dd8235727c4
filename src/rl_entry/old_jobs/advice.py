"""What to change in old code that cannot be imported here."""

import traceback
from pathlib import Path

from rl_entry.core.tracebacks import is_users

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
    "sagemaker_rl": "Of that package only the two launchers are offered; see docs/migration.md",
    "h5py": "The old images had it; add the line h5py to requirements.txt beside your code",
    "ray.rllib.agents": "RLlib has removed that package; name the algorithm in `run` instead",
}
_FRAMEWORKS = ("tensorflow", "tf_slim", "keras", "mxnet")


def import_advice(error: BaseException) -> str:
    """A sentence to append to the error, or nothing."""
    if not isinstance(error, ImportError):
        return ""
    name = error.name or ""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    is_old = name.startswith(("sagemaker_rl", "ray.rllib.agents", "tensorflow"))
    if is_old and frames and Path(frames[0].filename).name.startswith("evaluate"):
        return f". {_EVALUATION}"
    if name.partition(".")[0] in _FRAMEWORKS and frames:
        first = frames[0]
        return (
            f". Only torch trains here, so remove `{first.line}` at "
            f"{Path(first.filename).name}:{first.lineno}, and the lines that use it. {_MODELS}"
        )
    known = (advice for module, advice in _BY_MODULE.items() if f"{name}.".startswith(f"{module}."))
    return next((f". {advice}" for advice in known), "")

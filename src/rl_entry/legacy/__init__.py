"""The launcher classes that jobs written for AWS's Coach and Ray images extend."""

from rl_entry.legacy.coach import SageMakerCoachPresetLauncher

__all__ = ["SageMakerCoachPresetLauncher"]

"""Translate the names that AWS's Coach and Ray launchers took into our settings."""

from typing import Any

from rl_entry.config import paths
from rl_entry.config.decoding import decoded
from rl_entry.config.request import Translation
from rl_entry.core.errors import Problems, shortened
from rl_entry.old_jobs.coach_names import COACH_KEYS, COACH_PATHS
from rl_entry.old_jobs.ray_names import RAY_KEYS, RAY_PATHS
from rl_entry.old_jobs.rules import Rule, applied

RULES: dict[str, Rule] = {
    **{f"rl.{path}": rule for path, rule in (COACH_PATHS | RAY_PATHS).items()},
    **COACH_KEYS,
    **RAY_KEYS,
}
OLD_NAMES = [name for name in RULES if not name.endswith("*")]
_SECTIONS = {section for name in RULES for section in paths.parents(name)} - {"rl"}
_COVERING = [name for name in RULES if name.endswith("*")]


def translate(name: str, value: Any, algorithm: str) -> Translation | None:
    """Translate a hyperparameter by the most specific rule that covers it.

    Returns None if the name is not an old one, and raises BadInput if it cannot be honoured.
    """
    if name in RULES:
        return applied(RULES[name], value, algorithm)
    if name in _SECTIONS and isinstance(mapping := decoded(value), dict):
        return _section(name, mapping, algorithm)
    covering = [known for known in _COVERING if name.startswith(known[:-1])]
    if not covering:
        return None
    nearest = max(covering, key=len)
    if not isinstance(RULES[nearest], str):
        return applied(RULES[nearest], value, algorithm)
    return Translation({str(RULES[nearest])[:-1] + name.removeprefix(nearest[:-1]): value})


def is_old_name(name: str) -> bool:
    """Whether a hyperparameter's name shows that the job was written for an old image."""
    return (
        name in RULES
        or name == "RLCOACH_PRESET"
        or name.startswith(("rl.training", "rl.env_params"))
    )


def _section(name: str, mapping: dict[str, Any], algorithm: str) -> Translation:
    """Translate a whole section that is given as one mapping, key by key."""
    settings: dict[str, Any] = {}
    inner_keys: dict[str, str] = {}
    notices, problems = [], Problems()
    for key, value in mapping.items():
        with problems.gathered(f"in {shortened(key)}, "):
            inner = f"{name}.{key}"
            # An unknown name is passed on, to be refused where hints are given.
            part = translate(inner, value, algorithm) or Translation(
                {inner.removeprefix("rl."): value}
            )
            settings |= part.settings
            for path in part.settings:
                deeper = part.inner_keys.get(path)
                inner_keys[path] = f"{key}.{deeper}" if deeper else key
            notices += [f"{key}: {part.notice}"] if part.notice else []
    problems.raise_any()
    return Translation(settings, " ".join(notices) or None, inner_keys)

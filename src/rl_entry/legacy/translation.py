"""Look an old name up in the tables."""

from typing import Any

from rl_entry.config import paths, presets
from rl_entry.config.decoding import unquote
from rl_entry.config.request import Request, Translation
from rl_entry.core.errors import Problems, shortened
from rl_entry.legacy.coach_names import COACH_KEYS, COACH_PATHS
from rl_entry.legacy.ray_names import RAY_KEYS, RAY_PATHS
from rl_entry.legacy.rules import Rule, applied, decoded

RULES: dict[str, Rule] = {
    **{f"rl.{path}": rule for path, rule in (COACH_PATHS | RAY_PATHS).items()},
    **COACH_KEYS,
    **RAY_KEYS,
}
OLD_NAMES = [name for name in RULES if not name.endswith("*")]
_SECTIONS = {section for name in RULES for section in paths.parents(name)} - {"rl"}
_COVERING = [name for name in RULES if name.endswith("*")]


def translate(name: str, value: Any, algorithm: str) -> Translation | None:
    if name in RULES:
        return applied(RULES[name], value, algorithm)
    if name in _SECTIONS and isinstance(mapping := decoded(value), dict):
        return _section(name, mapping, algorithm)
    covering = [known for known in _COVERING if name.startswith(known[:-1])]
    if not covering:
        return None
    nearest = max(covering, key=len)
    return Translation({str(RULES[nearest])[:-1] + name.removeprefix(nearest[:-1]): value})


def is_old_name(name: str) -> bool:
    return (
        name in RULES
        or name == "RLCOACH_PRESET"
        or name.startswith(("rl.training", "rl.env_params"))
    )


def _section(name: str, mapping: dict[str, Any], algorithm: str) -> Translation:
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


def python_preset_problems(request: Request) -> list[str]:
    """A shipped preset of the same name must not silently stand in for the user's own."""
    given = {override.name: unquote(str(override.value)) for override in request.overrides}
    name = given.get("RLCOACH_PRESET", request.launcher_preset)
    if name is None or "preset" in given or "rl.preset" in given:
        return []
    namesakes = [
        file
        for folder in request.code_folders
        for file in (*folder.glob("*.*"), *folder.glob("presets/*.*"))
        if presets.canonical(file.name) == presets.canonical(name)
        and file.parent.resolve() != presets.SHIPPED.resolve()
    ]
    if any(file.suffix.lower() != ".py" for file in namesakes if file.is_file()):
        return []  # it has been rewritten
    return [
        f"{file} is a Coach preset in Python, which cannot run here. Rewrite it as YAML (see "
        "docs/migration.md), or choose a shipped preset on purpose with preset=NAME"
        for file in namesakes
        if file.stem == name or "preset" in file.stem.lower() or b"rl_coach" in file.read_bytes()
    ]

"""The Plan of a job that only evaluates: the model's own environment, and the job's changes."""

import secrets
from collections.abc import Iterator, Mapping
from typing import Any

from rl_entry.config import paths
from rl_entry.config.decoding import unquote
from rl_entry.config.names import ALIASES, PRESET_KEYS, Vocabulary
from rl_entry.config.plan import Entry, Plan
from rl_entry.config.request import Override, Request
from rl_entry.config.resolve import resolve_what_is_valid
from rl_entry.core.errors import BadInput, Problems
from rl_entry.evaluation.model_score import recorded_recipe
from rl_entry.policy.loading import Model
from rl_entry.policy.manifest import FILE_NAME

EPISODES, ENV_STEPS = "evaluation.final_episodes", "evaluate_steps"
TIMEOUT, REPEAT = "algorithm.sample_timeout_s", "evaluation.action_repeat"

# What the old evaluate-ray.py took.
_OLD_KEYS = {"evaluate_episodes": EPISODES, "env": "env.id", "algorithm": "algorithm.name"}
_APPLIED = ("seed", "env.id", "env.max_episode_steps", EPISODES, ENV_STEPS, TIMEOUT, REPEAT)


def is_evaluation(request: Request) -> bool:
    """A launcher that declares one of these names has a use of its own for it."""
    names = {override.name for override in request.overrides} - request.aliases.keys()
    return bool(names & {"evaluate_episodes", ENV_STEPS})


def evaluation_plan(request: Request, recorded: Mapping[str, Any]) -> Plan:
    """Every key is applied, noted as having no effect, or refused."""
    entries = {path: Entry(value, "link", FILE_NAME) for path, value in recorded.items()}
    entries["seed"] = Entry(secrets.randbelow(2**31), "machine")
    entries[TIMEOUT] = Entry(paths.defaults("PPO")[TIMEOUT], "default")
    # A preset has no say in what is evaluated, but it may declare the names that the job uses.
    declared = [preset.aliases for preset in resolve_what_is_valid(request)[0].request.presets]
    aliases = ALIASES | _OLD_KEYS
    for own in (*declared, request.aliases):
        aliases |= {name: target for name, target in own.items() if isinstance(target, str | None)}
    vocabulary = Vocabulary(request, aliases, recorded["algorithm.name"])
    problems, notices = Problems(request.problems), list(request.notices)
    setters: dict[str, Override] = {}
    for override in sorted(request.overrides, key=lambda override: override.rank):
        with problems.gathered(f"{override}: "):
            for path, value in _settings(override, vocabulary, notices):
                if path not in _APPLIED and not paths.is_under(path, "env.config"):
                    if path not in entries or entries[path].value != value:
                        notices.append(_no_effect(override, path, entries))
                    continue
                earlier, setters[path] = setters.get(path), override
                if earlier and earlier.rank is override.rank and entries[path].value != value:
                    raise BadInput(f"{earlier} gives {path} another value; keep one")
                entries[path] = Entry(value, "hyperparameter", override.key)
    if ENV_STEPS in setters and EPISODES in setters:
        problems.append(f"{setters[EPISODES]} and {setters[ENV_STEPS]} both say how long; keep one")
    problems.raise_any()
    return Plan("none", entries, (), request).with_notices(*notices)


def recorded_settings(model: Model) -> dict[str, Any]:
    recipe = recorded_recipe(model, (), None)
    return {
        "algorithm.name": model.manifest.algorithm,
        "env.id": recipe.id,
        **{f"env.config.{key}": value for key, value in recipe.config.items()},
        "env.max_episode_steps": recipe.max_episode_steps,
        "agents.count": recipe.agent_count,
        REPEAT: model.manifest.action_repeat,
    }


def _settings(
    override: Override, vocabulary: Vocabulary, notices: list[str]
) -> Iterator[tuple[str, Any]]:
    if override.name in PRESET_KEYS:
        notices.append(f"{override} has no effect: the model names its own environment.")
    elif override.name == ENV_STEPS:
        yield ENV_STEPS, vocabulary.validated(EPISODES, override.value)
    elif override.name == "algorithm":  # it may be one that only the old release had
        yield "algorithm.name", unquote(str(override.value)).upper()
    else:
        meaning = vocabulary.interpret(override)
        notices += meaning.notices
        for path, value in meaning.settings.items():
            yield path, vocabulary.validated(path, value)


def _no_effect(override: Override, path: str, entries: dict[str, Entry]) -> str:
    if path in entries:
        return f"{override} has no effect: the model's {path} is {entries[path].value}."
    instead = {"env.action_repeat": f"rl.{REPEAT}", "evaluation.episodes": "evaluate_episodes"}
    hint = f" Use {instead[path]}." if path in instead else ""
    return f"{override.key} has no effect on {path}: the job only evaluates.{hint}"

"""Resolve a Request into a Plan: defaults, then presets, then the job's keys, then links.

It reads preset files and draws a missing seed, and does nothing else. `plan`, `train`, `submit`
and every search trial go through it.
"""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rl_entry.config import paths, presets
from rl_entry.config.algorithms import DEFAULT_ALGORITHM
from rl_entry.config.consistency import check_consistency
from rl_entry.config.decoding import unquote
from rl_entry.config.links import follow_links, read_links
from rl_entry.config.names import ALIASES, PRESET_KEYS, Meaning, Place, Vocabulary
from rl_entry.config.plan import Entry, Plan
from rl_entry.config.presets import Preset
from rl_entry.config.request import Rank, Request
from rl_entry.config.smoke_test import shrink
from rl_entry.core.errors import BadInput, Problems, shortened

_NAME = "algorithm.name"
_WHAT_IS_SEARCHED = ("search.space", "search.define", "search.objective")


def resolve(request: Request) -> Plan:
    plan, problems = resolve_what_is_valid(request)
    problems.raise_any()
    return plan


def resolve_what_is_valid(request: Request) -> tuple[Plan, Problems]:
    """The Plan without its faulty keys, so that later checks can add to the same message."""
    return _Resolution(request).run()


@dataclass(frozen=True)
class _InnerEntry(Entry):
    """A setting that was one key of a hyperparameter's mapping."""

    inner_key: str = ""

    def described(self, path: str) -> str:
        return f"{shortened(self.origin)}.{shortened(self.inner_key)}={shortened(self.value)}"


class _Resolution:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.overrides = sorted(
            (o for o in request.overrides if o.name not in PRESET_KEYS), key=lambda o: o.rank
        )
        self.problems = Problems(request.problems)
        self.notices = list(request.notices)
        self.entries: dict[str, Entry] = {}
        self.faulty: set[str] = set()
        self.from_presets_under: dict[str, list[str]] = {}

    def run(self) -> tuple[Plan, Problems]:
        chain = list(self.request.presets) or self.load_presets()
        aliases = self.aliases(chain)
        named = [name for preset in chain if (name := _algorithm_of(preset))]
        algorithm = self.peek(_NAME, aliases) or (named[-1] if named else DEFAULT_ALGORITHM)
        vocabulary = Vocabulary(self.request, aliases, algorithm)
        self.entries = {p: Entry(v, "default") for p, v in paths.defaults(algorithm).items()}
        self.entries["seed"] = Entry(secrets.randbelow(2**31), "machine")

        declared_links = self.apply_presets(chain, replace(vocabulary, place=Place.PRESET))
        self.apply_overrides(vocabulary)
        links = read_links([*declared_links, self.request.links], vocabulary, self.problems)
        self.notices += follow_links(self.entries, links, vocabulary, self.problems)
        self.inherit()
        if self.entries["evaluation.action_repeat"].value is None:
            repeat = self.entries["env.action_repeat"].value
            self.entries["evaluation.action_repeat"] = Entry(repeat, "link", "env.action_repeat")

        request = replace(self.request, presets=chain)
        plan = Plan(chain[-1].name, self.entries, (), request).with_notices(*self.notices)
        if not request.trains:
            return plan, self.problems
        plan = shrink(plan) if plan.settings.smoke_test else plan
        return check_consistency(plan, self.faulty, self.problems), self.problems

    def load_presets(self) -> list[Preset]:
        given = [o for o in self.request.overrides if o.name in PRESET_KEYS]
        # `preset` is how an old job, which keeps its RLCOACH_PRESET, chooses another on purpose.
        given.sort(key=lambda o: (o.rank, o.name != "RLCOACH_PRESET"))
        name, label = self.request.launcher_preset, "the launcher's default preset"
        if given:
            name, label = unquote(str(given[-1].value)), str(given[-1])
        for other in given[:-1]:
            if presets.canonical(unquote(str(other.value))) == presets.canonical(name or ""):
                continue
            if other.rank == given[-1].rank:
                self.problems.append(f"{other} and {label} name different presets; keep one")
        if name is not None:
            with self.problems.gathered(f"{label}: "):
                return presets.load(name, self.request.code_folders)
            self.faulty.update(paths.all_paths())
        aliases = self.aliases([])
        stored = self.request.inherited.get(_NAME)
        if name is None and stored is None and self.peek("env.id", aliases) is None:
            return presets.load(presets.DEFAULT_PRESET)
        return presets.load(
            self.peek(_NAME, aliases) or (stored.value if stored else DEFAULT_ALGORITHM)
        )

    def inherit(self) -> None:
        for path, stored in self.request.inherited.items():
            source = self.entries[path].source if path in self.entries else "default"
            is_jobs = source == "hyperparameter" or (
                source == "link" and not (stored and stored.source == "link")
            )
            if is_jobs or (path == _NAME and stored and stored.value != self.entries[_NAME].value):
                continue
            if stored is None:
                self.entries.pop(path, None)
            elif self.entries[_NAME].value in paths.algorithms_with(path):
                self.entries[path] = stored

    def aliases(self, chain: list[Preset]) -> dict[str, str | None]:
        aliases = dict(ALIASES)
        for declared in (*(preset.aliases for preset in chain), self.request.aliases):
            for name, target in declared.items():
                if isinstance(target, str | None):
                    aliases[name] = target
                else:
                    self.problems.append(f"alias {name}: must be a path, or null for your own key")
        return aliases

    def peek(self, path: str, aliases: dict[str, str | None]) -> Any:
        """The job's value for a setting that decides how the other keys are read."""
        vocabulary, value = Vocabulary(self.request, aliases, DEFAULT_ALGORITHM), None
        for override in self.overrides:
            with contextlib.suppress(BadInput, KeyError):
                meaning = vocabulary.meaning_of(override) or Meaning()
                value = vocabulary.validated(path, meaning.settings[path])
        return value

    def apply_presets(self, chain: list[Preset], vocabulary: Vocabulary) -> list[dict[str, Any]]:
        """Presets written for another algorithm give the task; this one's base gives the tuning."""
        written_for, dropped, links = None, [], []
        layers: list[tuple[Preset, bool]] = []
        for preset in chain:
            written_for = _algorithm_of(preset) or written_for
            layers.append((preset, written_for not in (None, vocabulary.algorithm)))
        if any(foreign for _, foreign in layers):
            layers.insert(0, (presets.load(vocabulary.algorithm)[0], False))
        particular = paths_set_by([preset for preset in chain if not _is_base(preset)])
        has_own_search = any(paths.is_under(path, *_WHAT_IS_SEARCHED) for path in particular)
        for preset, foreign in layers:
            is_base = _is_base(preset)
            links += [] if foreign else [preset.links]
            seen = set()
            for path, value in _leaves(preset):
                if is_base and (foreign or has_own_search) and paths.is_under(path, "search"):
                    continue  # an algorithm's own space is only for those who give none
                if foreign and (_is_tuning(path, vocabulary.algorithm) or _is_size(path, is_base)):
                    dropped.append(path)
                    continue
                with self.problems.gathered(f"preset {preset.name}, {shortened(path)}: "):
                    if path in seen:
                        raise BadInput("it appears twice; keep one")
                    seen.add(path)
                    self.put(path, value, Entry(None, "preset", preset.name), vocabulary)
        if dropped := [path for path in dict.fromkeys(dropped) if path != _NAME]:
            self.notices.append(
                f"The job runs {vocabulary.algorithm}, so what preset {chain[-1].name} holds for "
                f"another algorithm is dropped: {', '.join(dropped)}."
            )
        return links

    def apply_overrides(self, vocabulary: Vocabulary) -> None:
        setters: dict[str, tuple[str, Rank]] = {}
        for override in self.overrides:
            meaning, label = Meaning(), str(override)
            with self.problems.gathered(f"{label}: "):
                meaning = vocabulary.interpret(override)
                self.notices += meaning.notices
            for path, value in meaning.settings.items():
                origin, given = Entry(None, "hyperparameter", override.key), label
                if inner_key := meaning.inner_keys.get(path):
                    origin = _InnerEntry(value, "hyperparameter", override.key, inner_key)
                    given = origin.described(path)
                with self.problems.gathered(f"{given}: "):
                    before = self.entries.get(path)
                    self.put(path, value, origin, vocabulary)
                    earlier, setters[path] = setters.get(path), (given, override.rank)
                    if earlier and before and before.value != self.entries[path].value:
                        self.settle(path, *earlier, *setters[path])

    def settle(self, path: str, earlier: str, earlier_rank: Rank, later: str, rank: Rank) -> None:
        if rank is Rank.LAUNCHER:
            self.notices.append(f"The launcher's {later} wins over {earlier} for {path}.")
        elif rank is earlier_rank:
            self.problems.append(f"{earlier} and {later} give {path} different values; keep one")

    def put(self, path: str, value: Any, origin: Entry, vocabulary: Vocabulary) -> None:
        try:
            value = vocabulary.validated(path, value)
        except BadInput:
            self.faulty.add(path)
            raise
        # A whole mapping replaces what a preset held inside it.
        for inner in self.from_presets_under.pop(path, []):
            if inner in self.entries and self.entries[inner].source == "preset":
                del self.entries[inner]
        if path not in paths.OPEN_SECTIONS:
            self.entries[path] = replace(origin, value=value)
        if origin.source == "preset":
            for section in paths.parents(path):
                self.from_presets_under.setdefault(section, []).append(path)


def paths_set_by(chain: Sequence[Preset]) -> set[str]:
    return {path for preset in chain for path, _ in _leaves(preset)}


def _leaves(preset: Preset) -> Iterator[tuple[str, Any]]:
    for key, value in preset.settings.items():
        for path, item in paths.leaves(key.removeprefix("rl."), value):
            # A section whose lines are all commented out reads as null.
            if item is not None or path in paths.OPEN_SECTIONS or not paths.is_section(path):
                yield path, item


def _algorithm_of(preset: Preset) -> str | None:
    with contextlib.suppress(BadInput, KeyError):
        return str(paths.coerce(DEFAULT_ALGORITHM, _NAME, dict(_leaves(preset))[_NAME]))
    return None


def _is_base(preset: Preset) -> bool:
    """Whether it is an algorithm's preset for any environment."""
    return preset.name.upper() == _algorithm_of(preset)


def _is_tuning(path: str, algorithm: str) -> bool:
    """Whether a value chosen for one algorithm says nothing about another."""
    if path in ("algorithm.gamma", "algorithm.sample_timeout_s"):
        return False
    if paths.is_under(path, "algorithm", "schedule", "rllib", "search.space"):
        return True
    return algorithm not in (paths.algorithms_with(path) or [algorithm])


def _is_size(path: str, is_base: bool) -> bool:
    """A base's network and budget belong to its algorithm; a task preset's, to the task."""
    return is_base and paths.is_under(path, "model", "stop", "env")

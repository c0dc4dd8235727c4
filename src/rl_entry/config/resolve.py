"""Resolve a Request into a Plan: defaults, then presets, then the job's keys, then links.

It reads preset files and draws a missing seed, and does nothing else. `plan`, `train`, `submit`
and every search trial go through it.
"""

import contextlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rl_entry.config import callback_list, options, paths, preset_files, presets, wrapper_list
from rl_entry.config.algorithms import ALGORITHMS, DEFAULT_ALGORITHM
from rl_entry.config.consistency import check_consistency
from rl_entry.config.constraints import constraint_problems
from rl_entry.config.decoding import unquote
from rl_entry.config.links import follow_links, read_links
from rl_entry.config.names import ALIASES, PRESET_KEYS, Meaning, Place, Vocabulary
from rl_entry.config.plan import PRESETS, Draft, Entry, Plan, SetBy
from rl_entry.config.presets import Preset
from rl_entry.config.request import Rank, Request
from rl_entry.config.schema import Data
from rl_entry.config.secret_settings import missing_secrets
from rl_entry.config.smoke_test import shrink
from rl_entry.core.errors import BadInput, Problems, shortened

_NAME = "algorithm.name"
_WHAT_IS_SEARCHED = ("search.space", "search.define", "search.objective")
# For a job that only evaluates: by a setting of training, the key that was probably meant.
_MEANT_FOR_EVALUATION = {
    "env.action_repeat": "rl.evaluation.action_repeat",
    "evaluation.episodes": "evaluate_episodes",
}


def resolve(request: Request) -> Plan:
    """The Plan of a request. Raises BadInput with all that is wrong with it."""
    plan, problems = resolve_what_is_valid(request)
    problems.raise_any()
    return plan


def resolve_what_is_valid(request: Request) -> tuple[Plan, Problems]:
    """The Plan without its faulty keys, so that later checks can add to the same message."""
    return _Resolution(request).run()


def resolve_again(
    plan: Plan, found: Mapping[str, Any] | None = None, fixed: Mapping[str, Entry] | None = None
) -> Plan:
    """Resolve a Plan's request once more, with more that is `found` or `fixed` (see Request)."""
    request = replace(
        plan.request,
        found={**plan.request.found, **(found or {})},
        fixed={**plan.request.fixed, **(fixed or {})},
    )
    return replace(resolve(request), notices=plan.notices)


@dataclass(frozen=True)
class _InnerEntry(Entry):
    """A setting that was one key of a hyperparameter's mapping."""

    inner_key: str = ""

    def described(self, path: str) -> str:
        value = shortened(self.without_secrets(path).value)
        return f"{shortened(self.origin)}.{shortened(self.inner_key)}={value}"


class _Resolution:
    """One pass over a request. It builds `entries` layer by layer, and gathers the problems."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.overrides = sorted(
            (override for override in request.overrides if override.name not in PRESET_KEYS),
            key=lambda override: override.rank,
        )
        self.problems = Problems(request.problems)
        self.notices = list(request.notices)
        self.entries: dict[str, Entry] = {}
        self.faulty: set[str] = set()  # the paths whose values were refused
        self.from_presets_under: dict[str, list[str]] = {}  # by section: the paths that presets set
        self.unset: list[str] = []  # the sections that the job has set to null

    def run(self) -> tuple[Plan, Problems]:
        chain = (list(self.request.presets) or self.load_presets()) if self.request.trains else []
        request = self.request
        aliases = self.aliases(chain)
        algorithm = self.algorithm(chain, aliases)
        vocabulary = Vocabulary(request, aliases, algorithm)
        seed = secrets.randbelow(2**31) if request.drawn_seed is None else request.drawn_seed

        defaults = paths.defaults(algorithm)
        self.entries = {path: Entry(value, SetBy.DEFAULT) for path, value in defaults.items()}
        self.entries["seed"] = Entry(seed, SetBy.CHANCE)
        declared_links = self.apply_presets(chain, replace(vocabulary, place=Place.PRESET))
        self.apply_overrides(vocabulary)
        links = read_links([*declared_links, request.links], vocabulary, self.problems)
        self.notices += follow_links(self.entries, links, vocabulary, self.problems)
        callbacks = self.callbacks(vocabulary)
        self.inherit()
        self.enter_found_and_fixed()
        self.entries[callback_list.PATH] = callbacks  # stored work never gets to name this code
        self.check_wrapper_arguments()

        name = chain[-1].name if chain else "none"
        request = replace(request, presets=chain, drawn_seed=seed)
        plan = Draft(name, self.entries, (), request).with_notices(*self.notices)
        if request.trains:
            plan = shrink(plan) if plan.settings.smoke_test else plan
            plan = check_consistency(plan, self.faulty, self.problems)
        if not any(path.startswith("env.info_metrics") for path in self.faulty):
            self.problems += constraint_problems(plan)
        plan.without_secrets()  # from here on this process knows them, and shows none
        self.problems += missing_secrets(plan.values)
        if faults := options.rule_problems(plan):
            self.problems += faults
        else:
            plan = plan.with_notices(*options.rule_notices(plan))
        return plan.finished(), self.problems

    def algorithm(self, chain: list[Preset], aliases: dict[str, str | None]) -> str:
        """The job's algorithm, which decides what settings there are."""
        if not self.request.trains and (recorded := self.request.inherited[_NAME]):
            return str(recorded.value)
        named = [preset.algorithm for preset in chain if preset.algorithm]
        return self.given_value(_NAME, aliases) or (named[-1] if named else DEFAULT_ALGORITHM)

    def load_presets(self) -> list[Preset]:
        """The preset that the job or its launcher names, or else the one that fits its keys."""
        given = [override for override in self.request.overrides if override.name in PRESET_KEYS]
        # `preset` is how an old job, which keeps its RLCOACH_PRESET, chooses another on purpose.
        given.sort(key=lambda override: (override.rank, override.name != "RLCOACH_PRESET"))
        name, label = self.request.launcher_preset, "the launcher's default preset"
        if given:
            name, label = unquote(str(given[-1].value)), str(given[-1])
        for other in given[:-1]:
            if preset_files.canonical(unquote(str(other.value))) == preset_files.canonical(
                name or ""
            ):
                continue
            if other.rank == given[-1].rank:
                self.problems.append(f"{other} and {label} name different presets; keep one")
        if name is not None:
            with self.problems.gathered(f"{label}: "):
                chain = presets.load(name, self.request.code_folders)
                return [*self.presets_for_log(chain), *chain]
            self.faulty.update(paths.all_paths())
        if for_log := self.presets_for_log([]):
            return for_log
        aliases = self.aliases([])
        stored = self.request.inherited.get(_NAME)
        named = self.given_value(_NAME, aliases)
        has_task = self.given_value("env.id", aliases) or (
            named and ALGORITHMS[named].learns_from_log
        )
        if name is None and stored is None and not has_task:
            return presets.load(preset_files.DEFAULT_PRESET)
        return presets.load(named or (stored.value if stored else DEFAULT_ALGORITHM))

    def presets_for_log(self, chain: list[Preset]) -> list[Preset]:
        """The base preset of a job that has a log, unless the chain names an algorithm."""
        aliases, stored = self.aliases(chain), self.request.inherited.get(_NAME)
        in_presets = any(paths.is_under(path, "data") for path in presets.paths_set_by(chain))
        in_keys = (self.given_value(f"data.{name}", aliases) for name in Data.model_fields)
        has_log = self.request.has_log or in_presets or any(in_keys)
        if not has_log or any(preset.algorithm for preset in chain):
            return []
        if stored and ALGORITHMS[stored.value].learns_from_log:
            return presets.load(self.given_value(_NAME, aliases) or stored.value)
        if named := self.given_value(_NAME, aliases):
            return presets.load(named)
        fitting = self.request.fitting_algorithm or self.guess_for_log(aliases)
        self.request = replace(self.request, fitting_algorithm=fitting)
        return presets.load(fitting)

    def guess_for_log(self, aliases: dict[str, str | None]) -> str:
        """An algorithm to resolve with until the log is read: one that has the job's settings."""
        given = [override.name.removeprefix("rl.") for override in self.overrides]
        needed = list(filter(None, map(paths.algorithms_with, given)))
        guesses = ("CQL", "IQL") if self.given_value("data.episode", aliases) else ("Bandit", "IQL")
        fitting = (name for name in guesses if all(name in having for having in needed))
        return next(fitting, guesses[0])

    def callbacks(self, vocabulary: Vocabulary) -> Entry:
        """The callbacks that the job or its preset gives, after those of its launcher."""
        entry, path = self.entries[callback_list.PATH], callback_list.PATH
        with self.problems.gathered("the launcher's callbacks: "):
            if self.request.hooks:
                hooks = vocabulary.validated(path, list(self.request.hooks))
                others = [hook for hook in entry.value if hook not in hooks]
                return Entry([*hooks, *others], SetBy.HYPERPARAMETER, path)
        return entry

    def inherit(self) -> None:
        """Put stored settings in the place of the presets' and the defaults."""
        for path, stored in self.request.inherited.items():
            if self.is_overruled(path, stored):
                continue
            if stored is None:
                self.entries.pop(path, None)
            elif self.entries[_NAME].value in paths.algorithms_with(path):
                self.entries[path] = stored

    def is_overruled(self, path: str, stored: Entry | None) -> bool:
        """Whether the job says otherwise than a stored setting."""
        set_by = self.entries[path].set_by if path in self.entries else None
        if set_by is SetBy.HYPERPARAMETER:
            return True
        if set_by is SetBy.LINK:
            return not (stored and stored.set_by is SetBy.LINK)
        if stored and stored.set_by is SetBy.MODEL and paths.is_under(path, *self.unset):
            return True
        if paths.is_under(path, options.TRAINING, options.EVALUATION):
            rule = self.entries.get(".".join(path.split(".")[:3]))
            return rule is not None and rule.set_by is SetBy.HYPERPARAMETER  # and so its parts
        is_of_the_list = wrapper_list.is_argument(path) or path == "evaluation.wrappers"
        if is_of_the_list and self.entries["env.wrappers"].set_by is SetBy.HYPERPARAMETER:
            return True  # the job has a list of its own
        if not self.request.trains and paths.is_under(path, "evaluation.env_config"):
            # Who evaluates with env.config.KEY means that value, and not the held-out one.
            given = self.entries.get(path.replace("evaluation.env_config", "env.config", 1))
            return given is not None and given.set_by is SetBy.HYPERPARAMETER
        return path == _NAME and stored is not None and stored.value != self.entries[_NAME].value

    def enter_found_and_fixed(self) -> None:
        """Enter what was found in the environment, what is fixed, and what follows from those."""
        for path, value in self.request.found.items():
            entry = self.entries.get(path)
            is_new_option = entry is None and paths.is_under(path, options.EVALUATION)
            if is_new_option or (entry and (entry.set_by is SetBy.DEFAULT or entry.value is None)):
                self.entries[path] = Entry(value, SetBy.ENVIRONMENT)
        self.entries |= self.request.fixed
        if self.entries["evaluation.action_repeat"].value is None:
            repeat = self.entries["env.action_repeat"].value
            self.entries["evaluation.action_repeat"] = Entry.linked(repeat, "env.action_repeat")

    def check_wrapper_arguments(self) -> None:
        """Report each argument for a wrapper that `env.wrappers` lacks."""
        for path, entry in self.entries.items():
            if wrapper_list.is_argument(path) and "env.wrappers" not in self.faulty:
                with self.problems.gathered(f"{entry.described(path)}: "):
                    wrapper_list.check_index(path, self.entries["env.wrappers"].value)

    def aliases(self, chain: list[Preset]) -> dict[str, str | None]:
        aliases = dict(ALIASES)
        for declared in (*(preset.aliases for preset in chain), self.request.aliases):
            for name, target in declared.items():
                if isinstance(target, str | None):
                    aliases[name] = target
                else:
                    self.problems.append(f"alias {name}: must be a path, or null for your own key")
        return aliases

    def given_value(self, path: str, aliases: dict[str, str | None]) -> Any:
        """The job's value for a setting that decides how the other keys are read."""
        vocabulary, value = Vocabulary(self.request, aliases, DEFAULT_ALGORITHM), None
        for override in self.overrides:
            with contextlib.suppress(BadInput, KeyError):
                meaning = vocabulary.meaning_of(override) or Meaning()
                value = vocabulary.validated(path, meaning.settings[path])
        return value

    def apply_presets(self, chain: list[Preset], vocabulary: Vocabulary) -> list[dict[str, Any]]:
        """Apply the presets in order, and return the links that they declare.

        A preset that was written for another algorithm gives only the task. The tuning then comes
        from the base preset of the job's algorithm.
        """
        written_for, dropped, links = None, [], []
        layers: list[tuple[Preset, bool]] = []
        for preset in chain:
            written_for = preset.algorithm or written_for
            layers.append((preset, written_for not in (None, vocabulary.algorithm)))
        if any(is_foreign for _, is_foreign in layers):
            layers.insert(0, (presets.load(vocabulary.algorithm)[0], False))
        set_for_the_task = presets.paths_set_by([preset for preset in chain if not preset.is_base])
        has_own_search = any(paths.is_under(path, *_WHAT_IS_SEARCHED) for path in set_for_the_task)
        for preset, is_foreign in layers:
            links += [] if is_foreign else [preset.links]
            seen = set()
            for path, value in preset.leaves():
                if (
                    preset.is_base
                    and (is_foreign or has_own_search)
                    and paths.is_under(path, "search")
                ):
                    continue  # an algorithm's own space is only for those who give none
                if is_foreign and (
                    _is_tuning(path, vocabulary.algorithm) or _is_size(path, preset)
                ):
                    dropped.append(path)
                    continue
                with self.problems.gathered(f"preset {preset.name}, {shortened(path)}: "):
                    if path in seen:
                        raise BadInput("it appears twice; keep one")
                    seen.add(path)
                    self.enter(path, value, Entry(None, _set_by(preset), preset.name), vocabulary)
        if dropped := [path for path in dict.fromkeys(dropped) if path != _NAME]:
            self.notices.append(
                f"The job runs {vocabulary.algorithm}, so what preset {chain[-1].name} holds for "
                f"another algorithm is dropped: {', '.join(dropped)}."
            )
        return links

    def apply_overrides(self, vocabulary: Vocabulary) -> None:
        """Apply the job's hyperparameters, lowest rank first."""
        setters: dict[str, tuple[str, Rank]] = {}
        for override in self.overrides:
            meaning, label = Meaning(), str(override)
            with self.problems.gathered(f"{label}: "):
                meaning = vocabulary.interpret(override)
                self.notices += meaning.notices
            for path, value in meaning.settings.items():
                origin, given = Entry(None, SetBy.HYPERPARAMETER, override.key), label
                if inner_key := meaning.inner_keys.get(path):
                    origin = _InnerEntry(value, origin.set_by, override.key, inner_key=inner_key)
                    given = origin.described(path)
                with self.problems.gathered(f"{given}: "):
                    if not self.can_act(path, value, override.key, vocabulary):
                        continue
                    before = self.entries.get(path)
                    self.enter(path, value, origin, vocabulary)
                    earlier, setters[path] = setters.get(path), (given, override.rank)
                    if earlier and before and before.value != self.entries[path].value:
                        self.report_clash(path, *earlier, *setters[path])

    def can_act(self, path: str, value: Any, key: str, vocabulary: Vocabulary) -> bool:
        """Whether a hyperparameter is applied. A job that only evaluates notes the others."""
        if self.request.trains or paths.facts(vocabulary.algorithm, path).evaluates:
            return True
        value, recorded = vocabulary.validated(path, value), self.request.inherited.get(path)
        if recorded is None or recorded.value != value:
            meant = _MEANT_FOR_EVALUATION.get(path)
            hint = f" Use {meant}." if meant else ""
            self.notices.append(f"{key} has no effect on {path}: the job only evaluates.{hint}")
        return False

    def report_clash(
        self, path: str, earlier: str, earlier_rank: Rank, later: str, rank: Rank
    ) -> None:
        """Tell of two keys that give one setting different values. The later has won."""
        if rank is Rank.LAUNCHER:
            self.notices.append(f"The launcher's {later} wins over {earlier} for {path}.")
        elif rank is earlier_rank:
            self.problems.append(f"{earlier} and {later} give {path} different values; keep one")

    def enter(self, path: str, value: Any, origin: Entry, vocabulary: Vocabulary) -> None:
        """Validate a value and enter it, as set by whatever set `origin`."""
        try:
            value = vocabulary.validated(path, value)
        except BadInput:
            self.faulty.add(path)
            raise
        # A whole mapping replaces what a preset held inside it.
        for inner in self.from_presets_under.pop(path, []):
            if inner in self.entries and self.entries[inner].set_by in PRESETS:
                del self.entries[inner]
        if path not in paths.OPEN_SECTIONS:
            self.entries[path] = replace(origin, value=value)
        elif origin.set_by is SetBy.HYPERPARAMETER:
            self.unset.append(path)
        if origin.set_by in PRESETS:
            for section in paths.parents(path):
                self.from_presets_under.setdefault(section, []).append(path)


def _set_by(preset: Preset) -> SetBy:
    if preset.is_base:
        return SetBy.BASE_PRESET
    return SetBy.SHIPPED_PRESET if preset.is_shipped else SetBy.USER_PRESET


def _is_tuning(path: str, algorithm: str) -> bool:
    """Whether a value chosen for one algorithm says nothing about another."""
    if path in ("algorithm.gamma", "algorithm.sample_timeout_s"):
        return False
    if paths.is_under(path, "algorithm", "schedule", "rllib", "search.space"):
        return True
    return algorithm not in (paths.algorithms_with(path) or [algorithm])


def _is_size(path: str, preset: Preset) -> bool:
    """Whether it is the network or budget of a base preset, which suit only its algorithm."""
    return preset.is_base and paths.is_under(path, "model", "stop", "env")

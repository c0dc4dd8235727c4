"""From a key as typed to the settings that it sets: aliases, `rl.` paths and old names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from rl_entry.config import hints, paths
from rl_entry.config.decoding import MAX_DEPTH
from rl_entry.config.request import Override, Request
from rl_entry.core.errors import BadInput, nearest, shortened

PRESET_KEYS = ("preset", "rl.preset", "RLCOACH_PRESET")
_PRESET_KEYWORDS = ("extends", "aliases", "links")

ALIASES: dict[str, str | None] = {
    "seed": "seed",
    "smoke_test": "smoke_test",
    "repeats": "repeats",
    "callbacks": "callbacks",
    "improve_steps": "stop.env_steps",
    "evaluation_freq_env_steps": "schedule.evaluate_every_env_steps",
    "evaluation_episodes": "evaluation.episodes",
    "discount": "algorithm.gamma",
    "gae_lambda": "algorithm.lambda_",
    "training_freq_env_steps": "schedule.train_every_env_steps",
    "training_learning_rate": "algorithm.lr",
    "training_batch_size": "algorithm.minibatch_size",
    "training_epochs": "algorithm.num_epochs",
}

# Last words that say little without their section: `env.name` does not mean `algorithm.name`.
_VAGUE = ("name", "id", "config", "count", "mode", "keep", "select", "space", "define", "capacity")
_CLEAR_ONLY_ALONE = ("seed", "episodes", "iterations", "seconds", "env_steps", "metric")


class Place(Enum):
    """Where a name was written, which decides what a hint may offer."""

    HYPERPARAMETER = auto()
    PRESET = auto()
    LINK = auto()
    SEARCH_SPACE = auto()


def holds_for_whole_search(path: str) -> bool:
    """Whether a setting is the same for all trials, and so cannot be searched."""
    sections = ("search", "resources", "checkpoint", "tracking")
    return paths.is_under(path, *sections) or path in ("smoke_test", "repeats", "callbacks")


def is_platform_key(key: str) -> bool:
    """Whether SageMaker or its SDK added this hyperparameter, and not the user."""
    return key.startswith("sagemaker_") or key == "_tuning_objective_metric"


def as_hyperparameter(path: str) -> str:
    """Put `rl.` before a setting's path, which launchers and aliases may write without it."""
    is_path = "." in path or ":" in path or path in paths.all_paths() or paths.is_section(path)
    return f"rl.{path}" if is_path and not path.startswith("rl.") else path


@dataclass
class Meaning:
    """What one hyperparameter sets."""

    settings: dict[str, Any] = field(default_factory=dict)  # decoded, not yet validated
    notices: list[str] = field(default_factory=list)
    inner_keys: dict[str, str] = field(default_factory=dict)  # by path, where a mapping held it


@dataclass(frozen=True)
class Vocabulary:
    """The names that one job knows."""

    request: Request
    aliases: Mapping[str, str | None]
    algorithm: str
    place: Place = Place.HYPERPARAMETER

    def interpret(self, override: Override) -> Meaning:
        """What a hyperparameter sets. Raises BadInput, with a hint, for an unknown name."""
        meaning = self.meaning_of(override)
        if meaning is None:
            raise BadInput(self.unknown(self.follow(override.name) or override.name))
        return meaning

    def meaning_of(self, override: Override) -> Meaning | None:
        """What a hyperparameter sets, or None for a name that this job does not know."""
        name = self.follow(override.name)
        if name is None:
            return Meaning(notices=[f"{override.key} is left to the job's own code."])
        path = name.removeprefix("rl.")
        # A name for all algorithms may stand for a setting that this one lacks; a path may not.
        lenient = name != override.key
        meaning = Meaning()
        given: Mapping[str, Any] = {path: override.value}
        inner_keys: Mapping[str, str] = {}
        if not (name.startswith("rl.") and (paths.algorithms_with(path) or paths.is_section(path))):
            translate = self.request.translate
            translation = translate and translate(name, override.value, self.algorithm)
            if translation is None:
                return None
            given, inner_keys, lenient = translation.settings, translation.inner_keys, True
            if translation.notice:
                meaning.notices.append(f"{override.key}: {translation.notice}")
        for path, value in given.items():
            decoded = paths.read_text(path, value) if isinstance(value, str) else value
            for leaf, item in paths.leaves(path, decoded):
                having = paths.algorithms_with(leaf)
                inner = (inner_keys.get(path, "") + leaf.removeprefix(path)).removeprefix(".")
                if inner:
                    meaning.inner_keys[leaf] = inner
                if lenient and having and self.algorithm not in having:
                    key = f"{override.key}.{inner}" if inner else override.key
                    meaning.notices.append(f"{key} has no effect: {self.algorithm} has no {leaf}.")
                else:
                    meaning.settings[leaf] = item
        return meaning

    def follow(self, name: str) -> str | None:
        """The name at the end of a chain of aliases. None: a key for the user's own code."""
        chain = [name]
        while chain[-1] in self.aliases:
            target = self.aliases[chain[-1]]
            if target is None:
                return None
            chain.append(as_hyperparameter(target))
            if chain[-1] in chain[:-1]:
                raise BadInput(f"aliases form a cycle: {' -> '.join(chain)}")
            if len(chain) > MAX_DEPTH:
                raise BadInput(f"{shortened(name)} leads through more than {MAX_DEPTH} aliases")
        return chain[-1]

    def validated(self, path: str, value: Any) -> Any:
        """The value in its setting's type. Raises BadInput, also if the job has no such setting."""
        if path in paths.OPEN_SECTIONS and value is None:
            return None
        if paths.is_section(path):
            raise BadInput(f"rl.{path} is a section, so it needs a mapping of its settings")
        having = paths.algorithms_with(path)
        if not having:
            raise BadInput(self.unknown(f"rl.{path}"))
        if self.algorithm not in having:
            owners = " and ".join(filter(None, (", ".join(having[:-1]), having[-1])))
            raise BadInput(f"{path} is a setting of {owners}, and this job runs {self.algorithm}")
        return paths.coerce(self.algorithm, path, value)

    def unknown(self, name: str) -> str:
        """The problem with a name that the job does not know, with a hint if there is one."""
        if name.removeprefix("rl.").startswith(("model.use_attention", "model.attention_")):
            return "attention is not supported; use rl.model.use_lstm or rl.env.frame_stack"
        if name == "input":
            return "only `train` and `submit` take --input. Name a log here with rl.data.path"
        hint = self._hint(name)
        if "." in name:
            return f"no such setting.{hint}"
        return (
            f"no such hyperparameter.{hint} If it is for your own code, declare it under "
            "`aliases` in your launcher or preset, or alias it into env.config there"
        )

    def _hint(self, name: str) -> str:
        """Offer a valid name: by what this one is known to mean, or else by its spelling."""
        path = name.removeprefix("rl.")
        if self.place is Place.PRESET:
            keyword = "extends" if path in PRESET_KEYS else nearest(path, _PRESET_KEYWORDS)
            if keyword:
                return f" Did you mean {keyword}?"
        names = [
            *self.aliases,
            *(f"rl.{known}" for known in paths.all_paths()),
            *self.request.old_names,
        ]
        if self.place is Place.HYPERPARAMETER:
            names += ("preset", "RLCOACH_PRESET")
        if hint := self._offer(form for form in (path, f"rl.{path}") if form in names):
            return hint
        *sections, word = path.lower().replace("-", "_").replace("/", ".").split(".")
        for theirs in (".".join([*sections[-1:], word]), word):
            if hints.counterparts(theirs, self.algorithm):
                return self._offer_counterpart(theirs)
        if misspelt := nearest(name, names) or nearest(f"rl.{path}", names):
            return self._offer([misspelt])
        return self._hint_by_last_word(word, in_section=bool(sections))

    def _hint_by_last_word(self, word: str, *, in_section: bool) -> str:
        """Offer a valid name for one that lacks its section, or stands in the wrong one."""
        homes: dict[str, list[str]] = {alias: [alias] for alias in self.aliases}
        for path in paths.all_paths():
            homes.setdefault(path.rpartition(".")[2], []).append(f"rl.{path}")
        meant = word if word in homes else nearest(word, [*homes, *hints.SETTING_NAMES])
        if meant is None or meant in _VAGUE or (in_section and meant in _CLEAR_ONLY_ALONE):
            return ""
        return self._offer(homes[meant]) if meant in homes else self._offer_counterpart(meant)

    def _offer_counterpart(self, theirs: str) -> str:
        counterparts = hints.counterparts(theirs, self.algorithm)
        for path in counterparts:
            if path in paths.fields(self.algorithm):
                hint = self._offer([f"rl.{path}"])
                return hint and hint + hints.caution(theirs, path)
        exists = any(map(paths.algorithms_with, counterparts))
        return f" {self.algorithm} has nothing like it." if exists else ""

    def _offer(self, names: Iterable[str]) -> str:
        offered = dict.fromkeys(filter(None, map(self._as_accepted, names)))
        return f" Did you mean {' or '.join(offered)}?" if offered else ""

    def _as_accepted(self, name: str) -> str | None:
        """A known name as it must be written in this place. None if it would not act here."""
        try:
            if name in PRESET_KEYS or self.follow(name) is None:
                return name if self.place is Place.HYPERPARAMETER else None
            meaning = self.meaning_of(Override(name, 2, name))
        except BadInput:
            return None
        path = next(iter(meaning.settings), "") if meaning else ""
        if self.algorithm not in paths.algorithms_with(path):
            return None
        if self.place is Place.SEARCH_SPACE and (
            holds_for_whole_search(path) or path in paths.OPEN_SECTIONS
        ):
            return None
        return f"rl.{path}" if self.place in (Place.PRESET, Place.LINK) else name

"""From a key as typed to the settings that it sets: aliases, `rl.` paths and old names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rl_entry.config import paths
from rl_entry.config.request import Override, Request
from rl_entry.core.errors import BadInput, did_you_mean

PRESET_KEYS = ("preset", "rl.preset", "RLCOACH_PRESET")

ALIASES: dict[str, str | None] = {
    "seed": "seed",
    "smoke_test": "smoke_test",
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

_RECURRENT = ("model.use_lstm", "model.use_attention", "model.lstm_", "model.max_seq_len")


def is_platform_key(key: str) -> bool:
    return key.startswith("sagemaker_") or key == "_tuning_objective_metric"


def as_hyperparameter(path: str) -> str:
    """Launchers and aliases may write a path with or without `rl.`."""
    is_path = "." in path or ":" in path or path in paths.all_paths() or paths.is_section(path)
    return f"rl.{path}" if is_path and not path.startswith("rl.") else path


@dataclass
class Meaning:
    settings: dict[str, Any] = field(default_factory=dict)  # decoded, not yet validated
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Vocabulary:
    """The names that one job knows."""

    request: Request
    aliases: Mapping[str, str | None]
    algorithm: str

    def interpret(self, override: Override) -> Meaning:
        name = self.follow(override.name)
        if name is None:
            return Meaning(notices=[f"{override.key} is left to the job's own code."])
        path = name.removeprefix("rl.")
        # A name for all algorithms may stand for a setting that this one lacks; a path may not.
        lenient = name != override.key
        meaning = Meaning()
        given: Mapping[str, Any] = {path: override.value}
        if not (name.startswith("rl.") and (paths.algorithms_with(path) or paths.is_section(path))):
            translate = self.request.translate
            translation = translate and translate(name, override.value, self.algorithm)
            if translation is None:
                raise BadInput(self.unknown(name))
            given, lenient = translation.settings, True
            if translation.notice:
                meaning.notices.append(f"{override.key}: {translation.notice}")
        for path, value in given.items():
            decoded = paths.read_text(path, value) if isinstance(value, str) else value
            for leaf, item in paths.leaves(path, decoded):
                having = paths.algorithms_with(leaf)
                if lenient and having and self.algorithm not in having:
                    meaning.notices.append(
                        f"{override.key} has no effect: {self.algorithm} has no {leaf}."
                    )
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
        return chain[-1]

    def validated(self, path: str, value: Any) -> Any:
        if path in paths.OPEN_SECTIONS and value is None:
            return None
        if paths.is_section(path):
            raise BadInput(f"rl.{path} is a section, so it needs a mapping of its settings")
        having = paths.algorithms_with(path)
        if not having:
            raise BadInput(self.unknown(f"rl.{path}"))
        if self.algorithm not in having:
            raise BadInput(
                f"{path} is a setting of {' and '.join(having)}, and this job runs {self.algorithm}"
            )
        return paths.coerce(self.algorithm, path, value)

    def unknown(self, name: str) -> str:
        if name.removeprefix("rl.").startswith(_RECURRENT):
            return "recurrent models are not supported; stack frames in the environment instead"
        settings = [f"rl.{path}" for path in paths.fields(self.algorithm)]
        last_word = name.rpartition(".")[2].lower().rstrip("_")
        same_ending = [s for s in settings if s.rstrip("_").endswith(f".{last_word}")]
        bare = [*self.aliases, "preset", "RLCOACH_PRESET"]
        hint = did_you_mean(name, [*bare, *settings, *self.request.old_names])
        if len(same_ending) == 1 and ("." not in name or not name.startswith("rl.") or not hint):
            hint = f" Did you mean {same_ending[0]}?"
        elif same_ending and name.count(".") <= 2:
            hint = did_you_mean(name, same_ending) or hint
        if "." in name:
            return f"no such setting.{hint}"
        return (
            f"no such hyperparameter.{hint} If it is for your own code, declare it under "
            "`aliases` in your launcher or preset, or alias it into env.config there"
        )

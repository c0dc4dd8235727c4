"""What a search samples, and how a sample becomes the Plan of one trial."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rl_entry.config import paths, wrapper_list
from rl_entry.config.hints import metric_hint
from rl_entry.config.names import (
    ALIASES,
    Place,
    Vocabulary,
    as_hyperparameter,
    holds_for_whole_search,
)
from rl_entry.config.plan import PRESETS, Plan, SetBy
from rl_entry.config.request import Override, Rank
from rl_entry.config.resolve import resolve
from rl_entry.core.errors import BadInput, Problems
from rl_entry.core.secrets import hide
from rl_entry.core.tracebacks import what_raised
from rl_entry.platform.user_code import (
    USER_ERRORS,
    import_user_callable,
    time_limit,
    use_code_folders,
)
from rl_entry.search.dimensions import Dimension, declarations, in_order, read_dimension

_SPACE = "search.space"
_EVALUATION_RETURN = "evaluation_return_mean"
_POLICY_METRICS = (_EVALUATION_RETURN, "return_mean")  # these are also known for each policy
_METRICS = (
    *(*_POLICY_METRICS, "return_min", "return_max"),
    *("episode_len_mean", "env_steps", "episodes", "seconds"),
)
_DEFINE_PROBES = 20  # the samples that try `search.define`


class SearchSpace:
    """The dimensions of a search, checked against the job's settings.

    With an objective of the user's, names and values are theirs and are passed on unchecked.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.search = plan, plan.settings.search
        aliases = ALIASES | plan.request.declared_aliases
        self._vocabulary = Vocabulary(
            plan.request, aliases, plan.settings.algorithm.name, Place.SEARCH_SPACE
        )
        self.notices: list[str] = []
        self.dimensions = self._read()

    def sample(self, trial: Any) -> dict[str, Any]:
        """Draw values through an Optuna trial. Returns them by name, with any constants."""
        sampled: dict[str, Any] = {}
        for dimension in self.dimensions:
            known = self.plan.values | {self._path(name): value for name, value in sampled.items()}
            if all(
                known.get(self._path(name)) in values for name, values in dimension.when.items()
            ):
                sampled[dimension.name] = dimension.suggest(trial)
        if self.search.define is None:
            return sampled
        use_code_folders(self.plan.request.code_folders)
        define = import_user_callable(self.search.define)
        try:
            constants = define(trial)
        except USER_ERRORS as error:
            raise BadInput(f"{self.search.define} raised {what_raised(error)}") from None
        if not isinstance(constants, dict | None):
            raise BadInput(f"{self.search.define} must return a dict of constants, or nothing")
        sampled = {**trial.params, **sampled, **paths.plain_data(constants or {})}
        hide(sampled)  # from here on this process knows the secrets among them, and shows none
        return sampled

    def plan_for(self, sampled: Mapping[str, Any], found: Mapping[str, Any] | None = None) -> Plan:
        """Resolve one trial as a job is resolved, so that links follow the sampled values.

        `found` is what that trial's environment has turned out to need, if it has been tried. What
        was found for the job holds for its trials too.
        """
        for name in sampled:
            self._check_searchable(name)
        request = self.plan.request
        given = {"seed": self.plan.settings.seed} | dict(sampled)
        overrides = [
            Override(as_hyperparameter(name), value, name, Rank.LAUNCHER)
            for name, value in given.items()
        ]
        found = {**request.found, **(found or {})}
        return resolve(replace(request, overrides=[*request.overrides, *overrides], found=found))

    def check_define(self) -> None:
        """Try `search.define`, so that a name which it gets wrong is found before any trial."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
        problems, failures = Problems(), Problems()
        for _ in range(_DEFINE_PROBES):
            with failures.gathered():
                for name in self.sample(study.ask()):
                    with problems.gathered(
                        f"{self.plan.described('search.define')} suggests {name}: "
                    ):
                        self._check_searchable(name)
        if len(failures) == _DEFINE_PROBES:  # one that only fails at times costs those trials
            problems.append(f"{self.plan.described('search.define')}: {failures[0]}")
        problems.raise_any()

    def _read(self) -> list[Dimension]:
        """The job's own space, or else its preset's, in the order in which it is sampled."""
        entries = {
            path: entry for path, entry in self.plan.entries.items() if paths.is_under(path, _SPACE)
        }
        given = {path: entry for path, entry in entries.items() if entry.set_by not in PRESETS}
        has_given = any(entry.value is not None for entry in given.values())
        if has_given or any(map(self.plan.set_by_job, ("search.define", "search.objective"))):
            if len(given) < len(entries) and not self.search.objective:
                self.notices.append(f"The job's search space replaces that of {self.plan.preset}.")
            entries = given
        problems, dimensions = Problems(), dict[str, Dimension]()
        for path, entry in entries.items():
            for name, declared in declarations({path.removeprefix(f"{_SPACE}."): entry.value}):
                with problems.gathered(f"rl.{_SPACE}.{name}: "):
                    key = self._path(name)
                    # An algorithm's own range gives way to what the environment needs.
                    is_found = entry.set_by is SetBy.BASE_PRESET and key in self.plan.found
                    if is_found or (entry.set_by in PRESETS and self.plan.set_by_job(key)):
                        self.notices.append(
                            f"{self.plan.described(key)} is fixed, so it is not searched."
                        )
                        continue
                    self._check_searchable(name)
                    if key in dimensions:
                        raise BadInput(f"{dimensions[key].name} searches the same setting")
                    dimensions[key] = read_dimension(name, declared, self._coerce)
        problems.raise_any()
        for dimension in dimensions.values():
            problems.extend(self._dead_conditions(dimension, dimensions))
        if not (dimensions or self.search.define):
            problems.append(
                f"{self.plan.described('search.trials')}, but there is nothing to search; set "
                "rl.search.space.<name> or rl.search.define"
            )
        problems.raise_any()
        return in_order(dimensions, self._path)

    def _dead_conditions(
        self, dimension: Dimension, dimensions: Mapping[str, Dimension]
    ) -> list[str]:
        """A problem for each of a dimension's conditions that can never hold."""
        dead = []
        for name, values in dimension.when.items():
            other = dimensions.get(path := self._path(name))
            possible = other.choices if other else [self.plan.values.get(path)]
            if possible is not None and not any(value in values for value in possible):
                dead.append(
                    f"rl.{_SPACE}.{dimension.name} is never sampled: {name} is never {values[0]}"
                )
        return dead

    def _path(self, name: str) -> str:
        """The one setting that a searched name stands for."""
        if self.search.objective:
            return name
        full_name = as_hyperparameter(name)
        meaning = self._vocabulary.interpret(Override(full_name, 2, full_name))
        if len(meaning.settings) != 1:
            raise BadInput(
                f"it is not one setting of this job. {' '.join(meaning.notices)}".strip()
            )
        return next(iter(meaning.settings))

    def _coerce(self, name: str, value: Any) -> Any:
        if self.search.objective:
            return value
        try:
            return self._vocabulary.validated(self._path(name), value)
        except BadInput as error:
            raise BadInput(f"{name}={value}: {error}") from None

    def _check_searchable(self, name: str) -> None:
        if self.search.objective:
            return
        path = self._path(name)
        if holds_for_whole_search(path) or paths.is_under(path, "constraints", "data"):
            raise BadInput(f"{path} is the same for all trials, so it cannot be searched")
        if paths.is_under(path, "evaluation.options"):
            raise BadInput("the easiest episodes would win. Search training's, in rl.env.options")
        if not paths.algorithms_with(path):
            raise BadInput(self._vocabulary.unknown(f"rl.{path}"))
        if wrapper_list.is_argument(path):
            wrapper_list.check_index(path, self.plan.values["env.wrappers"])
        self._check_one_scale(path)
        if self.plan.set_by_job(path):
            raise BadInput(
                f"it is both searched and fixed by {self.plan.described(path)}; keep one"
            )

    def _check_one_scale(self, path: str) -> None:
        """Refuse to rank by training returns where the setting may change what a reward is."""
        metric = self.search.metric.rpartition("/")[2]
        is_of_training = metric.startswith(("return_", "episode_len", "info."))
        is_option = is_of_training and paths.is_under(path, "env.options")
        if not (is_option or metric.startswith("return_")):
            return
        is_scored_wrapper = self.plan.values["evaluation.rewards"] != "own" and (
            wrapper_list.is_argument(path)
        )
        if is_option or is_scored_wrapper or paths.is_under(path, "env.config"):
            raise BadInput(
                f"each trial would train on another environment, so their {metric} cannot be "
                "compared. Set rl.search.metric=evaluation_return_mean, which is of one environment"
            )

    def environment_notices(self) -> list[str]:
        """Say which searched settings evaluation does not follow."""
        if self.search.objective:
            return []
        searched = [self._path(dimension.name) for dimension in self.dimensions]
        sections = ("env.config", "env.wrappers", "env.options")
        names = [path for path in searched if paths.is_under(path, *sections)]
        if not names:
            return []
        return [
            f"Trials train with the sampled {', '.join(names)}. All are ranked, and the winner is "
            "scored, on the job's own environment, but for a value that changes the spaces."
        ]


def inspect_search(plan: Plan, policies: list[str]) -> Plan:
    """Check a search's metric, space and functions before any trial starts."""
    search = plan.settings.search
    if not search.trials:
        return plan
    problems = Problems(_metric_problems(plan, policies))
    limit = plan.settings.algorithm.sample_timeout_s
    if search.objective:
        use_code_folders(plan.request.code_folders)
        with problems.gathered(f"{plan.described('search.objective')}: "), time_limit(limit):
            import_user_callable(search.objective)
        for path in filter(plan.set_by_job, plan.entries):
            if not _reaches_an_objective(path):
                why = "the objective runs in place of training"
                plan = plan.with_notices(f"{plan.described(path)} has no effect: {why}.")
    with problems.gathered():
        space = SearchSpace(plan)
        plan = plan.with_notices(*space.notices, *space.environment_notices())
        if search.define:
            with time_limit(limit):
                space.check_define()
    problems.raise_any()
    return plan


def _reaches_an_objective(path: str) -> bool:
    """Whether a setting acts in a search of the user's own function."""
    read = ("seed", "smoke_test", "stop.iterations", "stop.seconds", "checkpoint.keep", "callbacks")
    is_limit = path == "algorithm.sample_timeout_s"
    return is_limit or path in read or paths.is_under(path, "search", "resources", "tracking")


def _metric_problems(plan: Plan, policies: list[str]) -> list[str]:
    search, metric = plan.settings.search, plan.described("search.metric")
    if search.objective:
        is_named = plan.set_by("search.metric") is not SetBy.DEFAULT
        return [] if is_named else ["rl.search.metric must name what the objective reports"]
    known = list(_METRICS)
    known += [f"policies/{policy}/{name}" for policy in policies for name in _POLICY_METRICS]
    known += [
        f"{section}.{key}"
        for section in ("info", "evaluation_info")
        for key in plan.settings.env.info_metrics
    ]
    if search.metric not in known and (policies or "/" not in search.metric):
        evaluates = plan.settings.evaluation.episodes > 0
        accepted = [name for name in known if evaluates or not name.endswith(_EVALUATION_RETURN)]
        hint = metric_hint(search.metric, accepted) or f" There are {', '.join(accepted)}"
        return [f"{metric}: no such metric.{hint}"]
    if plan.algorithm.learns_from_log and search.metric.rpartition("/")[2].startswith(
        ("return_", "episode_", "info.")
    ):
        return [f"{metric}: training on a log plays no episodes. Use evaluation_return_mean"]
    if "evaluation_" in search.metric and not plan.settings.evaluation.episodes:
        return [f"{metric} needs evaluation, but {plan.described('evaluation.episodes')}"]
    return []

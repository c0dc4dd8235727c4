"""Hand `env.options` to every `reset` of an environment, whoever calls it.

Wrappers often drop the options, and a vector environment restarts its episodes without them. So
they are not passed down from the top alone: each layer whose `reset` takes options gets the
episode's, wherever its caller gives none.
"""

import inspect
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from rl_entry.config.options import TRAINING, Rules, value_of
from rl_entry.core.errors import BadInput
from rl_entry.envs.faults import where_defined
from rl_entry.envs.sub_envs import chain_with_sub_env
from rl_entry.envs.wrappers import can_intercept, intercept, wrapper_chain

_CALL_FEED = "rl_entry_call_option_feed"  # the attribute through which a sub-environment answers


class Feed(Protocol):
    """What the rest of the product sees of one copy's options."""

    def set_level(self, level: float) -> None:
        """Move the schedules, for the episodes that start from now on."""

    def unread(self) -> set[str]:
        """The options that were never read. Raises BadInput if its `reset` cannot take any."""

    def copied(self) -> set[str]:
        """The options that were taken along with all others, which does not show they are used."""

    def stand_in(self, name: str, value: object) -> None:
        """Give `reset` this very object for one of the `copied` options, from now on."""


def feed_for(stages: Sequence[Any], rules: Rules) -> Feed | None:
    """Start to give options to an environment, which is the last of its `stages` of wrapping."""
    env = stages[-1]
    if not rules:
        return None
    if isinstance(env, VectorEnv) and len(chain_with_sub_env(env)) > len(wrapper_chain(env)):
        return _SubEnvFeeds(wrapper_chain(env)[-1], rules)
    if isinstance(env, VectorEnv) and _restarts_by_itself(env):
        raise BadInput(
            f"rl.{TRAINING} cannot reach its episodes: it is a VectorEnv that restarts them by "
            "itself, with no call of reset(). Give the single environment, Gymnasium's "
            "SyncVectorEnv or AsyncVectorEnv of it, or a VectorEnv whose autoreset mode is DISABLED"
        )
    if not can_intercept(env):
        raise BadInput(
            f"rl.{TRAINING} cannot reach a {type(env).__name__}, which is compiled or has "
            "__slots__. Put a gymnasium.Wrapper around it"
        )
    feed = _OptionFeed(stages)
    feed.use(rules)
    return feed


def prepare_sub_env(env: Any) -> None:
    """Give a vector environment's sub-environment a feed, which is idle until it gets rules."""
    if can_intercept(env):
        vars(env)[_CALL_FEED] = _OptionFeed([env]).call


@dataclass
class _Reads:
    """The names of the options that any layer of an environment has ever looked at."""

    in_any_way: set[str] = field(default_factory=set)
    all_at_once: set[str] = field(default_factory=set)  # as a copy or a loop does


class _OptionFeed:
    """Draws the options of each episode of one environment, and gives them to its layers.

    A reset with a seed starts the draws anew, so they go by the same numbers as the episodes. Each
    option has a generator of its own, so that changing one leaves the draws of the others alone.
    """

    def __init__(self, stages: Sequence[Any]) -> None:
        self._rules: Rules = {}
        self._level = 0.0
        self._generators: dict[str, np.random.Generator] = {}
        self._reads, self._stand_ins = _Reads(), dict[str, object]()
        self._current = _WatchedOptions({}, self._reads)  # of the episode that is under way
        outermost, self._innermost = stages[-1], wrapper_chain(stages[0])[-1]
        self._innermost_takes_options = _takes_options(self._innermost.reset) is not False
        # An entry of `env.wrappers` need not keep its environment in `env`.
        layers = {id(layer): layer for stage in stages for layer in wrapper_chain(stage)}
        for layer in filter(can_intercept, layers.values()):
            takes_options = _takes_options(layer.reset)
            if takes_options is not None:
                intercept(layer, "reset", self._supply if takes_options else _withhold)
        intercept(outermost, "reset", self._begin_episode)

    def call(self, method: str, *arguments: Any) -> Any:
        """Call one of its methods, for a vector environment in another process."""
        return getattr(self, method)(*arguments)

    def use(self, rules: Rules) -> None:
        self._rules = rules
        self._seed(0)

    def set_level(self, level: float) -> None:
        self._level = level

    def unread(self) -> set[str]:
        if refusal := self.refusal():
            raise BadInput(refusal)
        return self._rules.keys() - self._reads.in_any_way

    def copied(self) -> set[str]:
        return self._rules.keys() & self._reads.all_at_once

    def stand_in(self, name: str, value: object) -> None:
        self._stand_ins[name] = value

    def refusal(self) -> str | None:
        """Why the options cannot act, if neither the environment nor a wrapper has taken them."""
        if self._reads.in_any_way & self._rules.keys() or self._innermost_takes_options:
            return None
        return (
            f"its {where_defined(self._innermost, 'reset')} takes no options, so it cannot be "
            f"given {', '.join(self._rules)}. Write reset(self, *, seed=None, options=None), and "
            "read them there or in a wrapper"
        )

    def _seed(self, seed: int) -> None:
        self._generators = {
            name: np.random.default_rng([seed, zlib.crc32(name.encode())]) for name in self._rules
        }

    def _begin_episode(self, reset: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if not self._rules:
            return reset(*arguments, **keywords)
        if (seed := arguments[0] if arguments else keywords.get("seed")) is not None:
            self._seed(seed)
        drawn = {
            name: deepcopy(value_of(rule, self._level, self._generators[name]))
            for name, rule in self._rules.items()
        }
        drawn |= keywords.pop("options", None) or {}  # such as a VectorEnv's `reset_mask`
        self._current = _WatchedOptions(drawn | self._stand_ins, self._reads)
        return reset(*arguments[:1], **keywords, options=self._current)

    def _supply(self, reset: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Call a layer's `reset` with the episode's options, where its caller has dropped them.

        A caller that has read an option, and gives options without it, has made that choice.
        """
        given = arguments[1] if arguments[1:] else keywords.get("options")
        if not (self._rules and isinstance(given, Mapping | None)):
            return reset(*arguments, **keywords)
        if given is None:
            given = self._current
        elif dropped := dict.keys(self._current) - self._reads.in_any_way - _names_in(given):
            values = {name: value for name, value in dict.items(self._current) if name in dropped}
            given = _WatchedOptions(values | dict(given), self._reads)
        return reset(*arguments[:1], **keywords | {"options": given})


def _names_in(options: Mapping[str, Any]) -> set[str]:
    """Its keys, without that counting as a reading."""
    return set(dict.keys(options) if isinstance(options, dict) else options)


def _withhold(reset: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call a `reset` that takes no options. The layers beneath it get them all the same."""
    keywords.pop("options", None)
    return reset(*arguments, **keywords)


class _SubEnvFeeds:
    """The feeds of a SyncVectorEnv's or AsyncVectorEnv's sub-environments, wherever they run."""

    def __init__(self, vector: Any, rules: Rules) -> None:
        self._call, self._level = partial(vector.call, _CALL_FEED), 0.0
        self._call("use", rules)

    def set_level(self, level: float) -> None:
        if level != self._level:
            self._level = level
            self._call("set_level", level)

    def unread(self) -> set[str]:
        # An exception in an AsyncVectorEnv's process would end that, and print a traceback.
        if refusal := next(filter(None, self._call("refusal")), None):
            raise BadInput(refusal)
        return set[str].intersection(*self._call("unread"))

    def copied(self) -> set[str]:
        return set()  # a stand-in could not tell of its use from another process

    def stand_in(self, name: str, value: object) -> None:
        raise KeyError(name)


class _WatchedOptions(dict[str, Any]):
    """An episode's options, which note the name of each one that is read.

    Going through all of them counts as reading each. A copy goes on noting in the same place.
    """

    def __init__(self, values: Mapping[str, Any], reads: _Reads) -> None:
        super().__init__(values)
        self._reads = reads

    def _note_all(self) -> None:
        self._reads.in_any_way.update(super().keys())
        self._reads.all_at_once.update(super().keys())

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        self._reads.in_any_way.add(name)
        return value

    def __contains__(self, name: object) -> bool:
        self._reads.in_any_way.add(str(name))
        return super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def setdefault(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else super().setdefault(name, default)

    def pop(self, name: str, *default: Any) -> Any:
        self._reads.in_any_way.add(name)
        return super().pop(name, *default)

    def __iter__(self) -> Iterator[str]:
        self._note_all()
        return super().__iter__()

    def keys(self) -> Any:
        self._reads.all_at_once.update(super().keys())  # `dict(options)` goes on to read each
        return super().keys()

    def items(self) -> Any:
        self._note_all()
        return super().items()

    def values(self) -> Any:
        self._note_all()
        return super().values()

    def copy(self) -> "_WatchedOptions":
        return _WatchedOptions(dict(super().items()), self._reads)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "_WatchedOptions":
        return _WatchedOptions(deepcopy(dict(super().items()), memo), self._reads)

    def __reduce__(self) -> Any:
        return dict, (dict(self.items()),)  # whoever unpickles them may not have rl-entry


def _takes_options(reset: Callable[..., Any]) -> bool | None:
    """Whether a `reset` has the parameter, by name or as `**kwargs`. None if it does not tell."""
    try:
        parameters = inspect.signature(reset).parameters.values()
    except ValueError:  # it is compiled
        return None
    return any(each.name == "options" or each.kind is each.VAR_KEYWORD for each in parameters)


def _restarts_by_itself(vector: Any) -> bool:
    mode = getattr(vector, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP) is not AutoresetMode.DISABLED

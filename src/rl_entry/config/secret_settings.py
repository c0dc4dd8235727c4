"""Which settings and hyperparameters may hold a secret, and asking for one that was not stored."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rl_entry.config import paths, wrapper_list
from rl_entry.config.decoding import decoded_if_possible
from rl_entry.core.secrets import HIDDEN, hidden_places, hide, names_a_secret

_WRAPPERS = "env.wrappers"


def hide_setting(path: str, value: Any, given_as: str | None = None) -> Any:
    """A setting's value without its secrets. `given_as` is the key that set it, such as an alias.

    Only the user's own keys can name a secret. Any other setting may still be an address.
    """
    if paths.is_under(path, "constraints"):  # a figure such as `tokens` is no secret
        return value
    key = given_as if names_a_secret(given_as) else path
    if paths.is_under(path, *paths.OPEN_SECTIONS, _WRAPPERS) or path == "evaluation.env_arguments":
        return hide(value, key)
    if path in (_WRAPPERS, "evaluation.wrappers", "callbacks") and isinstance(value, list):
        return [hide(wrapper, key) if isinstance(wrapper, dict) else wrapper for wrapper in value]
    return hide(value) if isinstance(value, str) else value


def hide_hyperparameter(key: str, value: Any) -> Any:
    """A hyperparameter's value without its secrets. Text that holds none stays as it was typed."""
    if paths.is_under(key.removeprefix("rl."), *paths.MAPS, "constraints"):
        return value
    try:
        hidden = hide(decoded_if_possible(value), key)
    except RecursionError:  # a launcher's value that holds itself, which resolving refuses
        return HIDDEN
    return hidden if any(True for _ in hidden_places(hidden)) else value


def missing_secrets(values: Mapping[str, Any]) -> Iterator[str]:
    """A problem for each setting that came from a model or a written preset without its secret."""
    if not any(HIDDEN in str(value) for value in values.values()):
        return
    values = dict(wrapper_list.with_arguments_applied(values))
    for index, wrapper in enumerate(values.pop(_WRAPPERS)):
        arguments = wrapper_list.name_and_arguments(wrapper)[1]
        for keys in hidden_places(arguments):
            yield ask_again((_WRAPPERS, str(index), *keys))
    with_gaps = [path for path, value in values.items() if HIDDEN in str(value)]
    related = {
        path: value
        for path, value in values.items()
        if path in with_gaps or paths.is_under(path, *with_gaps)
    }
    yield from map(ask_again, hidden_places(paths.nest(related)))


def ask_again(path: Sequence[str]) -> str:
    key = ".".join(["rl", *path])
    return f"{key} holds a secret, which is never stored. Give it again, as {key}=VALUE"

"""The wrappers that a job names, and those whose running statistics an export cannot hold."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rl_entry.core.errors import BadInput
from rl_entry.core.tracebacks import what_raised
from rl_entry.platform.user_code import USER_ERRORS, import_user_callable

MOST_LAYERS = 100


def wrapped(env: Any, wrappers: Sequence[str | Mapping[str, Any]]) -> Any:
    for wrapper in wrappers:
        ((name, arguments),) = ({wrapper: {}} if isinstance(wrapper, str) else wrapper).items()
        try:
            env = import_user_callable(name)(env, **(arguments or {}))
        except BadInput as error:
            raise BadInput(f"its wrapper {name}: {error}") from None
        except USER_ERRORS as error:
            raise BadInput(f"its wrapper {name} raised {what_raised(error)}") from None
        if env is None:
            raise BadInput(f"its wrapper {name} returned no environment")
    return env


def layers(env: Any) -> Iterator[Any]:
    """The environment and all that it wraps, from the outside in."""
    for _ in range(MOST_LAYERS):
        yield env
        if (env := getattr(env, "__dict__", {}).get("env")) is None:
            return


def normalizing(env: Any, statistics: str) -> list[Any]:
    """The wrappers that keep `obs_rms` or `return_rms`, as Gymnasium's and their copies do."""
    return [x for x in layers(env) if {statistics, "env"} <= getattr(x, "__dict__", {}).keys()]


def with_own_rewards(env: Any) -> Any:
    """Makes it return the rewards from beneath any wrapper that normalises them."""
    if not (normalizers := normalizing(env, "return_rms")):
        return env
    inner, outer_step = normalizers[-1].env, env.step
    inner_step, rewards = inner.step, [0.0]

    def step_inner(action: Any) -> Any:
        result = inner_step(action)
        rewards[0] = rewards[0] + result[1]  # a wrapper above may step several times
        return result

    def step_outer(action: Any) -> Any:
        rewards[0] = 0.0
        observation, _, *rest = outer_step(action)
        return observation, rewards[0], *rest

    inner.step, env.step = step_inner, step_outer
    return env


def stateful_wrapper_notices(env: Any) -> Iterator[str]:
    for wrapper in normalizing(env, "obs_rms"):
        yield (
            f"WARNING: the statistics of {type(wrapper).__name__} are NOT in the exported model, "
            "so it will act wrongly on raw observations. Remove that wrapper, and set "
            "rl.env.normalize_observations=true."
        )
    for wrapper in normalizing(env, "return_rms"):
        yield (
            f"WARNING: {type(wrapper).__name__} is bypassed, so that scores are the environment's "
            "own. Remove that wrapper: rl.env.normalize_rewards=true does the same for learning."
        )

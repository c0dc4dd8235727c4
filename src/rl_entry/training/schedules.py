"""How far a job has come: its counters, its schedules and its stop rules."""

from dataclasses import dataclass

from rl_entry.config.schema import DQN, PPOModel, Settings


@dataclass
class Counters:
    """Named as the `stop.*` settings that bound them."""

    iterations: int = 0
    env_steps: int = 0
    simulator_steps: int = 0
    episodes: int = 0
    seconds: float = 0.0


_BOUNDS = ("env_steps", "iterations", "episodes", "seconds")


def _shares(settings: Settings, counters: Counters) -> dict[str, float]:
    limits = {bound: getattr(settings.stop, bound) for bound in _BOUNDS}
    return {bound: getattr(counters, bound) / limit for bound, limit in limits.items() if limit}


def stop_reason(settings: Settings, counters: Counters, return_mean: float | None) -> str | None:
    goal = settings.stop.return_mean
    if goal is not None and return_mean is not None and return_mean >= goal:
        return "return_mean"
    return next((bound for bound, share in _shares(settings, counters).items() if share >= 1), None)


def share_done(settings: Settings, counters: Counters) -> float:
    """Of whichever bound is nearest."""
    return min(max(_shares(settings, counters).values()), 1.0)


@dataclass(frozen=True)
class Scheduled:
    """The values for one rollout. They follow from the counters, so a restart loses nothing."""

    lr: float
    log_std: float | None = None
    epsilon: float | None = None


def scheduled(settings: Settings, counters: Counters) -> Scheduled:
    algorithm, model = settings.algorithm, settings.model
    share = min(_shares(settings, counters).get("env_steps", share_done(settings, counters)), 1.0)
    lr = algorithm.lr * (1 - share if algorithm.lr_decay == "linear" else 1)
    if isinstance(algorithm, DQN):
        decayed = min(share / algorithm.epsilon_fraction, 1.0)
        return Scheduled(
            lr, epsilon=_between(algorithm.epsilon_initial, algorithm.epsilon_final, decayed)
        )
    if isinstance(model, PPOModel) and model.log_std_final is not None:
        return Scheduled(lr, log_std=_between(model.log_std_init, model.log_std_final, share))
    return Scheduled(lr)


def _between(first: float, last: float, share: float) -> float:
    return first + (last - first) * share

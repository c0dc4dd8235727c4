"""Check a job's constraints against its environment, and give them episodes enough to be shown."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from rl_entry.config.constraints import constraints_of
from rl_entry.config.plan import Plan, SetBy
from rl_entry.config.resolve import resolve_again
from rl_entry.envs.episode import Episode
from rl_entry.envs.simulation import Simulation
from rl_entry.envs.task import Task

# The final episodes are the most of these that fit in the steps, or else the fewest.
_FINAL_EPISODES, _FINAL_STEPS = (200, 100, 50), 100_000
_FINAL_EPISODES_PATH = "evaluation.final_episodes"
# How long the probe goes on while a constraint's figure has not shown.
_MOST_EPISODES, _MOST_STEPS, _MOST_SECONDS = 20, 20_000, 3.0


def awaits_a_figure(task: Task, simulation: Simulation, step_seconds: Sequence[float]) -> bool:
    """Whether the probe should play on, because a constraint's figure has not shown yet.

    Many environments give a figure only at the end of an episode.
    """
    if not task.recipe.constraints:
        return False
    finished = simulation.tally.finished
    shown = {key for episode in (*finished, simulation.episode()) for key in episode.info}
    if all(constraint.key in shown for constraint in task.recipe.constraints):
        return False
    has_steps = len(finished) < _MOST_EPISODES and len(step_seconds) < _MOST_STEPS
    return has_steps and sum(step_seconds) < _MOST_SECONDS


def missing_figures(plan: Plan, shown: Set[str], episodes: Sequence[Episode]) -> Iterator[str]:
    """A problem for each constraint whose key was in no `info` of the probe's whole episodes."""
    for constraint in constraints_of(plan.settings) if episodes else ():
        if constraint.key not in shown:
            played = f"{len(episodes)} episodes" if episodes[1:] else "an episode"
            yield (
                f"{plan.described(f'constraints.{constraint.name}')}: in {played} of random play, "
                f"no step gave info[{constraint.key!r}]. Check its spelling. An episode in which "
                "nothing happened must give it too, as 0 for a count"
            )


def with_enough_episodes(plan: Plan, task: Task) -> tuple[Plan, Task]:
    """Score a job with constraints on more episodes, unless it sets them or they are slow.

    The narrower the final interval is, the less return a policy gives up to lie clear of a bound.
    """
    is_left_to_us = plan.set_by(_FINAL_EPISODES_PATH) is SetBy.DEFAULT and not task.pace.is_slow
    if not (task.recipe.constraints and is_left_to_us) or plan.settings.evaluation.final_env_steps:
        return plan, task
    length = task.pace.step_limit or task.pace.episode_steps
    fitting = (count for count in _FINAL_EPISODES if count * length <= _FINAL_STEPS)
    episodes = next(fitting, _FINAL_EPISODES[-1])
    plan = resolve_again(plan, found={_FINAL_EPISODES_PATH: episodes}).with_notices(
        f"The model is scored on {episodes} episodes, to tell whether it meets the "
        f"constraints (rl.{_FINAL_EPISODES_PATH})."
    )
    recipe = replace(task.recipe, constraints=constraints_of(plan.settings))
    return plan, replace(task, recipe=recipe)

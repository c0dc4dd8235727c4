"""The settings that follow from what the probe has found, wherever the job leaves them to us.

Each function resolves the plan again with such a value, or returns it as it is.
"""

from collections.abc import Sequence

from rl_entry.config import smoke_test
from rl_entry.config.algorithms.spec import MINIBATCH, ROLLOUT
from rl_entry.config.plan import Entry, Plan, SetBy
from rl_entry.config.resolve import resolve_again
from rl_entry.envs.episode import Episode, have_one_sum
from rl_entry.envs.task import Task
from rl_entry.preflight.probe import Findings
from rl_entry.spaces.features import LARGE_PICTURE, FeatureLayout

SELF_PLAY_ENTROPY = 0.25  # tuned on tic-tac-toe, where 0.05 is no better than 0
# Convolutions over a large picture are nearly all of PPO's time.
_FOR_LARGE_PICTURES = {"model.vf_share_layers": True, "algorithm.num_epochs": 3}
# With replay, an iteration is the most of these env steps that fit in the seconds.
_ITERATION_STEPS, ITERATION_SECONDS = (1000, 200, 40, 8), 15.0

_ITERATION = "schedule.iteration_env_steps"
_ENTROPY, _OPPONENT = "algorithm.entropy_coeff", "evaluation.opponent"
_NORMALIZE, _REWARDS = "env.normalize_observations", "evaluation.rewards"


def with_normalizer(plan: Plan, findings: Findings) -> Plan:
    """Have the model standardise its observations, in place of a wrapper that did."""
    if (wrapper := findings.wrappers.replaced_normalizer) is None:
        return plan
    if not plan.values[_NORMALIZE] and plan.set_by(_NORMALIZE) is not SetBy.DEFAULT:
        return plan.with_notices(
            f"{wrapper} is switched off, since an export cannot hold its statistics. With "
            f"{plan.described(_NORMALIZE)}, nothing takes its place."
        )
    if not plan.values[_NORMALIZE]:
        plan = resolve_again(plan, found={_NORMALIZE: True})
    return plan.with_notices(
        f"The model does the work of {wrapper} (rl.{_NORMALIZE}), so it takes observations that "
        "are not normalised."
    )


def with_first_rewards(plan: Plan, findings: Findings) -> Plan:
    """Score the first wrapper that gives rewards, where the environment has none to score."""
    first = findings.wrappers.first_rewards
    if first is None or plan.set_by(_REWARDS) is not SetBy.DEFAULT:
        return plan
    plan = resolve_again(plan, found={_REWARDS: first})
    return plan.with_notices(
        "Beneath its wrappers the environment has no reward of its own for these agents, so a "
        f"wrapper's is scored (rl.{_REWARDS}={first})."
    )


def with_cheaper_convolutions(plan: Plan, task: Task) -> Plan:
    """Have PPO's policy and critic share a large picture's convolutions, and make fewer passes.

    Only a centred picture counts. So a stored job from before centring keeps its networks.
    """
    layouts = [FeatureLayout.of(spaces, plan.settings) for spaces in task.spaces.values()]
    has_large_picture = any(
        name in layout.centred and min(picture.shape[:2]) >= LARGE_PICTURE
        for layout in layouts
        for name, picture in layout.pictures.items()
    )
    found = {
        path: value
        for path, value in _FOR_LARGE_PICTURES.items()
        if path in plan.entries and plan.set_by(path) is SetBy.DEFAULT
    }
    if not (has_large_picture and plan.values["algorithm.name"] == "PPO" and found):
        return plan
    listed = " and ".join(f"rl.{path}={str(value).lower()}" for path, value in found.items())
    return resolve_again(plan, found=found).with_notices(
        f"Convolutions over so large a picture are costly, so the job has {listed}."
    )


def _has_constant_sum(task: Task, episodes: Sequence[Episode]) -> bool:
    """Whether the agents' returns differed in random play, and always added up to the same."""
    if task.recipe.agent_count or len(task.policy_of) < 2 or not have_one_sum(episodes):
        return False
    return any(len(set(episode.returns.values())) > 1 for episode in episodes)


def _is_contest(task: Task, episodes: Sequence[Episode]) -> bool:
    """Whether one agent's gain is another's loss.

    A constant sum does not show that by itself: a team that pays for each step, and in random play
    never beats the time limit, has one too. So the sum must be zero, or else be a prize that is the
    same however long an episode takes, and goes to different agents.
    """
    if not _has_constant_sum(task, episodes):
        return False
    first = episodes[0]
    returns = [value for episode in episodes for value in episode.returns.values()]
    if abs(first.total) <= 1e-6 * max(map(abs, returns)):
        return True
    lengths_vary = any(episode.simulator_steps != first.simulator_steps for episode in episodes)
    return lengths_vary and any(episode.returns != first.returns for episode in episodes)


def with_opponent(plan: Plan, task: Task, episodes: Sequence[Episode]) -> Plan:
    """Score a contest against random play, since the sum of its returns says nothing of skill."""
    is_left_to_us = plan.settings.evaluation.opponent is None or _OPPONENT in plan.found
    if not (is_left_to_us and _has_constant_sum(task, episodes)):
        return plan
    if not _is_contest(task, episodes):
        return plan.with_notices(
            f"The agents are scored as a team, though random play always came to "
            f"{episodes[0].total:.6g}. If they are opponents, set rl.evaluation.opponent=random."
        )
    return resolve_again(plan, found={_OPPONENT: "random"}).with_notices(
        f"The agents' returns always add up to {episodes[0].total:.6g}, so a policy is scored in "
        "each seat against random play. rl.evaluation.opponent names another opponent."
    )


def with_varied_play(plan: Plan, task: Task, episodes: Sequence[Episode]) -> Plan:
    """Raise a contest's entropy bonus.

    Left alone, self-play settles on one line of play, and forgets how to answer any other.
    """
    is_left_to_us = (
        plan.set_by(_ENTROPY) is SetBy.DEFAULT and plan.settings.evaluation.opponent != "self"
    )
    has_opponent = plan.settings.evaluation.opponent is not None and plan.set_by_job(_OPPONENT)
    is_game = _is_contest(task, episodes) or (has_opponent and _has_constant_sum(task, episodes))
    if not (is_left_to_us and is_game):
        return plan
    unless = " in trials that do not sample it" if plan.settings.search.trials else ""
    return resolve_again(plan, found={_ENTROPY: SELF_PLAY_ENTROPY}).with_notices(
        f"rl.{_ENTROPY} is raised to {SELF_PLAY_ENTROPY}{unless}, so that self-play stays varied."
    )


def with_short_iterations(plan: Plan, task: Task) -> Plan:
    """Let a slow job with replay log and save every few seconds. What it learns stays the same."""
    settings, limit = plan.settings, plan.settings.resources.simulators
    is_left_to_us = plan.set_by(_ITERATION) is SetBy.DEFAULT or _ITERATION in plan.found
    if (
        not (plan.algorithm.replays and is_left_to_us)
        or settings.stop.iterations
        or settings.smoke_test
    ):
        return plan
    copies = task.vector_size or settings.algorithm.num_envs_per_env_runner
    copies = min(copies, max(limit - 1, 1)) if isinstance(limit, int) else copies
    affordable = ITERATION_SECONDS * copies / max(task.seconds_per_step, 1e-9)
    steps = next((steps for steps in _ITERATION_STEPS if steps <= affordable), 1)
    if steps == plan.values[_ITERATION]:
        return plan
    return resolve_again(plan, found={_ITERATION: steps})


def with_short_smoke_test(plan: Plan, task: Task) -> Plan:
    """Shorten a smoke test's rollouts to what a slow environment does in a few seconds."""
    affordable = max(int(smoke_test.ROLLOUT_SECONDS / max(task.seconds_per_step, 1e-9)), 2)
    if not plan.settings.smoke_test or plan.values[ROLLOUT] <= affordable:
        return plan
    fixed = {
        path: Entry(min(plan.values[path], affordable), SetBy.ENVIRONMENT)
        for path in (ROLLOUT, MINIBATCH)
    }
    notice = f"The environment is slow, so a rollout is {affordable} steps."
    return resolve_again(plan, fixed=fixed).with_notices(notice)

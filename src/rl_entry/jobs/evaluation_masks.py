"""Which action mask a finished model obeys on the simulator that it is scored on."""

from dataclasses import replace
from pathlib import Path

from rl_entry.config.paths import PASSED_TO_THE_ENV, is_under
from rl_entry.config.plan import Plan
from rl_entry.config.resolve import resolve
from rl_entry.core.errors import BadInput, shortened
from rl_entry.envs.task import Task
from rl_entry.policy.archive import opened
from rl_entry.policy.loading import Model
from rl_entry.spaces.layout import Spaces
from rl_entry.training.state_files import STATE_FILE, read_description

_MASK = "env.action_mask"


def check_mask_is_kept(plan: Plan, model: Model) -> None:
    """Refuse to score a model that needs a mask without one."""
    if model.has_mask and plan.settings.env.action_mask == "none":
        raise BadInput(f"{plan.described(_MASK)}: the model was trained with a mask, and needs one")


def looking_for_a_new_mask(plan: Plan, model: Model, location: Path) -> Plan:
    """Have a mask looked for, if the model has none and this simulator is not its job's.

    That training had no mask says nothing of another environment, or of the same one with other
    arguments. The exception is a job that set `env.action_mask=none` on this environment.
    """
    if model.has_mask or plan.set_by_job(_MASK):
        return plan
    if plan.settings.env.id == model.manifest.environment.id:
        is_changed = any(map(plan.set_by_job, plan.paths_where("of_the_environment")))
        has_lost_arguments = any(
            is_under(path, *PASSED_TO_THE_ENV) for path in model.settings.keys() - plan.entries
        )
        if not (is_changed or has_lost_arguments) or _was_turned_off(location):
            return plan
    inherited = {path: entry for path, entry in plan.request.inherited.items() if path != _MASK}
    return resolve(replace(plan.request, inherited=inherited))


def _was_turned_off(location: Path) -> bool:
    """Whether the checkpoint in a model says that its job had `env.action_mask=none`."""
    with opened(location) as folder:
        if not (folder / "checkpoint" / STATE_FILE).is_file():
            return False
        try:
            settings = read_description(folder / "checkpoint", STATE_FILE)["plan"]["settings"]
            return bool(settings[_MASK]["value"] == "none")
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise BadInput(
                f"the checkpoint in {location} cannot be read ({shortened(error)}), so say "
                f"whether to obey a mask: rl.{_MASK}=auto or rl.{_MASK}=none"
            ) from None


def spaces_to_play_by(plan: Plan, model: Model, found: Task) -> dict[str, Spaces]:
    """By policy: the model's spaces, with each mask where the simulator was found to give it.

    Raises BadInput if the model's mask is missing, or the job names one that cannot replace it.
    """
    names_another = plan.settings.env.action_mask != model.settings[_MASK]
    spaces = {policy: actor.spaces for policy, actor in model.actors.items()}
    for agent, policy in model.policy_of.items():
        if agent not in found.policy_of:
            continue
        trained, given = model.actors[policy].spaces, found.spaces[found.policy_of[agent]]
        if not model.has_mask or (trained.has_mask_input and given.has_mask_input):
            spaces[policy] = replace(trained, mask=given.mask)
        elif trained.has_mask_input and not (given.mask or found.is_multi_agent):
            raise BadInput(
                f"{plan.described('env.id')}: the model needs an action mask, and the environment "
                "gives none"
            )
        elif trained.mask and trained.mask != given.mask and names_another:
            raise BadInput(
                f"{plan.described(_MASK)}: the model takes its mask from {trained.mask}. Leave the "
                "setting out"
            )
    return spaces

"""Write settings as a preset, for `plan --yaml` and for a search's best trial."""

import contextlib
from collections.abc import Mapping
from typing import Any

import yaml

from rl_entry.config import paths
from rl_entry.config.decoding import decode
from rl_entry.config.plan import Plan, SetBy
from rl_entry.core.errors import BadInput, one_line

# The environment that a trial was ranked on. Its preset is to be scored there too.
_SET_BY_A_SEARCH = ("evaluation.env_arguments", "evaluation.wrappers")


def as_preset(plan: Plan) -> str:
    """A job's settings and aliases as one preset, which leaves to the machine what the job did."""
    aliases = plan.request.declared_aliases
    values = chosen_values(plan) | ({"aliases": aliases} if aliases else {})
    return preset_text(
        values, "Printed by `rl-entry plan --yaml`. Give it to a job as preset=FILE."
    )


def chosen_values(plan: Plan) -> dict[str, Any]:
    """By path: the values that a preset which extends nothing needs, to train the same."""
    defaults = paths.defaults(plan.settings.algorithm.name)
    return {
        path: entry.value
        for path, entry in plan.without_secrets().entries.items()
        # A default that a continued job has kept may no longer be today's.
        if not (entry.set_by is SetBy.DEFAULT and entry.value == defaults.get(path))
        and (entry.set_by not in (SetBy.CHANCE, SetBy.ENVIRONMENT) or _is_set_by_a_search(path))
        and not (path == "evaluation.action_repeat" and entry.set_by is SetBy.LINK)
    } | {"algorithm.name": plan.settings.algorithm.name}


def _is_set_by_a_search(path: str) -> bool:
    return path in _SET_BY_A_SEARCH or paths.is_under(path, "evaluation.options")


def preset_text(values: Mapping[str, Any], *comments: str) -> str:
    """The YAML of values that are given by path, below lines of comment."""
    content = yaml.dump(paths.nest(values), Dumper=_Dumper, default_flow_style=False, width=100)
    return "".join(f"# {one_line(comment)}\n" for comment in comments) + content


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    """A preset's bare words are read as hyperparameters are, so `1e-4` as text needs quotes."""
    style: str | None = "'"
    with contextlib.suppress(BadInput):
        style = None if decode(text) == text else style
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _represent_list(dumper: yaml.SafeDumper, items: list[Any]) -> yaml.Node:
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(list, _represent_list)

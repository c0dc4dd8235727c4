"""`rl-entry plan --yaml`: a job's settings as one preset."""

import contextlib

import yaml

from rl_entry.config import paths
from rl_entry.config.decoding import decode
from rl_entry.config.plan import Plan
from rl_entry.config.resolve import resolve
from rl_entry.core.errors import BadInput

_HEADING = "# Printed by `rl-entry plan --yaml`. Give it to a job as preset=FILE.\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    """A preset's bare words are read as hyperparameters are, so `1e-4` as text needs quotes."""
    style: str | None = "'"
    with contextlib.suppress(BadInput):
        style = None if decode(text) == text else style
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(
    list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True)
)


def as_preset(fitted: Plan) -> str:
    """It extends nothing, and leaves to the machine whatever the job left to it."""
    plan = resolve(fitted.request)
    chosen = {
        path: entry.value
        for path, entry in plan.entries.items()
        if entry.source not in ("default", "machine")
        and (entry.source, entry.origin) != ("link", "env.action_repeat")
    }
    content = paths.nest(chosen | {"algorithm.name": plan.settings.algorithm.name})
    declared = [*(preset.aliases for preset in plan.request.presets), plan.request.aliases]
    if aliases := {name: target for own in declared for name, target in own.items()}:
        content["aliases"] = aliases
    return _HEADING + yaml.dump(content, Dumper=_Dumper, default_flow_style=False, width=100)

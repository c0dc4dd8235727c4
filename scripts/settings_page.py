"""Prints docs/settings.md from the schema. A test fails when the page is out of date."""

import json

from rl_entry.config import paths
from rl_entry.config.algorithms import ALGORITHMS

INTRODUCTION = """\
# Settings

Each is a path in a preset, and the hyperparameter `rl.<path>`. The defaults here apply where no
preset sets a value; `rl-entry plan` shows what a job would really use. An *env step* is one
decision of the agent. With `env.action_repeat` it spans several *simulator steps*.

This page is made from the schema by `scripts/settings_page.py`."""


def page() -> str:
    sections: dict[str, list[str]] = {}
    for path in paths.all_paths():
        having = paths.algorithms_with(path)
        defaults = {name: json.dumps(paths.defaults(name).get(path, {})) for name in having}
        default = ", ".join(f"{name} `{value}`" for name, value in defaults.items())
        if len(set(defaults.values())) == 1:
            default = f"`{defaults[having[0]]}`"
        only = "" if len(having) == len(ALGORITHMS) else ", ".join(having)
        meaning = paths.fields(having[0])[path].description
        section = path.partition(".")[0] if "." in path else "The job"
        sections.setdefault(section, []).append(f"| `{path}` | {default} | {only} | {meaning} |")
    header = "| Path | Default | Only in | Meaning |\n|---|---|---|---|"
    tables = ("\n".join([f"## {name}\n", header, *rows]) for name, rows in sections.items())
    return "\n\n".join([INTRODUCTION, *tables]) + "\n"


if __name__ == "__main__":
    print(page(), end="")

"""Prints docs/reference/settings.md from the schema. A test fails when the page is out of date."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

from rl_entry.config import paths
from rl_entry.config.algorithms import ALGORITHMS, ONLINE
from rl_entry.config.algorithms.spec import AlgorithmSpec

DOCS = Path(__file__).parents[1] / "docs"

Feature = Callable[[AlgorithmSpec], bool | str]

INTRODUCTION = """\
# Settings

Each is a path in a preset, and the hyperparameter `rl.<path>`. The defaults here apply where no
preset sets a value; `rl-entry plan` shows what a job would really use. An *env step* is one
decision of the agent. With `env.action_repeat` it spans several *simulator steps*.

This page is made from the schema and the registry of algorithms by `scripts/settings_page.py`."""

DRAWS = {
    "stochastic": "the policy's distribution",
    "squashed": "a squashed normal",
    "epsilon_greedy": "epsilon-greedy",
}


def accepts(*choices: int, values: int = 0, is_bounded: bool = True) -> Feature:
    return lambda spec: spec.accepts(choices, values, is_bounded=is_bounded)


FEATURES: dict[str, Feature] = {
    "Discrete actions": accepts(3),
    "MultiDiscrete and MultiBinary actions": accepts(2, 2),
    "Bounded Box actions": accepts(values=2),
    "Unbounded Box actions": accepts(values=2, is_bounded=False),
    "Discrete and continuous actions together": accepts(3, values=2),
    "[Action masks](environment-api.md#action-masks)": accepts(3),
    "[An LSTM](networks.md#memory)": lambda spec: spec.is_recurrent,
    # These are built once for all algorithms.
    "[Frame stacks](networks.md#memory)": lambda _: True,
    "[Pictures](networks.md#pictures)": lambda _: True,
    "[Your own encoder](networks.md#your-own-encoder)": lambda _: True,
    "Several agents": lambda _: True,
    "Learns from": lambda spec: "a replay buffer" if spec.replays else "each rollout",
    "Explores by": lambda spec: DRAWS[spec.exploration],
}


def algorithm_table() -> str:
    words: dict[bool | str, str] = {True: "yes", False: "no"}
    rows = [["", *ONLINE], ["---"] * (len(ONLINE) + 1)]
    for name, feature in FEATURES.items():
        rows.append([name, *(words.get(x, str(x)) for x in map(feature, ONLINE.values()))])
    table = [f"| {' | '.join(row)} |" for row in rows]
    others = "BC, Bandit, CQL and IQL [learn from a log](logs.md#the-algorithms)."
    return "\n".join(["## What each algorithm can do\n", *table, "", others])


def with_folders(text: str) -> str:
    """Complete the links in `text`, which name a page without its folder."""
    links = {file.name: os.path.relpath(file, DOCS / "reference") for file in DOCS.glob("*/*.md")}
    return re.sub(r"(?<=\]\()[\w-]+\.md", lambda name: links[name[0]], text)


def page() -> str:
    sections: dict[str, list[str]] = {}
    for path in paths.all_paths():
        having = paths.algorithms_with(path)
        defaults = {name: json.dumps(paths.defaults(name).get(path, {})) for name in having}
        by_value = {x: [name for name in having if defaults[name] == x] for x in defaults.values()}
        default = "; ".join(f"{', '.join(names)} `{value}`" for value, names in by_value.items())
        if len(set(defaults.values())) == 1:
            default = f"`{defaults[having[0]]}`"
        if path == "seed":  # the schema's own is never used
            default = "drawn"
        only = "" if len(having) == len(ALGORITHMS) else ", ".join(having)
        meaning = paths.fields(having[0])[path].description
        section = path.partition(".")[0] if "." in path else "The job"
        sections.setdefault(section, []).append(f"| `{path}` | {default} | {only} | {meaning} |")
    header = "| Path | Default | Only in | Meaning |\n|---|---|---|---|"
    tables = ("\n".join([f"## {name}\n", header, *rows]) for name, rows in sections.items())
    return with_folders("\n\n".join([INTRODUCTION, algorithm_table(), *tables])) + "\n"


if __name__ == "__main__":
    print(page(), end="")

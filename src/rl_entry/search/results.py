"""What a search leaves for people: its table, its best settings and its study."""

import csv
import io
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from rl_entry.config import paths
from rl_entry.config.names import holds_for_whole_search
from rl_entry.config.plan import Plan
from rl_entry.core.errors import one_line, shortened
from rl_entry.core.files import write_atomically
from rl_entry.platform.folders import Root, scratch_folder
from rl_entry.search.records import Record, new_study


def write_results(root: Root, plan: Plan, records: Sequence[Record]) -> None:
    names = list(dict.fromkeys(name for record in records for name in record.params))
    fields = ("number", "status", "value", "iterations", "env_steps", "seconds")
    rows = [
        [*(getattr(r, field) for field in fields), *(r.params.get(name) for name in names), r.error]
        for r in records
    ]
    headings = ["trial", "status", plan.settings.search.metric, *fields[3:], *names, "error"]
    text = io.StringIO()
    csv.writer(text).writerows([headings, *rows])
    write_atomically(root.data / "trials.csv", text.getvalue().encode())
    print(_table([headings, *rows]))

    database = scratch_folder() / "study.db"  # SQLite needs locks, which a mounted folder may lack
    new_study(plan.settings.search.mode, records, f"sqlite:///{database}")
    shutil.copyfile(database, root.data / database.name)


def write_best_preset(
    root: Root, plan: Plan, best: Record, trial_settings: Mapping[str, Any]
) -> None:
    """It extends nothing, so that it trains the same whatever becomes of other presets."""
    search, file = plan.settings.search, root.data / "best-preset.yaml"
    if search.objective:
        values = {
            f"search.{name}": getattr(search, name) for name in ("objective", "metric", "mode")
        }
        values["search.trials"] = 1
        values |= {f"search.space.{name}": {"choices": [x]} for name, x in best.params.items()}
    else:
        defaults = paths.defaults(trial_settings["algorithm.name"]["value"])
        values = {
            path: entry["value"]
            for path, entry in trial_settings.items()
            if (_is_chosen(path, entry, defaults) or path == "algorithm.name")
            and not holds_for_whole_search(path)
        }
    verdict = f"trial {best.number}, with {search.metric} {best.value:.6g}"
    lines = [
        f"# {one_line(f'The best of a search: {verdict}.')}",
        f"#   rl-entry train preset={file.name}",
    ]
    write_atomically(file, "\n".join([*lines, *_yaml(values), ""]).encode())
    print(one_line(f"The best is {verdict}. {file} holds its settings."))
    for name, value in best.params.items():
        print(one_line(f"  {name}={json.dumps(value)}"))


def _is_chosen(path: str, entry: Mapping[str, Any], defaults: Mapping[str, Any]) -> bool:
    """A default that a continued search has kept may no longer be today's."""
    is_default = entry["source"] == "default" and entry["value"] == defaults.get(path)
    return not (is_default or entry["source"] == "machine" or paths.current_name(path) != path)


def _yaml(values: Mapping[str, Any]) -> list[str]:
    """Each value as JSON, in which text that looks like a number is still text."""
    sections: dict[str, list[str]] = {}
    for path, value in values.items():
        section, dot, name = path.partition(".")
        key = name if re.fullmatch(r"[\w.]*", name) else json.dumps(name)
        line = f"  {key}: {json.dumps(value)}" if dot else f"{path}: {json.dumps(value)}"
        sections.setdefault(section, [f"{section}:"] if dot else []).append(line)
    return [line for lines in sections.values() for line in lines]


def _table(rows: Sequence[Sequence[Any]]) -> str:
    def cell(value: Any) -> str:
        return (
            f"{value:.5g}"
            if isinstance(value, float)
            else one_line(shortened("" if value is None else value))
        )

    cells = [list(map(cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)

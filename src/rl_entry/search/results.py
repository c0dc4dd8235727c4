"""What a search leaves for people: its table, its best settings and its study."""

import json
import shutil
from collections.abc import Sequence
from typing import Any

from rl_entry.config.names import holds_for_whole_search
from rl_entry.config.plan import Plan
from rl_entry.config.preset_writing import chosen_values, preset_text
from rl_entry.core.errors import one_line, shortened
from rl_entry.core.files import write_atomically
from rl_entry.core.tables import aligned, csv_text
from rl_entry.platform.folders import Root, scratch_folder
from rl_entry.search.records import Record, new_study


def write_results(root: Root, plan: Plan, records: Sequence[Record]) -> None:
    """Write trials.csv and study.db, and print the table of trials."""
    records = [record.without_secrets() for record in records]
    names = list(dict.fromkeys(name for record in records for name in record.params))
    metric = plan.settings.search.metric
    figures = sorted({name for record in records for name in record.figures} - {metric})
    figures += ["shortfall"] if any(record.shortfall is not None for record in records) else []
    fields = ("number", "status", "value", "iterations", "env_steps", "seconds")
    rows: list[list[Any]] = [
        [
            *(getattr(record, field) for field in fields),
            *map(record.params.get, names),
            record.error,
            *map((record.figures | {"shortfall": record.shortfall}).get, figures),
        ]
        for record in records
    ]
    headings = ["trial", "status", metric, *fields[3:], *names, "error", *figures]
    write_atomically(root.data / "trials.csv", csv_text([headings, *rows]).encode())
    print(aligned([list(map(_cell, row)) for row in [headings, *rows]]))

    database = scratch_folder() / "study.db"  # SQLite needs locks, which a mounted folder may lack
    new_study(plan.settings.search.mode, records, f"sqlite:///{database}")
    shutil.copyfile(database, root.data / database.name)


def write_best_preset(root: Root, plan: Plan, best: Record, trial_plan: Plan | None) -> None:
    """Write the winner's settings as a preset that extends nothing, and so always trains the same.

    A trial of the user's own function has no `trial_plan`.
    """
    best = best.without_secrets()
    search, file = plan.settings.search, root.data / "best-preset.yaml"
    if trial_plan:
        chosen = chosen_values(trial_plan)
        values = {path: value for path, value in chosen.items() if not holds_for_whole_search(path)}
    else:
        values = {
            f"search.{name}": getattr(search, name) for name in ("objective", "metric", "mode")
        }
        values["search.trials"] = 1
        values |= {
            f"search.space.{name}": {"choices": [value]} for name, value in best.params.items()
        }
    winner = f"trial {best.number}, with {search.metric} {best.value:.6g}"
    winner += ", which is outside the constraints and comes closest" if best.shortfall else ""
    comments = f"The best of a search: {winner}.", f"  rl-entry train preset={file.name}"
    write_atomically(file, preset_text(values, *comments).encode())
    print(one_line(f"The best is {winner}. {file} holds its settings."))
    for name, value in best.params.items():
        print(one_line(f"  {name}={json.dumps(value)}"))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    return "" if value is None else shortened(value)

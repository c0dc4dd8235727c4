"""Fill an HTML template. Every value is escaped, so a user's text stays text."""

import base64
import json
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from rl_entry.core.files import write_atomically
from rl_entry.core.tables import duration
from rl_entry.reporting.formatting import number, span


def write_page(file: Path, template: str, **values: Any) -> None:
    write_atomically(file, filled(template, **values).encode("utf-8", "backslashreplace"))


def filled(template: str, **values: Any) -> str:
    """Fill `<template>.html.jinja` of this package with the values."""
    return templates().get_template(f"{template}.html.jinja").render(**values)


@cache
def templates() -> jinja2.Environment:
    """This package's templates. Each is compiled once, when it is first used."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rl_entry.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "span": span,
        "duration": duration,
        "setting": setting_text,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    return environment


def setting_text(value: Any, digits: int = 12) -> str:
    """A setting's value as the user would type it."""
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

"""`rl-entry presets`: list the shipped presets, or print one."""

from pathlib import Path

import click

from rl_entry.core.tables import aligned


@click.command()
@click.argument("name", required=False)
def presets(name: str | None) -> None:
    """List the presets, or print one as YAML to copy."""
    from rl_entry.config.preset_files import DEFAULT_PRESET, find, shipped

    if name is not None:
        click.echo(find(name, [Path.cwd()]).read_bytes(), nl=False)
        return
    default_first = sorted(shipped(), key=lambda path: path.stem != DEFAULT_PRESET)
    click.echo(aligned((path.stem, _purpose(path)) for path in default_first))


def _purpose(preset: Path) -> str:
    """A shipped preset says what it is for in the comment on its first line."""
    return preset.read_text("utf-8").partition("\n")[0].removeprefix("# ")

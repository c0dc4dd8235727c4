"""`rl-entry presets`."""

from pathlib import Path

import click


@click.command()
@click.argument("name", required=False)
def presets(name: str | None) -> None:
    """List the presets, or print one as YAML to copy."""
    from rl_entry.config.presets import DEFAULT_PRESET, find, shipped

    if name is not None:
        click.echo(find(name, [Path.cwd()]).read_bytes(), nl=False)
        return
    width = max(len(path.stem) for path in shipped())
    for path in sorted(shipped(), key=lambda path: path.stem != DEFAULT_PRESET):
        purpose = path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        click.echo(f"{path.stem:{width}}  {purpose}")

"""`train --input`: local files and folders, linked to where SageMaker would have put them."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from rl_entry.core.errors import BadInput, Problems, shortened
from rl_entry.platform.folders import MODEL_CHANNELS, Root


def link_channels(root: Root, given: Sequence[str]) -> None:
    """Link each NAME=PATH into the root as a channel. Links stay, so a restart needs no option."""
    problems, sources = Problems(), dict[str, Path]()
    for text in given:
        with problems.gathered(f"--input {shortened(text)}: "):
            name, source = _checked(root, text)
            if sources.setdefault(name, source) != source:
                raise BadInput(f"the channel {name} is given twice; keep one")
    problems.raise_any()
    for name, source in sources.items():
        if not _is_inside(source, channel := root.channel(name)):
            _link(channel, source)


def _checked(root: Root, text: str) -> tuple[str, Path]:
    """Read one NAME=PATH. Refuses a path that the job would overwrite, or a channel in use."""
    name, _, path = text.partition("=")
    if not (path and re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name)):
        raise BadInput("must have the form NAME=PATH, such as model=runs/earlier/model")
    if path.startswith("s3://"):
        raise BadInput("must be a local path. For S3, use `rl-entry submit --input`")
    if not (source := Path(path).expanduser().resolve()).exists():
        raise BadInput(f"{source} does not exist")
    if name in MODEL_CHANNELS:
        if (Root(source).model / "manifest.json").exists():  # an earlier job's root
            source = Root(source).model
        if any(
            source.is_relative_to(output.resolve()) for output in (root.model, root.checkpoints)
        ):
            raise BadInput("this job would overwrite it; give the new job another --root")
    channel = root.channel(name)
    if not (_holds_only_links(channel) or _is_inside(source, channel)):
        raise BadInput(f"{channel} already holds files; remove them, or leave the option out")
    return name, source


def _is_inside(source: Path, channel: Path) -> bool:
    return source.is_relative_to(channel.parent.resolve() / channel.name)


def _holds_only_links(channel: Path) -> bool:
    if channel.is_symlink() or not channel.exists():
        return True
    return channel.is_dir() and all(path.is_symlink() for path in channel.iterdir())


def _link(channel: Path, source: Path) -> None:
    if channel.is_symlink():
        channel.unlink()
    elif channel.exists():
        shutil.rmtree(channel)
    link = channel
    if not source.is_dir():  # as on SageMaker, it is a file in the channel's folder
        link = channel / ("model.tar.gz" if channel.name in MODEL_CHANNELS else source.name)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(source)

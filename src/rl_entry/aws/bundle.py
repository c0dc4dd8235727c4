"""The user's files that travel with a job: its code folder, its launcher and its preset."""

import os
import shutil
import tarfile
from collections.abc import Mapping
from pathlib import Path

from rl_entry.config import preset_files, presets
from rl_entry.config.decoding import unquote
from rl_entry.config.names import PRESET_KEYS
from rl_entry.core.errors import BadInput, shortened
from rl_entry.platform.code_files import code_files

MAX_MIB = 500


class Bundle:
    """A scratch folder with a copy of exactly the files that the job will get.

    The job is checked against this copy and not the user's own folder, so a file that would be left
    behind is missed here, before anything is paid for.
    """

    def __init__(self, folder: Path, code: Path | None) -> None:
        self.folder, self.code = folder, code and code.resolve()
        folder.mkdir(parents=True)

    @property
    def is_empty(self) -> bool:
        return not any(self.folder.iterdir())

    def add_code(self) -> None:
        """Copy the folder given as --code, if there is one."""
        if self.code is None:
            return
        if not self.code.is_dir():
            raise BadInput(f"--code {self.code}: there is no such folder")
        runs, remedy = self.code / "runs", "Put data in S3, and give it with --input"
        for name in code_files(self.code, MAX_MIB, lambda folder: folder == runs, remedy):
            self._copy(self.code / name, name)
        if self.is_empty:
            raise BadInput(f"--code {self.code}: it holds no files to send")

    def add_program(self, program: Path) -> str:
        """Copy the user's launcher, and return its path within the job's code."""
        places = [self.code / program, program] if self.code else [program]
        file = next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113
        if file is None or file.suffix != ".py":
            raise BadInput(f"--program {shortened(program)}: there is no such Python file")
        return self._add(file)

    def add_presets(self, hyperparameters: Mapping[str, str], near: list[Path]) -> dict[str, str]:
        """Copy the user's preset files, which are looked for in the folders `near`.

        Returns the hyperparameters that name a preset, with the values that they need in the job.
        """
        renamed = {}
        for key in PRESET_KEYS & hyperparameters.keys():
            name = unquote(hyperparameters[key])
            try:
                file = preset_files.find(name, near)
            except BadInput:
                continue  # resolving reports it, with the job's other problems
            if file.parent == preset_files.SHIPPED.resolve():
                renamed[key] = file.stem if "/" in name else hyperparameters[key]
                continue
            sent = self._add(file)
            renamed[key] = sent if name.lower().endswith(file.suffix.lower()) else name
            if not self._means_the_same(renamed[key], presets.load(name, near)):
                raise BadInput(
                    f"{key}={shortened(name)}: it extends a file that the job would not get. "
                    "Put them all in one folder, and give that as --code"
                )
        return renamed

    def pack(self, archive: Path) -> None:
        """Write the bundle as a tar.gz archive."""
        with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
            for entry in sorted(self.folder.iterdir()):
                tar.add(entry, entry.name)

    def _means_the_same(self, name: str, chain: list[presets.Preset]) -> bool:
        """Whether the bundle alone gives `name` the same chain of presets as the user's folders."""
        sent = {file.stem for file in (*self.folder.rglob("*.y*ml"), *preset_files.shipped())}
        try:
            is_same = presets.load(name, [self.folder]) == chain
        except BadInput:
            return False
        return is_same and all(preset.name in sent for preset in chain)

    def _add(self, file: Path) -> str:
        """Copy one file, and return its path in the bundle. One outside --code goes to the top."""
        file = file.parent.resolve() / file.name
        is_inside = self.code and file.is_relative_to(self.code)
        name = file.relative_to(self.code) if self.code and is_inside else Path(file.name)
        if not is_inside and (self.folder / name).exists():
            raise BadInput(f"{file} has the name of another file in --code; rename one")
        self._copy(file, name)
        return name.as_posix()

    def _copy(self, file: Path, name: Path) -> None:
        target = self.folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if not target.exists():
                shutil.copy(file, target)
        except OSError as error:
            raise BadInput(f"cannot read {file}: {error.strerror}") from None

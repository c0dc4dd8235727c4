"""SageMaker's script mode: fetch the user's code and get it ready to run."""

import contextlib
import os
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rl_entry.core.errors import BadInput, shortened
from rl_entry.core.files import is_stray
from rl_entry.core.notices import notice
from rl_entry.platform import stopping, toolkit
from rl_entry.platform.folders import SAGEMAKER_ROOT, scratch_folder
from rl_entry.platform.inputs import Inputs
from rl_entry.platform.requirements import install_requirements

PROGRAM_KEY = "sagemaker_program"
CODE_KEY = "sagemaker_submit_directory"
_OUTPUT_KEY = "sagemaker_s3_output"


@contextlib.contextmanager
def user_code(inputs: Inputs) -> Iterator[tuple[Inputs, Sequence[str]]]:
    """Fetch the user's code, install its requirements, and run the block in its folder.

    Yields the inputs with `program` and `submitted_code` filled in, and the arguments that the
    program is given.
    """
    arguments: Sequence[str] = ()
    with contextlib.ExitStack() as stack:
        with stopping.interruptible():
            place = _place_of_code(inputs)
            code = _fetched(place, inputs) if isinstance(place, str) else place
            inputs = replace(inputs, submitted_code=code)
            inputs = replace(inputs, program=inputs.program or _named_program(inputs))
            if _is_script_mode(inputs):
                arguments = toolkit.export_variables(inputs)
            _install(code or inputs.root.code, inputs)
        if code is not None:
            stack.enter_context(contextlib.chdir(code))  # so that its relative paths hold
        if location := inputs.text(_OUTPUT_KEY):
            if not location.startswith(("s3://", "file://")):
                raise BadInput(f"{_OUTPUT_KEY}={shortened(location)}: must be s3://BUCKET/PREFIX")
            stack.enter_context(toolkit.uploading_intermediate(inputs, location))
        yield inputs, arguments


@contextlib.contextmanager
def local_code(inputs: Inputs) -> Iterator[tuple[Inputs, Sequence[str], Sequence[str]]]:
    """Like `user_code`, but use only code that is on this machine, and install nothing.

    It also yields notices about the code that is not here.
    """
    code, missing = None, []
    try:
        place = _place_of_code(inputs)
        if isinstance(place, str):
            missing.append(f"{_label(inputs)} is fetched and unpacked only when the job starts")
        else:
            code = place
        inputs = replace(inputs, submitted_code=code)
        inputs = replace(inputs, program=inputs.program or _named_program(inputs))
    except BadInput as absent:
        if code is not None:
            raise
        missing.append(str(absent))
    is_given_arguments = inputs.program and _is_script_mode(inputs) and toolkit.is_installed()
    arguments = toolkit.export_variables(inputs) if is_given_arguments else ()
    notices = [f"{cause}. This plan lacks whatever that code changes." for cause in missing[:1]]
    with contextlib.chdir(code or Path.cwd()):
        yield inputs, arguments, notices


def _is_script_mode(inputs: Inputs) -> bool:
    """Whether the job was submitted in a way that promises its code the SM_* variables."""
    has_channel = inputs.root.channel("code").is_dir() and toolkit.is_installed()
    return has_channel or any(inputs.text(key) for key in (PROGRAM_KEY, CODE_KEY, _OUTPUT_KEY))


def _label(inputs: Inputs) -> str:
    """How messages name the job's code."""
    given = inputs.text(CODE_KEY)
    return f"{CODE_KEY}={shortened(given)}" if given else "the code channel"


def _place_of_code(inputs: Inputs) -> Path | str | None:
    """Find the job's code.

    Returns a Path for a folder that is ready to use, text for a location that has to be fetched or
    unpacked, and None if the job has no code.
    """
    root, given, label = inputs.root, inputs.text(CODE_KEY), _label(inputs)
    if given and given.startswith("s3://"):
        return given
    if not (given or root.channel("code").is_dir()):
        return root.code if inputs.text(PROGRAM_KEY) and _has_content(root.code) else None

    place = Path(given.removeprefix("file://")).absolute() if given else root.channel("code")
    if place.is_relative_to(SAGEMAKER_ROOT) and not place.is_relative_to(root.path):
        place = root.path / place.relative_to(SAGEMAKER_ROOT)
    if not os.access(place, os.R_OK):
        raise BadInput(f"{label}: there is no such S3 location, folder or file to read")
    if place.is_dir():
        entries = [entry for entry in place.iterdir() if not is_stray(entry.name)]
        if len(entries) != 1 or not entries[0].name.endswith(".tar.gz"):
            return place
        place = entries[0]  # a channel brings an archive as it is
    if not (place.name.endswith(".py") or tarfile.is_tarfile(place)):
        raise BadInput(f"{label}: {place.name} is not a tar.gz archive")
    return str(place)


def _fetched(location: str, inputs: Inputs) -> Path:
    """Download and unpack the code, and return its folder."""
    # What code/ holds already must be neither overwritten nor run in place of the job's code.
    folder = scratch_folder() / "code" if _has_content(inputs.root.code) else inputs.root.code
    try:
        toolkit.fetch(inputs, location, folder)
    except BadInput:
        raise
    except Exception as error:  # boto3, gzip and tarfile share no base class
        raise BadInput(f"{_label(inputs)}: cannot fetch and unpack it: {error}") from None
    return folder


def _has_content(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def _named_program(inputs: Inputs) -> Path | None:
    """The launcher that `sagemaker_program` names, if the job has that hyperparameter."""
    if not (name := inputs.text(PROGRAM_KEY)):
        return None
    label = f"{PROGRAM_KEY}={shortened(name)}"
    if not name.endswith(".py"):
        raise BadInput(
            f"{label}: it must be a Python file, ending in .py. List packages in "
            "requirements.txt, and put other setup in your image"
        )
    folders = [inputs.submitted_code] if inputs.submitted_code else inputs.code_folders
    for folder in folders:
        if os.access(folder / name, os.R_OK):
            return folder / name
    found = ", ".join(sorted(path.name for folder in folders for path in folder.iterdir()))
    raise BadInput(f"{label}: the job's code has no such file. It has {shortened(found or 'none')}")


def _install(code: Path, inputs: Inputs) -> None:
    """Install the code's requirements.txt, if it has one."""
    if (code / "requirements.txt").is_file():
        install_requirements(code / "requirements.txt", toolkit.private_index(inputs))
    elif (code / "setup.py").is_file():
        notice(f"{code}/setup.py runs only if a requirements.txt lists `.`.")

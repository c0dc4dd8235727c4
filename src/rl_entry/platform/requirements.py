"""Install a job's requirements.txt into a virtual environment that is layered over this one.

That way any user can install, and the packages of the image or the laptop stay as they are.
sagemaker-training's installer has no time limit and drops pip's message, so pip is run from here.
"""

import contextlib
import importlib
import os
import re
import signal
import site
import subprocess
import sys
import sysconfig
import threading
import time
import venv
from importlib import metadata
from pathlib import Path

from rl_entry.core.errors import BadInput, JobFailure, one_line
from rl_entry.core.notices import notice
from rl_entry.platform.folders import scratch_folder

INSTALL_SECONDS = 900.0
# Training depends on these versions, and some are loaded by now.
_PINNED = ("gymnasium", "numpy", "onnx", "onnxruntime", "pydantic", "ray", "torch")
_PIP = ("-m", "pip", "install", "--no-input", "--no-cache-dir", "--disable-pip-version-check")
_EXPLAINS = re.compile(
    r"(?i:error)\b|[\w.]+(Error|Exception):|The user requested|\S+ \S+ depends on"
)


def install_requirements(file: Path, index: str | None = None) -> None:
    """Install the packages, for this process and those that it starts, from `index` if given."""
    print(one_line(f"Installing {file}"), flush=True)
    layer = scratch_folder() / "requirements"
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(layer)}))
    python, pinned = layer / "bin" / "python", layer / "pinned.txt"
    venv.create(layer, symlinks=True)
    below = [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
    additions = [f"import site; site.addsitedir({folder!r})\n" for folder in below]
    (packages / "below.pth").write_text("".join(additions))
    pinned.write_text("".join(f"{name}=={metadata.version(name)}\n" for name in _PINNED))

    command = [str(python), *_PIP, "--constraint", str(pinned), "--requirement", file.name]
    _run_pip(command, file, os.environ | ({"PIP_INDEX_URL": index} if index else {}))

    for name in sorted(entry.stem for entry in packages.iterdir() if entry.stem in sys.modules):
        notice(f"{name} was loaded before the install, so this process keeps its version.")
    sys.path.insert(0, str(packages))
    site.addsitedir(str(packages))
    importlib.invalidate_caches()
    sys.executable = str(python)  # Ray starts its workers with it
    os.environ["PATH"] = os.pathsep.join([str(python.parent), *os.get_exec_path()])


def _run_pip(command: list[str], file: Path, environment: dict[str, str]) -> None:
    """Run pip within the time limit, printing its lines. If it fails, raise with its reason."""
    pip = subprocess.Popen(
        command,
        cwd=file.parent,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,  # so that the builds it starts can be ended with it
    )

    def end() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pip.pid, signal.SIGKILL)

    lines, deadline = [], time.monotonic() + INSTALL_SECONDS
    timer = threading.Timer(INSTALL_SECONDS, end)
    with pip:
        try:
            timer.start()
            for line in filter(None, map(str.strip, pip.stdout or ())):
                lines.append(one_line(line))
                print(f"pip: {lines[-1]}", flush=True)
        except BaseException:
            end()
            raise
        finally:
            timer.cancel()
    if pip.returncode and time.monotonic() >= deadline:
        raise JobFailure(
            f"installing {file.name} took longer than {INSTALL_SECONDS:g} s. Install its slow "
            f"packages in your image instead. pip's last line: {lines[-1] if lines else 'none'}"
        )
    if pip.returncode:
        raise BadInput(f"pip could not install {file.name}: {_cause(lines)}")


def _cause(lines: list[str]) -> str:
    """Pick the lines of pip's output that explain its failure.

    They must fit in the 1,024 characters of a failure that SageMaker shows.
    """
    telling = [line for line in lines if _EXPLAINS.match(line)] or lines[-3:]
    # With no network pip ends on "no matching distribution", and only a warning says why.
    telling += [line for line in lines if "Retrying" in line][-1:]
    cause = " ".join(line[:250] for line in dict.fromkeys(telling))
    if "(constraint)" in cause:
        return f"the versions of {', '.join(_PINNED)} can only change with the image. {cause}"
    return cause

"""Every use of AWS's `sagemaker-training` toolkit.

The toolkit fixes its paths when it is imported, so it is imported only once the job's root is
known.
"""

import contextlib
import importlib
import importlib.util
import json
import math
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from rl_entry.config.decoding import read_json_object
from rl_entry.config.names import is_platform_key
from rl_entry.core.errors import BadInput, JobFailure, one_line, shortened
from rl_entry.core.notices import notice
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.platform.inputs import Inputs

UPLOAD_SECONDS = 30.0  # for the last files; a stopped job has 120 s in all
_LONGEST_VARIABLE = 128 * 1024  # with a longer one, Linux starts no process


def is_installed() -> bool:
    return importlib.util.find_spec("sagemaker_training") is not None


def _module(name: str, root: Root) -> Any:
    """Import one of the toolkit's modules, with its paths under `root`."""
    if not is_installed():
        raise BadInput('script mode needs the extra `container`: pip install ".[container]"')
    os.environ["SAGEMAKER_BASE_DIR"] = str(root.path)  # or it makes a root in the home folder
    with stopping.deferred():
        return importlib.import_module(f"sagemaker_training.{name}")


def _region(inputs: Inputs) -> str | None:
    return os.environ.get("AWS_REGION") or inputs.text("sagemaker_region") or None


def fetch(inputs: Inputs, location: str, folder: Path) -> None:
    """Put the code from an archive, a Python file or a folder in S3 into `folder`."""
    if region := _region(inputs):
        os.environ["SAGEMAKER_REGION"] = region
    files = _module("files", inputs.root)
    is_prefix = location.startswith("s3://") and not location.endswith("gz")
    if not (is_prefix and _fetch_prefix(location, folder, region)):
        files.download_and_extract(location, str(folder))


def _fetch_prefix(location: str, folder: Path, region: str | None) -> bool:
    """Download a folder in S3, and return whether it held any files.

    SDK v3's tuner names the code in that way, which the toolkit cannot read.
    """
    import boto3

    name, _, prefix = f"{location.removeprefix('s3://').rstrip('/')}/".partition("/")
    s3 = boto3.resource("s3", region, endpoint_url=os.environ.get("S3_ENDPOINT_URL"))
    bucket = s3.Bucket(name)
    keys = [
        entry.key for entry in bucket.objects.filter(Prefix=prefix) if not entry.key.endswith("/")
    ]
    for key in keys:
        file = (folder / key.removeprefix(prefix)).resolve()
        if not file.is_relative_to(folder.resolve()):
            raise ValueError(f"{shortened(key)} lies outside it")
        file.parent.mkdir(parents=True, exist_ok=True)
        bucket.download_file(key, str(file))
    return bool(keys)


class _Given(dict[str, Any]):
    """A dict that is true even when empty.

    The toolkit takes an empty mapping for none, and then reads a file that may be absent.
    """

    def __bool__(self) -> bool:
        return True


def export_variables(inputs: Inputs) -> list[str]:
    """Set the SM_* variables, and return the hyperparameters as `--name value` arguments."""
    root = inputs.root
    resources = _config(root, "resourceconfig.json")
    host = resources.get("current_host", "algo-1")
    channels: dict[str, Any] = {folder.name: {} for folder in root.path.glob("input/data/*/")}
    hyperparameters = {
        given.key: inputs.text(given.key) if is_platform_key(given.key) else _loaded(given.value)
        for given in inputs.overrides
        if given.value is not None or not is_platform_key(given.key)
    }
    environment = _module("environment", root).Environment(
        resource_config=resources
        | {"current_host": host, "hosts": resources.get("hosts") or [host]},
        input_data_config=_Given(channels | _config(root, "inputdataconfig.json")),
        hyperparameters=_Given(hyperparameters),
    )
    for name, value in environment.to_env_vars().items():
        setting = f"{name}={value}".encode(errors="replace")
        if "=" in name or b"\0" in setting or len(setting) >= _LONGEST_VARIABLE:
            notice(f"{shortened(name)} is not set: no variable can hold it.")
        else:
            os.environ[name] = value
    return list(environment.to_cmd_args())


def _config(root: Root, name: str) -> dict[str, Any]:
    return read_json_object(root.config / name) if (root.config / name).exists() else {}


def _loaded(value: Any) -> Any:
    """Decode a hyperparameter as the toolkit does, which is what programs written for it expect."""
    try:
        return json.loads(value)
    except (TypeError, ValueError, RecursionError):
        return value


def private_index(inputs: Inputs) -> str | None:
    """The address, with a token, of the CodeArtifact repository that the job names, or None."""
    if not os.environ.get("CA_REPOSITORY_ARN"):
        return None
    modules = _module("modules", inputs.root)
    try:
        return str(modules._get_codeartifact_index())
    except Exception as error:  # it raises nothing narrower
        raise JobFailure(one_line(f"CA_REPOSITORY_ARN: {error.__context__ or error}")) from None


@contextlib.contextmanager
def uploading_intermediate(inputs: Inputs, location: str) -> Iterator[None]:
    """Copy each new or changed file under output/intermediate to S3, while the block runs.

    The toolkit's own uploader does nothing if that folder exists, as it does after a restart.
    """
    folder = inputs.root.output / "intermediate"
    folder.mkdir(parents=True, exist_ok=True)
    if not location.startswith("s3://"):
        yield
        return
    _module("files", inputs.root)  # refuses a job that lacks the extra, which brings boto3
    uploader = _Uploader(folder, location, _region(inputs))
    uploader.start()
    try:
        yield
    finally:
        uploader.is_ending.set()
        uploader.join(UPLOAD_SECONDS)
        if not uploader.is_complete:
            notice("the upload of output/intermediate did not finish, so S3 may lack files.")


class _Uploader(threading.Thread):
    """Looks through a folder every second, and once more when it is told to end."""

    def __init__(self, folder: Path, location: str, region: str | None) -> None:
        import boto3

        super().__init__(daemon=True)
        self._folder = folder
        self._bucket, _, prefix = location.removeprefix("s3://").partition("/")
        job_name = os.environ.get("TRAINING_JOB_NAME", "")
        self._prefix = PurePosixPath(prefix.lstrip("/"), job_name, "output", "intermediate")
        self._s3 = boto3.client("s3", region, endpoint_url=os.environ.get("S3_ENDPOINT_URL"))
        self._sent: dict[Path, tuple[int, int]] = {}  # by file: its size and time when it was sent
        self.is_ending, self.is_complete = threading.Event(), False

    def run(self) -> None:
        while not self.is_ending.wait(1):
            self._upload_changes(settled_before=time.time() - 1)
        self.is_complete = self._upload_changes(settled_before=math.inf)

    def _upload_changes(self, settled_before: float) -> bool:
        """Upload the files that were last written before that time. Returns whether all arrived."""
        has_failed = False
        for parent, _, names in os.walk(self._folder):
            for file in (Path(parent, name) for name in names):
                try:
                    status = file.stat()
                    version = status.st_size, status.st_mtime_ns
                    is_due = self._sent.get(file) != version and status.st_mtime < settled_before
                    if is_due and file.is_file():
                        key = str(self._prefix / file.relative_to(self._folder))
                        self._s3.upload_file(str(file), self._bucket, key)
                        self._sent[file] = version
                except FileNotFoundError:
                    pass
                except Exception:  # boto3's have no common base, and the next pass tries again
                    has_failed = True
        return not has_failed

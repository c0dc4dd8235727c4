"""An AWS account in one region. Each error from it becomes one line, with what to ask for."""

import contextlib
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import boto3
from boto3.exceptions import Boto3Error, RetriesExceededError
from botocore import exceptions
from botocore.config import Config

from rl_entry.core.errors import BadInput, JobFailure, one_line, shortened

T = TypeVar("T")

POLL_SECONDS = 10.0
MOST_FAILED_POLLS = 180  # in a row: half an hour
_CONFIG = Config(connect_timeout=10, read_timeout=70, retries={"mode": "standard"})
_EXPIRED = re.compile(r"ExpiredToken|RequestExpired|TokenRefreshRequired")
_PASSING = re.compile(r"Throttl|TooManyRequests|SlowDown|RequestTimeout|ModelNotReady")
_ABSENT = re.compile(r"^404|NoSuchKey|NotFound|Could not find|resource not found|does not exist")
_DENIED = re.compile(r"AccessDenied|Unauthorized|Forbidden|403")
_BAD_KEYS = re.compile(r"UnrecognizedClient|InvalidClientTokenId|InvalidAccessKeyId|Signature")
_DROPPED = (exceptions.ConnectionError, exceptions.HTTPClientError, RetriesExceededError)
_LOGGED_OUT = (
    exceptions.NoCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)


class AwsError(JobFailure):
    def __init__(self, doing: str, action: str, error: Exception) -> None:
        # boto3 wraps the error of an upload in one of its own.
        cause = error.__context__ if isinstance(error, Boto3Error) else error
        response = cause.response if isinstance(cause, exceptions.ClientError) else {}
        self.code = str(response.get("Error", {}).get("Code", ""))
        said = " ".join(str(response.get("Error", {}).get("Message") or error).split())
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        is_logged_out = isinstance(error, _LOGGED_OUT) or bool(_EXPIRED.search(self.code))
        self.may_have_happened = status >= 500 or isinstance(error, _DROPPED)
        self.may_pass = self.may_have_happened or is_logged_out or bool(_PASSING.search(self.code))
        self.is_absent = bool(response and _ABSENT.search(f"{self.code} {said}"))
        remedy = ""
        if is_logged_out or _BAD_KEYS.search(self.code):
            remedy = " Log in with `aws configure` or `aws sso login`, or give --profile."
        elif _DENIED.search(self.code) or status == 403:
            named = re.search(r"to perform: ([\w-]+:\w+)", said)
            remedy = f" Ask for the permission {named[1] if named else action}."
        elif self.code == "ResourceLimitExceeded":
            named = re.search(r"limit ('.+?')", said)
            quota = f"the quota {named[1]}" if named else "that quota"
            remedy = f" Ask for more of {quota} in Service Quotas, under Amazon SageMaker."
        elif re.search(r"(not|unable to) assume", said, re.IGNORECASE):
            remedy = " The role must exist, and trust sagemaker.amazonaws.com."
        code = f"{self.code}: " if self.code else ""
        super().__init__(one_line(f"{doing} failed: {code}{said.rstrip('.')}.{remedy}"))


@contextlib.contextmanager
def explained(action: str, doing: str) -> Iterator[None]:
    """`action` is the permission that the block needs, as IAM names it."""
    try:
        yield
    except (Boto3Error, exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise AwsError(doing, action, error) from None


class Account:
    """Contacts nothing until it is used. With no region configured, the image's serves."""

    def __init__(self, region: str | None, profile: str | None, image: str | None = None) -> None:
        self._region, self._profile, self._image = region, profile, image or ""
        self._clients: dict[str, Any] = {}

    @cached_property
    def session(self) -> Any:
        in_ecr = re.match(r"\d+\.dkr\.ecr\.([a-z0-9-]+)\.", self._image)
        try:
            own = boto3.Session(profile_name=self._profile).region_name
        except exceptions.BotoCoreError as error:
            raise BadInput(f"the AWS configuration cannot be read: {error}") from None
        if not (region := self._region or own or (in_ecr and in_ecr[1])):
            raise BadInput("no AWS region is configured; give --region, or set AWS_DEFAULT_REGION")
        return boto3.Session(profile_name=self._profile, region_name=region)

    @property
    def options(self) -> list[str]:
        """What another command needs in order to reach this account."""
        profile = ["--profile", self._profile] if self._profile else []
        return ["--region", self.session.region_name, *profile]

    def command(self, *words: str) -> str:
        return shlex.join(["rl-entry", *words, *self.options])

    @contextlib.contextmanager
    def using(self, action: str, doing: str, service: str = "") -> Iterator[Any]:
        """Yields a client of the service that `action` belongs to."""
        service = service or action.partition(":")[0]
        with explained(action, doing):
            if service not in self._clients:
                self._clients[service] = self.session.client(service, config=_CONFIG)
            yield self._clients[service]

    def patiently(self, call: Callable[[], T]) -> T:
        """Repeats `call` through an outage, throttling, or a login that has expired."""
        for failures in range(MOST_FAILED_POLLS):
            try:
                return call()
            except AwsError as error:
                if not error.may_pass:
                    raise
                if not failures:
                    tell(f"notice: {error} Trying again.")
            pause()
            # A new session reads credentials that were renewed meanwhile.
            self._clients.clear()
            del self.session
        return call()

    def upload(self, what: str, file: Path, location: str, kms_key: str | None) -> None:
        encryption = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}
        action = "s3:PutObject" + (", and kms:GenerateDataKey for the key" if kms_key else "")
        with self.using(action, f"uploading {what} to {location}") as s3:
            s3.upload_file(str(file), *bucket_and_key(location), encryption)

    def download(self, location: str, file: Path) -> bool:
        """Whether there is such a file."""
        action = "s3:GetObject, and s3:ListBucket: without that, a missing file is refused too"
        try:
            with self.using(action, f"downloading {location}") as s3:
                file.parent.mkdir(parents=True, exist_ok=True)
                s3.download_file(*bucket_and_key(location), str(file))
        except AwsError as error:
            if not error.is_absent:
                raise
            return False
        except OSError as error:
            cause = f"cannot write {file}: {error.strerror}"
            raise JobFailure(one_line(f"{cause}. It is at {location}")) from None
        return True


def bucket_and_key(location: str) -> tuple[str, str]:
    bucket, _, key = location.removeprefix("s3://").partition("/")
    return bucket, key


def location_problems(label: str, location: str) -> list[str]:
    is_valid = re.fullmatch(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/.*)?", location)
    return [] if is_valid else [f"{label}{shortened(location)}: must be s3://BUCKET/PREFIX"]


def pause() -> None:
    time.sleep(POLL_SECONDS)


def tell(text: str) -> None:
    """Standard output is kept for what a script would read."""
    print(one_line(text), file=sys.stderr, flush=True)

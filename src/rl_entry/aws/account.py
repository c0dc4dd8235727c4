"""Call AWS in one account and region, and turn each error into one line with its remedy."""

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
_TRANSIENT = re.compile(r"Throttl|TooManyRequests|SlowDown|RequestTimeout|ModelNotReady")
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
    """A call to AWS that failed, with a message that says what to do about it.

    `code` is AWS's name for the error. `is_absent` means that the thing asked for does not exist.
    `is_transient` means that the same call may work later. `may_have_happened` means that the
    answer was lost, so AWS may have carried the call out all the same.
    """

    def __init__(self, doing: str, action: str, error: Exception) -> None:
        # boto3 wraps the error of an upload in one of its own.
        cause = error.__context__ if isinstance(error, Boto3Error) else error
        response = cause.response if isinstance(cause, exceptions.ClientError) else {}
        self.code = str(response.get("Error", {}).get("Code", ""))
        message = " ".join(str(response.get("Error", {}).get("Message") or error).split())
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        is_logged_out = isinstance(error, _LOGGED_OUT) or bool(_EXPIRED.search(self.code))
        self.may_have_happened = status >= 500 or isinstance(error, _DROPPED)
        self.is_transient = (
            self.may_have_happened or is_logged_out or bool(_TRANSIENT.search(self.code))
        )
        self.is_absent = bool(response and _ABSENT.search(f"{self.code} {message}"))
        remedy = ""
        if is_logged_out or _BAD_KEYS.search(self.code):
            remedy = " Log in with `aws configure` or `aws sso login`, or give --profile."
        elif _DENIED.search(self.code) or status == 403:
            named = re.search(r"to perform: ([\w-]+:\w+)", message)
            remedy = f" Ask for the permission {named[1] if named else action}."
        elif self.code == "ResourceLimitExceeded":
            named = re.search(r"limit ('.+?')", message)
            quota = f"the quota {named[1]}" if named else "that quota"
            remedy = f" Ask for more of {quota} in Service Quotas, under Amazon SageMaker."
        elif re.search(r"(not|unable to) assume", message, re.IGNORECASE):
            remedy = " The role must exist, and trust sagemaker.amazonaws.com."
        code = f"{self.code}: " if self.code else ""
        super().__init__(one_line(f"{doing} failed: {code}{message.rstrip('.')}.{remedy}"))


@contextlib.contextmanager
def explained(action: str, doing: str) -> Iterator[None]:
    """Turn boto3's errors inside the block into AwsError.

    `action` is the permission that the block needs, as IAM names it. `doing` starts the message, as
    in "listing the jobs failed".
    """
    try:
        yield
    except (Boto3Error, exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise AwsError(doing, action, error) from None


class Account:
    """The user's AWS account in one region. It contacts nothing until it is used.

    The region is the one given, or else that of the AWS configuration, or else that of the image.
    """

    def __init__(self, region: str | None, profile: str | None, image: str | None = None) -> None:
        self._region, self._profile, self._image = region, profile, image or ""
        self._clients: dict[str, Any] = {}

    @cached_property
    def session(self) -> Any:
        """The boto3 session, made on first use."""
        in_ecr = re.match(r"\d+\.dkr\.ecr\.([a-z0-9-]+)\.", self._image)
        try:
            configured = boto3.Session(profile_name=self._profile).region_name
        except exceptions.BotoCoreError as error:
            raise BadInput(f"the AWS configuration cannot be read: {error}") from None
        if not (region := self._region or configured or (in_ecr and in_ecr[1])):
            raise BadInput("no AWS region is configured; give --region, or set AWS_DEFAULT_REGION")
        return boto3.Session(profile_name=self._profile, region_name=region)

    @property
    def options(self) -> list[str]:
        """The command-line options with which another command reaches this account."""
        profile = ["--profile", self._profile] if self._profile else []
        return ["--region", self.session.region_name, *profile]

    def command(self, *words: str) -> str:
        """An rl-entry command for this account, quoted so that the user can paste it."""
        return shlex.join(["rl-entry", *words, *self.options])

    @contextlib.contextmanager
    def using(self, action: str, doing: str, service: str = "") -> Iterator[Any]:
        """Yield a client for the IAM `action`, and explain the errors of the block.

        The service is the action's prefix, unless `service` names another.
        """
        service = service or action.partition(":")[0]
        with explained(action, doing):
            if service not in self._clients:
                self._clients[service] = self.session.client(service, config=_CONFIG)
            yield self._clients[service]

    def patiently(self, call: Callable[[], T]) -> T:
        """Return the result of `call`, retrying through an outage, throttling or an expired login.

        It gives up after MOST_FAILED_POLLS failures in a row.
        """
        for failures in range(MOST_FAILED_POLLS):
            try:
                return call()
            except AwsError as error:
                if not error.is_transient:
                    raise
                if not failures:
                    tell(f"notice: {error} Trying again.")
            pause()
            # A new session reads credentials that were renewed meanwhile.
            self._clients.clear()
            del self.session
        return call()

    def upload(self, what: str, file: Path, location: str, kms_key: str | None) -> None:
        """Copy a file to S3. `what` describes it in an error, as in "the code"."""
        encryption = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}
        action = "s3:PutObject" + (", and kms:GenerateDataKey for the key" if kms_key else "")
        with self.using(action, f"uploading {what} to {location}") as s3:
            s3.upload_file(str(file), *bucket_and_key(location), encryption)

    def download(self, location: str, file: Path) -> bool:
        """Copy a file from S3. Returns False if there is no such file."""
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
    """Split s3://BUCKET/KEY."""
    bucket, _, key = location.removeprefix("s3://").partition("/")
    return bucket, key


def location_problems(label: str, location: str) -> list[str]:
    """The problem with an S3 location, if it has one, after the `label` of its option."""
    is_valid = re.fullmatch(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/.*)?", location)
    return [] if is_valid else [f"{label}{shortened(location)}: must be s3://BUCKET/PREFIX"]


def pause() -> None:
    """Wait between two polls."""
    time.sleep(POLL_SECONDS)


def tell(text: str) -> None:
    """Print a line for the user on standard error, so that scripts can read standard output."""
    print(one_line(text), file=sys.stderr, flush=True)

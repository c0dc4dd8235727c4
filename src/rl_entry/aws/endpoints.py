"""An endpoint and the things that belong to it, which all have its name."""

import functools
import time
from collections.abc import Mapping
from typing import Any

from botocore import xform_name

from rl_entry.aws.account import Account, AwsError, bucket_and_key, pause, tell
from rl_entry.aws.fields import Fields, at
from rl_entry.core.errors import BadInput, JobFailure

WAIT_SECONDS = 3600.0
STALE_POLLS = 12  # for how many polls after a change SageMaker may still answer as before it
# A variable of the model's container marks what `deploy` made. A tag would need more permissions.
MARK, UPLOADED = "RL_ENTRY_DEPLOYMENT", "uploaded"
KINDS = {"Endpoint": "endpoint", "EndpointConfig": "endpoint configuration", "Model": "model"}
_CHANGING = ("Creating", "Updating", "SystemUpdating", "RollingBack", "Deleting")
_SERVICES = {"DeleteObject": "s3", "DeleteLogGroup": "logs"}


class Endpoint:
    """Describes, waits for and removes an endpoint, with its configuration, model and log."""

    def __init__(self, account: Account, name: str) -> None:
        self._account, self.name = account, name
        self.log_group = f"/aws/sagemaker/Endpoints/{name}"

    @property
    def delete_command(self) -> str:
        return self._account.command("deploy", self.name, "--delete")

    def call(self, operation: str, request: Mapping[str, object]) -> Fields:
        """Send one request, by the name of its operation, such as CreateModel."""
        action = f"{_SERVICES.get(operation, 'sagemaker')}:{operation}"
        with self._account.using(action, f"{operation} for {self.name}") as client:
            return dict(getattr(client, xform_name(operation))(**request))

    def create(self, operation: str, request: Mapping[str, object]) -> None:
        """Send a Create request, again if SageMaker does not yet see what was made just before."""
        for _ in range(STALE_POLLS):
            try:
                self.call(operation, request)
                return
            except AwsError as error:
                if operation == "CreateModel" or not error.is_absent:
                    raise
            pause()
        self.call(operation, request)

    def started(self) -> Fields | None:
        """Wait until a new endpoint is in service or has failed. None if it never shows up."""
        for _ in range(STALE_POLLS):
            if description := self.settled():
                return description
            pause()
        return None

    def describe(self, kind: str) -> Fields | None:
        """Describe the thing of this name, of one of KINDS. None if there is none."""
        return self._if_present(f"Describe{kind}", {f"{kind}Name": self.name})

    def settled(self) -> Fields | None:
        """Wait until the endpoint stops changing. Returns its description, or None if gone."""
        deadline, status = time.monotonic() + WAIT_SECONDS, None
        while endpoint := self._account.patiently(lambda: self.describe("Endpoint")):
            if endpoint["EndpointStatus"] not in _CHANGING:
                break
            if status != (status := endpoint["EndpointStatus"]):
                tell(f"status: {status}")
            if time.monotonic() > deadline:
                raise JobFailure(f"{self.name} is still {status} after {WAIT_SECONDS:g} s")
            pause()
        return endpoint

    def deletions(self) -> dict[str, Fields]:
        """The requests that remove this deployment. One that `deploy` did not make is refused."""
        model = self.describe("Model")
        if not model or not at(model, f"PrimaryContainer.Environment.{MARK}"):
            region = self._account.session.region_name
            raise BadInput(f"rl-entry has deployed nothing named {self.name} in {region}")
        return self.deletions_for(model["PrimaryContainer"])

    def deletions_for(self, container: Mapping[str, Any]) -> dict[str, Fields]:
        """The requests that remove the deployment of a container, by operation, in order.

        The model goes after whatever costs money, since its mark lets a later try go on.
        """
        bucket, key = bucket_and_key(container["ModelDataUrl"])
        is_our_copy = container["Environment"][MARK] == UPLOADED
        return {
            "DeleteEndpoint": {"EndpointName": self.name},
            "DeleteEndpointConfig": {"EndpointConfigName": self.name},
            **({"DeleteObject": {"Bucket": bucket, "Key": key}} if is_our_copy else {}),
            "DeleteModel": {"ModelName": self.name},
            "DeleteLogGroup": {"logGroupName": self.log_group},
        }

    def remove(self, deletions: Mapping[str, Fields]) -> None:
        """Send the deletions in order. What is already gone is no error."""
        for operation, request in deletions.items():
            delete = functools.partial(self._if_present, operation, request)
            if operation == "DeleteEndpoint":
                self.settled()  # SageMaker refuses to delete one that is still being made
                self._account.patiently(delete)
                self._wait_until_gone()
            elif operation == "DeleteLogGroup":
                try:
                    self._account.patiently(delete)
                except AwsError as error:  # a company may keep its logs on purpose
                    tell(f"notice: the log {self.log_group} stays. {error}")
            else:
                self._account.patiently(delete)

    def _wait_until_gone(self) -> None:
        """Wait for a deleted endpoint to go. Its old status, whichever it was, may linger."""
        polls = 0
        while left := self.settled():
            if (polls := polls + 1) > STALE_POLLS:
                raise JobFailure(f"{self.name} is {left['EndpointStatus']} after its deletion")
            pause()

    def _if_present(self, operation: str, request: Mapping[str, object]) -> Fields | None:
        """Send a request, and return None if its subject does not exist."""
        try:
            return self.call(operation, request)
        except AwsError as error:
            if not error.is_absent:
                raise
            return None

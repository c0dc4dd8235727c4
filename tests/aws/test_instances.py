"""Jobs on several kinds of instance: InstanceGroups and InstancePreferences."""

import json

import pytest

from rl_entry.aws.training_jobs import tell_bill


def groups(*families):
    return {
        "InstanceGroups": [
            {"InstanceGroupName": name, "InstanceType": f"ml.{name}.xlarge", "InstanceCount": 2}
            for name in families
        ]
    }


def preferences(*types, **fields):
    return {"InstancePreferences": [{"InstanceType": f"ml.{name}", **fields} for name in types]}


@pytest.fixture
def on(dry_run, laptop):
    def run(resources, *words, **options):
        laptop({"request.json": json.dumps({"ResourceConfig": resources})})
        return dry_run("--request", "request.json", *words, **options)

    return run


ONE = preferences("c5.xlarge")
REFUSALS = {
    "no spot capacity": (ONE, "--spot"),
    "keep one of the two": (ONE, "--instance-type", "ml.m5.large"),
    "cannot go with InstanceGroups": (ONE | groups("c5"),),
    "or else give only --instances": (preferences("c5.xlarge", InstanceCount=2), "--instances", 2),
    "listed only once": (preferences("c5.xlarge", "c5.xlarge"),),
    "ml.c5.xlarge has no GPU": (preferences("g5.xlarge", "c5.xlarge"), "rl.resources.gpus=1"),
    "ml.m5.xlarge has no GPU": (groups("m5", "c5"), "rl.resources.gpus=1"),
    "ml.p2.xlarge has no GPU that torch can use": (groups("p2"), "rl.resources.gpus=1"),
    "no build of torch": (preferences("p3.2xlarge", "p6-b200.48xlarge"),),
    "keeps no InstanceGroups warm": (groups("c5"), "--keep-alive-seconds", 60),
    "has its own count": (groups("c5"), "--instances", 2),
    "takes no KMS key for the volumes": (groups("c5", "g5"), "--kms-key", "key"),
    "arm64 processor": (preferences("p6e-gb200.36xlarge"),),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_what_cannot_work_is_refused(cause, on):
    assert cause in on(*REFUSALS[cause], status=2).stderr


@pytest.mark.parametrize("resources", [groups("g5", "g6"), preferences("g5.xlarge", "g6.xlarge")])
def test_local_disks_get_no_key_and_idle_gpus_a_warning(resources, on):
    result = on(resources, "--kms-key", "key")
    assert "VolumeKmsKeyId" not in json.loads(result.stdout)["ResourceConfig"]
    assert "the GPU of ml.g5.xlarge will be paid for and idle" in result.stderr


def test_the_group_with_gpus_is_the_one_that_learns(on):
    assert "the other 1 hosts" in on(groups("c5", "g5"), "rl.resources.gpus=1").stderr


def test_preferences_get_exactly_one_count_and_no_word_of_spot(on):
    request = json.loads(on(ONE).stdout)
    assert request["ResourceConfig"]["InstanceCount"] == 1
    assert "EnableManagedSpotTraining" not in request
    counted = json.loads(on(preferences("c5.xlarge", InstanceCount=3)).stdout)
    assert "InstanceCount" not in counted["ResourceConfig"]


def test_traffic_between_hosts_is_encrypted_outside_a_vpc(on):
    def is_encrypted(*arguments):
        return json.loads(on(*arguments).stdout).get("EnableInterContainerTrafficEncryption")

    assert is_encrypted({}, "--instances", 2) and is_encrypted(groups("c5"))
    assert not is_encrypted({})
    assert not is_encrypted(groups("c5"), "--subnets", "subnet-1", "--security-groups", "sg-1")


@pytest.mark.parametrize(
    ("resources", "bill"),
    [
        (groups("c5", "g5"), "40 (10 s on 2 x ml.c5.xlarge and 2 x ml.g5.xlarge)"),
        (
            preferences("g5.xlarge", "c5.xlarge")
            | {"SelectedInstanceType": "ml.c5.xlarge", "SelectedInstanceCount": 3},
            "30 (10 s on 3 x ml.c5.xlarge)",
        ),
    ],
)
def test_the_bill_names_the_instances_that_ran(resources, bill, capsys):
    tell_bill({"BillableTimeInSeconds": 10, "ResourceConfig": resources})
    assert capsys.readouterr().err == f"Billable seconds: {bill}.\n"

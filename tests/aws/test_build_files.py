"""The Dockerfile is linted, and the buildspec is run with stand-ins for the programs it calls."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

TOP = Path(__file__).parents[2]
REPOSITORY = "123456789012.dkr.ecr.us-west-2.amazonaws.com/team/rl-entry"
SCHEMA_2 = "application/vnd.docker.distribution.manifest.v2+json"
STAND_IN = """#!/bin/sh
call="${0##*/} $*"
echo "$call" >>"$CALLS"
case "$call" in
    "$FAILING"*) exit 1 ;;
    "docker login"*) cat >/dev/null ;;
    "aws ecr describe-images"*) echo "$MANIFEST" ;;
    "aws cloudformation describe-stacks"*) echo "$IMAGE_REPOSITORY" ;;
esac
"""


@pytest.fixture
def stand_ins(tmp_path):
    """Runs a shell script, and returns whether it succeeded and what it called."""
    for name in ("apt-get", "aws", "docker", "make"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)

    def run(script, **variables):
        environment = {
            "PATH": f"{tmp_path}:{os.defpath}",
            "CALLS": str(tmp_path / "calls"),
            "FAILING": "nothing",
            "MANIFEST": SCHEMA_2,
            "IMAGE_REPOSITORY": REPOSITORY,
            "CODEBUILD_RESOLVED_SOURCE_VERSION": "abc123",
        }
        (tmp_path / "calls").touch()
        ended = subprocess.run(["bash", "-c", script], cwd=TOP, env=environment | variables)
        return ended.returncode == 0, (tmp_path / "calls").read_text().splitlines()

    return run


def codebuild():
    """One shell. A phase ends at its first failure, and post_build follows a failed build too."""
    phases = yaml.safe_load((TOP / "buildspec.yml").read_text())["phases"]

    def phase(name):
        commands = phases.get(name, {}).get("commands", ["true"])
        return " && ".join(f"{{ {command}; }}" for command in commands)

    return (
        f"{phase('install')} && {phase('pre_build')} || exit 1\n"
        f"{phase('build')}; built=$?\n{phase('post_build')} && exit $built"
    )


def test_the_dockerfile_passes_hadolint():
    hadolint = Path(sys.executable).with_name("hadolint")
    ended = subprocess.run([hadolint, TOP / "Dockerfile"], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, "")


def test_the_image_that_was_tested_is_pushed_by_commit(stand_ins):
    succeeded, calls = stand_ins(codebuild())
    assert succeeded
    assert [call for call in calls if call.startswith(("make", "docker"))] == [
        "make lint",
        "make test",
        f"make test-image ENGINE=docker IMAGE={REPOSITORY}:abc123",
        f"docker login --username AWS --password-stdin {REPOSITORY.partition('/')[0]}",
        f"docker tag {REPOSITORY}:abc123 {REPOSITORY}:abc123",
        f"docker push {REPOSITORY}:abc123",
        f"docker tag {REPOSITORY}:abc123 {REPOSITORY}:latest",
        f"docker push {REPOSITORY}:latest",
    ]
    assert "--repository-name team/rl-entry --image-ids imageTag=abc123" in calls[-4]


@pytest.mark.parametrize(
    "variables",
    [
        *({"FAILING": call} for call in ("make lint", "make test", "make test-image", "aws ecr")),
        {"IMAGE_REPOSITORY": ""},
    ],
    ids=str,
)
def test_nothing_is_pushed_after_a_failure(variables, stand_ins):
    succeeded, calls = stand_ins(codebuild(), **variables)
    assert not succeeded
    assert not [call for call in calls if call.startswith("docker push")]


def test_a_manifest_that_sagemaker_refuses_fails_the_build(stand_ins):
    assert not stand_ins(codebuild(), MANIFEST="application/vnd.oci.image.index.v1+json")[0]


def test_docker_is_asked_for_one_platform_in_its_own_format(stand_ins):
    succeeded, (call,) = stand_ins("scripts/build-image docker own:1", TORCH_INDEX="")
    assert succeeded
    assert call.startswith("docker build --tag own:1 --build-arg TORCH_INDEX= --platform linux/")
    assert "--provenance=false --sbom=false --output type=docker,oci-mediatypes=false" in call


def test_make_push_builds_for_the_stacks_repository(stand_ins):
    succeeded, calls = stand_ins(f"{shutil.which('make')} push ENGINE=docker STACK=own TAG=gpu")
    assert succeeded
    assert "describe-stacks --stack-name own" in calls[0]
    assert calls[1].startswith("docker build --tag rl-entry ")
    assert "aws ecr get-login-password --region us-west-2" in calls
    assert calls[-3:-1] == [
        f"docker tag rl-entry {REPOSITORY}:gpu",
        f"docker push {REPOSITORY}:gpu",
    ]


@pytest.mark.parametrize(
    ("words", "index"),
    [
        ("TAG=gpu", "/whl/cu126 "),
        ("TAG=cuda13", "TORCH_INDEX= "),
        ("TAG=gpu TORCH_INDEX=own", "=own "),
    ],
)
def test_each_gpu_tag_gets_its_build_of_torch(words, index, stand_ins):
    succeeded, calls = stand_ins(f"{shutil.which('make')} push ENGINE=docker {words}")
    assert succeeded
    assert index in calls[1]


def test_make_push_builds_nothing_without_a_stack(stand_ins):
    script = f"{shutil.which('make')} push ENGINE=docker"
    succeeded, calls = stand_ins(script, FAILING="aws cloudformation")
    assert (succeeded, len(calls)) == (False, 1)

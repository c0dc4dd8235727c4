# AWS CodeBuild: test, build, train inside the image, and push it to ECR as COMMIT and latest.
# The project needs privileged mode, 7 GB of memory, and IMAGE_REPOSITORY set to
# ACCOUNT.dkr.ecr.REGION.amazonaws.com/NAME. cloudformation.yaml can make it.
version: 0.2

env:
  shell: bash

phases:
  install:
    runtime-versions:
      python: "3.11"
    commands:
      - apt-get update
      - apt-get install --yes --no-install-recommends iproute2 strace
  pre_build:
    commands:
      - set -o pipefail
      - IMAGE="${IMAGE_REPOSITORY:?}:${CODEBUILD_RESOLVED_SOURCE_VERSION:?}"
      - make lint
      - make test
  # The push ends this phase, because post_build would also run after a failure.
  build:
    commands:
      - make test-image ENGINE=docker IMAGE="$IMAGE"
      - scripts/push-image docker "$IMAGE" "$IMAGE_REPOSITORY" "${IMAGE##*:}" latest

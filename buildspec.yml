# AWS CodeBuild: test, build, train inside the image, and push it to ECR tagged by commit.
# The project needs privileged mode, 7 GB of memory, and IMAGE_REPOSITORY set to
# ACCOUNT.dkr.ecr.REGION.amazonaws.com/NAME.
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
      - aws ecr get-login-password | docker login --username AWS --password-stdin "${IMAGE%%/*}"
      - docker push "$IMAGE"
      # SageMaker refuses an OCI manifest or index.
      - >-
        test "$(aws ecr describe-images --repository-name "${IMAGE_REPOSITORY#*/}"
        --image-ids imageTag="${IMAGE##*:}" --output text
        --query 'imageDetails[0].imageManifestMediaType')"
        = application/vnd.docker.distribution.manifest.v2+json

# The base needs Python 3.11 with venv, and apt. For a GPU, see docs/reference/image.md.
# This is ECR Public's copy, since Docker Hub throttles CodeBuild's anonymous pulls.
ARG BASE_IMAGE=public.ecr.aws/docker/library/python:3.11-slim-bookworm

# The list alone, so that other edits to pyproject.toml keep the dependencies' layer.
FROM ${BASE_IMAGE} AS requirements
COPY pyproject.toml /
RUN python3 -c "import tomllib; \
p = tomllib.load(open('/pyproject.toml', 'rb'))['project']; \
e = p['optional-dependencies']; \
print(*p['dependencies'], *e['container'], *e['mlflow'], sep='\n')" >/requirements.txt


FROM ${BASE_IMAGE} AS dependencies
# sagemaker-training has no wheel. Debian drops old versions, and none of these is shipped.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev python3-dev \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# Empty takes torch from pip's own sources; PyPI's build brings CUDA 13, which needs driver 580.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG PIP_CERT
ARG PIP_FIND_LINKS
ARG PIP_INDEX_URL
COPY constraints.txt /
COPY --from=requirements /requirements.txt /
WORKDIR /opt/venv/lib/python3.11/site-packages
# pip compiles the bytecode. What is removed is the libraries' own tests, C++ headers and Java.
RUN pip install --constraint /constraints.txt --no-deps \
        ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch \
    && pip install --constraint /constraints.txt --requirement /requirements.txt \
    && rm -rf torch/test torch/include torch/bin/test_* pyarrow/include ray/jars \
    && find gevent networkx pandas pyarrow scipy sympy \
        -type d -name tests -prune -exec rm -r {} +


FROM ${BASE_IMAGE} AS package
RUN python3 -m venv /opt/venv
ARG PIP_CERT
ARG PIP_FIND_LINKS
ARG PIP_INDEX_URL
WORKDIR /source
COPY pyproject.toml README.md ./
COPY presets presets
COPY src src
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps --prefix /package .


FROM ${BASE_IMAGE}
# Python's official images come without the standard library's bytecode.
# /opt/ml is open to all, so that any --user can train without a mount.
RUN python3 -m compileall -q -x 'site-packages|/tests?/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && install --directory --mode 1777 /opt/ml /workdir
COPY --from=dependencies /opt/venv /opt/venv
COPY --from=package /package /opt/venv
# torch asks for the name of the user, and a --user may have none.
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    SAGEMAKER_BASE_DIR=/opt/ml \
    RL_ENTRY_IN_CONTAINER=1 \
    USER=rl-entry
# NVIDIA's runtime shows the host's GPUs and driver only to an image that asks for them.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Modules and presets are looked for in the working directory, so it starts empty.
WORKDIR /workdir
# A multi-container endpoint names the port, and takes only an image that says it will obey.
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
EXPOSE 8080
ENTRYPOINT ["rl-entry"]
CMD ["train"]

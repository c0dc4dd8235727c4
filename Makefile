PYTHON ?= python3
BIN := .venv/bin
# PyPI's torch brings gigabytes of CUDA. For a GPU, empty this: make train TORCH_INDEX=
TORCH_INDEX ?= $(if $(PIP_FIND_LINKS),,https://download.pytorch.org/whl/cpu)
# Compiling every module takes longer than installing it. Python compiles the few that are imported.
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile \
	--constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE
IMAGE ?= rl-entry
ENGINE ?= $(shell docker info >/dev/null 2>&1 && echo docker || echo podman)
STACK ?= rl-entry
TAG ?= latest
# `submit` takes these two tags for GPU instances. CUDA 12.6 runs on older drivers and GPUs, and
# CUDA 13, which PyPI's torch has, on the newest GPUs.
ifeq ($(TAG),gpu)
push: export TORCH_INDEX = https://download.pytorch.org/whl/cu126
else ifeq ($(TAG),cuda13)
push: export TORCH_INDEX =
endif

.PHONY: train image stack push test test-quick test-image lint install install-dev

train: install
	$(BIN)/rl-entry train $(ARGS)

# One more process than two cores, as tests also wait. Each takes neighbouring tests, which share
# their trained fixtures.
test: install-dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

test-quick: install-dev
	$(BIN)/pytest -m 'not slow and not image' $(ARGS)

image:
	scripts/build-image $(ENGINE) $(IMAGE)

stack:
	aws cloudformation deploy --stack-name $(STACK) --template-file cloudformation.yaml \
		--capabilities CAPABILITY_IAM --no-fail-on-empty-changeset $(ARGS)

# The stack is read first, so that a missing one is told before the build.
push:
	repository=$${REPOSITORY:-$$(aws cloudformation describe-stacks --stack-name $(STACK) \
		--query "Stacks[0].Outputs[?OutputKey=='Repository'].OutputValue" --output text)} \
	&& scripts/build-image $(ENGINE) $(IMAGE) \
	&& scripts/push-image $(ENGINE) $(IMAGE) "$$repository" $(TAG)

test-image: install-dev image
	ENGINE=$(ENGINE) IMAGE=$(IMAGE) $(BIN)/pytest -m image tests/image $(ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

install-dev: .venv/installed-dev

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@# Only torch itself comes from there. If that index is out of reach, pip's own sources serve.
	$(if $(TORCH_INDEX),-$(INSTALL) --no-deps --retries 0 --index-url $(TORCH_INDEX) torch)
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[aws,container,dev,mlflow]'
	@# Tests start many processes that may write no bytecode. A few files are for another Python.
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true
	touch $@

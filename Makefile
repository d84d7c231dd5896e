PYTHON ?= python3
PINS ?= --constraint constraints.txt
BIN := .venv/bin
DATA ?= ../shared/data

.PHONY: run install axe test lint bench gpu test-image test-ray pins

run: .venv/.with-nothing
	$(BIN)/demur serve $(ARGS)

install: .venv/.with-torch

# The tests check the pages' accessibility with it. It needs npm.
axe: .venv/.with-dev
	npm install --silent --no-audit --ignore-scripts --prefix .venv/axe axe-core@4.14.1

test: .venv/.with-dev
	$(BIN)/pytest $(ARGS)

lint: .venv/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.with-dev .venv/.with-peers
	$(BIN)/python -m benchmarks

# Installs nothing, and says what it lacks. It uses .venv if that has the tests' packages, and else PYTHON.
gpu: GPU_PYTHON = $(if $(wildcard .venv/.with-dev),$(BIN)/python,$(PYTHON))
gpu:
	@$(GPU_PYTHON) tests/cuda_needs.py
	export PYTHONPATH=$(CURDIR)/app$${PYTHONPATH:+:$$PYTHONPATH} PYTHONUNBUFFERED=1 OMP_NUM_THREADS=4; \
	timeout --verbose 320 $(GPU_PYTHON) -m pytest --noconftest --durations=5 tests/cuda; tests=$$?; \
	timeout --verbose 140 $(GPU_PYTHON) -m benchmarks.cuda && exit $$tests

# As root, with buildah and debootstrap.
test-image:
	tests/deploy/image.sh

# As root, so that PostgreSQL can drop to another user. The cluster sees nothing but loopback.
test-ray: .venv/.with-dev .venv/.with-ray
	unshare --net --pid --fork --mount-proc --kill-child \
		sh -c 'ip link set lo up && $(BIN)/pytest --tb=short --show-capture=stderr tests/deploy/ray_cluster.py'

# Pins what is installed. torch pins its own CUDA libraries.
pins:
	$(BIN)/pip freeze --exclude-editable | grep -viE '^(nvidia-|cuda-|triton=)' > constraints.txt

.venv/.with-%: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Demur needs Python 3.11 or later: set PYTHON.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PINS) --editable '.$(if $(filter nothing,$*),,[$*])'
	touch $@

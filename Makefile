PYTHON ?= python3
BIN := .venv/bin
IN_PARALLEL := --numprocesses=auto --maxprocesses=4 --dist=worksteal
# Little of these packages is ever imported, so compiling all of their files would not pay.
PIP_INSTALL := -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-gpu campaign lint docs bench bench-gpu wheel-check clean
.PHONY: test-builds test-bounds test-generic test-cuda test-simulated test-machine-code

demo: .venv/with-core
	$(BIN)/vicinal neighbors examples/water.extxyz --cutoff 5

# Without the warm-up, each process of the tests would compile the same kernels.
test: .venv/with-dev
	$(BIN)/vicinal warmup neighbors validation mcs
	$(BIN)/python -m pytest $(IN_PARALLEL)

# Each of these parts compiles its own kernels in one process; `make -j` runs them side by side.
test-builds: test-bounds test-generic
test-cuda: test-simulated test-machine-code

test-bounds test-generic: test-%: .venv/with-dev
	$(BIN)/python -m pytest tests/builds -k $*

test-simulated: .venv/with-dev
	$(BIN)/python -m pytest tests/cuda --ignore=tests/cuda/test_machine_code.py

test-machine-code: .venv/with-dev
	$(BIN)/python -m pytest tests/cuda/test_machine_code.py

# The property tests at length, with bounds checks, and a soak of Verlet lists.
EXAMPLES ?= 4000
SEED ?= 1
campaign: .venv/with-dev
	NUMBA_BOUNDSCHECK=1 VICINAL_TEST_EXAMPLES=$(EXAMPLES) \
		$(BIN)/python -m pytest $(IN_PARALLEL) -m hypothesis --hypothesis-seed=$(SEED)
	VICINAL_TEST_UPDATES=100000 $(BIN)/python -m pytest $(IN_PARALLEL) -rP -k leak_nothing

# These two install nothing: they use the packages of $(PYTHON), and this checkout's source.
test-gpu:
	VICINAL_TEST_GPU=1 XLA_PYTHON_CLIENT_PREALLOCATE=false PYTHONPATH=src:$$PYTHONPATH \
		$(PYTHON) -m pytest tests/cuda $(ARGS)

bench-gpu:
	PYTHONPATH=src:$$PYTHONPATH $(PYTHON) -m benchmarks.gpu

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# With ruff on the path, long signatures are wrapped.
docs: .venv/with-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict

# ONLY=SECTION picks one table; PAIRS=FILE gives the substructure section its pairs.
bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ONLY)

wheel-check: .venv/with-dev
	bash .ci/check-wheel $(BIN)/python

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-core: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP_INSTALL) --editable .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP_INSTALL) --editable '.[$*]'
	touch $@

clean:
	rm -rf .venv dist site

include .ci/integrations.mk

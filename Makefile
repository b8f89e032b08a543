PYTHON ?= python3
BIN := .venv/bin
IN_PARALLEL := --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: demo test test-builds test-cuda test-gpu lint bench bench-gpu wheel-check clean

demo: .venv/with-core
	$(BIN)/vicinal neighbors examples/water.extxyz --cutoff 5

test: .venv/with-dev
	$(BIN)/python -m pytest $(IN_PARALLEL)

test-builds: .venv/with-dev
	$(BIN)/python -m pytest --numprocesses=2 tests/builds

test-cuda: .venv/with-dev
	$(BIN)/python -m pytest $(IN_PARALLEL) tests/cuda

# These two install nothing: they use the packages of $(PYTHON), and this checkout's source.
test-gpu:
	VICINAL_TEST_GPU=1 XLA_PYTHON_CLIENT_PREALLOCATE=false PYTHONPATH=src:$$PYTHONPATH \
		$(PYTHON) -m pytest tests/cuda $(ARGS)

bench-gpu:
	PYTHONPATH=src:$$PYTHONPATH $(PYTHON) -m benchmarks.gpu

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# ONLY=SECTION picks one table; PAIRS=FILE gives the substructure section its pairs.
bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(ONLY)

wheel-check: .venv/with-dev
	bash .ci/check-wheel $(BIN)/python

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

clean:
	rm -rf .venv dist

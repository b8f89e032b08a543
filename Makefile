PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench wheel-check clean

demo: .venv/with-core
	$(BIN)/vicinal neighbors examples/water.extxyz --cutoff 5

test: .venv/with-dev
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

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

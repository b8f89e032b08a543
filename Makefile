PYTHON ?= python3
BIN := .venv/bin
IN_PARALLEL := --numprocesses=auto --maxprocesses=4 --dist=worksteal
# The tests of the GPU, and those of the host that are marked also_on_gpu.
ON_GPU := --on-gpu tests/cuda tests/neighbors
# Little of these packages is ever imported, so compiling all of their files would not pay.
PIP_INSTALL := -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

# pytest from the folder $(1), with 20 examples for each property test in place of 400.
pytest-briefly = VICINAL_TEST_EXAMPLES=20 $(1)/python -m pytest --hypothesis-seed=1

# Makes the target's folder an environment with the packages $(1) of conda-forge, and pip.
CONDA_TOOL ?= $(shell command -v micromamba || command -v mamba || command -v conda)
define create-conda-environment
$(if $(CONDA_TOOL),,$(error $(@D) needs $(1) from conda-forge: install micromamba, mamba or conda))
rm -rf $(@D)
MAMBA_COMPILE_PYC=false "$(CONDA_TOOL)" create --quiet --yes --prefix "$(CURDIR)/$(@D)" \
	--override-channels --channel conda-forge $(1) pip
endef

.PHONY: demo test test-quick campaign lint docs bench wheel-check clean
.PHONY: gpu-check gpu-counts test-gpu bench-gpu
.PHONY: test-builds test-bounds test-generic test-cuda test-simulated test-machine-code
.PHONY: test-simulated-bounds

demo: .venv/with-core
	$(BIN)/vicinal neighbors examples/water.extxyz --cutoff 5

# Without the warm-up, each process of the tests would compile the same kernels.
test: .venv/with-dev .venv/minio/installed
	$(BIN)/vicinal warmup neighbors validation mcs
	$(BIN)/python -m pytest $(IN_PARALLEL)

# A cross-section for use between edits: under a minute, once the kernels are compiled.
test-quick: .venv/with-dev
	$(call pytest-briefly,$(BIN)) --marked=quick

# Each of these parts compiles its own kernels in one process; `make -j` runs them side by side.
test-builds: test-bounds test-generic
test-cuda: test-simulated test-machine-code test-simulated-bounds

test-bounds: .venv/with-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest --marked=bounds_build

test-generic: .venv/with-dev
	NUMBA_CPU_NAME=generic $(BIN)/python -m pytest --marked=generic_build

test-simulated: .venv/with-dev
	$(BIN)/python -m pytest $(ON_GPU) --ignore=tests/cuda/test_machine_code.py

# The simulator holds a kernel to each array. This build also holds it to each window of one.
test-simulated-bounds: .venv/with-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest tests/cuda/test_mcs.py -k "not benchmark"

test-machine-code: .venv/with-dev
	$(BIN)/python -m pytest tests/cuda/test_machine_code.py

# The property tests at length, with bounds checks, and a soak of Verlet lists.
EXAMPLES ?= 4000
SEED ?= 1
campaign: .venv/with-dev
	NUMBA_BOUNDSCHECK=1 VICINAL_TEST_EXAMPLES=$(EXAMPLES) \
		$(BIN)/python -m pytest $(IN_PARALLEL) -m hypothesis --hypothesis-seed=$(SEED)
	VICINAL_TEST_UPDATES=100000 $(BIN)/python -m pytest $(IN_PARALLEL) -rP -k leak_nothing

# ARGS=--csv prints only the totals; ARGS=--help tells the rest.
gpu-counts: .venv/with-dev
	@$(BIN)/python -m benchmarks.gpu_counts $(ARGS)

# These three install nothing: they use the packages of $(PYTHON), and this checkout's source.
PYTHON_FROM_SOURCE = PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON)

gpu-check:
	$(PYTHON_FROM_SOURCE) -m benchmarks.gpu_check $(ARGS)

test-gpu:
	VICINAL_TEST_GPU=1 XLA_PYTHON_CLIENT_PREALLOCATE=false \
		$(PYTHON_FROM_SOURCE) -m pytest $(IN_PARALLEL) $(ON_GPU) $(ARGS)

bench-gpu:
	$(PYTHON_FROM_SOURCE) -m benchmarks.gpu; status=$$?; \
		$(PYTHON_FROM_SOURCE) -m benchmarks.gpu_substructures && exit $$status

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# With ruff on the path, long signatures are wrapped.
docs: .venv/with-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict

# ONLY=SECTION picks one table; PAIRS=FILE gives the substructure section its pairs.
bench: .venv/with-bench .venv/linkcell/installed install-layered
	$(BIN)/python -m benchmarks $(ONLY)

# This peer needs Python 3.12. If ours is older, that comes from conda-forge.
.venv/linkcell/installed: | $(BIN)/python
	$(if $(shell $(BIN)/python -c "import sys; print('yes' * (sys.version_info >= (3, 12)))"),\
		$(BIN)/python -m venv --clear $(@D),$(call create-conda-environment,python=3.12))
	$(@D)/bin/python $(PIP_INSTALL) linkcell==0.3.11 numpy
	touch $@

# A real object store for the tests of datasets. Without a conda tool, those tests are skipped.
.venv/minio/installed: | $(BIN)/python
	$(if $(CONDA_TOOL),$(call create-conda-environment,--no-deps minio-server),mkdir -p $(@D))
	touch $@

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

include .ci/integrations.mk .ci/versions.mk

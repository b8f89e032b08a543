# The tests at the ends of the supported range of versions. The Makefile includes this file.
#
# Both environments lie in .venv, but share none of its packages.
NEWEST := .venv/newest-python
OLDEST := .venv/oldest-frameworks

# The newest Python that Numba supports. Check it when you raise Numba's cap in pyproject.toml.
NEWEST_PYTHON := 3.15
# The lower bounds of the extras `torch` and `jax`, as exact versions.
OLDEST_FRAMEWORKS := $(shell sed -nE 's/^(torch|jax) = \["\1>=([0-9.]+)"\]$$/\1==\2/p' pyproject.toml)
# The examples of `vicinal.torch` write and read a dataset.
OLDEST_ARROW := $(shell sed -nE 's/^datasets = .*"pyarrow>=([0-9.]+)".*/pyarrow==\1/p' pyproject.toml)

.PHONY: install-versions test-versions test-newest-python test-oldest-frameworks

install-versions: $(OLDEST)/installed $(NEWEST)/installed
test-versions: test-newest-python test-oldest-frameworks

# PyTorch and JAX are slow to follow a new Python, so these are the tests that need neither.
test-newest-python: $(NEWEST)/installed
	$(call pytest-briefly,$(NEWEST)/bin) -m "not slow" \
		tests/neighbors tests/runtime tests/mcs --ignore=tests/neighbors/bindings

test-oldest-frameworks: $(OLDEST)/installed
	$(call pytest-briefly,$(OLDEST)/bin) -m "not slow" tests/neighbors/bindings

$(NEWEST)/installed: .ci/versions.mk pyproject.toml
	$(call create-conda-environment,python=$(NEWEST_PYTHON))
	$(@D)/bin/python $(PIP_INSTALL) --editable '.[mcs]' hypothesis pytest
	touch $@

# It has the Python of .venv, and so uses the kernels that `make test` has compiled. On Linux, PyPI's
# PyTorch brings 5 GB of CUDA libraries, unless PIP_EXTRA_INDEX_URL names an index of CPU builds.
$(OLDEST)/installed: .ci/versions.mk pyproject.toml | $(BIN)/python
	$(if $(word 2,$(OLDEST_FRAMEWORKS)),,$(error pyproject.toml has no lower bound for torch or jax))
	$(BIN)/python -m venv --clear $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --editable . $(OLDEST_FRAMEWORKS) $(OLDEST_ARROW) \
		array-api-strict hypothesis pytest
	touch $@

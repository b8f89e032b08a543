# The adapters' tests against the real packages. The Makefile includes this file.
#
# These environments lie in .venv, but change none of its packages, so they can be installed while
# other tests run.
LAYERED := .venv/layered
TORCH_SIM := .venv/torch-sim
LOMAP := .venv/lomap

TORCH_SIM_TESTS := tests/integrations/test_torch_sim.py
# It replaces nvalchemi's neighbor lists in its process, and the other tests compare with those.
ALCHEMI_CALLER_TESTS := tests/integrations/test_alchemi_callers.py
# With their dependencies, these two would bring torchvision and a CUDA build of PyTorch.
INSTALL_TOOLKIT = $(@D)/bin/python $(PIP_INSTALL) --no-deps \
	nvalchemi-toolkit==0.4.0 nvidia-physicsnemo==2.3.0

.PHONY: install-integrations install-layered install-torch-sim
.PHONY: test-integrations test-layered test-torch-sim

install-integrations: install-layered install-torch-sim $(LOMAP)/installed
install-layered: $(LAYERED)/installed
install-torch-sim: $(TORCH_SIM)/installed

test-integrations: test-layered test-torch-sim

# metatomic cannot be imported after PyTorch Geometric; the alphabet puts it first.
test-layered: $(LAYERED)/installed $(LOMAP)/installed
	$(LAYERED)/bin/python -m pytest tests/integrations --ignore=$(TORCH_SIM_TESTS) \
		--ignore=$(ALCHEMI_CALLER_TESTS)
	$(LAYERED)/bin/python -m pytest tests/compatibility/test_pickles.py -k "metatomic or pyg"

test-torch-sim: $(TORCH_SIM)/installed
	$(TORCH_SIM)/bin/python -m pytest $(TORCH_SIM_TESTS)
	$(TORCH_SIM)/bin/python -m pytest $(ALCHEMI_CALLER_TESTS)

PRINT_SITE_PACKAGES := -c "import sysconfig; print(sysconfig.get_path('purelib'))"

# An environment that sees the packages of .venv, PyTorch among them, behind its own.
define create-layer
rm -rf $(@D)
$(BIN)/python -m venv --without-pip $(@D)
echo "import site; site.addsitedir('''$$($(BIN)/python $(PRINT_SITE_PACKAGES))''')" \
	> "$$($(@D)/bin/python $(PRINT_SITE_PACKAGES))/dev.pth"
endef

# metatomic needs an older vesin than the benchmarks, which share .venv.
$(LAYERED)/installed: .ci/requirements-layered.txt .venv/with-dev
	$(create-layer)
	$(@D)/bin/python $(PIP_INSTALL) --requirement $<
	touch $@

# Lomap is only on conda-forge. Its test imports it from here, with the packages of $(LAYERED).
$(LOMAP)/installed: .ci/integrations.mk | $(BIN)/python
	$(call create-conda-environment,--no-deps python=3.12 lomap2-base=3.3.0)
	touch $@

# TorchSim needs Python 3.12. If .venv has an older one, conda-forge brings it, along with a CPU
# build of PyTorch: on Linux, PyPI's is a CUDA build of several gigabytes.
VENV_PYTHON := $(firstword $(wildcard $(BIN)/python) $(PYTHON))
ifeq ($(shell $(VENV_PYTHON) -c "import sys; print(sys.version_info >= (3, 12))"),True)
$(TORCH_SIM)/installed: .ci/requirements-torch-sim.txt .venv/with-dev
	$(create-layer)
	$(@D)/bin/python $(PIP_INSTALL) --requirement $<
	$(INSTALL_TOOLKIT)
	touch $@
else
$(TORCH_SIM)/installed: .ci/requirements-torch-sim.txt pyproject.toml
	$(call create-conda-environment,python=3.12 'pytorch=2.13.0=cpu_generic*')
	$(@D)/bin/python $(PIP_INSTALL) --requirement $< --editable . hypothesis pytest
	$(INSTALL_TOOLKIT)
	touch $@
endif

"""The `>>>` examples of the adapters."""

import importlib

import pytest

from tests.helpers.docstrings import public_objects, run_examples

# metatomic cannot be imported after PyTorch Geometric.
ADAPTERS = (
    "metatomic",
    "alchemi.jax",
    "alchemi.torch",
    "ase",
    "chgnet",
    "jax_md",
    "mace",
    "matgl",
    "matscipy",
    "pyg",
    "rdkit",
    "torch_sim",
    "vesin",
)
MODULES = [importlib.import_module(f"vicinal.integrations.{name}") for name in ADAPTERS]
# Their methods belong to the other package's interface, which calls them.
PUBLIC = {
    name: value
    for module in MODULES
    for name, value in public_objects(module, methods=False).items()
}


@pytest.mark.usefixtures("matgl_restored")
@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_prints_what_it_shows(name):
    run_examples(name, PUBLIC[name])

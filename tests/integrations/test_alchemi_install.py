"""`install` changes a whole process, so each test has its own."""

from tests.helpers.support import run_python

# Whether or not the package is installed, the import system then does not find it.
WITHOUT_THE_PACKAGE = """
import importlib.machinery, sys

class Without(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "nvalchemiops" else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Without
"""
INSTALL = """
import pickle, sys, pytest, vicinal
from vicinal.integrations import alchemi
alchemi.install()
alchemi.install()
"""
# The names that nvalchemi-toolkit, TorchSim and fairchem import, and a call like fairchem's.
CALLERS = """
import torch
from nvalchemiops.neighbors import NeighborOverflowError, estimate_max_neighbors
from nvalchemiops.neighbors.base_dispatch import DEFAULT_BATCH_MAX_NBINS
from nvalchemiops.neighbors.neighbor_utils import estimate_max_neighbors as shared
from nvalchemiops.torch.neighbors.batch_cell_list import estimate_batch_cell_list_sizes
from nvalchemiops.torch.neighbors.neighbor_utils import estimate_max_neighbors as of_torch
from nvalchemiops.torch.neighbors.rebuild_detection import batch_neighbor_list_needs_rebuild
from nvalchemiops.torch.neighbors import batch_cell_list, neighbor_list

assert estimate_max_neighbors is shared is of_torch is alchemi.estimate_max_neighbors
assert NeighborOverflowError is alchemi.NeighborOverflowError and DEFAULT_BATCH_MAX_NBINS == 8192
assert callable(batch_cell_list) and pickle.loads(pickle.dumps(neighbor_list)) is neighbor_list
matrix, shifts, counts = (torch.zeros(shape).int() for shape in [(3, 1), (3, 1, 3), (3,)])
neighbor_list(
    positions=torch.eye(3), cutoff=2.0, batch_idx=torch.zeros(3).int(), method="batch_cell_list",
    neighbor_matrix=matrix, neighbor_matrix_shifts=shifts, num_neighbors=counts,
)
assert counts.tolist() == [2, 2, 2] and matrix.tolist() == [[1], [0], [0]]
with pytest.raises(NeighborOverflowError):
    alchemi.torch.neighbor_list(torch.eye(3), 2.0, max_neighbors=1)
"""


def test_without_the_package():
    program = f"""{WITHOUT_THE_PACKAGE}{INSTALL}
assert "torch" not in sys.modules and "jax" not in sys.modules
{CALLERS}
import jax.numpy as jnp, nvalchemiops.jax.neighbors.naive
search = nvalchemiops.jax.neighbors.naive.naive_neighbor_list
assert search(jnp.eye(3), 2.0, max_neighbors=1)[1].tolist() == [2, 2, 2]

from nvalchemiops.neighbors import naive_neighbor_matrix
with pytest.raises(vicinal.InputError, match="pass tensors to nvalchemiops.torch.neighbors"):
    naive_neighbor_matrix()
with pytest.raises(ModuleNotFoundError):
    import nvalchemiops.torch.interactions
assert "warp" not in sys.modules and nvalchemiops.__version__ == "0.6.0"
"""
    run_python("-c", program)


def test_the_other_parts_of_the_package_work_on_our_lists():
    program = f"""{INSTALL}{CALLERS}
import nvalchemiops.neighbors
from nvalchemiops.torch.interactions.electrostatics import coulomb_energy, multipole_autograd_batch

assert nvalchemiops.neighbors.naive_neighbor_matrix.__module__.startswith("nvalchemiops")
assert multipole_autograd_batch.prepare_batch_idx_ptr.__module__.startswith("vicinal")
torch.manual_seed(0)
positions, charges = 5 * torch.rand(20, 3).double(), torch.randn(20).double()
cell, pbc = 5 * torch.eye(3).double()[None], torch.ones(1, 3).bool()
matrix, _, shifts = neighbor_list(positions, 4.0, cell, pbc)
energies = coulomb_energy(
    positions, charges, cell, 4.0, neighbor_matrix=matrix, neighbor_matrix_shifts=shifts
)
pairs = vicinal.neighbor_list(positions, 4.0, cell, half=True, distances=True)
expected = (charges[pairs.i] * charges[pairs.j] / pairs.distances).sum()
torch.testing.assert_close(energies.sum(), expected)
"""
    run_python("-c", program)


def test_after_the_package_was_imported():
    program = f"""
import nvalchemiops.torch.neighbors as early_module
from nvalchemiops.neighbors import NeighborOverflowError as EarlyError
from nvalchemiops.torch.neighbors.naive import naive_neighbor_list as early_function
held = [early_function]
{INSTALL}{CALLERS}
assert early_module.neighbor_list is neighbor_list and EarlyError is NeighborOverflowError
assert early_function is early_module.naive_neighbor_list is not held[0]
assert sys.modules["nvalchemiops.torch"].neighbors is early_module

# A function of the package that escaped still raises the error that its caller now catches.
convert = held[0].__globals__["get_neighbor_list_from_neighbor_matrix"]
assert convert.__module__.startswith("nvalchemiops")
with pytest.raises(EarlyError):
    convert(matrix, counts)
"""
    run_python("-c", program)

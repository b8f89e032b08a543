"""nvalchemi-toolkit and TorchSim, unmodified. This file needs a process of its own."""

import importlib
import types

import ase.build
import ase.spacegroup
import numpy as np
import pytest
import torch

from tests.helpers.support import Structure, in_order, joined
from vicinal.integrations import alchemi

CUTOFF = 5.0


@pytest.fixture(scope="module")
def toolkit():
    """TorchSim is imported before `install`, and the toolkit after it."""
    importlib.import_module("torch_sim")
    alchemi.install()
    modules = "data", "hooks", "models.base", "neighbors"
    names = {}
    for module in modules:
        names |= vars(importlib.import_module(f"nvalchemi.{module}"))
    assert names["neighbor_list"].__module__.startswith("vicinal")
    return types.SimpleNamespace(**names)


def lanthanum_hydride():
    """LaH10 at 150 GPa, which is denser than the package's guess."""
    sites = [(0, 0, 0), (0.25, 0.25, 0.25), (0.38, 0.38, 0.38)]
    crystal = ase.spacegroup.crystal(
        ["La", "H", "H"], sites, spacegroup=225, cellpar=[5.1] * 3 + [90] * 3
    )
    crystal.rattle(0.02)
    return crystal


SYSTEMS = {
    "dense": [lanthanum_hydride()],
    "open": [ase.build.molecule("C60")],
    "open batch": [ase.build.molecule(name) for name in ("C6H6", "H2O", "C60")],
    "batch": [
        ase.build.bulk("Cu", cubic=True),
        lanthanum_hydride(),
        ase.build.fcc111("Al", (2, 2, 3), vacuum=6.0),
    ],
}


def batch_of(toolkit, systems):
    def data(atoms):
        given = {
            "positions": torch.tensor(atoms.positions),
            "atomic_numbers": torch.tensor(atoms.numbers),
        }
        if atoms.pbc.any():
            given |= {
                "cell": torch.tensor(atoms.cell.array[None]),
                "pbc": torch.tensor(atoms.pbc[None]),
            }
        return toolkit.AtomicData(**given)

    return toolkit.Batch.from_data_list([data(atoms) for atoms in systems])


def expected_pairs(systems, cutoff=CUTOFF):
    parts = [Structure(atoms.positions, atoms.cell.array, atoms.pbc) for atoms in systems]
    return joined([part.reference(cutoff) for part in parts], parts)


def pairs_of(batch, layout):
    if layout == "COO":
        indices, shifts = batch.neighbor_list, getattr(batch, "neighbor_list_shifts", None)
    else:
        slots = batch.neighbor_matrix != batch.num_nodes
        assert torch.equal(slots.sum(1), batch.num_neighbors.long())
        indices = torch.column_stack([slots.nonzero()[:, 0], batch.neighbor_matrix[slots]])
        shifts = getattr(batch, "neighbor_matrix_shifts", None)
        shifts = None if shifts is None else shifts[slots]
    return in_order(
        np.column_stack([indices, np.zeros((len(indices), 3), int) if shifts is None else shifts])
    )


def test_the_dense_system_overflows_the_first_guess():
    assert np.bincount(
        expected_pairs(SYSTEMS["dense"])[:, 0]
    ).max() > alchemi.estimate_max_neighbors(CUTOFF)


@pytest.mark.parametrize("guess", [None, 2])
@pytest.mark.parametrize("layout", ["MATRIX", "COO"])
@pytest.mark.parametrize("name", SYSTEMS)
def test_compute_neighbors(toolkit, name, layout, guess):
    batch, kind = batch_of(toolkit, SYSTEMS[name]), toolkit.NeighborListFormat[layout]
    toolkit.compute_neighbors(batch, CUTOFF, format=kind, max_neighbors=guess)
    np.testing.assert_array_equal(pairs_of(batch, layout), expected_pairs(SYSTEMS[name]))


def follow_a_move(toolkit, name, layout, **options):
    """The last system moves too far, and the others within the skin."""
    systems = [atoms.copy() for atoms in SYSTEMS[name]]
    batch, kind = batch_of(toolkit, systems), toolkit.NeighborListFormat[layout]
    config = toolkit.NeighborConfig(cutoff=CUTOFF - 0.5, format=kind)
    hook = toolkit.NeighborListHook(config, skin=0.5, **options)
    for _ in range(3):
        hook(toolkit.HookContext(batch=batch), None)
        np.testing.assert_array_equal(pairs_of(batch, layout), expected_pairs(systems))
        systems[-1].positions[0] += 0.3
        batch.positions[-len(systems[-1])] += 0.3
        if len(systems) > 1:
            batch.positions[0] += 0.04


@pytest.mark.parametrize("options", [{}, {"max_neighbors": 2}, {"method": "cell_list"}], ids=str)
@pytest.mark.parametrize("layout", ["MATRIX", "COO"])
@pytest.mark.parametrize("name", SYSTEMS)
def test_the_hook(toolkit, name, layout, options):
    with torch.compiler.set_stance("force_eager"):
        follow_a_move(toolkit, name, layout, **options)


def test_the_hook_with_tiles(toolkit):
    with torch.compiler.set_stance("force_eager"):
        follow_a_move(toolkit, "dense", "MATRIX", method="cluster_tile", max_neighbors=256)


@pytest.mark.parametrize("name", ["open", "batch"])
def test_the_hook_as_it_compiles_itself(toolkit, name):
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend="aot_eager"):  # Inductor would take a minute.
        follow_a_move(toolkit, name, "MATRIX", max_neighbors=2)


@pytest.mark.usefixtures("toolkit")
@pytest.mark.parametrize("function", ["torchsim_nl", "alchemiops_nl_cell_list"])
def test_torch_sims_default_list(function):
    import torch_sim
    from torch_sim import neighbors

    assert neighbors.alchemiops.batch_naive_neighbor_list.__module__.startswith("vicinal")
    # TorchSim guesses a width from the density of periodic systems only, so it must try again.
    cluster = lanthanum_hydride() * 2
    cluster.pbc = False
    systems = [cluster, ase.build.bulk("Cu", cubic=True)]
    state = torch_sim.initialize_state(systems, torch.device("cpu"), torch.float64)
    given = state.positions, state.row_vector_cell, state.pbc, CUTOFF, state.system_idx
    indices, _, shifts = getattr(neighbors, function)(*given)
    assert indices[0].bincount().max() > alchemi.estimate_max_neighbors(CUTOFF)
    np.testing.assert_array_equal(
        in_order(np.c_[indices.T, shifts.long()]), expected_pairs(systems)
    )
    with pytest.raises(alchemi.NeighborOverflowError):
        getattr(neighbors, function)(*given, max_neighbors=2)

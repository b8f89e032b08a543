import inspect

import ase.build
import numpy as np
import pytest
import torch
import torch_sim
from torch_sim.models.lennard_jones import LennardJonesModel
from torch_sim.neighbors import torch_nl_n2, torchsim_nl

import vicinal
from tests.helpers.snippets import run_page
from tests.helpers.support import Structure
from vicinal.integrations.torch_sim import neighbor_list_fn

CUTOFF = 6.5


def crystals():
    primitive = ase.build.bulk("Ar", "fcc", a=5.0) * (2, 1, 1)
    cubic = ase.build.bulk("Ar", "fcc", a=5.6, cubic=True)
    hexagonal = ase.build.bulk("Ar", "hcp", a=3.6) * (1, 2, 1)
    for seed, crystal in enumerate([primitive, cubic, hexagonal]):
        crystal.rattle(0.15, seed=seed)
    return [primitive, cubic, hexagonal]


def mixed_systems():
    slab = ase.build.fcc111("Ar", (2, 2, 2), a=5.3, vacuum=1.0)
    return [*crystals(), slab, ase.build.molecule("CH4")]


def arguments(systems, dtype=torch.float64):
    state = torch_sim.initialize_state(systems, torch.device("cpu"), dtype)
    return state.positions, state.row_vector_cell, state.pbc, CUTOFF, state.system_idx


def rows(mapping, system_mapping, shifts):
    return sorted(torch.column_stack([system_mapping, mapping.T, shifts.long()]).tolist())


def test_the_parameters_are_those_of_the_default():
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert parameters(neighbor_list_fn) == parameters(torchsim_nl)


@pytest.mark.parametrize("self_interaction", [False, True])
@pytest.mark.parametrize(
    ("theirs", "dtype"), [(torchsim_nl, torch.float64), (torch_nl_n2, torch.float32)]
)
def test_the_pairs_and_dtypes_are_torch_sims(theirs, dtype, self_interaction):
    given = arguments(mixed_systems(), dtype)
    found = neighbor_list_fn(*given, self_interaction=self_interaction)
    expected = theirs(*given, self_interaction=self_interaction)
    assert rows(*found) == rows(*expected)
    assert [part.dtype for part in found] == [torch.int64, torch.int64, dtype]
    assert [part.dtype for part in found] == [part.dtype for part in expected]


def test_shifts_refer_to_unwrapped_positions():
    crystal = crystals()[2]
    crystal.positions += np.random.default_rng(0).integers(-4, 5, (4, 3)) @ crystal.cell.array
    expected = Structure(crystal.positions, crystal.cell.array, crystal.pbc).reference(CUTOFF)
    assert rows(*neighbor_list_fn(*arguments([crystal]))) == [[0, *row] for row in expected]


def test_max_neighbors_drops_nothing():
    given = arguments(crystals())
    assert rows(*neighbor_list_fn(*given, max_neighbors=1)) == rows(*torchsim_nl(*given))


def test_a_batch_without_pairs_has_empty_results():
    found = neighbor_list_fn(*arguments([ase.Atoms("Ar"), ase.Atoms("Ar")]))
    assert [part.shape for part in found] == [(2, 0), (0,), (0, 3)]


def test_a_run_that_has_blown_up_is_refused():
    positions, *rest = arguments(crystals())
    positions[3, 1] = torch.nan
    with pytest.raises(vicinal.InputError, match=r"atom 3 \(system 1"):
        neighbor_list_fn(positions, *rest)


def test_a_batched_relaxation_equals_the_defaults():
    def relax(**choice):
        model = LennardJonesModel(3.4, 0.0104, cutoff=CUTOFF, compute_stress=True, **choice)
        return torch_sim.optimize(
            crystals(),
            model,
            optimizer=torch_sim.Optimizer.fire,
            cell_filter=torch_sim.CellFilter.frechet,
            convergence_fn=torch_sim.generate_force_convergence_fn(1e-3),
            max_steps=300,
        )

    relaxed, expected = relax(neighbor_list_fn=neighbor_list_fn), relax()
    for name in ("positions", "cell", "energy", "forces", "stress"):
        torch.testing.assert_close(
            getattr(relaxed, name), getattr(expected, name), rtol=0, atol=1e-9
        )
    assert relaxed.forces.abs().max() < 1e-3
    # The atoms moved far enough for pairs to cross the cutoff.
    at_the_end = rows(*neighbor_list_fn(*arguments(relaxed)))
    assert len(at_the_end) != len(rows(*neighbor_list_fn(*arguments(crystals()))))


def test_the_manuals_example_runs():
    names = run_page("torch-sim")
    assert (names["relaxed"].energy < 0).all()

"""Short scenarios that launch every kernel that ships. `make gpu-check` also sanitizes them."""

import numpy as np
import pytest

import vicinal
from tests.cuda.gpus import KERNELS, STRATEGIES, on_gpu, tensor
from tests.helpers.graphs import BATCH as SMALL_BATCH
from tests.helpers.graphs import check_graph
from tests.helpers.inclusive_walks import assert_includes
from tests.helpers.mcs_scenes import stored_molecules
from tests.helpers.support import as_batch, converted, in_order, liquid, on_host, table
from tests.helpers.vector_maps import checked_maps
from tests.helpers.walks import assert_like_fresh, assert_sums
from vicinal import mcs, potentials

BATCH = as_batch([liquid(500), liquid(0), liquid(40, seed=1)]) | {"cutoff": 3.0}
POTENTIALS = {potentials.lennard_jones: (1.0, 0.3), potentials.morse: (1.0, 1.5, 1.2)}


def lists():
    call = BATCH | {"targets": np.arange(600)[::-1] % 540, "cutoff": np.array(3.0), "sort": True}
    expected = vicinal.neighbor_list(**call, segments=9000)
    for method in STRATEGIES:
        pairs = on_gpu(**call, method=method, segments=9000)
        np.testing.assert_array_equal(table(pairs), table(expected), method)
    pairs = on_gpu(**call, out=pairs, rebuild=np.array([True, False, False]))
    np.testing.assert_array_equal(table(pairs), table(expected))
    with pytest.raises(vicinal.CapacityError) as error:
        on_gpu(**call, segments=1)
    np.testing.assert_array_equal(error.value.required, expected.segment_counts)


def plain_lists():
    """Many systems, with their labels on the device and too many cells on the host for a job."""
    for systems in (9, 600):
        call = as_batch([liquid(3, seed) for seed in range(systems)]) | {"cutoff": 3.0}
        call |= {"batch_ptr": None, "batch_idx": np.arange(3 * systems) // 3}
        pairs = on_gpu(keep=["cell"], **call)
        np.testing.assert_array_equal(
            in_order(table(pairs)), in_order(table(vicinal.neighbor_list(**call)))
        )


def two_sets():
    call = liquid(300)._asdict() | {"cutoff": 3.0, "queries": liquid(40, seed=1).positions}
    found, expected = (f(**call, sort="distance") for f in (on_gpu, vicinal.neighbor_list))
    np.testing.assert_array_equal(table(found), table(expected))


def verlet_lists():
    moved = BATCH["positions"] + 0.4 * (np.arange(540) > 520)[:, None]
    for method, sort in (("cell_list", False), ("cluster_tile", True)):
        verlet = vicinal.verlet_list(**converted(BATCH, tensor), skin=0.5, method=method, sort=sort)
        verlet = verlet.update(tensor(moved))
        assert verlet.rebuilt.tolist() == [False, False, True]
        fresh = vicinal.neighbor_list(**BATCH | {"positions": moved})
        assert_like_fresh(verlet.neighbors, fresh, ordered=False)


def inclusive_lists():
    call = BATCH | {"vectors": True}
    verlet = vicinal.verlet_list(**converted(call, tensor), skin=0.5, strict=False)
    moved = BATCH["positions"] + 0.4 * (np.arange(540) > 520)[:, None]
    moved[:9] += BATCH["cell"][0, 1]
    verlet = verlet.update(tensor(moved))
    assert verlet.rebuilt.tolist() == [False, False, True]
    assert_includes(verlet.neighbors, call | {"positions": moved})


def pair_potentials():
    pairs = vicinal.neighbor_list(**BATCH, sort=True, vectors=True, distances=True)
    verlet = vicinal.verlet_list(**converted(BATCH, tensor), skin=0.5)
    for potential, row in POTENTIALS.items():
        values = [potential.function(r, row, row, 3.0) for r in pairs.distances.tolist()]
        energies, slopes = np.transpose(values)
        forces = np.zeros((540, 3))
        np.add.at(forces, pairs.i, pairs.vectors * (slopes / pairs.distances)[:, None])
        expected = {"atom_energies": np.bincount(pairs.i, energies / 2, 540), "forces": forces}

        for method in STRATEGIES:
            assert_sums(on_gpu(potential, **BATCH, params=[row], method=method), expected)
        assert_sums(potential(verlet, params=[row]), expected)
        stored = on_host(on_gpu(**BATCH, sort=True, pair_fn=potential, params=[row]))
        np.testing.assert_allclose(stored.pair_energies, energies, rtol=1e-12, atol=1e-12)


def terms():
    """A missing row stops the call after the kernels for the terms, so no potential is compiled."""
    params = vicinal.TypeParams(np.arange(540) % 2, {(0, 0): (1, 1), (1, 1): (1, 1)}), np.ones(540)
    with pytest.raises(vicinal.InputError, match=r"no row for the types \(0, 1\)"):
        on_gpu(potentials.lennard_jones + potentials.damped_shifted_force(), **BATCH, params=params)


def derivatives():
    checked_maps("segments", 60, np.float64, tensor)()


def graphs():
    check_graph(on_gpu(**SMALL_BATCH, distances=True, capacity=700))


def counts():
    expected = vicinal.pair_histogram(**BATCH).counts
    for method in ("cell_list", "cluster_tile"):
        found = on_gpu(vicinal.pair_histogram, **BATCH, method=method)
        assert found.counts.tolist() == expected.tolist()
    assert on_gpu(vicinal.count_neighbors, **BATCH).sum() == expected.sum()


def validation():
    positions = liquid(300).positions
    positions[123, 1] = np.inf
    problems = vicinal.validate([1] * 300, tensor(positions), overlap=False)
    assert [problem.atom for problem in problems] == [123]


def substructures():
    graphs = [stored_molecules(name)[0].graph() for name in ("nci", "peptide")]
    for method in ("mapping", "grow"):
        found = mcs.pairwise(graphs, pairs=[(0, 0), (1, 1)], device="cuda", method=method)
        assert found.num_bonds.tolist() == [graph.num_bonds for graph in graphs]
        assert set(found.device) == {"cuda"}
    found = mcs.pairwise(graphs[:1] * 2, device="cuda", complete_rings="atoms", top_k=1)
    assert found.similarity.tolist() == [1, 1] and set(found.device) == {"cuda"}


SCENARIOS = (
    lists,
    plain_lists,
    two_sets,
    verlet_lists,
    inclusive_lists,
    pair_potentials,
    terms,
    derivatives,
    graphs,
    counts,
    validation,
    substructures,
)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario):
    scenario()


def test_the_scenarios_leave_out_no_kernel(simulator):
    for scenario in SCENARIOS:
        scenario()
    # `try_function` is only compiled, for its error messages.
    launched = {name for name in KERNELS if not name.startswith("try_function")}
    assert {name.removeprefix("vicinal_") for name in simulator.kernels} == launched

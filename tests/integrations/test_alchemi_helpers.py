"""The functions around a search. Those with cheap kernels are compared with the package's."""

import importlib
import tracemalloc

import jax
import numpy as np
import nvalchemiops.jax.neighbors as their_jax
import pytest
import torch
from nvalchemiops.neighbors import base_dispatch, estimate_max_neighbors

import vicinal
from tests.helpers.alchemi import (
    BATCH,
    CRYSTAL,
    CUTOFF,
    LABELS,
    MATRIX,
    ONE,
    POINTS,
    SLAB,
    UNTOUCHED,
    arrays,
    assert_pairs,
    both,
    both_installed,
    eager,
    fullgraph,
    in_batch,
    installed_jax,
    installed_torch,
    row_counts,
    segment_table,
    untouched,
)
from tests.helpers.support import joined, to_numpy
from vicinal.integrations import alchemi
from vicinal.integrations.alchemi._modules import SUBMODULES

PERIODIC_PAIRS = joined(
    [CRYSTAL.reference(CUTOFF), SLAB._replace(pbc=CRYSTAL.pbc).reference(CUTOFF)], [CRYSTAL, SLAB]
)


class TheirTorch:
    def __getattr__(self, name):
        modules = (f"nvalchemiops.torch.neighbors.{each}" for each in SUBMODULES)
        return next(
            vars(m)[name] for m in map(importlib.import_module, modules) if name in m.__all__
        )


def assert_alike(ours, theirs):
    ours, theirs = jax.tree.leaves(ours), jax.tree.leaves(theirs)
    assert len(ours) == len(theirs) > 0
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(to_numpy(mine), to_numpy(other), strict=True)


def test_the_shared_helpers_are_the_packages():
    for name in ("DEFAULT_BATCH_MAX_NBINS", "DEFAULT_SINGLE_MAX_NBINS", "NEIGHBOR_LIST_STRATEGIES"):
        assert getattr(alchemi, name) == getattr(base_dispatch, name)
    for name in ("batch_cluster_tile", *alchemi.NEIGHBOR_LIST_STRATEGIES):
        expected = base_dispatch.neighbor_list_strategy_run_args(name)
        assert alchemi.neighbor_list_strategy_run_args(name) == expected
    with pytest.raises(ValueError, match="unknown"):
        alchemi.neighbor_list_strategy_run_args("naive")
    for given in ((0.0,), (1.0,), (6.0,), (6.0, 0.35), (2.0, 0.2, None, 40)):
        assert alchemi.estimate_max_neighbors(*given) == estimate_max_neighbors(*given)
    with pytest.warns(DeprecationWarning, match="safety_factor"):
        assert alchemi.estimate_max_neighbors(6.0, safety_factor=2.0) == 368
    for half in (False, True):
        expected = their_jax.compute_batch_pair_centric_n_outer((1, 2, 3), half)
        assert alchemi.compute_batch_pair_centric_n_outer((1, 2, 3), half) == expected


def test_pytorchs_bins_are_the_packages():
    """nvalchemi-toolkit's crystal packer reads them in a kernel of its own."""
    positions, cell, pbc, _, labels = arrays(installed_torch, BATCH | {"labels": LABELS}).values()

    def binned(module):
        size, reach = module.estimate_batch_cell_list_sizes(cell, pbc, 0.9, max_nbins=100)
        bins = module.allocate_cell_list(30, size, reach, "cpu")
        module.batch_build_cell_list(positions, 0.9, cell, pbc, labels, *bins)
        return size, bins

    assert_alike(binned(installed_torch), binned(TheirTorch()))


def test_sizes_and_conversions_are_the_packages():
    positions, cell, pbc, ptr, labels = arrays(installed_torch, BATCH | {"labels": LABELS}).values()
    matrix = installed_torch.neighbor_list(positions, CUTOFF, cell, pbc, labels, max_neighbors=32)
    many = torch.tensor([0, 5000, 5000, 5033], dtype=torch.int32)

    def results(module):
        return (
            module.estimate_cluster_tile_list_sizes(1024, 7),
            module.estimate_batch_cluster_tile_list_sizes(many, 7),
            module.estimate_batch_cluster_tile_segments(many, 5, 7),
            module.estimate_batch_max_tiles_per_group(300 * ptr, 3.0, cell, floor=1),
            [(a.shape, str(a.dtype)) for a in module.allocate_cluster_tile_list(70, "cpu")],
            [(a.shape, str(a.dtype)) for a in module.allocate_batch_cluster_tile_list(many, "cpu")],
            module.prepare_batch_idx_ptr(labels, None, 30, "cpu"),
            module.prepare_batch_idx_ptr(None, many, 5033, "cpu"),
            module.synthesize_cell_for_ss(positions, 3.0),
            module.synthesize_cell_for_batch(positions, labels, ptr, 3.0),
            module.get_neighbor_list_from_neighbor_matrix(*matrix, fill_value=30),
            module.compute_naive_num_shifts(cell, 3.1, pbc),
        )

    assert_alike(results(installed_torch), results(TheirTorch()))


@pytest.mark.parametrize(("width", "capacity"), [(32, 600), (32, 50), (3, 600), (0, 4)])
def test_jaxs_fixed_conversion_is_the_packages(width, capacity):
    given = arrays(installed_jax, BATCH)
    matrix, counts, shifts = installed_jax.neighbor_list(
        cutoff=CUTOFF, max_neighbors=width, **given
    )
    name = "get_fixed_capacity_neighbor_list_from_neighbor_matrix"
    converted = [
        jax.jit(getattr(module, name), static_argnums=(2, 4))(matrix, counts, capacity, shifts, 30)
        for module in (installed_jax, their_jax)
    ]
    assert_alike(*converted)


@both_installed
def test_a_conversion_refuses_an_overflowed_matrix(ours):
    matrix, counts, _ = ours.neighbor_list(cutoff=CUTOFF, max_neighbors=3, **arrays(ours, BATCH))
    with pytest.raises(ours.NeighborOverflowError):
        ours.get_neighbor_list_from_neighbor_matrix(matrix, counts, fill_value=30)


@pytest.mark.parametrize("wrap", [eager, fullgraph])
def test_pytorchs_query_leaves_the_callers_padding(wrap):
    def build_and_query(given, bins, buffers):
        positions, cell, pbc, _, labels = given
        installed_torch.batch_build_cell_list(positions, CUTOFF, cell, pbc, labels, *bins)
        installed_torch.batch_query_cell_list(
            positions, cell, pbc, CUTOFF, labels, *bins, **buffers
        )

    given = tuple(arrays(installed_torch, BATCH | {"labels": LABELS}).values())
    sizes = installed_torch.estimate_batch_cell_list_sizes(*given[1:3], CUTOFF)
    bins = installed_torch.allocate_cell_list(30, *sizes, "cpu")
    buffers = dict(
        zip(MATRIX, (untouched(30, 32), untouched(30), untouched(30, 32, 3)), strict=True)
    )
    buffers = arrays(installed_torch, buffers)
    wrap(build_and_query)(given, bins, buffers)
    convert = installed_torch.get_neighbor_list_from_neighbor_matrix
    assert_pairs(convert(*buffers.values(), fill_value=UNTOUCHED), in_batch())
    assert bins[4].sum() == 30


def test_jax_builds_and_queries_under_jit():
    ours, (positions, cell, pbc, ptr) = installed_jax, arrays(installed_jax, BATCH).values()

    @jax.jit
    def search(positions):
        grid, _, mapping, *_ = ours.batch_build_cell_list(
            positions, None, ptr, cell, pbc, CUTOFF, 128
        )
        labels, _ = ours.prepare_batch_idx_ptr(None, ptr, 30)
        nudged = positions.at[25].add(1.1)
        flags = ours.batch_cell_list_needs_rebuild(nudged, mapping, labels, grid, cell, pbc)
        found = ours.batch_query_cell_list(
            positions, labels, ptr, CUTOFF, cell, pbc, max_neighbors=32
        )
        state = ours.batch_build_cluster_tile_list(positions, CUTOFF, cell, ptr)
        tiles = state[0], *state[2:5], cell, *state[-4:]
        return (
            flags,
            found,
            ours.batch_query_cluster_tile(*tiles, CUTOFF, 30, 32, return_vectors=True),
        )

    flags, found, (*tiled, vectors, distances) = search(positions)
    assert flags.tolist() == [False, True]
    assert_pairs(found, in_batch())
    assert_pairs(tiled, PERIODIC_PAIRS)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=-1), distances, rtol=1e-5)


def test_pytorch_queries_tiles_in_every_layout():
    ours, (positions, cell, _, ptr) = installed_torch, arrays(installed_torch, BATCH).values()
    state = ours.allocate_batch_cluster_tile_list(ptr, "cpu")
    ours.batch_build_cluster_tile_list(positions, CUTOFF, cell, ptr, *state)
    tiles = state[0], *state[2:5], cell, *state[-4:], CUTOFF, 30
    matrix, counts, shifts = map(
        torch.tensor, (untouched(30, 3), untouched(30), untouched(30, 3, 3))
    )
    ours.batch_query_cluster_tile(*tiles, matrix, counts, shifts)
    np.testing.assert_array_equal(counts, row_counts(PERIODIC_PAIRS))

    total, pairs, shifts = map(torch.tensor, (untouched(1), untouched(700, 2), untouched(700, 3)))
    ours.batch_query_cluster_tile_coo(*tiles, 9, total, pairs, shifts)
    assert total == len(PERIODIC_PAIRS) and (pairs[9:] == UNTOUCHED).all()
    ours.batch_query_cluster_tile_coo(*tiles, 700, total, pairs, shifts)
    np.testing.assert_array_equal(
        segment_table(pairs.T, np.zeros(1, int), total, shifts), PERIODIC_PAIRS
    )
    segments = arrays(ours, {"pair_offsets": np.array([0, 600, 700]), "pair_counts": untouched(2)})
    ours.batch_query_cluster_tile_coo(*tiles, 700, total, pairs, shifts, **segments)
    np.testing.assert_array_equal(
        segment_table(pairs.T, *segments.values(), shifts), PERIODIC_PAIRS
    )


@both
def test_a_move_beyond_the_threshold_asks_for_a_rebuild(ours):
    def flags(moves, **periodicity):
        given = {"reference_positions": POINTS, "current_positions": POINTS + moves.astype("f4")}
        given = arrays(ours, given | periodicity | {"batch_idx": LABELS, "num_systems": 3})
        return ours.batch_neighbor_list_needs_rebuild(skin_distance_threshold=0.5, **given).tolist()

    wrapped = np.outer(np.arange(30) == 3, CRYSTAL.cell[1]) + np.outer(LABELS, [0, 0.49, 0])
    periodicity = {"cell": BATCH["cell"], "pbc": BATCH["pbc"]}
    periodicity["cell_inv"] = np.linalg.inv(BATCH["cell"])
    assert flags(wrapped) == [True, False, False]
    assert flags(wrapped, **periodicity) == [False, False, False]
    assert flags(np.outer(LABELS, SLAB.cell[1]), **periodicity) == [False, True, False]
    assert flags(np.outer(np.where(LABELS, np.nan, 0), [1, 1, 1])) == [False, True, False]


@pytest.mark.parametrize("wrap", [eager, fullgraph])
def test_only_the_flagged_systems_get_new_reference_positions(wrap):
    def check(reference, current, labels):
        function = installed_torch.batch_neighbor_list_needs_rebuild
        return function(reference, current, labels, 0.5, True, num_systems=2)

    reference, current = torch.tensor(POINTS), torch.tensor(POINTS) + 0.1
    current[25] += 1
    assert wrap(check)(reference, current, torch.tensor(LABELS)).tolist() == [False, True]
    np.testing.assert_array_equal(reference, np.r_[POINTS[:20], current[20:]])


def test_bins_that_were_never_built_ask_for_a_rebuild():
    positions, cell, pbc = arrays(installed_torch, ONE).values()
    grid, _, _, mapping, *_ = installed_torch.allocate_cell_list(20, 8, torch.ones(3), "cpu")
    assert installed_torch.cell_list_needs_rebuild(0 * positions, mapping, grid, cell, pbc)


def costs_of(ours, sizes, density=0.1, **options):
    cells = np.cbrt(np.maximum(sizes, 1) / density)[:, None, None] * np.eye(3)
    given = {"batch_ptr": np.r_[0, np.cumsum(sizes)], "cell": cells, "pbc": np.ones(3, bool)}
    return dict(ours.estimate_neighbor_list_costs(cutoff=5.0, **arrays(ours, given), **options))


@both
def test_estimates_honour_their_options(ours):
    plain = costs_of(ours, [3000])["cell_list_atom_centric"]
    for name, keyword in (("neighbor_vectors", "return_vectors"), ("pair_fn", "use_pair_fn")):
        named = costs_of(ours, [3000], optional_outputs=[name])
        assert named == costs_of(ours, [3000], **{keyword: True})
        assert named["cell_list_atom_centric"] > plain
    assert costs_of(ours, [3000], optional_outputs=["half_fill"])["cell_list_atom_centric"] < plain
    assert costs_of(ours, [3000], target_indices=np.arange(9))["cell_list_atom_centric"] < plain
    for options, message in (
        ({"optional_outputs": ["forces"]}, "unknown option 'forces'"),
        ({"optional_outputs": ["target_indices"]}, "pass them"),
        ({"max_nbins": 0}, "max_nbins must be positive"),
    ):
        with pytest.raises(vicinal.InputError, match=message):
            costs_of(ours, [3000], **options)


def test_an_estimate_takes_no_memory_for_each_atom():
    costs_of(installed_torch, [20] * 1000 + [5000])  # which loads the kernels
    tracemalloc.start()
    try:
        huge = costs_of(installed_torch, [10**9])
        mixed = costs_of(installed_torch, [20] * 1000 + [0, 10**7])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * 2**20
    assert list(huge) == ["cell_list_atom_centric", "naive_scalar"]
    assert list(mixed) == ["batch_cell_list_atom_centric", "batch_naive_scalar"]


@pytest.mark.parametrize("sizes", [[60_000], [30] * 2000 + [500] * 60], ids=["large", "many"])
def test_an_extrapolated_estimate_is_near_the_plan_of_the_whole(sizes):
    sides = np.cbrt(np.array(sizes) / 0.1)
    positions = np.random.default_rng(0).random((sum(sizes), 3)) * sides.repeat(sizes)[:, None]
    cells, ptr = sides[:, None, None] * np.eye(3), np.r_[0, np.cumsum(sizes)]
    whole = vicinal.plan(positions, 5.0, cells, batch_ptr=ptr).costs
    for name, seconds in costs_of(installed_torch, sizes).items():
        assert 0.5 < seconds / whole["naive" if "naive" in name else "cell_list"] < 2

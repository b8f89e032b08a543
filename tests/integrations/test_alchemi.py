"""Each call to the package compiles Warp kernels, so most cases are checked against the oracle."""

import importlib
import inspect
import pickle
import pkgutil

import jax
import jax.numpy as jnp
import numpy as np
import nvalchemiops.jax.neighbors as their_jax
import nvalchemiops.torch.neighbors as their_torch
import pytest
import torch
import warp
from nvalchemiops.neighbors.base_dispatch import NEIGHBOR_LIST_STRATEGIES
from nvalchemiops.neighbors.neighbor_utils import estimate_max_neighbors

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
    arrays,
    assert_pairs,
    both,
    in_batch,
    layout,
    table,
)
from tests.helpers.oracle import reference_pairs
from tests.helpers.support import (
    as_batch,
    first_half,
    in_order,
    joined,
    run_python,
)
from vicinal.integrations.alchemi import jax as our_jax
from vicinal.integrations.alchemi import torch as our_torch
from vicinal.integrations.alchemi._modules import SUBMODULES, framework_names
from vicinal.potentials import lennard_jones


@pytest.mark.parametrize(("ours", "theirs"), [(our_torch, their_torch), (our_jax, their_jax)])
def test_every_public_name_has_the_signature_of_the_package(ours, theirs):
    def parameters(function):
        listed = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in listed if not p.name.startswith("_")]

    public = {name: getattr(theirs, name) for name in theirs.__all__}
    for found in pkgutil.iter_modules(theirs.__path__):
        if not found.name.startswith("_"):
            assert found.name in SUBMODULES
            module = importlib.import_module(f"{theirs.__name__}.{found.name}")
            public |= {name: getattr(module, name) for name in module.__all__}
    # The package's `suggest` hands all its arguments on to `estimate`.
    public["suggest_neighbor_list_method"] = public["estimate_neighbor_list_costs"]

    installed = framework_names(ours.__name__.rpartition(".")[2])
    assert public.pop("TILE_GROUP_SIZE") == installed["TILE_GROUP_SIZE"]
    assert sorted(ours.__all__) == sorted(public)
    for name, value in public.items():
        for mine in (getattr(ours, name), installed[name]):
            assert pickle.loads(pickle.dumps(mine)) is mine
            if inspect.isfunction(value):
                assert parameters(mine) == parameters(value), name
    properties = {name for name in dir(public["NeighborListState"]) if name[0] != "_"}
    assert properties - set(dir(ours.NeighborListState)) <= {"tree_flatten", "tree_unflatten"}


@pytest.mark.parametrize("as_list", [False, True])
def test_torch_gets_the_tuples_and_gradients_of_the_package(as_list):
    results = []
    for module in (our_torch, their_torch):
        given = arrays(our_torch, BATCH | {"fill_value": -1, "return_neighbor_list": as_list})
        inputs = given["positions"].requires_grad_(), given["cell"].requires_grad_()
        found = module.neighbor_list(
            cutoff=CUTOFF,
            method="naive",
            max_neighbors=40,
            return_distances=True,
            return_vectors=True,
            **given,
        )
        results.append((found, torch.autograd.grad(found[3].sum(), inputs)))
    (ours, our_slopes), (theirs, their_slopes) = results
    assert layout(ours) == layout(theirs)
    assert_pairs(theirs[:3], in_batch())
    np.testing.assert_allclose(table(*ours), table(*theirs), atol=1e-5)
    torch.testing.assert_close(our_slopes, their_slopes, atol=1e-4, rtol=1e-4)
    if not as_list:
        padding = theirs[0] == -1
        for index in (0, 2, 3, 4):
            assert torch.equal(ours[index][padding], theirs[index][padding])


def test_jax_gets_the_fixed_lists_of_the_package_for_two_cutoffs():
    def search(module, positions):
        return module.naive_neighbor_list_dual_cutoff(
            positions, CUTOFF, 2.5, return_neighbor_list=True, coo_capacity=(200, 300)
        )

    theirs = search(their_jax, jnp.asarray(POINTS))
    ours = jax.jit(search, static_argnums=0)(our_jax, POINTS)
    assert layout(ours) == layout(theirs)
    for start in (0, 4):
        assert_pairs(ours[start : start + 2], table(*theirs[start : start + 2]))
    for mine, other in zip(ours, theirs, strict=True):  # the padding, the counts and the flags
        np.testing.assert_array_equal(np.sort(mine, axis=None), np.sort(other, axis=None))


@both
def test_every_named_function_takes_its_arguments_in_order(ours):
    r, cell, pbc = arrays(ours, ONE).values()
    for found in (
        ours.neighbor_list(r, CUTOFF, cell, pbc),
        ours.naive_neighbor_list(r, CUTOFF, cell, pbc, wrap_positions=False, inv_cell_buffer=cell),
        ours.cell_list(r, CUTOFF, cell, pbc, strategy="pair_centric", cell_atom_list=r),
        ours.cluster_tile_neighbor_list(r, CUTOFF, cell, 32),
        ours.naive_neighbor_list_dual_cutoff(r, CUTOFF, CUTOFF, pbc, cell)[3:],
    ):
        assert_pairs(found, CRYSTAL.reference(CUTOFF))
    r, cell, pbc, ptr, labels = arrays(ours, BATCH | {"labels": LABELS}).values()
    dual = ours.batch_naive_neighbor_list_dual_cutoff(r, 1.5, CUTOFF, None, ptr, pbc, cell, 32, 32)
    assert_pairs(dual[:3], in_batch(1.5))
    assert_pairs(dual[3:], in_batch())
    assert_pairs(ours.batch_naive_neighbor_list(r, CUTOFF, labels, ptr, pbc, cell), in_batch())
    assert_pairs(ours.batch_cell_list(r, CUTOFF, cell, pbc, labels), in_batch())
    periodic = SLAB._replace(pbc=CRYSTAL.pbc).reference(CUTOFF)
    assert_pairs(
        ours.batch_cluster_tile_neighbor_list(r, CUTOFF, cell, ptr, format="coo"),
        joined([CRYSTAL.reference(CUTOFF), periodic], [CRYSTAL, SLAB]),
    )


def test_the_second_cutoff_has_buffers_and_sizes_of_its_own():
    second = torch.zeros((20, 70), dtype=torch.int32)
    given = arrays(our_torch, ONE) | {"cutoff": 1.5, "cutoff2": CUTOFF, "half_fill": True}
    found = our_torch.neighbor_list(max_neighbors1=30, neighbor_matrix2=second, **given)
    assert found[0].shape == (20, 30) and found[3] is second
    assert_pairs(found[3:], CRYSTAL.reference(CUTOFF)[first_half(CRYSTAL.reference(CUTOFF))])
    assert our_torch.neighbor_list(max_neighbors1=30, **given)[3].shape == (20, 30)


def test_a_cell_list_has_shifts_without_a_cell():
    found = our_torch.neighbor_list(torch.tensor(POINTS), CUTOFF, method="cell_list")
    assert len(found) == 3 and len(our_torch.neighbor_list(torch.tensor(POINTS), CUTOFF)) == 2
    assert_pairs(found, reference_pairs(POINTS, CUTOFF))
    found = our_jax.cell_list(jnp.asarray(POINTS), 0.3)
    assert_pairs(found, reference_pairs(POINTS, 0.3, np.eye(3), True))


def test_the_labels_of_interleaved_systems_hold_over_their_offsets():
    order = np.random.default_rng(1).permutation(30)
    given = BATCH | {"positions": POINTS[order], "batch_idx": LABELS[order]}
    expected = in_batch()
    expected[:, :2] = np.argsort(order)[expected[:, :2]]
    found = our_torch.neighbor_list(cutoff=CUTOFF, **arrays(our_torch, given))
    assert_pairs(found, in_order(expected))


@pytest.mark.parametrize("as_list", [False, True])
def test_targets_have_compact_rows_of_the_half_list(as_list):
    targets, half = np.array([25, 3, 29, 3]), in_batch()[first_half(in_batch())]
    expected = [[row, *pair[1:]] for row, i in enumerate(targets) for pair in half[half[:, 0] == i]]
    given = BATCH | {"target_indices": targets, "half_fill": True, "return_neighbor_list": as_list}
    assert_pairs(our_torch.neighbor_list(cutoff=CUTOFF, **arrays(our_torch, given)), expected)


def test_the_width_is_the_packages_guess_unless_that_would_drop_pairs():
    far = 100 * torch.tensor(POINTS)
    for cutoff in (0.5, 2.7, 5.0, 9.0):
        assert our_torch.neighbor_list(far, cutoff)[0].shape[1] == estimate_max_neighbors(cutoff)
    assert_pairs(our_torch.neighbor_list(far / 1000, 2.0), reference_pairs(far / 1000, 2.0))


@both
def test_too_few_slots_raise(ours):
    longest = np.bincount(in_batch()[:, 0]).max()
    with pytest.raises(ours.NeighborOverflowError) as raised:
        ours.neighbor_list(cutoff=CUTOFF, max_neighbors=3, **arrays(ours, BATCH))
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.max_neighbors, error.num_neighbors, error.required) == (3, longest, longest)


def test_jax_overflows_raise_under_jit_too():
    def fixed(positions):
        return our_jax.neighbor_list(positions, CUTOFF, return_neighbor_list=True, coo_capacity=5)

    with pytest.raises(our_jax.NeighborOverflowError, match="there are 5"):
        fixed(jnp.asarray(POINTS))
    with pytest.raises(jax.errors.JaxRuntimeError, match="capacity"):
        jax.block_until_ready(jax.jit(fixed)(POINTS))


@pytest.mark.parametrize("as_list", [False, True])
def test_torch_overwrites_the_buffers(as_list):
    shapes = dict(zip(MATRIX, [(30, 40), (30,), (30, 40, 3)], strict=True))
    buffers = {name: torch.full(shape, 7, dtype=torch.int32) for name, shape in shapes.items()}
    given = arrays(our_torch, BATCH) | buffers | {"neighbor_distances": torch.ones(30, 40)}
    found = our_torch.neighbor_list(cutoff=CUTOFF, return_neighbor_list=as_list, **given)
    assert_pairs(found, in_batch())
    assert_pairs(buffers.values(), in_batch())
    assert [a is b for a, b in zip(found, buffers.values(), strict=True)] == [not as_list] * 3
    assert torch.equal(given["neighbor_distances"] == 0, given["neighbor_matrix"] == 30)
    assert all(array.dtype == torch.int32 for array in found)


def test_the_tile_list_goes_into_flat_buffers():
    r, cell, _ = arrays(our_torch, ONE).values()
    indices, counter = torch.zeros((2, 900), dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    options = {"format": "coo", "pair_counter": counter}
    _, ptr, shifts = our_torch.cluster_tile_neighbor_list(
        r, CUTOFF, cell, neighbor_list=indices, **options
    )
    assert_pairs((indices, ptr, shifts), CRYSTAL.reference(CUTOFF))
    assert counter == len(shifts)
    with pytest.raises(our_torch.NeighborOverflowError):
        our_torch.cluster_tile_neighbor_list(
            r, CUTOFF, cell, neighbor_list=indices[:, :9], **options
        )


@pytest.mark.parametrize(
    ("ours", "compiled"),
    [
        (our_torch, lambda f: f),
        (our_torch, lambda f: torch.compile(f, fullgraph=True, backend="eager")),
        (our_jax, jax.jit),
    ],
    ids=["torch", "torch.compile", "jax.jit"],
)
def test_rebuild_flags_keep_the_other_systems(ours, compiled):
    def update(given):
        return ours.neighbor_list(cutoff=CUTOFF, **given)

    earlier = ours.neighbor_list(cutoff=CUTOFF, max_neighbors=32, **arrays(ours, BATCH))
    # The kept crystal would overflow if it were searched.
    moved = SLAB._replace(positions=0.8 * SLAB.positions)
    given = as_batch([CRYSTAL._replace(positions=0 * CRYSTAL.positions), moved])
    given |= dict(zip(MATRIX, earlier, strict=True)) | {"rebuild_flags": np.array([False, True])}
    expected = joined([CRYSTAL.reference(CUTOFF), moved.reference(CUTOFF)], [CRYSTAL, SLAB])
    assert not np.array_equal(expected, in_batch())
    assert_pairs(compiled(update)(arrays(ours, given)), expected)


@pytest.mark.parametrize("flags", [[False, False], [True, False], [True, True]])
def test_rebuild_flags_with_labels_targets_and_a_list(flags):
    targets = np.arange(30)[::-1].copy()
    given = BATCH | {"batch_ptr": None, "batch_idx": LABELS, "target_indices": targets}
    given = arrays(our_torch, given)
    given |= zip(MATRIX, our_torch.neighbor_list(cutoff=CUTOFF, **given), strict=True)
    found = our_torch.neighbor_list(
        cutoff=1.5, rebuild_flags=torch.tensor(flags), return_neighbor_list=True, **given
    )
    old, new, flagged = in_batch(), in_batch(1.5), np.array(flags)[LABELS]
    expected = np.concatenate([old[~flagged[old[:, 0]]], new[flagged[new[:, 0]]]])
    expected[:, 0] = 29 - expected[:, 0]
    assert_pairs(found, in_order(expected))


def test_a_pair_function_of_vicinal_ends_the_tuple():
    params = torch.tensor([[1.0, 0.5]])
    options = {"pair_fn": lennard_jones, "pair_params": params, "return_distances": True}
    *_, r, energies, forces = our_torch.neighbor_list(
        torch.tensor(POINTS), CUTOFF, return_neighbor_list=True, **options
    )
    unshifted = [4 * ((0.5 / x) ** 12 - (0.5 / x) ** 6) for x in (r, CUTOFF)]
    torch.testing.assert_close(energies, unshifted[0] - unshifted[1], rtol=1e-4, atol=1e-5)
    assert forces.shape == (len(reference_pairs(POINTS, CUTOFF)), 3)


@both
def test_the_suggested_method_suits_the_size_and_every_name_runs(ours):
    given = arrays(ours, BATCH)
    costs = ours.estimate_neighbor_list_costs(
        given["batch_ptr"], given["cell"], given["pbc"], CUTOFF
    )
    assert len(costs) == 3 and costs == sorted(costs, key=lambda entry: entry[1])
    for name, _ in costs:
        assert name in ["batch_" + each for each in NEIGHBOR_LIST_STRATEGIES]
        assert_pairs(ours.neighbor_list(cutoff=CUTOFF, method=name, **given), in_batch())
    large = {"batch_ptr": np.array([0, 20000]), "cell": 60 * np.eye(3), "pbc": CRYSTAL.pbc}
    small = {"batch_ptr": np.array([0, 4]), "positions": POINTS[:4]}
    for system, naive in ((large, False), (small, True)):
        name = ours.suggest_neighbor_list_method(cutoff=3.0, **arrays(ours, system))
        assert name in NEIGHBOR_LIST_STRATEGIES and (name == "naive_scalar") == naive


@warp.func
def warp_pair_fn(distance: float) -> float:
    return distance


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pair_fn": warp_pair_fn}, "@vicinal.pair_function"),
        ({"pair_params": POINTS}, "needs a pair_fn"),
        ({"cutoff": None}, "cutoff is missing"),
        ({"return_state": True}, "needs rebuild_flags"),
        ({"pair_offsets": LABELS}, "go together"),
        ({"pair_offsets": LABELS, "pair_counts": LABELS}, "needs format='coo'"),
        ({"grid_policy": "best"}, "use one of"),
        ({"batch_ptr": np.zeros(1, int)}, "length at least 2"),
        ({"format": "tile"}, "'matrix' and 'coo'"),
        ({"method": "octree"}, "use one of"),
        ({"method": "naive", "strategy": "atom_centric"}, "no strategy"),
        ({"method": "batch_naive"}, "batch_idx or batch_ptr"),
        ({"method": "naive_dual_cutoff"}, "needs cutoff2"),
        ({"cell": CRYSTAL.cell}, "cell and pbc"),
        ({"cutoff2": 3.0, "return_vectors": True}, "does not combine"),
        ({"rebuild_flags": np.zeros(1, bool)}, "pass its neighbor_matrix, num_neighbors"),
        ({"rebuild_flags": np.ones(2, bool)}, "2 flags"),
        ({"num_neighbors": LABELS[:5]}, r"needs \(30,\)"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(vicinal.InputError, match=message):
        our_torch.neighbor_list(**arrays(our_torch, {"positions": POINTS, "cutoff": 2.0} | options))


def test_wrong_calls_are_type_errors():
    r = torch.tensor(POINTS)
    with pytest.raises(TypeError, match="max_neighbours"):
        our_torch.neighbor_list(r, CUTOFF, max_neighbours=5)
    with pytest.raises(TypeError, match="'cutoff'"):
        our_torch.neighbor_list(r, CUTOFF, cutoff=CUTOFF)
    with pytest.raises(TypeError, match="'cell'"):
        our_torch.cell_list(r, CUTOFF)
    with pytest.raises(TypeError, match="at most 12"):
        our_torch.neighbor_list(r, CUTOFF, *[None] * 11)


def test_the_manuals_examples_run():
    """In a process of its own, because the page calls `install`."""
    run_python("-c", "from tests.helpers.snippets import run_page; run_page('alchemi')")

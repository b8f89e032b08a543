"""PyTorch outside its compilers: tensors, gradients, function transforms and data loaders."""

import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

import vicinal
from tests.helpers import vector_maps
from tests.helpers.derivatives import (
    BATCH,
    CALLS,
    CELLS,
    CUTOFF,
    FIXED_CALLS,
    MEASURES,
    POSITIONS,
    assert_close,
    energy_function,
    energy_of,
    gradients,
    hessian,
    slopes,
)
from tests.helpers.scenes import LAYOUTS, check_any_combination
from tests.helpers.strategies import fewer
from tests.helpers.support import assert_same_pairs, converted, liquid, table
from vicinal._neighbors.cpu import backend
from vicinal._neighbors.cpu import gradients as kernels

LIQUID = liquid(40)
P, C = torch.tensor(LIQUID.positions), torch.tensor(LIQUID.cell)


def leaves(*arrays):
    return [torch.tensor(array, requires_grad=True) for array in arrays]


class Recorder(TorchDispatchMode):
    """Keeps the calls of our operators. Any such mode sends a search through them."""

    def __init__(self, prefix="vicinal::search"):
        super().__init__()
        self.prefix, self.calls = prefix, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.name().startswith(self.prefix):
            self.calls.append((function, args))
        return function(*args, **(kwargs or {}))


@fewer(3)
@given(st.data(), st.booleans(), st.sets(st.sampled_from(["cell", "pbc", "cutoff", "segments"])))
@pytest.mark.quick
def test_any_combination(data, recorded, left_as_numpy):
    def call(function, **arguments):
        arguments = converted(arguments, torch.tensor, left_as_numpy)
        if not recorded:
            return function(**arguments)
        with Recorder() as recorder:
            returned = function(**arguments)
        assert len(recorder.calls) == 1
        return returned

    check_any_combination(data.draw, call, [n for n in LAYOUTS if not (recorded and n == "chunks")])


def test_results_are_tensors_and_the_input_is_not_copied(monkeypatch):
    seen, neighbors = [], backend.neighbors
    monkeypatch.setattr(
        backend, "neighbors", lambda r, *rest: seen.append(r) or neighbors(r, *rest)
    )
    positions = P.float()
    pairs = vicinal.neighbor_list(positions, 3.0, C, distances=True)
    assert seen[0].batch.positions.ctypes.data == positions.data_ptr()
    dtypes = {
        torch.int32: (pairs.i, pairs.j, pairs.shifts, pairs.counts, pairs.row_atoms),
        torch.int64: (pairs.ptr, pairs.edge_index, pairs.num_pairs, pairs.segment_ptr),
        torch.bool: (pairs.mask, pairs.ok),
        torch.float32: (pairs.distances, pairs.to_matrix().distances),
    }
    assert all(array.dtype == dtype for dtype, arrays in dtypes.items() for array in arrays)
    assert vicinal.neighbor_list(P, torch.tensor(3.0), C, capacity=pairs.required).mask.all()
    assert vicinal.plan(P, 3.0, C).method == vicinal.plan(LIQUID.positions, 3.0, LIQUID.cell).method


def test_views_parameters_and_integers():
    expected = LIQUID.reference(3.0)
    for positions in (P.T.contiguous().T, torch.nn.Parameter(P), P.repeat(1, 2)[:, 3:]):
        assert_same_pairs(vicinal.neighbor_list(positions, 3.0, LIQUID.cell, pbc=True), expected)
    assert vicinal.neighbor_list(P.long(), 3.0, distances=True).distances.dtype == torch.float64


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positions": P.half()}, "positions must hold float32.*float16"),
        ({"positions": P.bfloat16()}, "positions must hold float32.*bfloat16"),
        ({"positions": P.to_sparse()}, "cannot be read"),
        ({"positions": P[:, :2]}, "shape"),
        ({"positions": P.numpy()}, "cell comes from torch, but positions does not"),
        ({"cell": C.to("meta")}, "cell is on device meta, but positions on cpu"),
        ({"cell": list(C)}, "stack it"),
        ({"cell": C[:2]}, "cell must have shape"),
        ({"cutoff": vicinal.Radii(torch.ones(40, device="meta"))}, "cutoff is on device meta"),
        ({"cutoff": -1.0}, "positive"),
        ({"half": "yes"}, "True or False"),
        ({"batch_ptr": torch.tensor([0, 50, 40])}, "must not decrease"),
        ({"out": vicinal.neighbor_list(P.numpy(), 3.0)}, "does not come from PyTorch"),
        ({"out": P}, "out must be a NeighborList"),
    ],
)
def test_bad_input_is_named(changes, message, recorded):
    with pytest.raises(vicinal.InputError, match=message):
        arguments = {"positions": P, "cutoff": 3.0, "cell": C} | changes
        with Recorder() if recorded else torch.no_grad():
            vicinal.neighbor_list(**arguments)


def test_meta_tensors_give_shapes():
    matrix = vicinal.neighbor_matrix(P.to("meta"), 3.0, width=7, vectors=True)
    assert matrix.vectors.is_meta and matrix.vectors.shape == (40, 7, 3)


def test_results_are_pytrees_and_pickle():
    pairs = vicinal.neighbor_list(P, 3.0, C, batch_ptr=[0, 9, 40], segments=400, distances=True)
    assert all(map(torch.is_tensor, _pytree.tree_leaves(pairs)))
    from_numpy = _pytree.tree_map(torch.tensor, _pytree.tree_map(torch.Tensor.numpy, pairs))
    for twin in (from_numpy, pickle.loads(pickle.dumps(pairs))):
        vicinal.neighbor_list(2 * P, 3.0, C, batch_ptr=[0, 9, 40], out=twin, rebuild=False)
        np.testing.assert_array_equal(table(twin), table(pairs))
    assert "torch.Size" in repr(_pytree.tree_map(lambda a: a.shape, pairs))


def test_out_is_overwritten_in_place_and_autograd_knows():
    (positions,) = leaves(LIQUID.positions)
    out = vicinal.neighbor_list(positions, 3.0, C, capacity=900, distances=True)
    addresses, stale = [a.data_ptr() for a in _pytree.tree_leaves(out)], out.distances.sum()
    assert vicinal.neighbor_list(positions, 2.5, C, out=out) is out
    assert addresses == [a.data_ptr() for a in _pytree.tree_leaves(out)]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()
    fresh = vicinal.neighbor_list(positions, 2.5, C, distances=True)
    assert_close(*(torch.autograd.grad(r.distances.sum(), positions) for r in (out, fresh)))
    assert not vicinal.neighbor_list(P, 2.5, C, out=out).distances.requires_grad
    assert vicinal.neighbor_list(P, 2.5, C, out=out, batch_ptr=[0, 9, 40]).segment_ptr.shape == (3,)


@pytest.mark.parametrize("measures", MEASURES, ids="+".join)
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.quick
def test_every_route_to_the_gradient_equals_finite_differences(name, measures):
    energy, *point = energy_function(name, measures)
    expected, inputs = gradients(energy, *point), leaves(*point)
    assert energy(*inputs).item() == pytest.approx(energy(*point), rel=1e-14)
    assert_close(torch.autograd.grad(energy(*inputs), inputs), expected)
    assert_close(torch.autograd.grad(energy(*inputs), inputs, create_graph=True), expected)
    assert_close(torch.func.grad(energy, (0, 1))(*inputs), expected)
    assert_close(torch.func.jacfwd(energy, (0, 1))(*inputs), expected)
    single = [each.detach().float().requires_grad_() for each in inputs]
    assert_close(torch.autograd.grad(energy(*single), single), expected, 1e-3)


@pytest.mark.parametrize(
    ("layout", "dtype", "wide"),
    list(zip(vector_maps.LAYOUTS, [np.float64, np.float32] * 2, [0, 0, 1, 1], strict=True)),
)
@pytest.mark.bounds_build
@pytest.mark.generic_build
def test_derivatives_have_the_same_bits_on_any_threads(layout, dtype, wide, use_threads):
    run, found = vector_maps.checked_maps(layout, 3600, dtype, wide=wide), []
    for threads in (1, 2, 3):
        use_threads(threads)
        with mock.patch.object(kernels, "share_work", wraps=kernels.share_work) as spy:
            found.append(run())
        assert max((call.args[1] for call in spy.call_args_list), default=1) == threads
    assert found[0] == found[1] == found[2]


@pytest.mark.bounds_build
def test_an_index_out_of_range_is_refused():
    for value, variable in vector_maps.changed_results():
        with pytest.raises(vicinal.InputError, match="indices were changed"):
            torch.autograd.grad(value, variable, retain_graph=True)


@pytest.mark.parametrize(("create_graph", "calls"), [(False, 1), (True, 2)])
def test_the_last_pass_through_distances_is_one_kernel(create_graph, calls):
    (positions,) = leaves(LIQUID.positions)
    total = vicinal.neighbor_list(positions, 3.0, C, distances=True).distances.sum()
    with mock.patch.object(kernels, "_Runner", wraps=kernels._Runner) as spy:
        torch.autograd.grad(total, positions, create_graph=create_graph)
    assert spy.call_count == calls


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_gradcheck(name):
    energy, *point = energy_function(name)
    inputs = leaves(*point)
    assert torch.autograd.gradcheck(energy, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(energy, inputs, check_fwd_over_rev=True, fast_mode=True)


def test_functionalize():
    energy, *point = energy_function("capacity")
    found = torch.func.functionalize(torch.func.grad(energy, (0, 1)))(*map(torch.tensor, point))
    assert_close(found, gradients(energy, *point))


def test_higher_orders():
    energy, *point = energy_function("one system")
    inputs = leaves(*point)
    assert_close(
        [torch.func.hessian(energy, (0, 1))(*inputs)[0][1]], [hessian(energy, *point)], 1e-4
    )

    def forces(*inputs):
        return torch.autograd.grad(energy(*inputs), inputs, create_graph=True)

    assert torch.autograd.gradgradcheck(forces, inputs, fast_mode=True)


@pytest.mark.parametrize("create_graph", [False, True])
def test_stress_by_strain_and_positions_made_from_the_cell(create_graph):
    energy, positions, cell = energy_function("one system")
    fractions = positions @ np.linalg.inv(cell)
    (strain,) = leaves(np.eye(3))
    strained = torch.tensor(cell) @ strain
    value = energy(torch.tensor(fractions) @ strained, strained)
    expected = slopes(lambda e: energy(positions @ e, cell @ e), np.eye(3))
    assert_close(torch.autograd.grad(value, strain, create_graph=create_graph), [expected])


def test_gradient_of_one_input_and_of_conversions_and_chunks():
    energy, positions, cell = energy_function("exact")
    by_position, by_cell = gradients(energy, positions, cell)
    p, c = leaves(positions, cell)
    assert_close(torch.autograd.grad(energy(p, cell), p), [by_position])
    assert_close(torch.autograd.grad(energy(p, cell.tolist()), p, create_graph=True), [by_position])
    assert_close(torch.autograd.grad(energy(p.detach(), c), c), [by_cell])
    options = BATCH | {"vectors": True, "distances": True}
    matrix = vicinal.neighbor_list(p, CUTOFF, c, **options).to_matrix(30)
    chunks = list(vicinal.iter_neighbor_list(p, CUTOFF, c, **options, max_pairs=20))
    for value in (energy_of(matrix.to_pairs(300)), sum(map(energy_of, chunks))):
        assert_close(torch.autograd.grad(value, (p, c)), [by_position, by_cell])


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("atoms", [0, 1, 3])
def test_coincident_atoms_and_ignored_cell_rows_give_no_nan(atoms, create_graph):
    inputs = leaves(np.ones((atoms, 3)), np.diag([9.0, np.nan, np.inf]))
    pbc = [True, False, False]
    pairs = vicinal.neighbor_list(
        inputs[0], 2.0, inputs[1], pbc, self_pairs=True, distances=True, capacity=12
    )
    assert pairs.num_pairs == atoms**2
    found = torch.autograd.grad(
        (pairs.distances + 1).sqrt().sum(), inputs, create_graph=create_graph
    )
    if create_graph:
        found += torch.autograd.grad(sum(each.sum() for each in found), inputs)
    assert all((each == 0).all() for each in found)


def test_the_padding_of_an_infinite_cutoff_gives_no_nan():
    (positions,) = leaves(LIQUID.positions)
    options = {"nearest": 2, "vectors": True, "distances": True}

    def second(**size):
        pairs = vicinal.neighbor_list(positions, np.inf, **options, **size)
        weights = torch.ones_like(pairs.distances, requires_grad=True)
        (first,) = torch.autograd.grad(pairs.distances, positions, weights, create_graph=True)
        return torch.autograd.grad(first.square().sum(), (positions, weights))

    by_position, by_weight = second()
    assert_close(second(capacity=90), (by_position, torch.nn.functional.pad(by_weight, (0, 10))))


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_gradients_assume_no_unit(unit):
    def directions(scale):
        positions = (P * scale).float().requires_grad_()
        pairs = vicinal.neighbor_list(positions, 3.0 * scale, distances=True, capacity=900)
        return torch.autograd.grad(pairs.distances.sum(), positions, create_graph=True)

    assert_close(directions(unit), [directions(1.0)[0].detach()], 1e-4)


@pytest.mark.parametrize("size", [{"capacity": 20}, {"capacity": 0}, {"segments": [90, 0, 5]}])
def test_overflow_shows_in_every_force(size):
    p, c = leaves(POSITIONS, CELLS)
    pairs = vicinal.neighbor_list(p, CUTOFF, c, **BATCH, **size, distances=True, check=False)
    energy = torch.where(pairs.mask, pairs.distances, 0).sum()
    forces, stresses = torch.autograd.grad(energy, (p, c))
    healthy = 5 if "segments" in size else 0
    assert energy.isnan() or size == {"capacity": 0}
    assert forces[healthy:].isnan().all() and stresses[2].isnan().all()
    assert forces[:healthy].isfinite().all() and stresses[: healthy // 5].isfinite().all()


def test_a_kept_system_keeps_its_vectors_and_their_gradient():
    energy, *point = energy_function("exact")
    p, c = leaves(*point)
    options = BATCH | {"vectors": True, "distances": True}
    out = vicinal.neighbor_list(p, CUTOFF, c, **options, segments=100)
    moved = p + torch.arange(9.0)[:, None] * (torch.arange(9)[:, None] < 5)
    out = vicinal.neighbor_list(moved, CUTOFF, c, **options, out=out, rebuild=[False, True, True])
    assert_close(torch.autograd.grad(energy_of(out), (p, c)), gradients(energy, *point))


def test_forward_mode_on_dual_tensors():
    energy, positions, cell = energy_function("matrix")
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.tensor(positions), torch.tensor(positions**2))
        tangent = forward_ad.unpack_dual(energy(dual, cell)).tangent
    assert_close([tangent], [(gradients(energy, positions, cell)[0] * positions**2).sum()])


@pytest.mark.parametrize("name", FIXED_CALLS)
def test_vmap_equals_a_loop(name):
    energy, positions, cell = energy_function(name)
    frames = torch.tensor(positions + np.random.default_rng(0).normal(0, 0.3, (3, 9, 3)))
    cells = torch.tensor(np.array([cell, 1.1 * cell, 1.2 * cell]))
    both = torch.func.grad_and_value(energy)
    looped = [torch.stack(each) for each in zip(*map(both, frames, cells), strict=True)]
    assert_close(torch.vmap(both, (1, 0))(frames.transpose(0, 1), cells), looped, 1e-12)
    (frames_leaf,) = leaves(frames.numpy())
    total = torch.vmap(energy)(frames_leaf, cells).sum()
    assert_close(torch.autograd.grad(total, frames_leaf), looped[:1], 1e-12)


def test_results_pass_through_vmap():
    frames = torch.stack([P, 0.9 * P])
    mapped = torch.vmap(lambda p: vicinal.neighbor_list(p, 2.0, C, capacity=500))(frames)
    mapped = (
        torch.vmap(lambda p, out: vicinal.neighbor_list(p, 3.0, C, out=out).j)(frames, mapped),
        mapped,
    )
    for k, frame in enumerate(frames):
        pairs = vicinal.neighbor_list(frame, 3.0, C, capacity=500)
        assert mapped[0][k].equal(pairs.j) and mapped[1].mask[k].equal(pairs.mask)
        assert mapped[1].num_pairs[k] == pairs.num_pairs and mapped[1].ok[k]
    with pytest.raises(vicinal.InputError, match="pass capacity="):
        torch.vmap(lambda p: vicinal.neighbor_list(p, 3.0).j)(frames)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "trace",
    [
        lambda f: make_fx(f)(P),
        lambda f: make_fx(f, pre_dispatch=True)(P),
        lambda f: make_fx(f, tracing_mode="symbolic")(P),
        lambda f: torch.jit.trace(f, P),
    ],
    ids=["make_fx", "pre_dispatch", "symbolic", "jit.trace"],
)
def test_no_tracer_keeps_the_pairs_as_constants(trace):
    def lengths(positions):
        return vicinal.neighbor_list(positions, 3.0, distances=True, capacity=900).distances

    assert trace(lengths)(0.9 * P).equal(lengths(0.9 * P))


@pytest.mark.parametrize(
    "size", [{}, {"capacity": (900, 600)}, {"segments": torch.tensor([400, 200])}]
)
def test_operators_pass_opcheck(size):
    arguments = {
        "cutoff": (3.0, 2.0),
        "cell": C,
        "batch_idx": torch.arange(40) // 30,
        "vectors": True,
    }
    with Recorder() as recorder:
        out = vicinal.neighbor_list(P, **arguments, **size)
        vicinal.neighbor_list(P, **arguments, out=out, rebuild=torch.tensor([True, False]))
        vicinal.neighbor_matrix(P.float(), 3.0, targets=torch.tensor([3, 1]))
    assert len(recorder.calls) == 3
    for operator, args in recorder.calls:
        assert set(torch.library.opcheck(operator, args).values()) == {"SUCCESS"}


def test_the_operators_of_the_derivatives_pass_opcheck():
    energy, *point = energy_function("matrix", ["distances"])
    inputs = leaves(*point)
    with Recorder("vicinal::pair_vectors") as recorder:
        torch.autograd.grad(energy(*inputs), inputs)
    assert len(recorder.calls) == 2
    for operator, (values, *rest) in recorder.calls:
        rest = [each.detach() if torch.is_tensor(each) else each for each in rest]
        report = torch.library.opcheck(operator, (values.detach().requires_grad_(), *rest))
        assert set(report.values()) == {"SUCCESS"}


class Liquids(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, seed):
        positions, cell, _ = map(torch.tensor, liquid(3000, seed))
        return vicinal.neighbor_list(positions, 4.0, cell), vicinal.get_num_threads()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.slow
def test_data_loader_workers(context, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    expected = [Liquids()[seed] for seed in range(4)]
    loader = torch.utils.data.DataLoader(
        Liquids(), None, num_workers=2, multiprocessing_context=context, timeout=200
    )
    for (pairs, threads), (right, own_threads) in zip(loader, expected, strict=True):
        assert (threads, own_threads) == (1, 2)
        np.testing.assert_array_equal(table(pairs), table(right))


def test_out_brings_no_old_tangent():
    def energy(positions, reuse):
        options = {"cutoff": 3.0, "cell": C, "distances": True, "capacity": 900}
        out = vicinal.neighbor_list(0.9 * positions, **options) if reuse else None
        return vicinal.neighbor_list(positions, **options, out=out).distances.sum()

    right = torch.func.jvp(lambda p: energy(p, False), (P,), (P,))[1]
    assert_close([torch.func.jvp(lambda p: energy(p, True), (P,), (P,))[1]], [right])
    with forward_ad.dual_level():
        assert_close(
            [forward_ad.unpack_dual(energy(forward_ad.make_dual(P, P), True)).tangent], [right]
        )


def test_a_conversion_that_overflows_shows_in_every_force():
    (positions,) = leaves(LIQUID.positions)
    pairs = vicinal.neighbor_matrix(positions, 3.0, C, distances=True).to_pairs(3, check=False)
    assert not pairs.ok and torch.autograd.grad(pairs.distances.sum(), positions)[0].isnan().all()


def test_the_positions_of_a_kept_system_do_not_change_its_values():
    out = vicinal.neighbor_list(P, 3.0, C, distances=True, capacity=900)
    before, broken = out.distances.clone(), (P * torch.nan).requires_grad_()
    assert vicinal.neighbor_list(broken, 3.0, C, out=out, rebuild=False).distances.equal(before)

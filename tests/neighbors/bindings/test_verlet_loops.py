"""Verlet lists and potentials in PyTorch and JAX: eager calls, compiled loops and checkpoints."""

import pickle

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounterWithBackend

import vicinal
from tests.helpers.strategies import fewer
from tests.helpers.support import run_python, to_numpy
from tests.helpers.trajectory import CELL, PARAMS, PATH, POSITIONS, REBUILT, REST, start, sums_at
from tests.helpers.walks import (
    assert_like_fresh,
    assert_sums,
    check_pair_values,
    check_sums,
    check_walk,
    soft,
    tilted,
)

MOVES = {"torch": torch.tensor, "jax": jnp.asarray}
SIZES = {
    "capacity": {"capacity": 900},
    "segments": {"segments": [600, 0, 300]},
    "width": {"layout": "matrix", "width": 30},
}
each_size = pytest.mark.parametrize(
    "size",
    [pytest.param(size, marks=[] if size == "capacity" else pytest.mark.slow) for size in SIZES],
)


@pytest.fixture(autouse=True)
def _fresh_compilers():
    torch._dynamo.reset()
    with jax.enable_x64():
        yield


def assert_step(verlet, step, **options):
    search = vicinal.neighbor_list if hasattr(verlet.neighbors, "i") else vicinal.neighbor_matrix
    assert_like_fresh(verlet.neighbors, search(PATH[step], cell=CELL, **REST, **options), False)
    assert to_numpy(verlet.rebuilt).tolist() == REBUILT[step] and to_numpy(verlet.ok).all()


@pytest.mark.parametrize("check", [check_walk, check_sums, check_pair_values])
@pytest.mark.parametrize("framework", MOVES)
@fewer(30)
@given(data=st.data())
def test_anything_eagerly(framework, check, data):
    check(data, MOVES[framework])


def test_a_cutoff_with_a_gradient_is_refused():
    with pytest.raises(vicinal.InputError, match="no derivative in cutoff"):
        start(torch.tensor, cutoff=torch.tensor(3.0, requires_grad=True))


@pytest.mark.slow
def test_clusters_with_no_candidates_in_a_new_process(tmp_path):
    apart = np.array([[0.0, 0, 0], [3, 0, 0]])
    verlet = vicinal.verlet_list(apart, 1.0, skin=0.3, method="cluster_tile")
    (tmp_path / "saved").write_bytes(pickle.dumps((verlet, apart)))
    program = """
import pickle, sys
verlet, positions = pickle.load(open(sys.argv[1], "rb"))
print(verlet.update(positions).neighbors.num_pairs)
"""
    assert run_python("-c", program, tmp_path / "saved").stdout == "0\n"


def test_an_update_that_raises_in_a_pair_function_changes_nothing():
    picky = vicinal.pair_function(lambda vector, r, a, b: (a[int(r < 0.01)], (0.0, 0.0, 0.0)))
    verlet = start(np.asarray, pair_fn=picky, params=[[1.0]], capacity=900, distances=True)
    before, collided = verlet.neighbors.distances.copy(), PATH[1].copy()
    collided[29] = collided[28]
    with pytest.raises(IndexError):
        verlet.update(collided, inplace=True)
    np.testing.assert_array_equal(verlet.neighbors.distances, before)


def test_an_update_in_place_may_change_the_dtype():
    verlet = start(np.asarray, capacity=900, distances=True)
    verlet.update(PATH[1].astype(np.float32), inplace=True)
    assert verlet.neighbors.distances.dtype == np.float32


def test_any_array_library():
    verlet = start(array_api_strict.asarray, distances=True).update(
        array_api_strict.asarray(PATH[1])
    )
    result = soft(verlet, params=array_api_strict.asarray(PARAMS))
    np.testing.assert_allclose(
        np.from_dlpack(result.forces), sums_at(PATH[1])["forces"], atol=1e-12
    )


@pytest.mark.parametrize("inplace", [False, True])
@each_size
def test_carried_through_scan(size, inplace):
    def step(verlet, positions):
        verlet = verlet.update(positions, jnp.asarray(CELL), inplace=inplace)
        return verlet, (verlet, soft(verlet, params=PARAMS))

    options = {"distances": True, "pair_fn": tilted, "params": PARAMS}
    verlet = start(
        jnp.asarray, **SIZES[size], **options, method="cluster_tile" if inplace else "auto"
    )
    _, history = jax.lax.scan(step, verlet, PATH)
    for k, positions in enumerate(PATH):
        verlet, sums = jax.tree.map(lambda leaf, k=k: leaf[k], history)
        assert_step(verlet, k, **options)
        assert_sums(sums, sums_at(positions))


def test_made_and_mapped_under_jit():
    def run(positions, skin_capacity=2000, check=True):
        verlet = vicinal.verlet_list(
            POSITIONS + 0 * positions,
            cell=CELL,
            **REST,
            skin=0.5,
            capacity=900,
            skin_capacity=skin_capacity,
            check=check,
        )
        return verlet.update(positions)

    mapped = jax.jit(jax.vmap(run))(PATH[:4])
    for k in range(4):
        assert_step(jax.tree.map(lambda leaf, k=k: leaf[k], mapped), k)
    with pytest.raises(vicinal.InputError, match="update it in vmap"):
        mapped.update(jnp.asarray(POSITIONS))
    with pytest.raises(vicinal.InputError, match="pass skin_capacity="):
        jax.jit(lambda p: run(p, None))(POSITIONS)
    with pytest.raises(Exception, match="skin_capacity is 50"):
        jax.block_until_ready(jax.jit(lambda p: run(p, 50))(POSITIONS))
    assert jax.jit(lambda p: run(p, 50, False))(POSITIONS).ok.tolist() == [False, True, False]


def test_without_x64_constants_keep_their_digits():
    cell, positions = np.diag([3.0 - 1e-12, 9, 9]), np.zeros((1, 3), np.float32)
    with jax.enable_x64(False):
        for cutoff in (3.0, vicinal.Radii([1.5 - 1e-13]), vicinal.Radii([1.5 - 1e-11])):
            verlet = vicinal.verlet_list(jnp.asarray(positions), cutoff, cell, skin=0.5, capacity=4)
            verlet = jax.jit(type(verlet).update)(verlet, positions + 0.1)
            assert (
                verlet.neighbors.num_pairs
                == vicinal.neighbor_list(positions, cutoff, cell).num_pairs
            )


def test_bad_traced_values_are_flagged():
    def run(batch_ptr):
        call = REST | {"batch_ptr": batch_ptr, "cell": CELL, "check": False}
        verlet = vicinal.verlet_list(
            jnp.asarray(POSITIONS), **call, skin=0.5, capacity=900, skin_capacity=2000
        )
        return (
            verlet.ok,
            soft(verlet, params=PARAMS),
            soft(jnp.asarray(POSITIONS), **call, params=PARAMS),
        )

    ok, *results = jax.jit(run)(np.array([0, 40, 30, 50]))
    assert not ok.any()
    assert all(jnp.isnan(each.forces).all() and not each.ok.any() for each in results)


@pytest.mark.parametrize("inplace", [False, True])
@each_size
def test_carried_through_torch_compile(size, inplace):
    def step(verlet, positions):
        verlet = verlet.update(positions, inplace=inplace)
        return verlet, soft(verlet, params=params)

    counter, params = CompileCounterWithBackend("aot_eager"), torch.tensor(PARAMS)
    step = torch.compile(step, fullgraph=True, backend=counter)
    options = {"distances": True, "pair_fn": tilted, "params": PARAMS}
    first = verlet = start(torch.tensor, **SIZES[size], **options)
    for k, positions in enumerate(PATH):
        verlet, sums = step(verlet, torch.tensor(positions))
        assert_step(verlet, k, **options)
        assert_sums(sums, sums_at(positions))
    assert counter.frame_count == 1 and (verlet is first) == inplace


def test_made_inside_torch_compile():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def run(positions, moved, cell, pbc, batch_ptr):
        verlet = vicinal.verlet_list(
            positions,
            3.0,
            cell,
            pbc,
            batch_ptr=batch_ptr,
            skin=0.5,
            skin_capacity=2000,
            capacity=900,
        )
        return verlet.update(moved, force=False)

    assert_step(
        run(*map(torch.tensor, (POSITIONS, PATH[3], CELL, REST["pbc"], REST["batch_ptr"]))), 3
    )


def test_compiled_overwriting_never_fails_its_guards():
    """Those of PyTorch 2.11 read the fields that a list computes on demand."""
    verlet, positions = start(torch.tensor, capacity=900, check=False), torch.tensor(POSITIONS)
    counter = CompileCounterWithBackend("eager")
    overwrite = torch.compile(
        lambda v, p: v.update(p, inplace=True), fullgraph=True, backend=counter
    )
    for _ in range(300):
        overwrite(verlet, positions)
    assert counter.frame_count == 1


def test_an_earlier_list_outlives_compiled_overwriting():
    first = start(torch.tensor, capacity=900, check=False)
    second = first.update(torch.tensor(POSITIONS))
    overwrite = torch.compile(
        lambda v, p: v.update(p, inplace=True), fullgraph=True, backend="aot_eager"
    )
    overwrite(second, torch.tensor(POSITIONS[::-1].copy()))
    assert_sums(soft(first, params=PARAMS), sums_at(POSITIONS))


@pytest.mark.parametrize("framework", MOVES)
def test_checkpoints_and_wrong_frameworks(framework):
    move = MOVES[framework]
    verlet = pickle.loads(pickle.dumps(start(move, capacity=900)))
    assert_step(verlet.update(move(PATH[3])), 3)
    mixes = [(move(PATH[1]), start(np.array))]
    if framework == "jax":
        assert_step(verlet.update(PATH[3]), 3)
    else:
        mixes.append((PATH[1], verlet))
    for wrong, kept in mixes:
        with pytest.raises(vicinal.InputError, match="convert it"):
            kept.update(wrong)
    with pytest.raises(vicinal.InputError, match="for 50 atoms"):
        verlet.update(move(POSITIONS[1:]))


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("passes_cell", [False, True])
def test_a_gradient_survives_later_changes_of_the_cell(inplace, passes_cell):
    def gradient(pairs):
        return torch.autograd.grad(pairs.distances.sum(), positions)[0]

    positions, cell = torch.tensor(POSITIONS, requires_grad=True), torch.tensor(CELL)
    expected = gradient(vicinal.neighbor_list(positions, cell=cell, distances=True, **REST))
    verlet = vicinal.verlet_list(positions.detach(), cell=cell, skin=0.5, distances=True, **REST)
    pairs = verlet.update(positions, cell if passes_cell else None, inplace=inplace).neighbors
    cell *= 1.001  # as a barostat does
    verlet.update(positions.detach(), cell, inplace=True)
    torch.testing.assert_close(gradient(pairs), expected)

"""JAX, eagerly and under its transforms, with and without x64."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vicinal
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
)
from tests.helpers.scenes import FIXED_LAYOUTS, LAYOUTS, check_any_combination
from tests.helpers.strategies import fewer
from tests.helpers.support import assert_same_pairs, converted, jitted, liquid, run_python, table
from vicinal._neighbors.cpu import backend

LIQUID = liquid(40)
P, C = LIQUID.positions.astype(np.float32), LIQUID.cell
FRAMES = np.array([liquid(40, seed).positions for seed in range(4)], np.float32)


@pytest.fixture(autouse=True)
def _strictest_broadcasting():
    with jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(params=[False, True], ids=["x32", "x64"])
def either_width(request):
    with jax.enable_x64(request.param):
        yield request.param


@fewer(50)
@pytest.mark.parametrize("compiled", [False, True])
@given(data=st.data())
@pytest.mark.quick
def test_any_combination(data, either_width, compiled):
    # Without x64 only a cell that stays NumPy's keeps its float64 values.
    constants = {"segments"} if either_width else {"segments", "cell"}

    def call(function, **arguments):
        if compiled:
            return jitted(function, constants, **arguments)
        return function(**converted(arguments, jnp.asarray, constants))

    dtypes = [np.float32, np.float64][: 1 + either_width]
    check_any_combination(data.draw, call, FIXED_LAYOUTS if compiled else LAYOUTS, dtypes)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_results_are_arrays_and_the_input_is_not_copied(wrap, either_width, monkeypatch):
    seen, neighbors = [], backend.neighbors

    def spy(request, layouts):
        seen.append(request.batch.positions.ctypes.data)
        return neighbors(request, layouts)

    monkeypatch.setattr(backend, "neighbors", spy)
    positions = jnp.asarray(P)
    pairs = wrap(lambda p: vicinal.neighbor_list(p, 3.0, C, distances=True, capacity=900))(
        positions
    )
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(pairs))
    assert pairs.ok and seen == [positions.unsafe_buffer_pointer()]
    index = np.int64 if either_width else np.int32
    assert pairs.ptr.dtype == pairs.edge_index.dtype == pairs.num_pairs.dtype == index
    assert (pairs.i.dtype, pairs.distances.dtype) == (np.int32, np.float32)
    np.testing.assert_array_equal(table(pickle.loads(pickle.dumps(pairs))), table(pairs))


def test_constants_are_not_rounded_to_float32():
    cutoff, cell = 1.0 + 1e-12, np.eye(3) * [1.0, 1.0 + 1e-11, 9.0]
    search = jax.jit(lambda p: vicinal.neighbor_list(p, cutoff, cell, capacity=8))
    assert search(jnp.zeros((1, 3))).num_pairs == 2
    cell[:] = 0.0
    assert search(jnp.ones((1, 3))).num_pairs == 2


def test_subnormal_numbers_are_not_flushed():
    positions = np.array([[0, 0, 0], [1e-40, 0, 0], [3e-40, 0, 0]], np.float32)
    assert (
        jax.jit(lambda p: vicinal.neighbor_list(p, 1.5e-40, capacity=8))(positions).num_pairs == 2
    )


def test_traced_cutoff_and_integer_positions(either_width):
    search = jax.jit(lambda p, r: vicinal.neighbor_matrix(p, r, width=3, distances=True))
    for cutoff, count in ((1.0, 0), (1.5, 6)):
        matrix = search(jnp.eye(3, dtype=int), cutoff)
        assert matrix.num_pairs == count and matrix.distances.max() == cutoff


@pytest.mark.parametrize(
    "size", [{"capacity": 900}, {"segments": [500, 300]}, {"width": 30}], ids=str
)
@pytest.mark.slow
def test_an_eager_result_is_carried_through_scan_and_cond(size, either_width):
    search = vicinal.neighbor_matrix if "width" in size else vicinal.neighbor_list
    options = {"cutoff": 3.0, "cell": C, "batch_idx": np.arange(40) // 25, "distances": True}
    flags = np.array([[True, False], [False, False], [True, True], [False, True]])

    def step(out, inputs):
        positions, rebuild = inputs
        out = jax.lax.cond(
            rebuild.any(),
            lambda: search(positions, **options, out=out, rebuild=rebuild),
            lambda: out,
        )
        return out, out

    first, twin = search(jnp.asarray(P), **options, **size), search(P, **options, **size)
    _, history = jax.lax.scan(step, first, (FRAMES[::-1], flags))
    np.testing.assert_array_equal(table(first), table(twin))
    for k, positions in enumerate(FRAMES[::-1]):
        search(positions, **options, out=twin, rebuild=flags[k])
        found = jax.tree.map(lambda leaf, k=k: leaf[k], history)
        np.testing.assert_array_equal(table(found), table(twin))
        for name in ("distances", "mask", "ok", "required", "num_pairs", "row_atoms"):
            np.testing.assert_array_equal(getattr(history, name)[k], getattr(twin, name))


def test_a_donated_result_keeps_its_memory():
    search = jax.jit(lambda p, out: vicinal.neighbor_list(p, 3.0, C, out=out), donate_argnums=1)
    out = jax.jit(lambda p: vicinal.neighbor_list(p, 3.0, C, capacity=900))(P)
    address = out.shifts.unsafe_buffer_pointer()
    pairs = search(FRAMES[1], out)
    assert out.j.is_deleted() and pairs.shifts.unsafe_buffer_pointer() == address
    assert_same_pairs(pairs, LIQUID._replace(positions=FRAMES[1]).reference(3.0))


def test_a_numpy_result_is_a_pytree():
    pairs = vicinal.neighbor_list(P, 3.0, C, distances=True)
    found = jax.jit(lambda pairs: (pairs.to_matrix(30).to_pairs(900), pairs.segment_ptr))(pairs)
    np.testing.assert_array_equal(table(found[0]), table(pairs))
    assert found[1].tolist() == [0, pairs.num_pairs]


def test_vmap_equals_a_loop():
    cells, offsets = (
        np.array([C, 0.9 * C, C, 1.2 * C], np.float32),
        np.array([[0, 9, 40], [0, 40, 40]] * 2),
    )
    pbc, targets = np.tri(4, 3, dtype=bool), np.arange(12).reshape(4, 3) * 3

    def search(positions, cell, pbc, batch_ptr, targets):
        return vicinal.neighbor_matrix(
            positions, 3.0, cell, pbc, batch_ptr=batch_ptr, targets=targets, width=30, vectors=True
        )

    arguments = FRAMES, cells, pbc, offsets, targets
    mapped = jax.vmap(search)(*arguments)
    nested = jax.jit(jax.vmap(jax.vmap(search)))(
        *(a.reshape(2, 2, *a.shape[1:]) for a in arguments)
    )
    for k, each in enumerate(zip(*arguments, strict=True)):
        for name in ("indices", "shifts", "counts", "vectors", "mask"):
            right = getattr(search(*each), name)
            np.testing.assert_array_equal(getattr(mapped, name)[k], right)
            np.testing.assert_array_equal(getattr(nested, name)[k // 2, k % 2], right)
    with pytest.raises(vicinal.InputError, match="inside vmap"):
        mapped.to_pairs(99)
    with pytest.raises(vicinal.InputError, match="inside vmap"):
        assert jax.vmap(lambda p: vicinal.neighbor_list(p, 3.0, capacity=900))(
            FRAMES
        ).segment_counts


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, k: vicinal.neighbor_list(p, 3.0), "pass capacity="),
        (lambda p, k: vicinal.neighbor_matrix(p, 3.0), "pass width="),
        (lambda p, k: vicinal.neighbor_list(p, 3.0, batch_idx=k, capacity=9), "pass num_systems="),
        (lambda p, k: vicinal.neighbor_list(p, 3.0, segments=k[:1]), "segments is traced"),
        (lambda p, k: vicinal.neighbor_list(p, 3.0, capacity=k[0]), "capacity is traced.*static"),
        (lambda p, k: vicinal.neighbor_list(p, 3.0, capacity=9).to_matrix(), "width="),
        (lambda p, k: vicinal.neighbor_list(p, 3.0, capacity=2**31), "jax_enable_x64"),
        (lambda p, k: vicinal.neighbor_list(p, 3.0, p, capacity=9), "cell must have shape"),
        (
            lambda p, k: vicinal.neighbor_list(p, 3.0, targets=p[0], capacity=9),
            "must hold integers",
        ),
        (lambda p, k: vicinal.neighbor_list(p.astype(jnp.bfloat16), 3.0, capacity=9), "bfloat16"),
        (lambda p, k: vicinal.neighbor_list(p.astype(jnp.float16), 3.0, capacity=9), "float16"),
        (lambda p, k: vicinal.plan(p, 3.0), "positions is traced"),
        (lambda p, k: vicinal.iter_neighbor_list(p, 3.0), "positions is traced"),
    ],
)
def test_mistakes_show_while_tracing(call, message):
    with pytest.raises(vicinal.InputError, match=message):
        jax.eval_shape(call, P, np.zeros(40, np.int32))


def test_numpy_positions_beside_jax_arrays():
    """`check_grads` passes NumPy's arrays for its finite differences."""
    (positions, cell, _), check_grads = liquid(12), jax.test_util.check_grads
    with jax.enable_x64():
        jax_cell = jnp.asarray(cell)
        verlet = vicinal.verlet_list(positions, 3.0, jax_cell, skin=0.5, distances=True)
        for distances in (
            lambda p, c: vicinal.neighbor_list(p, 3.0, c, distances=True).distances,
            lambda p, c: (
                vicinal.neighbor_list(vicinal.System([1] * 12, p, c), 3.0, distances=True).distances
            ),
            lambda p, c: verlet.update(p, c).neighbors.distances,
        ):
            assert isinstance(distances(positions, jax_cell), jax.Array)
            check_grads(lambda p, f=distances: f(p, jax_cell).sum(), (positions,), 1, eps=1e-6)
            check_grads(lambda c, f=distances: f(positions, c).sum(), (cell,), 1, eps=1e-6)


@pytest.mark.slow
def test_mixed_devices():
    program = """
import jax, vicinal
first, second = jax.devices()
positions = jax.device_put(jax.numpy.eye(3), second)
pairs = vicinal.neighbor_list(positions, 2.0, 9 * jax.numpy.eye(3))
assert pairs.j.devices() == pairs.mask.devices() == {second}
vicinal.neighbor_list(positions, 2.0, jax.device_put(9 * positions, first))
"""
    done = run_python("-c", program, check=False, JAX_NUM_CPU_DEVICES=2, JAX_PLATFORMS="cpu")
    assert "InputError: cell is on device" in done.stderr


@pytest.mark.parametrize(
    ("name", "measures"),
    [*zip(CALLS, MEASURES * 2, strict=True), ("capacity", MEASURES[1])],
    ids=str,
)
@pytest.mark.slow
def test_gradients_equal_finite_differences(name, measures, x64):
    energy, *point = energy_function(name, measures)
    wrap = jax.jit if name in FIXED_CALLS else lambda f: f
    expected, inputs = gradients(energy, *point), list(map(jnp.asarray, point))
    value, found = wrap(jax.value_and_grad(energy, (0, 1)))(*inputs)
    assert value == pytest.approx(energy(*point), rel=1e-14)
    assert_close(found, expected)
    tangent = wrap(lambda *x: jax.jvp(energy, x, x)[1])(*inputs)
    assert_close([tangent], [sum((g * x).sum() for g, x in zip(expected, point, strict=True))])


@pytest.mark.parametrize("name", ["one system", "segments"])
@pytest.mark.slow
def test_hessian(name, x64):
    energy, *point = energy_function(name)
    function = jax.hessian(energy, (0, 1))
    found = (jax.jit(function) if name in FIXED_CALLS else function)(*map(jnp.asarray, point))
    assert_close([found[0][1]], [hessian(energy, *point)], 1e-4)


def test_gradients_in_float32_under_vmap_and_through_scan():
    energy, positions, cell = energy_function("width")
    frames = positions + np.random.default_rng(0).normal(0, 0.3, (2, 9, 3))
    expected = [np.array([gradients(energy, frame, cell)[0] for frame in frames])]
    assert_close([jax.jit(jax.vmap(jax.grad(lambda p: energy(p, cell))))(frames)], expected, 1e-3)
    options = CALLS["width"][2] | {"vectors": True, "distances": True}

    def step(out, positions):
        out = vicinal.neighbor_matrix(positions, CUTOFF, cell, **options, out=out)
        return out, energy_of(out)

    first = vicinal.neighbor_matrix(jnp.asarray(positions), CUTOFF, cell, **options)
    assert_close(
        [jax.grad(lambda f: jax.lax.scan(step, first, f)[1].sum())(frames)], expected, 1e-3
    )


@pytest.mark.parametrize("atoms", [0, 3])
@pytest.mark.slow
def test_coincident_atoms_and_padding_give_no_nan(atoms):
    def energy(positions, cell):
        pairs = vicinal.neighbor_list(
            positions, 2.0, cell, [True, False, False], self_pairs=True, distances=True, capacity=12
        )
        return jnp.sqrt(pairs.distances + 1).sum()

    derivatives = jax.jit(
        lambda *x: (jax.grad(energy, (0, 1))(*x), jax.hessian(energy, (0, 1))(*x))
    )
    found = derivatives(np.ones((atoms, 3)), np.diag([9.0, np.nan, np.inf]))
    assert all((each == 0).all() for each in jax.tree.leaves(found))


def forces_in_a_loop(check, **size):
    def energy(positions, batch_ptr):
        options = BATCH | size | {"batch_ptr": batch_ptr, "distances": True, "check": check}
        pairs = vicinal.neighbor_list(positions, CUTOFF, CELLS, **options)
        return (pairs.distances * pairs.mask).sum(), pairs.ok

    step = jax.value_and_grad(energy, has_aux=True)
    return lambda *inputs: jax.block_until_ready(jax.lax.map(lambda x: step(*x), inputs))


@pytest.mark.parametrize(
    ("scale", "batch_ptr", "message"),
    [
        (1.0, [0, 9, 9, 9], "slots are required"),
        (np.nan, [0, 5, 5, 9], "must be finite"),
        (1.0, [0, 77, -5, 9], "must not decrease"),
    ],
)
def test_a_fault_in_a_loop_raises_or_gives_nan(scale, batch_ptr, message):
    frames, offsets = np.array([POSITIONS, scale * POSITIONS]), np.array([[0, 5, 5, 9], batch_ptr])
    size = {"capacity": vicinal.neighbor_list(POSITIONS, CUTOFF, CELLS, **BATCH).num_pairs}
    (energies, ok), forces = forces_in_a_loop(False, **size)(frames, offsets)
    assert ok.tolist() == [True, False] and np.isfinite(energies[0])
    assert np.isnan(energies[1]) or "slots" not in message  # else no slot is in the mask
    assert np.isfinite(forces[0]).all() and np.isnan(forces[1]).all()
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        forces_in_a_loop(True, **size)(frames, offsets)


def test_overflow_stays_in_its_segment():
    run = forces_in_a_loop(False, segments=[90, 0, 5])
    (_, ok), forces = run(POSITIONS[None], np.array([BATCH["batch_ptr"]]))
    assert ok.tolist() == [[True, True, False]]
    assert np.isfinite(forces[0, :5]).all() and np.isnan(forces[0, 5:]).all()


def test_malformed_segments_and_conversions_under_jit():
    options = {"cutoff": 3.0, "cell": C, "batch_ptr": [0, 9, 40]}
    out = vicinal.neighbor_list(jnp.asarray(P), **options, segments=[99, 500])
    damaged = dataclasses.replace(out, segment_ptr=jnp.array([0, 99, 9999]))
    pairs = jax.jit(lambda p, o: vicinal.neighbor_list(p, **options, out=o, check=False))(
        P, damaged
    )
    assert pairs.ok.tolist() == [True, False]
    assert not jax.jit(lambda o: o.to_matrix(2, check=False))(out).ok
    with pytest.raises(jax.errors.JaxRuntimeError, match="width is too small"):
        jax.block_until_ready(jax.jit(lambda o: o.to_matrix(2))(out))

"""Verlet lists and potentials in PyTorch and JAX: compiled loops and derivatives."""

import io
import pickle

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from strategies import fewer
from support import as_batch, converted, liquid, on_host, run_python, to_numpy
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from walks import (
    assert_like_fresh,
    assert_sums,
    check_pair_values,
    check_sums,
    check_walk,
    soft,
    soft_sums,
    tilted,
)

import vicinal

BATCH = as_batch([liquid(30), liquid(0), liquid(20, seed=1)])
BATCH["pbc"][2, 1], BATCH["cell"][2, 1] = False, np.nan
POSITIONS, CELL = BATCH["positions"], BATCH["cell"]
REST = {"cutoff": 3.0, "pbc": BATCH["pbc"], "batch_ptr": BATCH["batch_ptr"]}
PARAMS = np.random.default_rng(0).random((50, 2))
WEIGHTS = [1.0, 5.0, -2.0]
# The first system drifts out of its skin after a few steps, while the last one stays.
PATH = POSITIONS + np.arange(6)[:, None, None] * 0.06 * (np.arange(50) < 9)[:, None]
REBUILT = [[step == 3, False, False] for step in range(6)]
SIZES = {
    "capacity": {"capacity": 900},
    "segments": {"segments": [600, 0, 300]},
    "width": {"layout": "matrix", "width": 30},
}
MOVES = {"torch": torch.tensor, "jax": jnp.asarray}


@pytest.fixture(autouse=True)
def _fresh_compilers():
    torch._dynamo.reset()
    with jax.enable_x64():
        yield


def start(move, **options):
    call = {"positions": POSITIONS, "cell": CELL, "skin": 0.5} | REST | options
    return vicinal.verlet_list(**converted(call, move))


def assert_step(verlet, step, **options):
    search = vicinal.neighbor_list if hasattr(verlet.neighbors, "i") else vicinal.neighbor_matrix
    assert_like_fresh(verlet.neighbors, search(PATH[step], cell=CELL, **REST, **options), False)
    assert to_numpy(verlet.rebuilt).tolist() == REBUILT[step] and to_numpy(verlet.ok).all()


def sums_at(positions):
    return soft_sums(BATCH | {"positions": positions, "cutoff": 3.0}, PARAMS)


@pytest.mark.parametrize("check", [check_walk, check_sums, check_pair_values])
@pytest.mark.parametrize("framework", MOVES)
@fewer(30)
@given(data=st.data())
def test_anything_eagerly(framework, check, data):
    check(data, MOVES[framework])


def test_a_cutoff_with_a_gradient_is_refused():
    with pytest.raises(vicinal.InputError, match="no derivative in cutoff"):
        start(torch.tensor, cutoff=torch.tensor(3.0, requires_grad=True))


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
@pytest.mark.parametrize("size", SIZES)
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
@pytest.mark.parametrize("size", SIZES)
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
    for wrong, kept in ((PATH[1], verlet), (move(PATH[1]), start(np.array))):
        with pytest.raises(vicinal.InputError, match="convert it"):
            kept.update(wrong)
    with pytest.raises(vicinal.InputError, match="for 50 atoms"):
        verlet.update(move(POSITIONS[1:]))


def _fused(positions, cell, params):
    return soft(positions, cell=cell, params=params, **REST)


def _over_a_list(positions, cell, params):
    verlet = vicinal.verlet_list(
        positions - 0.1, cell=cell, **REST, skin=0.5, skin_capacity=2000, layout=None
    )
    return soft(verlet.update(positions), params=params)


def _stored(positions, cell, params):
    return vicinal.neighbor_list(
        positions, cell=cell, pair_fn=tilted, params=params, capacity=900, **REST
    )


def _stored_in_a_matrix(positions, cell, params):
    return vicinal.neighbor_matrix(
        positions, cell=cell, pair_fn=tilted, params=params, width=30, **REST
    )


def _distances_of_a_list(positions, cell, params):
    return (
        vicinal.verlet_list(
            positions - 0.1,
            cell=cell,
            **REST,
            skin=0.5,
            skin_capacity=2000,
            capacity=900,
            distances=True,
        )
        .update(positions)
        .neighbors
    )


def _energy(call, *inputs):
    result = call(*inputs)
    if hasattr(result, "energy"):
        return sum(weight * result.energy[k] for k, weight in enumerate(WEIGHTS))
    return (result.distances if result.pair_energies is None else result.pair_energies).sum()


def _torch_backward(function, positions, cell):
    inputs = [torch.tensor(each, requires_grad=True) for each in (positions, cell)]
    return torch.autograd.grad(function(*inputs), inputs)


def _torch_compiled(function, *inputs):
    return _torch_backward(torch.compile(function, fullgraph=True, backend="aot_eager"), *inputs)


def _torch_exported(function, *inputs):
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, p, c: function(p, c)})()
    saved = io.BytesIO()
    torch.export.save(torch.export.export(module, tuple(map(torch.tensor, inputs))), saved)
    return _torch_backward(torch.export.load(saved).module(), *inputs)


GRADIENTS = {
    "torch backward": _torch_backward,
    "torch compile": _torch_compiled,
    "torch export": _torch_exported,
    "torch func": lambda f, *xs: torch.func.grad(f, (0, 1))(*map(torch.tensor, xs)),
    "torch forward": lambda f, *xs: torch.func.jacfwd(f, (0, 1))(*map(torch.tensor, xs)),
    "jax grad": lambda f, *xs: jax.grad(f, (0, 1))(*xs),
    "jax jit": lambda f, *xs: jax.grad(jax.jit(f), (0, 1))(*xs),
    "jax forward": lambda f, *xs: jax.jacfwd(f, (0, 1))(*map(jnp.asarray, xs)),
}


@pytest.mark.parametrize("way", GRADIENTS)
@pytest.mark.parametrize(
    "call", [_fused, _over_a_list, _stored, _stored_in_a_matrix, _distances_of_a_list]
)
def test_the_energy_has_a_gradient(call, way):
    params = MOVES[way.split()[0]](PARAMS)
    found = GRADIENTS[way](lambda p, c: _energy(call, p, c, params), POSITIONS, CELL)
    random, step = np.random.default_rng(0), 1e-6
    for k, gradient in enumerate(map(to_numpy, found)):
        direction, inputs = random.normal(size=gradient.shape), [POSITIONS, CELL]
        changed = [
            [*inputs[:k], inputs[k] + s * direction, *inputs[k + 1 :]] for s in (step, -step)
        ]
        higher, lower = (_energy(call, *each, PARAMS) for each in changed)
        np.testing.assert_allclose(
            np.sum(gradient * direction), (higher - lower) / (2 * step), 1e-6
        )


def _further(call):
    """Functions of the positions and the params whose derivative needs more than the forces."""
    names = ["pair_forces"] if call is _stored else ["forces", "virial", "atom_energies"]
    return [
        lambda p, c, params, name=name: (getattr(call(p, c, params), name) ** 2).sum()
        for name in names
    ]


REFUSED = "cannot be differentiated"


@pytest.mark.parametrize("call", [_fused, _over_a_list, _stored])
def test_anything_further_raises_in_torch(call):
    positions, cell, params = (
        torch.tensor(a, requires_grad=True) for a in (POSITIONS, CELL, PARAMS)
    )

    def energy(positions, params=params):
        return _energy(call, positions, cell, params)

    (gradient,) = torch.autograd.grad(energy(positions), positions, create_graph=True)
    attempts = [
        lambda: torch.autograd.grad(gradient.sum(), positions, retain_graph=True),
        lambda: torch.autograd.grad(gradient.sum(), params, retain_graph=True),
        lambda: torch.autograd.grad(energy(positions), params),
        lambda: energy(positions.detach()).backward(),
        lambda: torch.func.hessian(energy)(positions),
        lambda: torch.func.jacrev(torch.func.jacfwd(energy))(positions),
        lambda: torch.func.jacfwd(torch.func.jacfwd(energy))(positions),
    ]
    for function in _further(call)[:2]:
        fixed = lambda p, c, f=function: f(p, c, params.detach())  # noqa: E731
        for way in GRADIENTS:
            if way.startswith("torch"):
                attempts.append(lambda f=fixed, way=way: GRADIENTS[way](f, POSITIONS, CELL))
    for attempt in attempts:
        with pytest.raises(vicinal.VicinalError, match=REFUSED):
            attempt()


def test_a_compiled_energy_has_one_derivative():
    class Module(torch.nn.Module):
        def forward(self, positions):
            return soft(positions, 3.0, params=[[1.0, 1.0]]).energy.sum() + (positions**2).sum()

    positions, energy = torch.tensor(POSITIONS), Module().forward
    exported = torch.export.export(Module(), (positions,)).module()
    for function in (exported, torch.compile(energy, fullgraph=True, backend="eager")):
        leaf = positions.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(function(leaf), leaf, create_graph=True)
        with pytest.raises(vicinal.VicinalError, match=REFUSED):
            gradient.sum().backward()
    # A pair along x feels no force along y, but has a curvature there.
    leaf = torch.tensor([[0.0, 0, 0], [1, 0, 0]], requires_grad=True)
    compiled = torch.compile(energy, fullgraph=True, backend="eager")
    (gradient,) = torch.autograd.grad(compiled(leaf), leaf, create_graph=True)
    with pytest.raises(vicinal.VicinalError, match=REFUSED):
        gradient[0, 1].backward()
    first = torch.func.grad(energy)
    found = torch.compile(first, fullgraph=True, backend="aot_eager")(positions)
    torch.testing.assert_close(found, first(positions))
    for further in (first, lambda p: soft(p, 3.0, params=[[1.0, 1.0]]).forces):
        function = torch.func.grad(lambda p, further=further: further(p).sum())
        with pytest.raises(vicinal.VicinalError, match=REFUSED):
            torch.compile(function, fullgraph=True, backend="aot_eager")(positions)


@pytest.mark.parametrize("call", [_fused, _over_a_list, _stored])
def test_anything_further_raises_in_jax(call):
    def energy(positions, params=PARAMS):
        return _energy(call, positions, CELL, params)

    positions = jnp.asarray(POSITIONS)
    attempts = [
        lambda: jax.hessian(energy)(positions),
        lambda: jax.jit(jax.grad(lambda p: jax.grad(energy)(p).sum()))(positions),
        lambda: jax.grad(energy, 1)(positions, PARAMS),
        lambda: jax.grad(lambda params: jax.grad(energy)(positions, params).sum())(PARAMS),
    ]
    for function in _further(call):
        fixed = lambda p, c, f=function: f(p, c, PARAMS)  # noqa: E731
        for way in GRADIENTS:
            if way.startswith("jax"):
                attempts.append(lambda f=fixed, way=way: GRADIENTS[way](f, POSITIONS, CELL))
    for attempt in attempts:
        with pytest.raises(vicinal.VicinalError, match=REFUSED):
            attempt()


def test_forces_may_be_read_beside_a_gradient():
    def both(positions):
        result = _fused(positions, CELL, PARAMS)
        return result.energy.sum(), result

    forces = sums_at(POSITIONS)["forces"]
    for gradient, result in (
        jax.jit(jax.grad(both, has_aux=True))(POSITIONS),
        jax.grad(jax.jit(both), has_aux=True)(POSITIONS),
        torch.func.grad(both, has_aux=True)(torch.tensor(POSITIONS)),
    ):
        np.testing.assert_allclose(
            [-to_numpy(gradient), to_numpy(result.forces)], [forces] * 2, atol=1e-12
        )
    with forward_ad.dual_level():
        energy = both(forward_ad.make_dual(torch.tensor(POSITIONS), torch.tensor(forces)))[0]
        np.testing.assert_allclose(forward_ad.unpack_dual(energy).tangent, -np.sum(forces**2))


def test_a_scale_on_the_energy_can_be_trained_on_forces():
    positions, scale = (
        torch.tensor(POSITIONS, requires_grad=True),
        torch.tensor(2.0, requires_grad=True),
    )
    energy = scale * _fused(positions, CELL, PARAMS).energy.sum()
    (gradient,) = torch.autograd.grad(energy, positions, create_graph=True)
    (slope,) = torch.autograd.grad((gradient**2).sum(), scale)
    np.testing.assert_allclose(slope, 4 * np.sum(sums_at(POSITIONS)["forces"] ** 2), 1e-6)


def test_gradients_of_a_list_updated_in_place():
    verlet = start(torch.tensor, capacity=900, distances=True)
    for k in (1, 2):
        positions = torch.tensor(PATH[k], requires_grad=True)
        soft(verlet.update(positions, inplace=True), params=PARAMS).energy.sum().backward()
        np.testing.assert_allclose(-positions.grad, sums_at(PATH[k])["forces"], atol=1e-12)
    assert not soft(
        verlet.update(torch.tensor(PATH[3]), inplace=True), params=PARAMS
    ).energy.requires_grad
    assert (
        on_host(verlet.neighbors).num_pairs
        == vicinal.neighbor_list(PATH[3], cell=CELL, **REST).num_pairs
    )

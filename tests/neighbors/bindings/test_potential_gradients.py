"""Derivatives of potentials and Verlet lists in PyTorch and JAX, and those that are refused."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import vicinal
from tests.helpers.support import on_host, to_numpy
from tests.helpers.trajectory import (
    CELL,
    PARAMS,
    PATH,
    POSITIONS,
    REST,
    start,
    sums_at,
)
from tests.helpers.walks import (
    soft,
    tilted,
)

MOVES = {"torch": torch.tensor, "jax": jnp.asarray}
WEIGHTS = [1.0, 5.0, -2.0]


@pytest.fixture(autouse=True)
def _fresh_compilers():
    torch._dynamo.reset()
    with jax.enable_x64():
        yield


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
    "call",
    [
        _fused,
        *(
            pytest.param(call, marks=pytest.mark.slow)
            for call in (_over_a_list, _stored, _stored_in_a_matrix, _distances_of_a_list)
        ),
    ],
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
@pytest.mark.slow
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
@pytest.mark.slow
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

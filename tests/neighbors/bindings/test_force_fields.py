"""`Groups`, `TypeParams` and sums of potentials in PyTorch and JAX, eager and compiled."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import vicinal
from tests.helpers.force_fields import (
    WATER,
    WATER_ROWS,
    water,
    water_sums,
    with_numbered_types,
)
from tests.helpers.support import converted
from tests.helpers.walks import assert_sums
from vicinal import Groups, TypeParams
from vicinal.potentials import damped_shifted_force, lennard_jones

NAMED = water()
NUMBERED, EXPECTED = with_numbered_types(NAMED), water_sums(NAMED)
(TYPED, CHARGES), IDS, CELL = NUMBERED["params"], NAMED["exclude"].ids, NAMED["cell"]
NAMES = NAMED["params"][0].types.tolist()
ARRAYS = NAMED["positions"], TYPED.types, CHARGES, IDS


@pytest.fixture(autouse=True)
def _in_64_bits():
    with jax.enable_x64():
        yield


def _compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


ROUTES = pytest.mark.parametrize(
    ("move", "wrap"),
    [
        (torch.tensor, lambda f: f),
        (torch.tensor, _compiled),
        (jnp.array, lambda f: f),
        (jnp.array, jax.jit),
    ],
    ids=["torch", "torch.compile", "jax", "jax.jit"],
)


def _water(positions, types, charges, ids, check=True):
    params = TypeParams(types, TYPED.params), charges
    return (lennard_jones + damped_shifted_force())(
        positions, 4.5, CELL, params=params, exclude=Groups(ids), check=check
    )


@ROUTES
def test_traced_types_charges_and_ids(move, wrap):
    run = wrap(_water)
    assert_sums(run(*map(move, ARRAYS)), EXPECTED)
    assert_sums(
        run(*[move(array[::-1].copy()) for array in ARRAYS]), {"forces": EXPECTED["forces"][::-1]}
    )


@ROUTES
def test_names_as_constants_for_frames(move, wrap):
    charges, ids = CHARGES.tolist(), IDS.tolist()

    def run(frames):
        made_here = TypeParams(NAMES, WATER_ROWS), charges
        return [
            WATER(frames, 4.5, CELL, params=params, exclude=Groups(ids))
            for params in (NAMED["params"], made_here)
        ]

    for result in wrap(run)(move(np.stack([NAMED["positions"]] * 2))):
        assert_sums(result, {name: np.concatenate([a, a]) for name, a in EXPECTED.items()})


@ROUTES
@pytest.mark.parametrize("call", [NAMED, NUMBERED], ids=["names", "numbers"])
def test_a_verlet_list_carries_them(move, wrap, call):
    moved = converted(
        call | {"positions": call["positions"] * 1.01},
        lambda a: a if a.dtype.kind == "U" else move(a),
    )
    verlet = vicinal.verlet_list(
        **moved, pair_fn=WATER, skin=0.5, skin_capacity=9000, capacity=2000
    )

    def step(verlet, positions):
        verlet = verlet.update(positions)
        return verlet.neighbors.pair_energies.sum() / 2, WATER(verlet, params=moved["params"])

    energy, result = wrap(step)(verlet, move(call["positions"]))
    assert_sums(result, EXPECTED)
    assert float(energy) == pytest.approx(EXPECTED["energy"][0], rel=1e-12)


@pytest.mark.parametrize(("move", "wrap"), [(torch.tensor, _compiled), (jnp.array, jax.jit)])
def test_a_traced_type_without_a_row(move, wrap):
    arrays = [move(array) for array in (ARRAYS[0], np.append(TYPED.types[1:], 6), *ARRAYS[2:])]
    result = wrap(lambda *arrays: _water(*arrays, check=False))(*arrays)
    assert not result.ok[0] and np.isnan(np.asarray(result.forces)).all()
    with pytest.raises(Exception, match=r"no row for the types \(1, 6\)"):
        np.asarray(wrap(_water)(*arrays).energy)


def test_the_energy_has_a_gradient_in_the_positions_only():
    gradient = jax.grad(lambda *arrays: _water(*arrays).energy.sum())(*map(jnp.array, ARRAYS))
    np.testing.assert_allclose(-gradient, EXPECTED["forces"], atol=1e-11)
    positions, types, charges, ids = map(torch.tensor, ARRAYS)
    _water(positions.requires_grad_(), types, charges, ids).energy.sum().backward()
    np.testing.assert_allclose(-positions.grad, EXPECTED["forces"], atol=1e-11)
    rows = TYPED.params | {(8, 8): torch.ones(2, requires_grad=True)}
    for params in ((TYPED, charges.requires_grad_()), (TypeParams(types, rows), CHARGES)):
        with pytest.raises(vicinal.VicinalError, match="in params"):
            WATER(positions, 4.5, CELL, params=params).energy.sum().backward()


def test_an_exported_program():
    named = TypeParams(NAMES, {tuple(np.array(key)): row for key, row in WATER_ROWS.items()})

    class Model(torch.nn.Module):
        def forward(self, positions, types, charges, ids):
            by_name = WATER(positions, 4.5, CELL, params=(named, charges), exclude=Groups(ids))
            return (by_name.forces + _water(positions, types, charges, ids).forces) / 2

    arrays, file = tuple(map(torch.tensor, ARRAYS)), io.BytesIO()
    torch.export.save(torch.export.export(Model(), arrays), file)
    file.seek(0)
    forces = torch.export.load(file).module()(*arrays)
    np.testing.assert_allclose(forces, EXPECTED["forces"], atol=1e-11)

import dataclasses
import pickle

import ase.build
import jax
import jax.numpy as jnp
import mlx.core as mx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.helpers.arrays import OnlyDLPack
from tests.helpers.scenes import check_any_combination
from tests.helpers.strategies import fewer
from tests.helpers.support import (
    ROOT,
    as_batch,
    assert_same_pairs,
    converted,
    joined,
    liquid,
    to_numpy,
)
from vicinal import InputError, System
from vicinal.potentials import lennard_jones

BULK = liquid(30)
SLAB = liquid(20, 1)._replace(pbc=np.array([True, True, False]))
SLAB.cell[2] = 0
PARTS, LJ = [BULK, SLAB], [[0.01, 0.5]]
EXPECTED = joined([each.reference(3.0) for each in PARTS], PARTS)
FRAMEWORKS = {"numpy": np.asarray, "torch": torch.tensor, "jax": jnp.asarray, "mlx": mx.array}


def system_of(structure, convert=np.asarray):
    return System(*map(convert, (np.ones(len(structure.positions), int), *structure)))


@pytest.mark.parametrize("convert", FRAMEWORKS.values(), ids=FRAMEWORKS)
def test_it_holds_the_arrays_that_it_is_given(convert):
    wide = convert(np.column_stack([BULK.positions, np.full((30, 3), np.nan)]))
    arrays = convert(np.arange(30)), wide[:, :3], convert(BULK.cell).T, convert(BULK.pbc)
    system = System(*arrays)
    held = system.types, system.positions, system.cell, system.pbc
    assert all(own is given for own, given in zip(held, arrays, strict=True))
    assert (len(system), system.num_systems, system.length_unit) == (30, 1, "angstrom")
    with pytest.raises(dataclasses.FrozenInstanceError):
        system.cell = None


@pytest.mark.parametrize("export", [OnlyDLPack, torch.utils.dlpack.to_dlpack])
def test_dlpack_tensors_are_viewed(export):
    positions = torch.tensor(BULK.positions.T.copy()).T
    system = System(export(torch.ones(30, dtype=int)), export(positions), BULK.cell)
    assert np.shares_memory(system.positions, positions.numpy())
    assert_same_pairs(vicinal.neighbor_list(system, 3.0), BULK.reference(3.0))


@pytest.mark.parametrize("convert", FRAMEWORKS.values(), ids=FRAMEWORKS)
@pytest.mark.parametrize("form", ["list", "batch_ptr", "batch_idx", "nested"])
def test_it_goes_into_every_search(convert, form):
    systems, batch = [system_of(each, convert) for each in PARTS], as_batch(PARTS)
    if form == "nested":
        systems = [System.concatenate(systems[:1]), systems[1]]
    elif form != "list":
        batch = (
            batch | {"batch_ptr": None, "batch_idx": np.repeat([0, 1], [30, 20])}
            if form == "batch_idx"
            else batch
        )
        systems = System(convert(np.ones(50, int)), **converted(batch, convert))
    verlet = vicinal.verlet_list(systems, 3.0, skin=0.5)
    for result in (
        vicinal.neighbor_list(systems, 3.0),
        vicinal.neighbor_matrix(systems, 3.0),
        next(vicinal.iter_neighbor_list(systems, 3.0)),
        verlet.update(systems).neighbors,
    ):
        assert type(result.counts) is type(convert(np.ones(1)))
        assert_same_pairs(result, EXPECTED)
    assert len(vicinal.plan(systems, 3.0).methods) == 2
    energies = lennard_jones(cutoff=3.0, params=LJ, **as_batch(PARTS)).energy
    np.testing.assert_allclose(
        to_numpy(lennard_jones(systems, 3.0, params=LJ).energy), energies, 1e-3
    )


def test_a_list_may_mix_systems_and_atoms():
    atoms = ase.Atoms("H30", BULK.positions, cell=BULK.cell, pbc=True)
    assert_same_pairs(vicinal.neighbor_list([atoms, system_of(SLAB)], 3.0), EXPECTED)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_what_does_not_go_with_a_system(convert):
    system, search = system_of(BULK, convert), vicinal.neighbor_list
    update = vicinal.verlet_list(system, 3.0, skin=1).update
    for call, message in (
        (lambda: search(system, 3.0, BULK.cell), "cell cannot be passed with Systems"),
        (lambda: search([system, system.to_unit("nm")], 3.0), "item 1 .* in nm"),
        (lambda: search([system, None], 3.0), "item 1 .* NoneType"),
        (lambda: search([system, system_of(BULK, jnp.asarray)], 3.0), "convert"),
        (lambda: update(system.to_unit("nm")), "in angstrom, but the update in nm"),
        (lambda: update(System(system.types, system.positions)), "pbc"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_to_and_from_ase():
    slab, water = ase.build.fcc111("Cu", (2, 2, 2), vacuum=5), ase.build.molecule("H2O", vacuum=3)
    system = System.from_ase(slab)
    assert np.shares_memory(system.positions, slab.positions) and slab.cell[2].any()
    np.testing.assert_array_equal(system.cell, [*slab.cell[:2], [0, 0, 0]])
    assert system.to_ase().get_chemical_formula() == "Cu8"
    batch = System.from_ase(iter([slab, ase.Atoms(), water])).to_unit("bohr")
    for atoms, original in zip(batch.to_ase(), [slab, ase.Atoms(), water], strict=True):
        assert (atoms.numbers == original.numbers).all() and (atoms.pbc == original.pbc).all()
        np.testing.assert_allclose(atoms.positions, original.positions, 1e-14)
        np.testing.assert_allclose(atoms.cell, original.cell * original.pbc[:, None], 1e-14)
    with pytest.raises(InputError, match="atom 1 has type -3"):
        System([1, -3], np.eye(3)[:2]).to_ase()
    with pytest.raises(InputError, match="from_ase takes"):
        System.from_ase([])


def test_to_unit_keeps_dtypes_and_gradients():
    positions = torch.tensor(BULK.positions, dtype=torch.float32, requires_grad=True)
    cell = torch.tensor(BULK.cell, requires_grad=True)
    system = System([1] * 30, positions, cell, length_unit="nm").to_unit("Å")
    assert (system.length_unit, system.positions.dtype) == ("Å", torch.float32)
    (system.positions.sum() + system.cell.sum()).backward()
    assert (positions.grad == 10).all() and (cell.grad == 10).all()
    with pytest.raises(InputError, match="'eV' is an energy"):
        system.to_unit("eV")
    with pytest.raises(InputError, match="'parsnip' is unknown"):
        System([1], [[0, 0, 0]], length_unit="parsnip")


def total_length(system):
    pairs = vicinal.neighbor_list(system, 3.0, distances=True, capacity=600)
    return (pairs.distances * pairs.mask).sum()


def length_gradient(structure):
    pairs = structure.reference(3.0)
    vectors, gradient = structure.vectors(pairs), np.zeros_like(structure.positions)
    np.add.at(gradient, pairs[:, 1], 2 * vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    return gradient


def test_it_passes_through_compiled_code():
    system, expected = system_of(BULK, jnp.asarray), length_gradient(BULK)
    gradient = jax.jit(jax.grad(total_length, allow_int=True))(system)
    np.testing.assert_allclose(gradient.positions, expected, atol=1e-4)
    with pytest.warns(UserWarning, match="not checked, as they are traced"):
        jax.eval_shape(lambda r: System(system.types, r), system.positions)
    with pytest.raises(InputError, match="must be finite"):  # under grad the values are at hand
        jax.grad(lambda r: System(system.types, r * np.nan).positions.sum())(system.positions)

    types, positions, cell, pbc = map(torch.tensor, (np.ones(30, int), *BULK))

    @torch.compile(fullgraph=True, backend="aot_eager")
    def compiled(positions):
        made = System(types, positions / 10, cell / 10, length_unit="nm", check=False)
        return total_length(made.to_unit("Å"))

    compiled(positions.requires_grad_()).backward()
    np.testing.assert_allclose(positions.grad, expected, atol=1e-10)
    with pytest.warns(UserWarning, match="not checked, as they are traced"):
        gradient = torch.func.grad(lambda r: total_length(System(types, r, cell, pbc)))(positions)
    np.testing.assert_allclose(gradient.detach(), expected, atol=1e-10)


def test_ase_counts_as_angstrom_in_a_verlet_list():
    atoms = ase.build.bulk("Cu")
    system = System.from_ase(atoms).to_unit("nm")
    for first, later in ((atoms, system), (system, atoms)):
        with pytest.raises(InputError, match="convert it with to_unit"):
            vicinal.verlet_list(first, 0.3, skin=0.1).update(later)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
def test_offsets_of_any_width_are_joined(dtype):
    system = System([1] * 100, liquid(100).positions, batch_ptr=np.array([0, 100], dtype))
    assert System.concatenate([system] * 3).batch_ptr.tolist() == [0, 100, 200, 300]


def test_pickles():
    stored = pickle.loads((ROOT / "tests/data/system-format-1.pickle").read_bytes())
    for system, problem in (stored, pickle.loads(pickle.dumps(stored))):
        assert (system.length_unit, system.batch_ptr.tolist()) == ("nm", [0, 1, 2])
        assert system.positions.tolist() == [[0, 0, 0], [1, 2, 3]] and system.pbc.all()
        assert (problem.code, problem.system, problem.atom, problem.partner) == ("overlap", 0, 0, 1)


@fewer(20)
@given(st.data())
def test_any_search_of_mlx_arrays(data):
    def call(function, **arguments):
        wide = {np.dtype(np.float64): mx.float64}
        return function(**converted(arguments, lambda a: mx.array(a, wide.get(a.dtype))))

    with mx.stream(mx.cpu):
        check_any_combination(data.draw, call)


def test_derivatives_in_mlx():
    types, positions = [1] * 30, mx.array(BULK.positions)
    gradient = mx.grad(lambda r: total_length(System(types, r, BULK.cell)))(positions)
    np.testing.assert_allclose(gradient, length_gradient(BULK), atol=1e-4)
    with pytest.raises(vicinal.VicinalError, match="no derivative in MLX"):
        mx.grad(lambda r: lennard_jones(r, 3.0, params=LJ).energy.sum())(positions)

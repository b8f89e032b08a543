"""Pair functions and potentials on NumPy's arrays.

Only some of these also run on the GPU, where each new potential takes seconds to compile.
"""

import functools
import inspect
import math
import pickle
import tracemalloc

import ase.build
import numba
import numpy as np
import pytest
from ase.calculators.lj import LennardJones
from ase.calculators.morse import MorsePotential
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.helpers.strategies import fewer
from tests.helpers.support import METHODS, Structure, as_batch, liquid
from tests.helpers.walks import assert_sums, check_pair_values, check_sums, soft, soft_sums, tilted
from vicinal.potentials import damped_shifted_force, lennard_jones, morse

LIQUID = liquid(40)
CALL = LIQUID._asdict() | {"cutoff": 3.0}


def rattled(pbc=True):
    atoms = ase.build.bulk("Ar", "fcc", a=5.3).repeat((2, 3, 1))
    atoms.set_cell(atoms.cell @ [[1, 0.05, 0], [0, 1, -0.03], [0.02, 0, 1]], scale_atoms=True)
    atoms.rattle(0.2, seed=0)
    atoms.pbc = pbc
    return atoms


@fewer(2)
@given(st.data())
@pytest.mark.quick
def test_any_sum(data):
    check_sums(data)


@fewer(2)
@given(st.data())
def test_any_stored_values(data):
    check_pair_values(data)


@pytest.mark.parametrize("pbc", [True, (True, False, True)], ids=str)
@pytest.mark.parametrize("way", [*METHODS, "verlet"])
@pytest.mark.parametrize("name", ["lennard_jones", "morse"])
@pytest.mark.slow
def test_equal_to_ase(name, way, pbc):
    atoms, cutoff, shift = rattled(pbc), 8.0, 0.0
    potential, params = lennard_jones, [[0.0104, 3.4]]
    atoms.calc = LennardJones(epsilon=0.0104, sigma=3.4, rc=cutoff)
    if name == "morse":  # ASE's has no shift, but fades out between two radii
        potential, params = morse, [[0.3, 4.0 / 3.7, 3.7]]
        fade = {"rcut1": cutoff / 3.7 - 1e-9, "rcut2": cutoff / 3.7}
        atoms.calc = MorsePotential(epsilon=0.3, r0=3.7, rho0=4.0, **fade)
        decay = math.exp(4.0 * (1 - cutoff / 3.7))
        shift = 0.3 * decay * (decay - 2) * vicinal.neighbor_list(atoms, cutoff).num_pairs / 2
    call = atoms.positions, cutoff, atoms.cell.array, atoms.pbc
    if way == "verlet":
        verlet = vicinal.verlet_list(atoms.positions + 0.1, *call[1:], skin=1.0, half=True)
        result = potential(verlet.update(atoms.positions), params=params)
    else:
        result = potential(*call, params=params, method=way)
    np.testing.assert_allclose(result.energy + shift, [atoms.get_potential_energy()], 1e-12)
    np.testing.assert_allclose(result.forces, atoms.get_forces(), atol=1e-12)
    stress = -result.virial[0] / atoms.get_volume()
    np.testing.assert_allclose(stress, atoms.get_stress(voigt=False), atol=1e-14)
    if name == "lennard_jones":
        np.testing.assert_allclose(result.atom_energies, atoms.get_potential_energies(), 1e-12)


@pytest.mark.parametrize(
    ("potential", "typical"),
    [
        (lennard_jones, [0.01, 3.0]),
        (morse, [0.3, 1.0, 3.5]),
        (damped_shifted_force(), [1.0]),
        (soft, [1.0, 1.0]),
    ],
    ids=["lennard_jones", "morse", "coulomb", "soft"],
)
def test_finite_differences(potential, typical):
    atoms, random = rattled(), np.random.default_rng(0)
    params = typical * random.uniform(0.8, 1.2, (len(atoms), len(typical)))

    def sums(positions, cell):
        return potential(positions, 7.0, cell, params=params)

    positions, cell, step = atoms.positions, atoms.cell.array, 1e-6
    result, motion, strain = (
        sums(positions, cell),
        random.normal(size=(6, 3)),
        random.normal(size=(3, 3)),
    )
    moved = [sums(positions + s * motion, cell).energy for s in (step, -step)]
    np.testing.assert_allclose(
        (moved[1] - moved[0]) / (2 * step), np.sum(result.forces * motion), 1e-6
    )
    strained = [
        sums(positions + s * positions @ strain, cell + s * cell @ strain).energy
        for s in (step, -step)
    ]
    np.testing.assert_allclose(
        (strained[1] - strained[0]) / (2 * step), np.sum(result.virial * strain), 1e-6
    )


@pytest.mark.also_on_gpu("loops")
@pytest.mark.quick
def test_unlike_atoms_mix_as_documented():
    dimer = np.array([[0.0, 0, 0], [0, 0, 3.0]])
    well = lennard_jones(dimer, 1e9, params=[[1.0, 2 ** (5 / 6)], [4.0, 2 * 2 ** (5 / 6)]])
    np.testing.assert_allclose([*well.energy, *well.forces[0]], [-2.0, 0, 0, 0], atol=1e-12)
    off = morse(dimer, 1e9, params=[[1.0, 1.0, 1.0], [9.0, 3.0, 4.0]])
    np.testing.assert_allclose(off.energy, 3 * (math.exp(-2) - 2 * math.exp(-1)))


@pytest.mark.also_on_gpu("loops")
def test_coulomb_gives_the_madelung_energy():
    salt, alpha, cutoff = ase.build.bulk("NaCl", "rocksalt", a=5.64), 0.2, 16.0
    call = salt.positions, cutoff, salt.cell.array
    energy = damped_shifted_force(alpha)(*call, params=[[1.0], [-1.0]]).energy
    constant = ase.units.Hartree * ase.units.Bohr
    own = 2 * constant * (math.erfc(alpha * cutoff) / (2 * cutoff) + alpha / math.sqrt(math.pi))
    np.testing.assert_allclose(energy - own, -1.7475646 * constant / 2.82, 1e-3)
    edge = damped_shifted_force(alpha)(np.array([[0.0] * 3, [0, 0, 4 - 1e-9]]), 4.0, params=[[1.0]])
    assert abs(edge.energy) < 1e-12 and 0 < edge.forces[1, 2] < 1e-8


def test_a_potential_serves_as_a_pair_function():
    params = np.random.default_rng(0).random((40, 2))
    pairs = vicinal.neighbor_list(**CALL, pair_fn=soft, params=params)
    expected = soft_sums(CALL, params)
    np.testing.assert_allclose(pairs.pair_energies.sum() / 2, expected["energy"])
    np.testing.assert_allclose(
        np.bincount(pairs.i, pairs.pair_forces[:, 1]), expected["forces"][:, 1]
    )
    chunks = vicinal.iter_neighbor_list(**CALL, pair_fn=soft, params=params, max_pairs=99)
    np.testing.assert_allclose(sum(c.pair_energies.sum() for c in chunks) / 2, expected["energy"])


@pytest.mark.parametrize("method", METHODS)
def test_sums_are_reproducible(use_threads, method):
    call = as_batch([liquid(1100), liquid(50)]) | {"cutoff": 3.0, "params": [[1.0, 2.0]]}
    results = []
    for threads in (1, 3, 3):
        use_threads(threads)
        results.append(vars(soft(**call, method=method)))
    np.testing.assert_equal(results[1:], results[:2])
    assert_sums(soft(**call, method=method), soft_sums(call, np.tile([1.0, 2.0], (1150, 1))))


@pytest.mark.also_on_gpu("loops")
def test_atoms_beyond_int32_cells():
    positions = np.array([[0.0, 0, 0.5], [0, 0, 2.0], [0, 1, 3.5]]) + np.array(
        [0, 0, 4 * (2.0**31 - 1)]
    )
    positions[1, 2] += 8
    call = {"positions": positions, "cutoff": 3.0, "cell": 4 * np.eye(3)}
    assert_sums(soft(**call, params=[[1.0, 1.0]]), soft_sums(call, np.ones((3, 2))))


def test_memory_does_not_grow_with_the_pairs(use_threads):
    use_threads(2)  # each thread has its own buffers
    positions, cell, _ = liquid(3000)
    for method in METHODS:  # so that nothing is compiled or loaded while memory is traced
        soft(positions, 3.0, cell, params=[[1.0, 1.0]], method=method)
    tracemalloc.start()
    soft(positions, 14.0, cell, params=[[1.0, 1.0]])  # 3.4 million pairs
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6


@pytest.mark.also_on_gpu("loops")
def test_a_faulty_system_raises_or_is_nan():
    broken = Structure(np.array([[0.0, 0, 0], [0, np.nan, 0]]), np.eye(3), np.zeros(3, bool))
    call = as_batch([LIQUID, broken, liquid(0)]) | {"cutoff": 3.0, "params": [[1.0, 1.0]]}
    with pytest.raises(vicinal.InputError, match="system 1, its atom 1"):
        soft(**call)
    result = soft(**call, check=False)
    assert result.ok.tolist() == [True, False, True] == np.isfinite(result.energy).tolist()
    assert np.isnan(result.forces).any(axis=1).tolist() == [False] * 40 + [True] * 2
    pairs = vicinal.neighbor_list(
        **CALL, pair_fn=tilted, params=[[1.0, 1.0]], capacity=9, check=False
    )
    assert np.isnan(pairs.pair_energies).all() and np.isnan(pairs.pair_forces).all()


def _halved(value):
    return value / 2


@numba.njit
def _doubled(value):
    return 2 * value


def test_a_function_may_use_closures_defaults_and_other_functions():
    def make(height):
        @vicinal.pair_potential
        def both(r, params_i, params_j, width=2):
            energy, slope = lennard_jones(r, (1.0, 0.1), (1.0, 0.1), 3.0)
            return _doubled(_halved(height)) * np.exp(-r / width) + 0 * energy, 0 * slope

        return both

    distances = vicinal.neighbor_list(**CALL, distances=True).distances
    for height in (1.0, 3):
        expected = height * np.exp(-distances / 2).sum() / 2
        np.testing.assert_allclose(make(height)(**CALL).energy, expected)


def exp(r):
    return math.exp(-r)


def test_a_helper_may_share_the_name_of_an_attribute_and_cutoff_may_have_a_default():
    @vicinal.pair_potential
    def decaying(r, params_i, params_j, cutoff=100.0):
        return cutoff * exp(r), 0.0

    distances = vicinal.neighbor_list(**CALL, distances=True).distances
    np.testing.assert_allclose(decaying(**CALL).energy, 1.5 * np.exp(-distances).sum())


_plain_morse = morse.function


@functools.wraps(_plain_morse)
def _twice_morse(r, params_i, params_j, cutoff):
    energy, slope = _plain_morse(r, params_i, params_j, cutoff)
    return 2 * energy, 2 * slope


def test_a_wrapper_is_not_taken_for_the_cached_potential():
    call = CALL | {"params": [[1.0, 1.0, 2.0]]}
    plain = morse(**call).energy
    np.testing.assert_allclose(vicinal.pair_potential(_twice_morse)(**call).energy, 2 * plain)


@pytest.mark.slow
def test_the_widest_params():
    params = np.random.default_rng(0).random((40, 64))
    last = vicinal.pair_function(lambda vector, r, a, b: (a[63] + 2 * b[37], (0.0, 0.0, 0.0)))
    pairs = vicinal.neighbor_list(**CALL, pair_fn=last, params=params)
    np.testing.assert_allclose(pairs.pair_energies, params[pairs.i, 63] + 2 * params[pairs.j, 37])


def _uses_an_unknown_name(r, params_i, params_j):
    energy = r * r
    return energy, unknown  # here  # noqa: F821


def _opens_a_file(r, params_i, params_j):
    energy = r * r
    return energy, open("file")  # here  # noqa: PTH123


def _reads_past_the_row(r, params_i, params_j):
    energy = r * params_i[0]
    return energy, params_j[2]  # here


def _unpacks_too_much(r, params_i, params_j):
    a, b, c = params_i  # here
    return a * r, b * c


def _scales_a_tuple(vector, r, params_i, params_j):
    energy = r * r
    return energy, vector / r  # here


def _broken(value):
    return value.no_such_attribute  # here


def _calls_a_broken_helper(r, params_i, params_j):
    return r, _broken(r)


def _returns_no_slope(r, params_i, params_j):  # here
    return r


def _returns_a_flat_force(vector, r, params_i, params_j):  # here
    return r, (r, r)


@pytest.mark.also_on_gpu("loops")
@pytest.mark.parametrize(
    "function",
    [
        _opens_a_file,
        _uses_an_unknown_name,
        _reads_past_the_row,
        _unpacks_too_much,
        _scales_a_tuple,
        _calls_a_broken_helper,
        _returns_no_slope,
        _returns_a_flat_force,
    ],
)
def test_errors_point_at_the_users_line(function):
    lines, first = inspect.getsourcelines(_broken if "helper" in function.__name__ else function)
    line = first + next(k for k, text in enumerate(lines) if "# here" in text)
    with pytest.raises(vicinal.InputError) as caught:
        if "vector" in inspect.signature(function).parameters:
            vicinal.neighbor_list(
                **CALL, pair_fn=vicinal.pair_function(function), params=[[1.0, 2.0]]
            )
        else:
            vicinal.pair_potential(function)(**CALL, params=[[1.0, 2.0]])
    message = str(caught.value)
    assert f'test_potentials.py", line {line}\n' in message and "# here" in message
    assert len(message) < 900


def test_an_exception_in_the_function_is_raised():
    @vicinal.pair_potential
    def picky(r, params_i, params_j):
        return params_i[int(r)], 0.0

    with pytest.raises(IndexError):
        picky(**CALL, params=[[1.0, 2.0]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params": np.ones(40)}, r"params\[:, None\]"),
        ({"params": np.ones((39, 2))}, r"params must have shape \(40, K\)"),
        ({"params": np.ones((40, 65))}, "at most 64"),
        ({"params": [["a", "b"]]}, "params must hold"),
        ({"cutoff": None}, "cutoff must be a number"),
        ({"cutoff": 3000.0}, "check the units"),
        ({"nearest": 3}, "cannot be summed with nearest"),
        ({"targets": np.array([1])}, "cannot be summed with targets"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(vicinal.InputError, match=message):
        soft(**CALL | {"params": [[1.0, 1.0]]} | changes)


def test_misuse_is_named():
    with pytest.raises(vicinal.InputError, match=r"must take \(r, params_i, params_j\)"):
        vicinal.pair_potential(lambda r: (r, r))
    with pytest.raises(vicinal.InputError, match="plain Python function"):
        vicinal.pair_function(math.exp)
    with pytest.raises(vicinal.InputError, match="pass that as pair_fn"):
        vicinal.neighbor_list(**CALL, params=[[1.0]])
    for without_a_call in (
        lambda: damped_shifted_force(LIQUID.positions, 3.0),
        lambda: damped_shifted_force(rattled(), 3.0, params=[[1.0]]),
        lambda: vicinal.neighbor_list(**CALL, pair_fn=damped_shifted_force, params=[[1.0]]),
    ):
        with pytest.raises(vicinal.InputError, match=r"write damped_shifted_force\(\) in its"):
            without_a_call()
    with pytest.raises(TypeError, match="capacity"):
        soft(**CALL, capacity=5)
    with pytest.raises(vicinal.InputError, match="brings its own cutoff"):
        soft(vicinal.verlet_list(**CALL, skin=0.5), 3.0)
    with pytest.raises(vicinal.InputError, match="brings its own check"):
        soft(vicinal.verlet_list(**CALL, skin=0.5, check=False), check=True)
    with pytest.raises(vicinal.InputError, match="cannot be summed with nearest"):
        soft(vicinal.verlet_list(**CALL, skin=0.5, nearest=2))
    options = {"pair_fn": tilted, "params": [[1.0, 1.0]]}
    with pytest.raises(vicinal.InputError, match="pair_fn again"):
        vicinal.neighbor_list(**CALL, out=vicinal.neighbor_list(**CALL, **options))
    with pytest.raises(vicinal.InputError, match="no pair_energies"):
        vicinal.neighbor_list(**CALL, **options, out=vicinal.neighbor_list(**CALL))


def test_functions_and_results_pickle():
    for potential in (lennard_jones, damped_shifted_force(0.3), soft):
        assert pickle.loads(pickle.dumps(potential)) is potential
    result = soft(**CALL, params=[[1.0, 1.0]])
    np.testing.assert_equal(vars(pickle.loads(pickle.dumps(result))), vars(result))

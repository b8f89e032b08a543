"""Verlet lists of NumPy's arrays."""

import copy
import pickle
from types import SimpleNamespace

import ase.build
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.helpers.strategies import fewer
from tests.helpers.support import (
    CASES,
    METHODS,
    ROOT,
    as_batch,
    assert_same_pairs,
    case_structure,
    liquid,
    table,
)
from tests.helpers.walks import (
    assert_like_fresh,
    assert_sums,
    check_walk,
    check_walk_of_sums,
    soft,
    soft_sums,
    tilted,
)
from vicinal._neighbors.cpu import backend
from vicinal._neighbors.cpu.potential import tiles

pytestmark = pytest.mark.also_on_gpu("loops")

each_method = pytest.mark.parametrize("method", METHODS)
LIQUID = liquid(120)
PARTS = [liquid(60), liquid(0), liquid(90, seed=1)]
BATCH = as_batch(PARTS)


def assert_fresh(verlet, positions, cutoff, cell=None, **options):
    options = {name: value for name, value in options.items() if name != "positions"}
    fresh = vicinal.neighbor_list(positions, cutoff, cell, **options)
    assert_like_fresh(verlet.neighbors, fresh, options.get("sort", False))


def nudged(positions, atom, by):
    positions = positions.copy()
    positions[atom] += by
    return positions


@pytest.mark.host_only("tests/cuda/neighbors has its own version")
@fewer(2)
@given(st.data())
@pytest.mark.quick
def test_any_walk(poisoned_memory, data):
    check_walk(data)


@pytest.mark.bounds_build
@pytest.mark.generic_build
@pytest.mark.host_only("tests the CPU's threads")
@fewer(8)
@given(st.data())
@pytest.mark.quick
def test_any_walk_on_threads(use_threads, data):
    use_threads(3)
    check_walk(data)


@pytest.mark.bounds_build
@pytest.mark.generic_build
@pytest.mark.host_only("tests the CPU's tiles")
@fewer(4)
@given(st.data())
@pytest.mark.quick
def test_any_walk_of_sums(use_threads, data):
    use_threads(data.draw(st.integers(1, 3)))
    check_walk_of_sums(data)


@pytest.mark.parametrize("method", ["auto", "cluster_tile"])
@pytest.mark.parametrize("name", CASES)
def test_hard_cases(name, method):
    structure, cutoff = case_structure(name), CASES[name]["cutoff"]
    verlet = vicinal.verlet_list(
        structure.positions, cutoff, *structure[1:], skin=0.1 * cutoff, method=method
    )
    assert_same_pairs(verlet.neighbors, structure.reference(cutoff))
    noise = np.random.default_rng(0).uniform(-0.02, 0.02, structure.positions.shape)
    for positions in (structure.positions + cutoff * noise, structure.positions):
        verlet = verlet.update(positions)
        assert_fresh(verlet, positions, cutoff, structure.cell, pbc=structure.pbc)


@pytest.mark.parametrize("unit", [1e-200, 1e-120, 1e-10, 1e120, 1e153])
def test_no_length_unit_is_assumed(unit):
    positions, cell = LIQUID.positions[:20] * unit, LIQUID.cell * unit
    pbc = unit > 1e-150  # below that, all of a periodic system's images would be pairs
    verlet = vicinal.verlet_list(positions, 4 * unit, cell, pbc, skin=unit)
    for step in (0.4, 0.9):
        verlet = verlet.update(moved := nudged(positions, 0, [step * unit, 0, 0]))
        assert_fresh(verlet, moved, 4 * unit, cell, pbc=pbc)
        assert verlet.rebuilt[0] == (step > 0.5 or not 1e-150 < unit < 1e150)


@each_method
@pytest.mark.quick
def test_half_the_skin_decides_for_each_system(method):
    start = vicinal.verlet_list(**BATCH, cutoff=3.0, skin=0.5, method=method)
    assert start.rebuilt.all() and start.ok.shape == (3,)
    for atom, by, rebuilt in ((3, 0.2499, []), (3, 0.2501, [0]), (99, 0.2501, [2]), (99, 9, [2])):
        verlet = start.update(positions := nudged(BATCH["positions"], atom, [0, by, 0]))
        assert np.flatnonzero(verlet.rebuilt).tolist() == rebuilt
        assert_fresh(verlet, **BATCH | {"positions": positions}, cutoff=3.0)
        assert not verlet.update(positions).rebuilt.any()
    for force in (True, [False, True, True]):
        np.testing.assert_array_equal(start.update(BATCH["positions"], force=force).rebuilt, force)


@each_method
def test_two_atoms_that_meet_halfway(method):
    for gap in (3.4999, 3.5, 3.5001):
        positions = np.array([[0.0, 0, 0], [gap, 0, 0]])
        verlet = vicinal.verlet_list(positions, 3.0, skin=0.5, method=method)
        for by in (0.24996, 0.25, 0.25001, 0.2501):
            moved = positions + np.array([[by, 0, 0], [-by, 0, 0]])
            assert_fresh(verlet.update(moved), moved, 3.0)


@each_method
def test_rewrapping_needs_no_search(method):
    positions, cell = LIQUID.positions - 0.5, LIQUID.cell
    verlet = vicinal.verlet_list(positions, 3.0, cell, skin=0.5, method=method, sort=True)
    jumps = np.random.default_rng(0).integers(-500, 500, positions.shape) @ cell
    for moved in (positions % cell[0, 0], positions + jumps + 0.1, positions):
        verlet = verlet.update(moved)
        assert not verlet.rebuilt.any()
        assert_fresh(verlet, moved, 3.0, cell, sort=True)


@pytest.mark.bounds_build
@pytest.mark.generic_build
@pytest.mark.host_only("tests the CPU's tiles")
@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize(("cutoff", "skin", "half"), [(4.0, 1.0, 0), (9.5, 0.6, 0), (3.0, 3.0, 1)])
def test_a_liquid_with_long_rows(cutoff, skin, half, wrap, monkeypatch):
    """Some atoms race while the cell breathes. No sum may need a new search."""
    random, (positions, cell, _) = np.random.default_rng(0), liquid(700)
    speeds = skin / 25 * random.normal(size=(700, 3)) * random.random((700, 1)) ** 3
    params, options = random.random((700, 2)), {"cutoff": cutoff, "half": bool(half)}
    verlet, rebuilds = (
        vicinal.verlet_list(positions, cell=cell, skin=skin, layout=None, **options),
        0,
    )
    monkeypatch.setattr(backend, "tiles", SimpleNamespace(scan_stored=tiles.scan_stored))
    for step in range(12):
        strain = 1 + 0.01 * np.sin(step) * np.array([1, -1, 0.5])
        moved = (positions + step * speeds) * strain
        call = {"positions": moved % (cell @ strain) if wrap else moved, "cell": cell * strain}
        verlet = verlet.update(**call)
        rebuilds += int(verlet.rebuilt[0])
        assert_sums(soft(verlet, params=params), soft_sums(call | options, params))
    assert 0 < rebuilds < 9


@pytest.mark.host_only("tests the copies of NumPy's arrays on the host")
@pytest.mark.parametrize("copied", ["labels", "strides", "lists"])
def test_positions_that_must_be_copied(poisoned_memory, copied):
    order = np.random.default_rng(0).permutation(150)
    call = BATCH | {"cutoff": 3.0, "distances": True}
    if copied == "labels":
        labels = np.arange(3).repeat(np.diff(call.pop("batch_ptr")))
        call |= {"batch_idx": labels[order], "positions": call["positions"][order]}
    else:
        convert = np.asfortranarray if copied == "strides" else np.ndarray.tolist
        call["positions"] = convert(call["positions"])
    verlet = vicinal.verlet_list(**call, skin=0.5).update(call["positions"])
    assert_fresh(verlet, **call)


def test_shifts_that_would_not_fit_are_refused():
    verlet = vicinal.verlet_list(np.array([[0.0] * 3, [1.0] * 3]), 3.0, 8 * np.eye(3), skin=1.0)
    far = np.array([[0.0] * 3, [1.0, 1.0, 1 + 8 * 2.0**29]])
    assert_fresh(verlet.update(far), far, 3.0, 8 * np.eye(3))
    with pytest.raises(vicinal.InputError, match="int32"):
        verlet.update(nudged(far, 1, [0, 0, 8 * 2.0**32]))


@pytest.mark.parametrize(
    ("deformation", "rebuilt"),
    [
        (0.86 * np.eye(3), False),
        (0.85 * np.eye(3), True),  # 3.5 * 0.85 < 3
        (np.diag([1.5, 1.0, 1.0]), False),
        ([[1, 0.1, 0], [0, 1, 0], [0, 0, 1]], False),
        ([[1, 0.4, 0], [0, 1, 0], [0, 0, 1]], True),
        ([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]], False),
    ],
)
def test_strain_counts_against_the_skin(deformation, rebuilt):
    positions, cell = LIQUID.positions @ deformation, LIQUID.cell @ deformation
    verlet = vicinal.verlet_list(LIQUID.positions, 3.0, LIQUID.cell, skin=0.5).update(
        positions, cell
    )
    assert verlet.rebuilt[0] == rebuilt
    assert_fresh(verlet, positions, 3.0, cell)
    assert_fresh(verlet.update(positions + 0.01), positions + 0.01, 3.0, cell)


def test_strain_and_motion_add_up():
    start = vicinal.verlet_list(LIQUID.positions, 3.0, LIQUID.cell, skin=0.5)
    for by, rebuilt in ((0.07, False), (0.08, True)):  # (3.5 * 0.9 - 3) / 2 = 0.075
        positions = nudged(0.9 * LIQUID.positions, 0, [by, 0, 0])
        assert start.update(positions, 0.9 * LIQUID.cell).rebuilt[0] == rebuilt


@each_method
def test_buffers_grow(method):
    verlet = vicinal.verlet_list(**BATCH, cutoff=3.0, skin=0.5, method=method, layout="matrix")
    dense = BATCH | {"positions": BATCH["positions"].copy(), "cell": BATCH["cell"].copy()}
    dense["positions"][:60] *= 0.3
    dense["cell"][0] *= 0.3
    verlet = verlet.update(dense["positions"], dense["cell"], inplace=True)
    assert verlet.rebuilt.tolist() == [True, False, False]
    assert_like_fresh(verlet.neighbors, vicinal.neighbor_matrix(**dense, cutoff=3.0), False)


@pytest.mark.parametrize("half", [False, True])
def test_skin_capacity_counts_as_capacity_does(half):
    options = BATCH | {"cutoff": 3.0, "skin": 0.5, "half": half}
    required = vicinal.neighbor_list(**BATCH, cutoff=3.5, half=half).required
    assert vicinal.verlet_list(**options, skin_capacity=required).skin_required == required
    with pytest.raises(vicinal.CapacityError, match=f"skin_capacity is {required - 1}") as caught:
        vicinal.verlet_list(**options, skin_capacity=required - 1)
    assert caught.value.required == required


@pytest.mark.parametrize("method", ["cell_list", "cluster_tile"])
@pytest.mark.parametrize("short", ["skin_capacity", "segments"])
def test_the_update_after_an_overflow_rebuilds(method, short):
    options = BATCH | {"cutoff": 3.0, "skin": 0.5, "method": method, "distances": True}
    exact = vicinal.verlet_list(**options)
    with pytest.raises(vicinal.CapacityError) as caught:
        vicinal.verlet_list(**options, skin_capacity=0)
    tight = {"skin_capacity": caught.value.required, "segments": exact.neighbors.segment_counts}
    sizes = {"skin_capacity": 10**5, "segments": 10**5, short: tight[short]}
    positions, cell = BATCH["positions"].copy(), BATCH["cell"].copy()
    factor = 0.9 if short == "segments" else 0.2  # the first leaves the candidates as they are
    positions[:60] *= factor
    cell[0] *= factor

    checked = vicinal.verlet_list(**options, **sizes)
    with pytest.raises(vicinal.CapacityError):
        checked.update(positions, cell, inplace=True)
    assert_fresh(checked, **BATCH, cutoff=3.0, distances=True)
    assert_fresh(checked.update(BATCH["positions"]), **BATCH, cutoff=3.0, distances=True)

    verlet = vicinal.verlet_list(**options, **sizes, check=False).update(positions, cell)
    assert verlet.ok.tolist() == [False, True, True]
    second = verlet.neighbors.segment_ptr[1]
    assert np.isnan(verlet.neighbors.distances[:second]).all()
    assert np.isfinite(verlet.neighbors.distances[second:]).all()
    sums = soft(verlet, params=[[1.0, 1.0]])
    assert np.isnan(sums.energy).tolist() == [True, False, False] == (~sums.ok).tolist()
    verlet = verlet.update(BATCH["positions"], BATCH["cell"])
    assert verlet.rebuilt.tolist() == [True, False, False] and verlet.ok.all()
    assert_fresh(verlet, **BATCH, cutoff=3.0, distances=True)


@pytest.mark.parametrize("fault", ["nan", "inf", "flat cell", "nan cell"])
def test_a_faulty_system_raises_or_is_flagged(fault):
    positions, cell = BATCH["positions"].copy(), BATCH["cell"].copy()
    if "cell" in fault:
        cell[2, 1] = cell[2, 0] if fault == "flat cell" else np.nan
    else:
        positions[70, 1] = float(fault)
    options = BATCH | {"cutoff": 3.0, "skin": 0.5, "segments": 3000, "skin_capacity": 9000}
    with pytest.raises(vicinal.InputError, match="system 2"):
        vicinal.verlet_list(**options).update(positions, cell)
    verlet = vicinal.verlet_list(**options, check=False).update(positions, cell)
    assert verlet.ok.tolist() == [True, True, False]
    assert_fresh(verlet.update(BATCH["positions"], BATCH["cell"]), **BATCH, cutoff=3.0)


@pytest.mark.host_only("moving the arrays to the GPU would copy them, and hide any sharing")
def test_a_list_is_a_value():
    positions, cell, params = LIQUID.positions.copy(), LIQUID.cell.copy(), np.ones((120, 2))
    first = vicinal.verlet_list(positions, 3.0, cell, skin=0.5, capacity=3000)
    positions[:], cell[:] = LIQUID.positions[::-1], 0.0
    second = first.update(LIQUID.positions + 0.01)
    assert second.update(positions, inplace=True) is second and second.rebuilt.all()
    assert_fresh(second, positions, 3.0, LIQUID.cell)
    assert_fresh(first, LIQUID.positions, 3.0, LIQUID.cell)
    assert_sums(soft(first, params=params), soft_sums(LIQUID._asdict() | {"cutoff": 3.0}, params))
    assert not first.update(LIQUID.positions).rebuilt.any()
    with pytest.raises(AttributeError):
        first.neighbors = None


@pytest.mark.host_only("tests/cuda/neighbors has its own version")
@each_method
def test_a_checkpoint_goes_on_as_the_original(method):
    options = {"pair_fn": tilted, "params": np.ones((150, 2)), "method": method}
    verlet = vicinal.verlet_list(**BATCH, cutoff=3.0, skin=0.5, **options)
    for restored in (pickle.loads(pickle.dumps(verlet)), copy.deepcopy(verlet)):
        for by in (0.1, 0.3):
            ours, theirs = (v.update(nudged(BATCH["positions"], 0, by)) for v in (restored, verlet))
            assert ours.rebuilt.tolist() == [by > 0.2, False, False]
            assert_like_fresh(ours.neighbors, theirs.neighbors, True)


@pytest.mark.host_only("the stored list holds NumPy's arrays")
@pytest.mark.quick
def test_stored_checkpoints_open():
    verlet, positions, sums = pickle.loads(
        (ROOT / "tests/data/verlet-format-1.pickle").read_bytes()
    )
    verlet = verlet.update(positions + 0.1)
    assert not verlet.rebuilt.any()
    assert_fresh(verlet, positions + 0.1, 3.0, liquid(12).cell)
    np.testing.assert_allclose(soft(verlet, params=[[1.0, 2.0]]).forces, sums.forces)
    later = verlet.__getstate__() | {"format_version": 99}
    with pytest.raises(vicinal.VicinalError, match="upgrade"):
        copy.copy(verlet).__setstate__(later)


@pytest.mark.host_only("tests the size of the CPU's list of candidates")
def test_with_cluster_tile_a_slot_may_stand_for_a_pair_of_clusters():
    call = liquid(1500)._asdict() | {"cutoff": 5.0}
    options = call | {"skin": 1.0, "method": "cluster_tile", "layout": None}
    slots = vicinal.neighbor_list(**call | {"cutoff": 6.0}).num_pairs // 60
    verlet = vicinal.verlet_list(**options, skin_capacity=slots)
    assert_sums(soft(verlet, params=[[1.0, 1.0]]), soft_sums(call, np.ones((1500, 2))))


@pytest.mark.host_only("tests the CPU's threads")
def test_threads_do_not_change_the_order(use_threads):
    positions, cell, _ = liquid(2000)
    found = []
    for threads in (1, 3):
        use_threads(threads)
        for method in ("cell_list", "cluster_tile"):
            verlet = vicinal.verlet_list(positions, 3.0, cell, skin=0.5, method=method)
            found.append((table(verlet.update(positions + 0.1).neighbors), verlet.skin_required))
    np.testing.assert_equal(found[:2], found[2:])


@pytest.mark.host_only("ase.Atoms are always on the host")
def test_atoms_bring_their_cell():
    frames = [ase.build.bulk("Cu", cubic=True), ase.build.molecule("H2O")]
    by_symbol = vicinal.TypeCutoffs(["Cu"] * 4 + ["O", "H", "H"], {("O", "H"): 1.1}, 2.6)
    verlet = vicinal.verlet_list(frames, by_symbol, skin=0.5)
    frames[0].set_cell(frames[0].cell * 1.1, scale_atoms=True)
    assert_fresh(verlet.update(frames), frames, by_symbol)
    with pytest.raises(vicinal.InputError, match="number of atoms in a system"):
        verlet.update(frames[::-1])
    frames[0].pbc = False
    with pytest.raises(vicinal.InputError, match="pbc"):
        verlet.update(frames)


@pytest.mark.host_only("the same checks serve every device")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"skin": -1.0}, "skin must be zero or positive"),
        ({"skin": None}, "skin must be a number"),
        ({"skin": np.nan}, "skin must be"),
        ({"skin": 1e7}, "check the units"),
        ({"cutoff": [2.0, 3.0]}, "cutoff must be"),
        ({"cutoff": -3.0}, "cutoff must be positive"),
        ({"layout": "list"}, "layout must be"),
        ({"width": 9}, "width does not apply"),
        ({"layout": "matrix", "capacity": 9}, "capacity does not apply"),
        ({"layout": None, "distances": True}, "distances does not apply"),
        ({"skin_capacity": -1}, "skin_capacity must be"),
        ({"half": True, "nearest": 2}, "half cannot be combined"),
        ({"cell": None, "pbc": True}, "no cell is given"),
        ({"batch_ptr": np.array([0, 7])}, "batch_ptr must run"),
        ({"targets": np.array([500])}, "out of range"),
        ({"positions": np.zeros((4, 2))}, r"shape \(N, 3\)"),
        ({"pair_fn": len}, "pair_fn must be made by"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(vicinal.InputError, match=message):
        vicinal.verlet_list(**LIQUID._asdict() | {"cutoff": 3.0, "skin": 0.5} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positions": LIQUID.positions[1:]}, "for 120 atoms, but positions has 119"),
        ({"positions": LIQUID.positions[:, :2]}, r"shape \(N, 3\)"),
        ({"cell": np.eye(2)}, "cell must have shape"),
        ({"force": [True, False]}, r"force must have shape \(1,\)"),
        ({"force": np.array([0.5])}, "force must hold booleans"),
        ({"inplace": "yes"}, "inplace must be"),
    ],
)
def test_bad_updates_are_named(changes, message):
    verlet = vicinal.verlet_list(**LIQUID._asdict(), cutoff=3.0, skin=0.5)
    with pytest.raises(vicinal.InputError, match=message):
        verlet.update(**{"positions": LIQUID.positions} | changes)
    with pytest.raises(vicinal.InputError, match="made with no cell"):
        vicinal.verlet_list(LIQUID.positions, 3.0, skin=0.5).update(LIQUID.positions, LIQUID.cell)

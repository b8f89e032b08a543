import array_api_strict as strict
import ase.build
import ase.collections
import ase.neighborlist
import jax
import jax.numpy as jnp
import mlx.core as mx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vicinal
from tests.helpers import faults
from tests.helpers.strategies import fewer, structures
from tests.helpers.support import CASES, case_structure, lengths, liquid
from vicinal import InputError, System, validate
from vicinal._arrays.torch import TORCH
from vicinal._system.scan import dispatch

WATER = ase.build.molecule("H2O")
SOUND = {"types": WATER.numbers, "positions": WATER.positions, "cell": 5 * np.eye(3), "pbc": True}


def codes(*arguments, **options):
    return [problem.code for problem in validate(*arguments, **options)]


def backwards(array):
    return np.flip(np.flip(array).copy())


@pytest.mark.parametrize("convert", [np.asarray, backwards, torch.tensor])
@fewer(3)
@given(st.data())
def test_faults_by_the_kernel(convert, data):
    faults.check_any_faults(data.draw, convert)


@pytest.mark.parametrize("convert", [mx.array, torch.tensor, strict.asarray])
@fewer(4)
@given(st.data())
def test_faults_by_array_operations(convert, data):
    """PyTorch's CPU stands in for MPS, and float32 is all that Metal has."""
    kinds = type(TORCH), type(vicinal._arrays.detection.framework_of(strict.asarray(1)))
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(dispatch, "choose_scan", _only_array_operations)
        for kind in kinds:
            patch.setattr(kind, "on_host", lambda *_: False)
        faults.check_any_faults(data.draw, convert, [np.float32])


def _only_array_operations(framework, positions, choose=dispatch.choose_scan):
    run_scan = choose(framework, positions)
    assert run_scan.__module__.endswith("array_api")
    return run_scan


@pytest.mark.parametrize("convert", [torch.tensor, mx.array])
def test_array_operations_read_back_only_a_status(convert, monkeypatch):
    arrays = [convert(each) for each in (np.ones(500, int), *liquid(500))]
    kind, sizes = type(vicinal._arrays.detection.framework_of(arrays[1])), []
    to_host = kind.to_host
    monkeypatch.setattr(kind, "on_host", lambda *_: False)
    monkeypatch.setattr(kind, "to_host", lambda *a: sizes.append(a[2].shape) or to_host(*a))
    assert validate(*arrays, overlap=False) == [] and sizes == [(4,)]


@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        ({"positions": np.zeros((3, 2))}, "shape", r"positions must have shape \(N, 3\)"),
        ({"positions": [[0, 0, 0], [1]]}, "shape", "not a rectangular array"),
        ({"positions": np.eye(3, dtype=int)}, "dtype", "positions must hold float32"),
        ({"positions": np.eye(3, dtype=np.float16)}, "dtype", "float16"),
        ({"positions": torch.eye(3, dtype=torch.bfloat16)}, "dtype", "bfloat16"),
        ({"types": [8, 1]}, "shape", r"types must have shape \(3,\), got \(2,\)"),
        ({"types": [8.0, 1.0, 1.0]}, "dtype", "types must hold integers"),
        ({"types": ["O", "H", "H"]}, "dtype", "types must hold integers"),
        ({"cell": [5, 5, 5]}, "shape", "numpy.diag"),
        ({"cell": np.ones((2, 3, 3))}, "shape", "pass batch_ptr"),
        ({"cell": None}, "dependent_cell", "zero or linearly dependent"),
        ({"cell": torch.eye(3)}, "device", "cell comes from torch"),
        ({"positions": torch.eye(3), "cell": jnp.eye(3)}, "device", "cell comes from JAX"),
        ({"positions": torch.eye(3), "cell": torch.eye(3, device="meta")}, "device", "meta"),
        ({"pbc": [1, 2, 0]}, "dtype", "pbc must hold booleans"),
        ({"pbc": [True, True]}, "shape", "pbc must have shape"),
        ({"pbc": [1, 0, 1]}, "cell_on_open_axis", r"axis 1, \[0.0, 5.0, 0.0\]"),
        ({"batch_ptr": [0, 2]}, "batch", "runs from 0 to 2"),
        ({"batch_ptr": [0]}, "batch", "runs from 0 to 0"),
        ({"batch_ptr": np.array([0, 200, 3], np.uint8)}, "batch", "system 1 runs from 200 to 3"),
        ({"batch_ptr": [[0, 3]]}, "shape", "batch_ptr must have shape"),
        ({"batch_idx": [0, 1, 0]}, "batch", "must not decrease"),
        ({"batch_idx": [0, 0, 10**12]}, "batch", "puts atom 2 in system"),
        ({"batch_idx": [0, 0, 0], "batch_ptr": [0, 3]}, "batch", "only one"),
    ],
)
@pytest.mark.quick
def test_each_error_is_reported_and_raised(change, code, message):
    first, *others = validate(**SOUND | change)
    assert (first.code, first.severity) == (code, "error") and first.remedy
    assert {problem.code for problem in others} <= {"not_checked"}
    with pytest.raises(InputError, match=message):
        System(**SOUND | change)


def test_one_problem_does_not_hide_another():
    positions = [[0, 0, 0], [np.nan, 0, 0], [2, 0, 0], [2, 0, 0.1]]
    problems = validate([1.5] * 4, positions, np.ones((3, 3)), [True, True, False])
    assert [(p.code, p.atom, p.partner) for p in problems] == [
        ("dtype", None, None),
        ("not_finite", 1, None),
        ("dependent_cell", None, None),
        ("cell_on_open_axis", None, None),
        ("overlap", 2, 3),
    ]
    assert codes([1], [0.0], np.ones((3, 3))) == ["shape", "dependent_cell", "not_checked"]


def test_no_check_is_skipped_in_silence():
    assert codes([1] * 3, torch.eye(3, device="meta")) == ["not_checked"]
    found = []
    jax.eval_shape(lambda r: found.extend(codes([1] * 3, r)), jnp.eye(3))
    assert found == ["not_checked"]
    positions = [[0, 0, 0], [1e300, 0, 0], [0, 0, 0], [0, 0, 0.1]]
    problems = validate([1] * 4, positions, 3 * np.eye(3), batch_ptr=[0, 2, 4])
    assert [(p.code, p.system, p.atom) for p in problems] == [
        ("overlap", 1, 2),
        ("not_checked", 0, None),
    ]


def test_dependence_is_judged_as_a_search_does():
    for tilt in (0, 1e-17, 1e-15, 1e-13, 1e-7, 1e-3):
        cell = [[1, 0, 0], [0, 1, 0], [1, 1, tilt]]
        assert ("dependent_cell" in codes([], [], cell)) == (tilt < 1e-14)
    for name in CASES:
        positions, cell, pbc = case_structure(name)
        System(np.ones(len(positions), int), positions, np.where(pbc[:, None], cell, 0), pbc)


def test_an_open_axis_with_a_vector_is_only_a_warning_for_ase():
    slab = ase.build.fcc111("Cu", (1, 1, 3), vacuum=10)
    assert [(p.code, p.severity, p.system) for p in validate([WATER, slab])] == [
        ("cell_on_open_axis", "warning", 1)
    ]
    assert validate(System.from_ase(slab)) == []
    assert validate(slab.numbers, slab.positions, slab.cell, slab.pbc)[0].severity == "error"


def test_real_structures_have_no_problem_until_their_unit_is_wrong():
    boxed = ase.build.molecule("C6H6", cell=[40] * 3, pbc=True)
    boxed.wrap()
    slab = ase.build.fcc111("Au", (2, 2, 2), vacuum=50, periodic=True)
    lone = ase.Atoms("H", cell=[30] * 3, pbc=True)
    assert validate([*ase.collections.g2, *ase.collections.dcdft, boxed, slab, lone]) == []
    for atoms in (ase.build.bulk("Cu").repeat(8), ase.build.molecule("C60")):
        for wrong, word in (("nm", "low"), ("pm", "high")):
            arrays = atoms.numbers, atoms.positions, atoms.cell, atoms.pbc
            (problem,) = validate(*arrays, wrong, overlap=False)
            assert (problem.code, problem.severity) == ("density", "warning")
            assert f"implausibly {word}" in problem.message
            assert validate(System(*arrays).to_unit(wrong)) == []


@fewer(4)
@given(structures())
def test_overlaps_equal_brute_force(structure):
    positions, cell, pbc = structure
    table = structure.reference(0.8)
    apart = lengths(structure.vectors(table))
    rows = table[np.lexsort([table[:, 1], apart, table[:, 0]])]
    nearest = rows[np.unique(rows[:, 0], return_index=True)[1], :2]
    problems = validate(np.ones(len(positions), int), positions, cell, pbc, overlap=0.8)
    found = [(p.atom, p.partner) for p in problems if p.code == "overlap"]
    assert found == sorted({(min(pair), max(pair)) for pair in nearest.tolist()})


def test_a_limit_counts_what_it_leaves_out():
    arrays = [1] * 30, np.full((30, 3), np.nan)
    assert [p.atom for p in validate(*arrays, limit=None)] == list(range(30))
    *listed, rest = validate(*arrays, limit=4)
    assert len(listed) == 4 and (rest.code, rest.atom) == ("not_finite", None)
    assert "26 more" in rest.message


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@fewer(4)
@given(st.data())
def test_any_list(convert, data):
    faults.check_any_list(data.draw, convert)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, mx.array])
def test_wrong_vectors_and_distances(convert):
    faults.check_wrong_measures(liquid(30), convert)


def test_lists_of_ase_and_of_our_own():
    atoms = ase.build.bulk("NaCl", "rocksalt", a=5.6)
    i, j, shifts, vectors = ase.neighborlist.neighbor_list("ijSD", atoms, 4.5)
    for right in (
        (i, j, shifts, vectors),
        {"i": i.astype(np.uint64), "j": j.tolist(), "shifts": shifts.astype(np.int8)},
        vicinal.neighbor_list(atoms, 4.5, capacity=99, vectors=True),
        vicinal.neighbor_matrix(atoms, 4.5, distances=True),
    ):
        assert codes(atoms, neighbors=right, cutoff=4.5) == []
    assert set(codes(atoms, neighbors=(i, j, -shifts), cutoff=4.5)) == {
        "extra_pair",
        "missing_pair",
    }
    assert codes(atoms, neighbors=(i, j[1:]), cutoff=4.5) == ["shape", "not_checked"]
    assert codes(atoms, neighbors=(i, j * 1.0), cutoff=4.5) == ["dtype", "not_checked"]
    (missing,) = validate(WATER, neighbors=([0], [1]), cutoff=1.0, half=True)
    assert "pair (0, 2) with shift [0, 0, 0] is missing, at a distance of 0.968" in missing.message
    assert codes(WATER, neighbors=([], []), cutoff=vicinal.Radii([0.9, 0.1, 0])) == ["missing_pair"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoff": 3.0}, "pass it as neighbors="),
        ({"neighbors": np.zeros((2, 5)), "cutoff": 3.0}, r"neighbors must be \(i, j"),
        ({"neighbors": {"i": [], "j": [], "vector": []}, "cutoff": 3.0}, "'vector', which"),
        ({"overlap": -1}, "overlap must be"),
        ({"limit": 0}, "limit must be"),
        ({"cell": np.eye(3)}, "cell cannot be passed"),
        ({"length_unit": "nm"}, "brings its"),
    ],
)
def test_unusable_options_raise(options, message):
    with pytest.raises(InputError, match=message):
        validate(WATER, **options)

"""vesin 0.7 is the reference. The tests also run with 0.6, which lacks padding and has uint64."""

import pickle

import ase.build
import numpy as np
import pytest
import torch
import vesin

import vicinal
from tests.helpers.adapters import assert_same_arrays, parameters, running_on_vicinal
from tests.helpers.snippets import run_page
from tests.helpers.support import Structure, first_half, in_order
from vicinal.integrations import vesin as ours

BOX = np.array([[4, 0, 0], [1.5, 3.5, 0], [-1, 0.5, 2.5]])
POINTS = np.random.default_rng(0).uniform(-2, 5, (12, 3))
# The atoms have 1, 2, 1 and 0 neighbors within 1.5.
CHAIN = np.array([[0.0, 0, 0], [1, 0, 0], [2.25, 0, 0], [9, 0, 0]])
CONVERTERS = {"numpy": np.asarray, "torch": torch.tensor}


def as_in_vesin_07(arrays):
    arrays = map(np.asarray, arrays)
    return [array.astype(np.int64) if array.dtype == np.uint64 else array for array in arrays]


def of_chain(quantities, convert=np.asarray, points=CHAIN, **options):
    calculator = ours.NeighborList(**{"cutoff": 1.5, "full_list": True} | options)
    return calculator.compute(convert(points), convert(np.eye(3)), False, quantities)


def test_the_parameters_are_those_of_vesin():
    assert set(parameters(vesin.NeighborList)) <= set(parameters(ours.NeighborList))
    assert parameters(vesin.NeighborList.compute) == parameters(ours.NeighborList.compute)
    assert parameters(vesin.ase_neighbor_list) == parameters(ours.ase_neighbor_list)


@pytest.mark.parametrize("framework", CONVERTERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "periodic", [True, np.False_, [1, 0, 1], torch.tensor([False, True, True])]
)
def test_a_full_list_is_that_of_vesin(periodic, dtype, framework):
    points, box = (CONVERTERS[framework](array.astype(dtype)) for array in (POINTS, BOX))
    found, expected = (
        module.NeighborList(cutoff=3, full_list=True, sorted=True, skin=0.5).compute(
            points, box, periodic, "ijSdDP"
        )
        for module in (ours, vesin)
    )
    assert type(found) is tuple and {type(array) for array in found} == {type(points)}
    found = list(map(np.asarray, found))
    assert all(array.flags.c_contiguous for array in found)
    assert assert_same_arrays(found, as_in_vesin_07(expected), 10 * np.finfo(dtype).eps) > 0


def test_a_half_list_holds_each_pair_once():
    calculator = ours.NeighborList(cutoff=3.0, full_list=False)
    found = np.column_stack(calculator.compute(POINTS.tolist(), BOX.tolist(), True, "PS"))
    pairs = Structure(POINTS, BOX, np.ones(3, bool)).reference(3.0)
    np.testing.assert_array_equal(in_order(found), pairs[first_half(pairs)])


def test_the_function_for_ase_is_that_of_vesin():
    for atoms in (ase.build.bulk("Si"), ase.build.molecule("H2O")):
        found, expected = (module.ase_neighbor_list("ijSdD", atoms, 4) for module in (ours, vesin))
        assert assert_same_arrays(found, as_in_vesin_07(expected)) > 0
    assert [len(i) for i in ours.ase_neighbor_list("i", atoms, 4)] == [6]


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize(
    ("options", "i", "j", "count"),
    [
        ({}, [0, 1, 1, 2], [1, 0, 2, 1], 4),
        ({"fixed_n_pairs": 4}, [0, 1, 1, 2], [1, 0, 2, 1], 4),
        ({"fixed_n_pairs": 3, "full_list": False}, [0, 1, -1], [1, 2, -1], 2),
        ({"fixed_n_pairs": 3}, [-1] * 3, [-1] * 3, 4),
        ({"padded_to": 2}, [0, 0, 1, 1, 2, 2, 3, 3], [1, -1, 0, 2, 1, -1, -1, -1], 8),
        ({"padded_to": 1}, [-1] * 4, [-1] * 4, 8),
        ({"padded_to": 1, "cutoff": 0.5}, [0, 1, 2, 3], [-1] * 4, 4),
        ({"padded_to": 1, "points": np.zeros((0, 3))}, [], [], 0),
    ],
)
def test_padding_and_the_number_of_pairs(options, i, j, count, convert):
    both, shifts, d, vectors, n = map(np.asarray, of_chain("PSdDn", convert, **options))
    i, j = np.array([i, j], np.int64)
    expected = (CHAIN[j] - CHAIN[i]) * (j >= 0)[:, None]
    np.testing.assert_array_equal(both, np.column_stack([i, j]), strict=True)
    np.testing.assert_array_equal(shifts, np.zeros((len(i), 3), np.int32), strict=True)
    np.testing.assert_array_equal(vectors, expected, strict=True)
    np.testing.assert_array_equal(d, abs(expected[:, 0]), strict=True)
    np.testing.assert_array_equal(n, np.array(count), strict=True)


@pytest.mark.parametrize(("name", "required"), [("padded_to", 2), ("fixed_n_pairs", 4)])
def test_too_few_slots_raise_unless_the_number_is_asked_for(name, required):
    with pytest.raises(vicinal.CapacityError, match=f"{name} is 1") as caught:
        of_chain("ij", **{name: 1})
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, RuntimeError) and error.required == required


@pytest.mark.parametrize("options", [{}, {"padded_to": 3}, {"fixed_n_pairs": 9}])
def test_tensors_keep_their_gradients(options):
    points = torch.tensor(CHAIN, requires_grad=True)
    of_chain("d", torch.as_tensor, points, **options)[0].sum().backward()
    assert points.grad[:, 0].tolist() == [-2, 0, 2, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padded_to": 0}, "padded_to must be positive"),
        ({"padded_to": 2, "fixed_n_pairs": 9}, "only one"),
        ({"padded_to": 2, "full_list": False}, "needs full_list"),
        ({"algorithm": "tree"}, "algorithm must be"),
        ({"n_threads": -1}, "n_threads must be"),
        ({"quantities": "ix"}, "holds 'x'"),
        ({"points": np.zeros((2, 4, 3))}, r"points must have shape \(N, 3\)"),
    ],
)
def test_unusable_arguments_are_refused(options, message):
    with pytest.raises(vicinal.InputError, match=message):
        of_chain(**{"quantities": "ij"} | options)


@pytest.mark.parametrize(
    ("cutoff", "box", "kind"),
    [(0, BOX, RuntimeError), (1, 0 * BOX, RuntimeError), (1, BOX[0], ValueError)],
)
def test_an_error_is_of_the_type_that_vesin_raises(cutoff, box, kind):
    for module in (vesin, ours):
        with pytest.raises(kind) as caught:
            module.NeighborList(cutoff=cutoff, full_list=True).compute(POINTS, box, True)
    assert isinstance(caught.value, vicinal.InputError)


@pytest.mark.parametrize("arguments", [(3.0, True), ({("Si", "Si"): 3.0},), ([1.5, 1.5],)])
def test_the_function_for_ase_names_the_adapter_that_takes_more(arguments):
    with pytest.raises(vicinal.InputError, match=r"integrations\.ase"):
        ours.ase_neighbor_list("i", ase.build.bulk("Si"), *arguments)


def test_the_metatomic_module_of_vesin_runs_on_it():
    import vesin.metatomic
    from metatomic.torch import NeighborListOptions, systems_to_torch

    def pairs():
        request = NeighborListOptions(4.0, True, True)
        calculator = vesin.metatomic.NeighborList(request, "angstrom", check_consistency=True)
        block = calculator.compute(systems_to_torch(ase.build.bulk("Si")))
        return sorted(block.samples.values.tolist())

    with running_on_vicinal(ours.install):
        found = pairs()
    assert found == pairs() and len(found) == 32


def test_the_manuals_examples_run():
    with run_page("vesin")["installed"]:
        assert vesin.NeighborList is ours.NeighborList

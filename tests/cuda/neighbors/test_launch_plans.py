"""One launch plan serves a kind of call in all sizes, and hides no mistake in a later call."""

import collections
import functools
import gc
import itertools
import weakref

import numpy as np
import pytest
import torch

import vicinal
from tests.cuda.gpus import STRATEGIES, on_gpu, tensor
from tests.helpers.support import as_batch, converted, liquid, on_host
from vicinal import SystemCutoffs
from vicinal._neighbors.bindings import dispatch, launch_plans
from vicinal._neighbors.cuda.launch_plan import LaunchPlan
from vicinal.potentials import lennard_jones

ON_THE_HOST = ("cell", "pbc", "batch_ptr", "batch_idx", "targets", "exclude", "params")
ON_THE_HOST += ("query_ptr", "query_idx")
on_either_side = pytest.mark.parametrize("keep", [(), ON_THE_HOST], ids=["device", "host"])
KINDS = (
    *("lone", "batch_ptr", "batch_idx", "uncounted", "exact", "matrix", "cutoffs", "rows"),
    *("radii", "types", "nearest", "potential", "one row of params"),
    *("system cutoffs", "query_ptr", "query_idx"),
)


def call_of(kind, sizes):
    """A function and its arguments, for systems with these numbers of atoms."""
    arguments = as_batch([liquid(size, seed) for seed, size in enumerate(sizes)])
    atoms, systems, search = sum(sizes), len(sizes), vicinal.neighbor_list
    labels = np.arange(systems).repeat(sizes)
    arguments |= {"cutoff": 3.0, "sort": True, "capacity": 60 * atoms + 1, "check": False}
    match kind:
        case "lone":
            arguments |= liquid(atoms)._asdict() | {"batch_ptr": None, "vectors": True}
        case "batch_idx":
            arguments |= {"batch_ptr": None, "batch_idx": labels, "num_systems": systems}
        case "uncounted":
            arguments |= {"batch_ptr": None, "batch_idx": labels, "check": True}
            arguments |= {"cell": None, "pbc": None}
        case "exact":
            arguments |= {"capacity": None, "check": True}
        case "matrix":
            del arguments["capacity"]
            search, arguments["width"] = vicinal.neighbor_matrix, 60 + systems
            arguments["fill_value"] = atoms + 1
        case "cutoffs":
            arguments |= {"cutoff": (2.0, 3.0), "capacity": (30 * atoms + 1, 60 * atoms + 1)}
        case "rows":
            arguments["targets"] = np.arange(0, atoms, 2)
            arguments["exclude"] = np.arange(atoms // 2 * 2).reshape(-1, 2)
        case "radii":
            arguments["cutoff"] = vicinal.Radii(np.linspace(1, 1.5, atoms))
        case "types":
            arguments["cutoff"] = vicinal.TypeCutoffs(np.arange(atoms) % 2, {(0, 1): 3.0})
        case "system cutoffs":
            arguments["cutoff"] = SystemCutoffs(np.linspace(2, 3, systems))
        case "query_ptr":
            arguments["queries"] = np.repeat(arguments["positions"] + 0.3, 2, axis=0)
            arguments |= {"query_ptr": 2 * arguments["batch_ptr"], "vectors": True}
            arguments["cutoff"] = vicinal.Radii(np.ones(atoms), np.linspace(1, 2, 2 * atoms))
        case "query_idx":
            arguments |= {
                "queries": arguments["positions"][1:] + 0.3,
                "query_idx": labels[:0:-1].copy(),
            }
            arguments["targets"] = np.arange(0, atoms - 1, 2)
            arguments["exclude"] = np.arange(atoms // 2 * 2).reshape(-1, 2)
        case "nearest":
            arguments["nearest"] = 3
        case "potential" | "one row of params":
            del arguments["capacity"]
            rows = atoms if kind == "potential" else 1
            search, arguments["params"] = lennard_jones, np.linspace([1, 1], [2, 1.5], rows)
    return search, arguments


def arrays_of(returned):
    names = ("i", "j", "indices", "shifts", "counts", "ok", "vectors", "energy", "forces")
    return [
        np.asarray(getattr(result, name), float)
        for result in map(on_host, returned if isinstance(returned, tuple) else [returned])
        for name in names
        if getattr(result, name, None) is not None
    ]


def assert_as_on_the_host(search, arguments, keep=()):
    found, right = arrays_of(on_gpu(search, keep, **arguments)), arrays_of(search(**arguments))
    for ours, theirs in zip(found, right, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.fixture(autouse=True)
def plans_made(monkeypatch):
    made, make = [], LaunchPlan.__init__

    def counting(plan, *arguments):
        made.append(plan)
        make(plan, *arguments)

    monkeypatch.setattr(launch_plans, "_plans", collections.OrderedDict())
    monkeypatch.setattr(LaunchPlan, "__init__", counting)
    return made


@on_either_side
@pytest.mark.parametrize("kind", KINDS)
def test_one_plan_serves_all_sizes(plans_made, kind, keep):
    for sizes in ([9, 7], [20, 0, 13], [2], [9, 7], [8, 8]):
        assert_as_on_the_host(*call_of(kind, sizes), keep)
    assert len(plans_made) == 1


@pytest.mark.parametrize("method", STRATEGIES)
def test_the_scratch_memory_grows_with_the_sizes(plans_made, method):
    for sizes in ([9, 7], [511], [512], [16] * 32, [17] * 65, [3]):
        search, arguments = call_of("rows", sizes)
        assert_as_on_the_host(search, arguments | {"method": method})
    assert len(plans_made) == 1


@on_either_side
@pytest.mark.parametrize("kind", KINDS)
def test_scratch_regions_never_overlap(plans_made, kind, keep):
    search, arguments = call_of(kind, [9, 7])
    on_gpu(search, keep, **arguments)
    (first,) = plans_made
    edges = (1, 31, 32, 33, 511, 512, 513, 2**14, 10**6 - 1, 2**31 - 2)
    for numbers in np.random.default_rng(0).choice(edges, (40, 5)).tolist():
        sizes = dict(zip(("atoms", "rows", "systems", "exclusions", "size"), numbers, strict=True))
        cells = {"batch.cell": np.zeros((numbers[2] % 7, 3, 3))}
        plan = first.adapted(sizes, cells if ("batch.cell", None) in first.regions else {})
        spans = sorted(
            {
                (plan.offset_of(key), plan.elements_of(key) * region.dtype.itemsize)
                for key, region in plan.regions.items()
            }
        )
        assert len(spans) == len({region.place for region in plan.regions.values()})
        for (begin, size), (after, _) in itertools.pairwise([*spans, (plan.scratch_bytes, 0)]):
            assert begin % 8 == 0 and begin + size <= after
        assert plan.constants.nbytes <= plan.cleared


def test_values_on_the_host_may_change(plans_made):
    search, arguments = call_of("batch_ptr", [9, 7])
    out = on_gpu(search, **arguments)
    plans_made.clear()
    for offsets in ([0, 9, 16], [0, 3, 16], [0, 16, 16]):
        arguments["cell"] *= 1.1  # the same array, with other values
        arguments["batch_ptr"] = offsets
        assert_as_on_the_host(search, arguments, ["cell"])
        on_gpu(search, ["cell"], **arguments, out=out)
        np.testing.assert_array_equal(on_host(out).j, search(**arguments).j)
    assert len(plans_made) == 2


def _resized(value):
    """The same argument, one longer, one shorter, of length 1, and empty."""
    if isinstance(value, vicinal.Radii):
        of_atoms = [vicinal.Radii(radii, value.query_radii) for radii in _resized(value.radii)]
        return of_atoms + [vicinal.Radii(value.radii, each) for each in _resized(value.query_radii)]
    if isinstance(value, SystemCutoffs):
        return map(SystemCutoffs, [*_resized(value.cutoffs), -value.cutoffs])
    if isinstance(value, vicinal.TypeCutoffs):
        return [vicinal.TypeCutoffs(types, value.cutoffs) for types in _resized(value.types)]
    if isinstance(value, np.ndarray):
        return [np.concatenate([value, value[-1:]]), value[:-1], value[:1], value[:0]]
    return []


def _wrong_values(value):
    if isinstance(value, np.ndarray) and value.dtype.kind == "i":
        return [value + 99, value - 99, value[::-1].copy(), value > 0, value.astype(float)]
    if type(value) is int:
        return [value + 1, 0, -1, 2**31 - 1, 2**31, 2**57, 2**70, float(value), True, (value,)]
    if type(value) is tuple and type(value[0]) is int:
        return [value[:1], (value[0], -1), (value[0], 2**57), (value[0], True)]
    return []


def _changed_calls(kind):
    _, arguments = call_of(kind, [5, 4])
    for name, value in arguments.items():
        if name != "nearest":
            for other in (*_resized(value), *_wrong_values(value)):
                yield arguments | {name: other}
    for sizes in ([0], [0, 0], [1], [1, 0]):
        yield call_of(kind, sizes)[1]
    yield arguments | {"positions": arguments["positions"][:, :2].copy()}


def _outcome(search, keep, arguments):
    try:
        return arrays_of(on_gpu(search, keep, **arguments))
    except vicinal.VicinalError as error:
        return type(error), str(error)


@on_either_side
@pytest.mark.parametrize("kind", KINDS)
def test_an_earlier_call_changes_no_outcome(simulator, monkeypatch, kind, keep):
    search, first = call_of(kind, [5, 4])
    on_gpu(search, keep, **first)
    errors = 0
    for arguments in _changed_calls(kind):
        found = _outcome(search, keep, arguments)
        with monkeypatch.context() as patch:
            patch.setattr(launch_plans, "kind_of_call", lambda _: None)
            np.testing.assert_equal(found, _outcome(search, keep, arguments))
        errors += isinstance(found, tuple)
    assert errors > 5


def test_a_periodic_axis_needs_a_cell_on_every_call():
    search = functools.partial(vicinal.neighbor_list, cutoff=3.0, capacity=99, check=False)
    search(tensor(liquid(5).positions), pbc=[False] * 3)
    with pytest.raises(vicinal.InputError, match="cell"):
        search(tensor(liquid(5).positions), pbc=[True, False, False])


def test_without_a_batch_there_is_one_cell():
    positions, cell, _ = liquid(5)
    on_gpu(positions=positions, cutoff=3.0, cell=cell[None])
    with pytest.raises(vicinal.InputError, match="pass batch_ptr or batch_idx too"):
        on_gpu(positions=positions, cutoff=3.0, cell=np.stack([cell, cell]))


def test_too_many_atoms(simulator):
    search = functools.partial(vicinal.neighbor_list, cutoff=3.0, capacity=99, check=False)
    search(torch.zeros(5, 3))
    with pytest.raises(vicinal.InputError, match="scratch memory"):
        search(torch.empty(10**8, 3))  # which is never touched


@pytest.mark.parametrize("size", [{"capacity": 999}, {"segments": 500}], ids=str)
def test_out_is_held_to_the_sizes_of_each_call(size):
    def call(sizes):
        return call_of("exact", sizes)[1] | size

    out = on_gpu(**call([5, 4]))
    on_gpu(**call([5, 4]), out=out)
    with pytest.raises(vicinal.InputError, match=r"out\.counts has shape"):
        on_gpu(**call([5, 5]), out=out)
    with pytest.raises(vicinal.InputError, match=r"out has room for|segments differs"):
        on_gpu(**call([5, 4]) | dict.fromkeys(size, 400), out=out)
    assert_as_on_the_host(vicinal.neighbor_list, call([3, 3, 3]))


def test_the_number_of_plans_is_bounded(monkeypatch):
    monkeypatch.setattr(launch_plans, "_MAX_PLANS", 2)
    search, arguments = call_of("lone", [5])
    for cutoff in (2.0, 2.5, 3.0, 2.0):
        assert_as_on_the_host(search, arguments | {"cutoff": cutoff})
    assert len(launch_plans._plans) == 2


def test_the_cache_keeps_no_copy_of_a_host_array():
    for sizes in ([90, 70], [80, 99]):
        search, arguments = call_of("batch_idx", sizes)
        on_gpu(search, ON_THE_HOST, **arguments)
        (((plan, _),),) = launch_plans._plans.values()
        assert plan.constants.nbytes < arguments["batch_idx"].nbytes


def test_a_plan_keeps_no_array_alive():
    search, arguments = call_of("rows", [9, 7])
    arguments = converted(arguments, tensor, ["cell"])
    for _ in range(2):
        pairs = search(**arguments)
    arrays = [weakref.ref(each) for each in (arguments["positions"], arguments["cell"], pairs.j)]
    del arguments, pairs
    gc.collect()
    assert [each() for each in arrays] == [None] * 3


def test_ordinary_tensors_skip_the_general_checks(monkeypatch):
    search, arguments = call_of("batch_ptr", [9, 7])
    arguments = converted(arguments, tensor)
    monkeypatch.setattr(dispatch, "check_arrays", None)
    search(**arguments, out=search(**arguments))
    arguments["params"] = [[1.0, 1.0]]
    search(**arguments, pair_fn=lennard_jones)


@pytest.mark.parametrize(
    "change",
    [
        lambda given: {"batch_ptr": given["batch_ptr"].to(torch.int16)},
        lambda given: {"cell": given["cell"].mT.contiguous().mT},
        lambda given: {"capacity": tensor(given["capacity"])},
        lambda given: {"positions": torch.nn.Parameter(given["positions"])},
        lambda given: {"positions": (-1j * given["positions"]).conj().imag},
    ],
)
def test_other_tensors_give_the_same_pairs(change):
    search, arguments = call_of("batch_ptr", [9, 7])
    arguments = converted(arguments, tensor)
    right = arrays_of(search(**arguments))
    np.testing.assert_equal(arrays_of(search(**arguments | change(arguments))), right)


def test_a_sparse_tensor_is_refused():
    with pytest.raises(vicinal.InputError, match="cannot be searched"):
        vicinal.neighbor_list(tensor(liquid(5).positions).to_sparse(), 3.0)

"""Types that match no key, and tables of very many types."""

import tracemalloc

import ase.build
import numpy as np
import pytest

import vicinal
from tests.helpers.support import liquid, table

COPPER = ase.build.bulk("Cu", cubic=True).repeat(2)
SEARCHES = [
    vicinal.neighbor_list,
    lambda *arguments: vicinal.verlet_list(*arguments, skin=0.5).neighbors,
]


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(
    ("types", "message", "pairs"),
    [
        (["CU"] * 32, "names the type 'Cu' but not 'CU'", 0),
        (["Cu "] * 31 + ["O"], "names the type 'Cu' but not 'Cu '", 0),
        (["Cu"] * 31 + ["cu"], "names the type 'Cu' but not 'cu'", 30 * 12),
        (["Cu1"] * 32, "any type that TypeCutoffs names, such as 'Cu'", 0),
    ],
)
def test_keys_that_miss_their_atoms_warn(search, types, message, pairs):
    cutoff = vicinal.TypeCutoffs(types, {("Cu", "Cu"): 3.0, ("O", "O"): 3.0})
    with pytest.warns(UserWarning, match=message):
        assert search(COPPER, cutoff).num_pairs == pairs


def test_numbers_that_miss_their_atoms_warn():
    with pytest.warns(UserWarning, match="any type that TypeCutoffs names, such as 1"):
        vicinal.neighbor_list(COPPER, vicinal.TypeCutoffs(COPPER.numbers, {(1, 1): 3.0}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("search", SEARCHES)
def test_a_table_may_name_more_types_than_there_are(search):
    entries = {("CA", "CA"): 3.0, ("Ca", "Ca"): 1.0, ("Zn", "O"): 2.0}
    assert search(COPPER, vicinal.TypeCutoffs(["CA"] * 32, entries)).num_pairs == 32 * 12


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("missing", [np.nan, np.float32("nan"), None])
@pytest.mark.parametrize("container", [list, lambda types: np.array(types, object)])
def test_a_missing_type_is_refused(search, missing, container):
    cutoff = vicinal.TypeCutoffs(container(["Cu"] * 31 + [missing]), {("Cu", "Cu"): 3.0})
    with pytest.raises(vicinal.InputError, match=r"atom 31 has .*(nan|None)"):
        search(COPPER, cutoff)


@pytest.mark.also_on_gpu("searches")
@pytest.mark.parametrize("default", [0.0, 3.5])
def test_hundreds_of_types(default):
    structure, random = liquid(400)._asdict(), np.random.default_rng(0)
    full = vicinal.neighbor_list(cutoff=4.0, **structure, sort=True, distances=True)
    types, cutoffs = random.permutation(400), np.full((400, 400), default)
    named = (random.random(full.num_pairs) < 0.2) & (full.i < full.j)
    first, second = types[full.i[named]], types[full.j[named]]
    cutoffs[first, second] = cutoffs[second, first] = random.uniform(0, 3.2, named.sum())
    entries = {(int(a), int(b)): cutoffs[a, b] for a, b in zip(first, second, strict=True)}
    rule = vicinal.TypeCutoffs(types, entries | {(999, 998): 50.0}, default)
    expected = table(full)[full.distances < cutoffs[types[full.i], types[full.j]]]
    size = len(expected) + 1
    pairs = vicinal.neighbor_list(
        cutoff=rule, **structure, sort=True, distances=True, capacity=size
    )
    np.testing.assert_array_equal(table(pairs), expected)
    assert pairs.distances[-1] == cutoffs.max()  # the padding
    verlet = vicinal.verlet_list(cutoff=rule, **structure, skin=0.4, sort=True)
    np.testing.assert_array_equal(table(verlet.neighbors), expected)


def test_memory_grows_with_the_entries_and_not_with_the_types_squared():
    atoms = 20_000  # a full table would take 3.2 GB
    chain = np.arange(atoms)[:, None] * [1.0, 0.0, 0.0]
    rule = vicinal.TypeCutoffs(np.arange(atoms), {(k, k + 1): 1.5 for k in range(0, atoms, 2)})
    vicinal.neighbor_list(chain, rule)
    tracemalloc.start()
    pairs = vicinal.neighbor_list(chain, rule)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pairs.j.tolist() == (np.arange(atoms) ^ 1).tolist() and peak < 50e6

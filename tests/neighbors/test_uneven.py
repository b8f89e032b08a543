"""Systems with several length scales. They are large enough for trees, classes and leaps."""

import ase.build
import numpy as np
import pytest
from hypothesis import given, settings
from scipy.spatial import cKDTree

import vicinal
from benchmarks import uneven
from tests.helpers.strategies import seeds
from tests.helpers.support import Structure, in_order, lengths, liquid, table
from vicinal._neighbors.cpu.cutoff_classes import classify
from vicinal._neighbors.inputs.request import Request

pytestmark = [pytest.mark.bounds_build, pytest.mark.generic_build]
SCALES = [0.0, 1e-200, 1e-13, 1e-7, 1e-2, 1.0, 5.0, 1e3, 1e8, 1e15, 1e40, 1e160]


def draw_structure(random):
    """Clouds of very different sizes and places, some of them lattices, which are full of ties."""
    clouds, largest = [], random.integers(7, len(SCALES) + 1)
    pbc = random.random(3) < random.choice([0, 0.5, 1])
    side = random.choice([12.0, 1e4, 1e9])
    scales = [scale for scale in SCALES[:largest] if not pbc.any() or scale < 1e5 * side]
    for count in random.permutation([150, 60, 20, 1, 1]):
        cloud = random.normal(size=(count, 3))
        if random.random() < 0.3:
            cloud = np.rint(2 * cloud)
        place = random.choice(scales) * random.normal(size=3) * random.integers(2)
        clouds.append(random.choice([*scales, 2.0, 2.0]) * cloud + place)
    cell = side * (np.eye(3) + 0.15 * random.integers(2) * np.tri(3, k=-1))
    return Structure(random.permutation(np.concatenate(clouds)), cell, pbc)


def draw_cutoff(random, atoms, longest):
    """The argument for the atoms and any queries, and a function that gives each pair's cutoff."""
    choices = np.minimum([1e-9, 0.01, 1.0, 2.0, 3.0, 50.0, 1e6, 1e50], longest)
    kind = random.choice(["number", "radii", "types"])
    if kind == "number":
        cutoff = float(random.choice(choices))
        return lambda _: cutoff, lambda i, j: cutoff
    if kind == "radii":
        radii = 0.5 * random.choice(
            [0, *random.choice(choices, 3)], atoms, p=[0.1, 0.8, 0.09, 0.01]
        )
        if random.random() < 0.3:
            radii *= 0.5 ** random.integers(40, size=atoms)
        return lambda split: vicinal.Radii(*split(radii)), lambda i, j: radii[i] + radii[j]
    count = random.choice([2, 30, 300])
    types = np.minimum(random.geometric(1.6 / count, atoms), count) - 1
    types = random.permutation(atoms) if count == 300 else types
    default = float(random.choice([0, random.choice(choices)]))
    limits, entries = np.full((300, 300), default), {}
    for a, b in np.sort(random.choice(types, (2 * count, 2))).tolist():
        limits[a, b] = limits[b, a] = entries[a, b] = float(random.choice([0, *choices]))

    def argument(split):
        of_atoms, of_queries = split(types)
        return vicinal.TypeCutoffs(of_atoms, entries, default, of_queries)

    return argument, lambda i, j: limits[types[i], types[j]]


def all_pairs(structure):
    """Every pair that may be within 0.4 of the cell's side, in the order of (i, j, S)."""
    positions, cell, pbc = structure
    i, j = np.indices((len(positions),) * 2).reshape(2, -1)
    with np.errstate(all="ignore"):
        shifts = -np.rint((positions[j] - positions[i]) @ np.linalg.inv(cell))
        pairs = np.column_stack([i, j, np.where(pbc, shifts, 0).astype(int)])
        return pairs[i != j], lengths(structure.vectors(pairs))[i != j]


@given(seeds)
@settings(max_examples=max(settings().max_examples // 3, 1))
def test_any_mix_of_scales_equals_brute_force(use_threads, seed):
    random = np.random.default_rng(seed)
    use_threads(int(random.integers(1, 4)))
    structure = draw_structure(random)
    if structure.pbc.any() and not structure.pbc.all():  # so that rounding finds the nearest image
        structure = structure._replace(cell=np.diag(np.diag(structure.cell)))
    positions, cell, pbc = structure
    argument, limits = draw_cutoff(random, len(positions), 0.4 * cell[0, 0] if pbc.any() else 1e50)
    pairs, distances = all_pairs(structure)
    kept = distances < limits(pairs[:, 0], pairs[:, 1])
    options = {"method": random.choice(["auto", "cluster_tile"]).item(), "sort": "distance"}

    atoms = len(positions) if random.random() < 0.7 else len(positions) - 25
    first_row = atoms % len(positions)
    if first_row:
        options["queries"] = positions[atoms:]
        kept &= (pairs[:, 0] >= atoms) & (pairs[:, 1] < atoms)
    if kept.any() and random.random() < 0.3:
        closest = np.flatnonzero(kept)[np.argsort(distances[kept])[:2000]]
        excluded = pairs[random.choice(closest, 500), :2]
        options["exclude"] = excluded - [first_row, 0]
        keys = np.r_[excluded @ [1000, 1], excluded @ [1, 1000]]
        kept &= ~np.isin(pairs[:, :2] @ [1000, 1], keys)
    order = np.lexsort([distances[kept], pairs[kept, 0]])
    pairs, distances = pairs[kept][order], distances[kept][order]

    if random.random() < 0.6:
        k = options["nearest"] = int(random.choice([1, 3, 12, 70]))
        begins, ends = (
            np.searchsorted(pairs[:, 0], pairs[:, 0], side) for side in ("left", "right")
        )
        kept = np.arange(len(pairs)) < begins + k
        if random.random() < 0.3:
            tolerance = options["tie_tolerance"] = random.choice([0.0, 1e-6, 1.0])
            kept = distances <= distances[np.minimum(begins + k, ends) - 1] + tolerance
        pairs = pairs[kept]

    cutoff = argument(lambda values: (values[:atoms], values[atoms:] if first_row else None))
    found = vicinal.neighbor_list(positions[:atoms], cutoff, cell, pbc, **options)
    np.testing.assert_array_equal(table(found), pairs - [first_row, 0, 0, 0, 0])


@pytest.mark.parametrize("name", uneven.CASES)
def test_the_benchmarks_cases_find_as_many_pairs_as_scipy(name):
    ours, peer = uneven.CASES[name][0](3000)
    found = ours()
    assert peer is None or found == peer()


@pytest.mark.parametrize("k", [1, 25])
def test_the_nearest_ions_may_be_several_cells_away(k):
    positions, cell, _ = liquid(2000)
    cutoffs = vicinal.TypeCutoffs(1 * (np.arange(2000) < 3), {(0, 1): 1e3})
    found = vicinal.neighbor_matrix(
        positions, cutoffs, cell, nearest=k, sort="distance", distances=True
    )
    images = (positions[:3, None] + (np.indices((7, 7, 7)).reshape(3, -1).T - 3) @ cell).reshape(
        -1, 3
    )
    expected, _ = cKDTree(images).query(positions[3:], [*range(1, k + 1)])
    np.testing.assert_allclose(found.distances[3:], expected, rtol=1e-12)


def test_coincident_atoms_choose_the_lowest_numbers():
    """Testing all pairs would take minutes."""
    found = vicinal.neighbor_matrix(np.ones((300_000, 3)), 1.0, nearest=2)
    assert found.indices[:3].tolist() == [[1, 2], [0, 2], [0, 1]]
    assert (found.indices[3:] == [0, 1]).all()


def test_a_tree_that_sheds_one_atom_at_each_level():
    """It is deeper than the limit, and needs more nodes than are reserved at first."""
    chain = np.zeros((900, 3))
    chain[:, 0] = 0.4 ** np.arange(-300, 600.0)
    structure = Structure(chain, np.eye(3), np.zeros(3, bool))
    found = vicinal.neighbor_list(chain, 1e-30, method="cluster_tile")
    np.testing.assert_array_equal(in_order(table(found)), structure.reference(1e-30))
    piles = vicinal.neighbor_list(
        np.tile(chain[300:480], (50, 1)), 0.1, batch_ptr=180 * np.arange(51), method="cluster_tile"
    )
    one = Structure(chain[300:480], np.eye(3), np.zeros(3, bool)).reference(0.1)
    assert (
        piles.counts.reshape(50, 180).tolist() == [np.bincount(one[:, 0], None, 180).tolist()] * 50
    )


def test_the_order_does_not_depend_on_the_threads(use_threads):
    positions, cell, _ = liquid(30_000)
    tables = []
    for threads in (1, 3):
        use_threads(threads)
        tables.append(table(vicinal.neighbor_list(positions, 2.0, cell, method="cluster_tile")))
    np.testing.assert_array_equal(*tables)


@pytest.mark.parametrize("noise", [0.0, 1e-7, 0.3])
def test_long_rows_are_sorted_by_distance(noise):
    positions = np.indices((3, 3, 3)).reshape(3, -1).T + noise * liquid(27).positions
    structure = Structure(positions, 3 * np.eye(3), np.ones(3, bool))
    pairs = structure.reference(9.5)
    pairs = pairs[np.lexsort([lengths(structure.vectors(pairs)), pairs[:, 0]])]
    found = vicinal.neighbor_list(positions, 9.5, structure.cell, sort="distance")
    np.testing.assert_array_equal(table(found), pairs)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("rattle", [0.0, 1e-9, 1e-6])
def test_the_shells_of_a_crystal_are_sorted_exactly(dtype, rattle):
    crystal = ase.build.bulk("Cu", cubic=True).repeat(3)
    crystal.rattle(rattle)
    structure = Structure(crystal.positions.astype(dtype), crystal.cell.array, crystal.pbc)
    pairs = structure.reference(12.0)
    order = np.lexsort([lengths(structure.vectors(pairs)), pairs[:, 0]])
    found = vicinal.neighbor_list(structure.positions, 12.0, structure.cell, sort="distance")
    np.testing.assert_array_equal(table(found), pairs[order])


@pytest.mark.parametrize("count", [40, 300], ids=["dense table", "sparse table"])
def test_among_many_types_a_rare_one_that_reaches_far_has_a_class_of_its_own(count):
    random = np.random.default_rng(0)
    types, positions = np.r_[0, 0, np.arange(598) % count + 1], random.uniform(0, 20, (600, 3))
    lengths = {(0, b): 25.0 for b in range(1, count + 1)}
    lengths |= {(a, a): 3.0 / 2 ** (a % 3) for a in range(1, count + 1)}
    call = {"positions": positions, "cutoff": vicinal.TypeCutoffs(types, lengths, 2.0)}
    classes, cutoffs, _ = classify(Request(call))
    assert cutoffs[np.ix_(classes[2:], classes[2:])].max() == 3.0
    found, right = (
        vicinal.neighbor_list(**call, sort=True, method=each) for each in ("cluster_tile", "naive")
    )
    np.testing.assert_array_equal(table(found), table(right))

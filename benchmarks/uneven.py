"""Systems with several length scales, on which a search could turn quadratic.

Each case gives vicinal's call and SciPy's, and both return their number of pairs.
"""

import numpy as np
from scipy.spatial import cKDTree

import vicinal

from .timing import milliseconds, print_table, time_side_by_side

IONS = 10


def liquid(atoms):
    side = (atoms / 0.1) ** (1 / 3)
    return np.random.default_rng(0).uniform(0, side, (atoms, 3)), side


def search(*arguments, **options):
    return lambda: vicinal.neighbor_list(*arguments, **options).num_pairs


def pairs_within(positions, cutoff, box=None):
    return 2 * len(cKDTree(positions, boxsize=box).query_pairs(cutoff, output_type="ndarray"))


def k_nearest(positions, k, box=None):
    """Each atom finds itself too."""
    return cKDTree(positions, boxsize=box).query(positions, k + 1)[1][:, 1:].size


def tiny_cutoff(cutoff):
    def case(atoms):
        positions, _ = liquid(atoms)
        positions[-5:] = positions[:5]
        return search(positions, cutoff), lambda: pairs_within(positions, cutoff)

    return case


def one_large_radius(atoms):
    (positions, side), radii = liquid(atoms), np.full(atoms, 1.5)
    radii[0] = 0.5 * side - 2

    def with_tree():
        tree = cKDTree(positions, boxsize=side)
        small = tree.query_pairs(3.0, output_type="ndarray")
        large = tree.query_ball_point(positions[0], radii[0] + 1.5)
        return 2 * (np.count_nonzero(small[:, 0]) + len(large) - 1)

    return search(positions, vicinal.Radii(radii), side * np.eye(3)), with_tree


def rare_types(atoms):
    positions, _ = liquid(atoms)
    cutoffs = vicinal.TypeCutoffs(1 * (np.arange(atoms) < IONS), {(1, 1): 1e3, (0, 0): 3.0})
    return search(positions, cutoffs), (
        lambda: pairs_within(positions[IONS:], 3.0) + pairs_within(positions[:IONS], 1e3)
    )


def ions_among_many_types(atoms):
    (positions, _), others = liquid(atoms), range(1, 41)
    types = np.where(np.arange(atoms) < IONS, 0, np.arange(atoms) % len(others) + 1)
    lengths = {(a, b): 3.0 / (1 + (a * b % 7 == 1)) for a in others for b in others}
    cutoffs = vicinal.TypeCutoffs(types, lengths | {(0, b): 1e3 for b in others})
    return search(positions, cutoffs), None


def nearest_ion(atoms):
    positions, side = liquid(atoms)
    cutoffs = vicinal.TypeCutoffs(1 * (np.arange(atoms) < IONS), {(0, 1): 1e3})
    return search(positions, cutoffs, side * np.eye(3), nearest=1), (
        lambda: len(cKDTree(positions[:IONS], boxsize=side).query(positions)[1])
    )


def droplet_in_box(box):
    def case(atoms):
        positions, side = liquid(atoms)
        positions = (positions - side / 2) % box
        return search(positions, 5.0, box * np.eye(3)), lambda: pairs_within(positions, 5.0, box)

    return case


def stray_atom(**options):
    def case(atoms):
        positions, _ = liquid(atoms)
        positions[0] = 1e9
        if "nearest" in options:
            return search(positions, np.inf, **options), lambda: k_nearest(positions, 12)
        return search(positions, 5.0, **options), lambda: pairs_within(positions, 5.0)

    return case


def halo(distance, **options):
    def case(atoms):
        positions, side = liquid(atoms)
        positions[::10] = (positions[::10] - side / 2) * (distance / side)
        if "nearest" in options:
            return search(positions, np.inf, **options), lambda: k_nearest(positions, 12)
        return search(positions, 5.0), lambda: pairs_within(positions, 5.0)

    return case


def coincident_nearest(atoms):
    return search(np.zeros((atoms, 3)), 1.0, nearest=12), None  # SciPy is quadratic here


def coincident_validation(atoms):
    return lambda: vicinal.validate(np.ones(atoms, int), np.zeros((atoms, 3))), None


def nearest_in_chunks(atoms):
    positions, side = liquid(atoms)

    def in_chunks():
        options = {"nearest": 12, "max_pairs": 5000}
        chunks = vicinal.iter_neighbor_list(positions, 8.0, side * np.eye(3), **options)
        return sum(chunk.num_pairs for chunk in chunks)

    return in_chunks, lambda: k_nearest(positions, 12, side)


def probes_as_a_type(count):
    (atoms, side), probes = liquid(64), np.random.default_rng(1).random((count, 3))
    probes *= side
    cutoffs = vicinal.TypeCutoffs(np.repeat([0, 1], [count, len(atoms)]), {(0, 1): 4.0})
    ours = search(np.r_[probes, atoms], cutoffs, side * np.eye(3), targets=np.arange(count))

    def with_trees():
        first, second = cKDTree(probes, boxsize=side), cKDTree(atoms, boxsize=side)
        return len(first.sparse_distance_matrix(second, 4.0, output_type="ndarray"))

    return ours, with_trees


CASES = {
    "cutoff of 10⁻⁸ Å, open": (tiny_cutoff(1e-8), 10_000),
    "cutoff of 10⁻⁵ Å, open": (tiny_cutoff(1e-5), 10_000),
    "cutoff of 10⁻³ Å, open": (tiny_cutoff(1e-3), 10_000),
    "one radius of half the cell": (one_large_radius, 4_000),
    "1,000 Å between 10 ions": (rare_types, 40_000),
    "1,000 Å from 10 ions to 40 other types": (ions_among_many_types, 10_000),
    "the nearest of 10 ions": (nearest_ion, 4_000),
    "droplet wrapped in 10⁸ Å": (droplet_in_box(1e8), 5_000),
    "droplet wrapped in 10⁹ Å": (droplet_in_box(1e9), 2_500),
    "stray atom at 10⁹ Å": (stray_atom(), 4_000),
    "the same with `cluster_tile`": (stray_atom(method="cluster_tile"), 4_000),
    "the same with `nearest=12`": (stray_atom(nearest=12), 4_000),
    "a tenth spread over 10¹⁵ Å": (halo(1e15), 10_000),
    "`nearest=12`, a tenth over 10³ Å": (halo(1e3, nearest=12), 10_000),
    "`nearest=12`, a tenth over 10⁶ Å": (halo(1e6, nearest=12), 10_000),
    "`nearest=12`, all at one point": (coincident_nearest, 4_000),
    "`validate`, all at one point": (coincident_validation, 4_000),
    "`nearest=12` in chunks of 5,000": (nearest_in_chunks, 25_000),
    "probes as a type, 64 atoms": (probes_as_a_type, 39_250),
}


def measure(name):
    case, atoms = CASES[name]
    (small, _), (large, peer) = case(atoms), case(4 * atoms)
    calls = {"small": small, "large": large} | ({"peer": peer} if peer else {})
    if peer and large() != peer():
        raise SystemExit(f"{name}: vicinal finds {large()} pairs, and SciPy {peer()}")
    seconds = time_side_by_side(calls, rounds=3, block_seconds=0.03)
    beside = ["", ""]
    if peer:
        beside = [milliseconds(seconds["peer"]), f"{seconds['large'] / seconds['peer']:.2f}"]
    growth = f"{seconds['large'] / seconds['small']:.1f}×"
    return [name, f"{4 * atoms:,}", milliseconds(seconds["large"]), growth, *beside]


def report() -> None:
    threads = vicinal.get_num_threads()
    vicinal.set_num_threads(1)
    header = ["One thread", "atoms", "ms", "over a quarter of them", "`cKDTree`", "our share"]
    print_table(header, map(measure, CASES))
    vicinal.set_num_threads(threads)

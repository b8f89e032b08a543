"""Reverse pairs, triplets and whole graphs, each beside its yardstick."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import vicinal

from . import contenders, workloads
from .timing import in_fresh_process, milliseconds, print_table, time_side_by_side

REVERSE = (
    *("molecule", "crystal", "batch-molecules", "batch-crystals", "liquid-3k", "liquid-100k"),
    *("water-24k", "copper-32k", "triclinic-20k", "long-range"),
)
# A workload, the cutoff of its list, and that of its triplets.
TRIPLETS = (
    ("liquid-3k", 5.0, None),
    ("liquid-100k", 3.0, None),
    ("liquid-100k", 5.0, 3.0),
    ("water-24k", 5.0, 4.0),
    ("copper-32k", 3.0, None),
    ("batch-crystals", 4.0, None),
    ("batch-crystals", 6.0, 3.0),
)


def arguments_of(workload: str) -> dict:
    structures, cutoff = workloads.build(workload)
    return contenders.batch_arguments(structures) | {"cutoff": cutoff}


def measure_reverse(workload: str) -> dict:
    arguments = arguments_of(workload)
    pairs = vicinal.neighbor_list(**arguments)
    reverse = pairs.reverse
    assert (pairs.i[reverse] == pairs.j).all() and (pairs.shifts[reverse] == -pairs.shifts).all()
    calls = {"reverse": lambda: pairs.reverse, "list": lambda: vicinal.neighbor_list(**arguments)}
    return time_side_by_side(calls, rounds=5) | {"pairs": pairs.num_pairs}


def writers(size: int) -> dict:
    """Ways to fill two int32 arrays that are mapped already. The fastest is the yardstick."""
    both, threads = np.zeros(2 * size, np.int32), vicinal.get_num_threads()
    (own, *others), pool = np.array_split(both, threads), ThreadPoolExecutor(threads)

    def on_all_threads():
        begun = [pool.submit(part.fill, 7) for part in others]
        own.fill(7)
        return [each.result() for each in begun]

    return {"write alone": lambda: both.fill(7), "write together": on_all_threads}


def measure_triplets(workload: str, cutoff: float, inner: float | None) -> dict:
    from matscipy.neighbours import triplet_list

    pairs = vicinal.neighbor_list(**arguments_of(workload) | {"cutoff": cutoff}, distances=True)
    ours = functools.partial(vicinal.triplets, pairs, inner)
    theirs = functools.partial(triplet_list, pairs.ptr.astype(np.int32), pairs.distances, inner)
    angles, (ij, ik) = ours(), theirs()
    assert (angles.ij == ij).all() and (angles.ik == ik).all()
    size = angles.num_triplets
    del angles, ij, ik
    times = time_side_by_side({"ours": ours, "matscipy": theirs} | writers(size), rounds=3)
    return times | {"write": min(times["write alone"], times["write together"]), "triplets": size}


def rock_salt(repeats: tuple[int, int, int]):
    from pymatgen.core import Lattice, Structure

    cell = Lattice.cubic(4.21)
    crystal = (
        Structure.from_spacegroup("Fm-3m", cell, ["Mg", "O"], [[0, 0, 0], [0.5] * 3]) * repeats
    )
    moved = np.random.default_rng(0).normal(crystal.cart_coords, 0.05)
    return Structure(crystal.lattice, crystal.species, moved, coords_are_cartesian=True)


def measure_chgnet(repeats: tuple[int, int, int]) -> dict:
    from chgnet.graph import CrystalGraphConverter

    from vicinal.integrations import chgnet

    structure = rock_salt(repeats)
    ours = functools.partial(chgnet.CrystalGraphConverter(), structure)
    theirs = functools.partial(CrystalGraphConverter(algorithm="fast"), structure)
    assert ours().bond_graph.shape == theirs().bond_graph.shape
    return time_side_by_side({"ours": ours, "theirs": theirs}, rounds=3) | {"atoms": len(structure)}


def measure_matgl(repeats: tuple[int, int, int], part: str) -> dict:
    from matgl.ext.pymatgen import Structure2Graph
    from matgl.graph import _compute

    from vicinal.integrations import matgl

    structure = rock_salt(repeats)
    converters = [kind(("O", "Mg"), 5.0) for kind in (matgl.Structure2Graph, Structure2Graph)]
    ours, theirs = (functools.partial(each.get_graph, structure) for each in converters)
    if part != "Structure2Graph":
        graph, (lattice,), _ = ours()
        edges, images = graph.edge_index, graph.pbc_offset
        vectors, lengths = _compute.compute_pair_vector_and_distance(
            graph.frac_coords @ lattice, edges, images @ lattice
        )
        arguments = {
            "create_line_graph": (edges, lengths, vectors, images, len(structure), 4.0),
            "create_directed_line_graph": (edges, images, vectors, lengths, 3.0),
        }[part]
        ours, theirs = (functools.partial(getattr(m, part), *arguments) for m in (matgl, _compute))
    return time_side_by_side({"ours": ours, "theirs": theirs}, rounds=3) | {"atoms": len(structure)}


def reverse_row(workload: str) -> list:
    found = in_fresh_process(__name__, "measure_reverse", workload)
    ours, search = found["reverse"], found["list"]
    times = milliseconds(ours), milliseconds(search)
    return [workload, f"{found['pairs']:,}", *times, f"{ours / search:.2f}"]


def triplet_row(workload: str, cutoff: float, inner: float | None) -> list:
    found = in_fresh_process(__name__, "measure_triplets", workload, cutoff, inner)
    ours, write, theirs = found["ours"], found["write"], found["matscipy"]
    return [
        f"{workload}, {f'{inner:g} in ' if inner else ''}{cutoff:g} Å",
        *(f"{found['triplets']:,}", milliseconds(ours), milliseconds(write)),
        *(f"{ours / write:.2f}", milliseconds(theirs), f"{theirs / ours:.1f}×"),
    ]


def adapter_row(label: str, function: str, *arguments: object) -> list:
    found = in_fresh_process(__name__, function, *arguments)
    ours, theirs = found["ours"], found["theirs"]
    return [
        label,
        found["atoms"],
        milliseconds(ours),
        milliseconds(theirs),
        f"{theirs / ours:.1f}×",
    ]


def report_reverse() -> None:
    print_table(["`reverse`", "pairs", "ms", "the list, ms", "ratio"], map(reverse_row, REVERSE))


def report_triplets() -> None:
    header = ["`triplets`", "triplets", "ms", "writing them, ms", "ratio", "matscipy, ms", "faster"]
    print_table(header, (triplet_row(*case) for case in TRIPLETS))


def report_adapters() -> None:
    small, large = (2, 2, 1), (6, 6, 3)
    cases = [
        ("CHGNet's `CrystalGraphConverter`", "measure_chgnet", size) for size in (small, large)
    ]
    for part in ("Structure2Graph", "create_line_graph", "create_directed_line_graph"):
        cases.append((f"matgl's `{part}`", "measure_matgl", large, part))
    header = ["Graph of MgO", "atoms", "ms", "its own, ms", "faster"]
    print_table(header, (adapter_row(*case) for case in cases))


def report() -> None:
    report_reverse()
    report_triplets()
    report_adapters()

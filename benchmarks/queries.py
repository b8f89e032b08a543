"""What the options cost, each beside its natural yardstick."""

import ase.build
import numpy as np

import vicinal

from . import contenders, workloads
from .timing import fingerprint, in_fresh_process, milliseconds, print_table, time_side_by_side

LARGE = ("liquid-3k", "liquid-100k", "triclinic-20k", "long-range", "slab-20k", "droplet-50k")
PERFECT_CRYSTAL = "copper-32k at rest"


def arguments_of(workload: str) -> dict:
    structures, cutoff = workloads.build(workload)
    return contenders.batch_arguments(structures) | {"cutoff": cutoff}


def list_call(arguments: dict, **options):
    return lambda: vicinal.neighbor_list(**arguments | options)


def two_cutoffs(workload: str, smaller: float):
    arguments = arguments_of(workload)
    return list_call(arguments, cutoff=(smaller, arguments["cutoff"])), list_call(arguments)


def few_targets(workload: str):
    arguments = arguments_of(workload)
    atoms = len(arguments["positions"])
    targets = np.random.default_rng(0).choice(atoms, atoms // 100, replace=False)
    return list_call(arguments, targets=targets), list_call(arguments)


def selective_rebuild(workload: str, layout: str):
    arguments = arguments_of(workload)
    if layout == "matrix":
        search, out = vicinal.neighbor_matrix, vicinal.neighbor_matrix(**arguments)
    else:
        segments = np.diff(vicinal.neighbor_list(**arguments).ptr[arguments["batch_ptr"]])
        search, out = (
            vicinal.neighbor_list,
            vicinal.neighbor_list(**arguments, segments=segments + segments // 10),
        )
    some = np.arange(len(arguments["cell"])) % 10 == 0
    return lambda: search(**arguments, out=out, rebuild=some), lambda: search(**arguments, out=out)


def nearest(workload: str, cutoff: float):
    from scipy.spatial import cKDTree

    arguments = arguments_of(workload)
    positions, box = arguments["positions"], arguments["cell"].diagonal()

    def tree():
        built = cKDTree(positions, boxsize=box, balanced_tree=False)  # faster here than balanced
        return built.query(
            positions, 13, distance_upper_bound=cutoff, workers=vicinal.get_num_threads()
        )

    ours = list_call(arguments, cutoff=cutoff, nearest=12, distances=True)
    np.testing.assert_array_equal(np.sort(tree()[1][:, 1:]), ours().j.reshape(-1, 12))
    return ours, tree


def sorted_by_distance(workload: str):
    if workload == PERFECT_CRYSTAL:  # every pair ties with its shell
        copper = ase.build.bulk("Cu", cubic=True).repeat(20)
        arguments = {"positions": copper, "cutoff": 5.0, "distances": True}
    else:
        arguments = arguments_of(workload) | {"distances": True}
    return list_call(arguments, sort="distance"), list_call(arguments)


def histogram(workload: str):
    arguments = arguments_of(workload)
    found, listed = vicinal.pair_histogram(**arguments), list_call(arguments, distances=True)
    np.testing.assert_array_equal(found.counts, np.histogram(listed().distances, found.edges)[0])
    return lambda: vicinal.pair_histogram(**arguments), listed


def counts(workload: str):
    arguments = arguments_of(workload)
    return lambda: vicinal.count_neighbors(**arguments), list_call(arguments)


def reused_buffers(workload: str):
    arguments = arguments_of(workload)
    pairs = vicinal.neighbor_list(**arguments).num_pairs
    ours = list_call(
        arguments, out=vicinal.neighbor_list(**arguments, capacity=pairs + pairs // 20)
    )
    theirs = contenders.with_vesin(*workloads.build(workload), copy=False)
    out = ours()
    if fingerprint(out.i[:pairs], out.j[:pairs], out.shifts[:pairs]) != fingerprint(*theirs()[0]):
        raise SystemExit(f"{workload}: vicinal and vesin disagree")
    return ours, theirs


CASES = [
    *[
        (
            f"two cutoffs, the smaller {smaller} Å",
            "the larger alone",
            "two_cutoffs",
            workload,
            smaller,
        )
        for workload, smaller in [
            ("liquid-100k", 3),
            ("liquid-100k", 4),
            ("batch-crystals", 4),
            ("long-range", 6),
        ]
    ],
    ("1% of atoms as `targets`", "all atoms", "few_targets", "liquid-100k"),
    *[
        (f"`rebuild` 10%, {layout}", "rebuilding all", "selective_rebuild", workload, layout)
        for workload in ("batch-crystals", "batch-molecules")
        for layout in ("segments", "matrix")
    ],
    *[
        (f"`nearest=12` within {c} Å", "SciPy `cKDTree`", "nearest", "liquid-100k", c)
        for c in (5, 50)
    ],
    *[
        ('`sort="distance"`', "unsorted, with distances", "sorted_by_distance", name)
        for name in ("batch-molecules", "batch-crystals", *LARGE, PERFECT_CRYSTAL)
    ],
    *[
        ("`pair_histogram`", "the list with distances", "histogram", name)
        for name in ("batch-molecules", "batch-crystals", *LARGE)
    ],
    *[
        ("`count_neighbors`", "the list", "counts", name)
        for name in ("batch-crystals", "liquid-100k")
    ],
    *[("`out=`, 5% spare", "vesin, `copy=False`", "reused_buffers", name) for name in LARGE],
]


def measure(case: str, *arguments) -> list[float]:
    calls = dict(zip(("ours", "yardstick"), globals()[case](*arguments), strict=True))
    for call in calls.values():
        call()
    return list(time_side_by_side(calls, rounds=11).values())


def report() -> None:
    def row(label, yardstick, case, workload, *arguments):
        ours, theirs = in_fresh_process(__name__, "measure", case, workload, *arguments)
        gain = (
            f"{theirs / ours:.1f}× faster"
            if case in ("nearest", "reused_buffers")
            else f"{ours / theirs:.2f} of it"
        )
        return [label, workload, milliseconds(ours), yardstick, milliseconds(theirs), gain]

    print_table(
        ["Query", "workload", "ms", "compared with", "ms", "ratio"], (row(*case) for case in CASES)
    )

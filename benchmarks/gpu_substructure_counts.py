"""What the kernels of `mcs.pairwise` do on stored molecules, counted in the simulator.

It needs no GPU, and times nothing. The simulated GPU has one multiprocessor, so each worker gets as
many of 9,000 pairs as it would get of 1.2 million on an H100.
"""

import argparse
import re

import numpy as np
import pytest

from tests.cuda.simulator import CAPABILITY, Simulator, stored_ptx
from vicinal import mcs
from vicinal._mcs.cuda import kernels, solving
from vicinal._mcs.cuda.leftovers import Leftovers
from vicinal._runtime.cuda import assembler

from .gpu_substructures import stored_graphs
from .timing import print_table

# The stored set, the step at which its molecules are taken, and the options.
WORKLOADS = {
    "drug-like": ("nci", 6, {}),
    "complete-rings": ("nci", 6, {"complete_rings": True}),
    "peptides": ("peptide", 1, {}),
    "grow": ("nci", 40, {"method": "grow"}),
}
COLUMNS = (
    "workload",
    "pairs",
    "left to the CPU",
    "steps repeated",
    "active lanes",
    "warp instructions per pair",
    "sectors per pair",
    "bytes per worker",
    "registers",
    "spilled bytes",
)


def profiled(simulator, graphs, **options):
    """The table of all pairs, a profile of each launch, and how many pairs the CPU began anew."""
    add, begun_anew = Leftovers.add, []

    def counting_add(leftovers, indices, timeout):
        begun_anew.extend(indices)
        add(leftovers, indices, timeout)

    with pytest.MonkeyPatch.context() as patch:
        # Simulated warps run one after another. With one round in each launch they advance
        # together, as real ones do, and the counts do not depend on the speed of this machine.
        patch.setattr(solving, "_SECONDS_PER_LAUNCH", 0)
        patch.setattr(simulator, "profiles", [])
        patch.setattr(Leftovers, "add", counting_add)
        table = mcs.pairwise(graphs, device="cuda", **options)
        return table, simulator.profiles, len(begun_anew)


def total(profiles, *counts):
    return sum(getattr(profile, count) for profile in profiles for count in counts)


def active_lanes(profiles):
    return total(profiles, "lane_instructions") / total(profiles, "instructions")


def row(simulator, name, most_molecules=None):
    stored, step, options = WORKLOADS[name]
    graphs = stored_graphs(stored)[::step][:most_molecules]
    table, profiles, begun_anew = profiled(simulator, graphs, **options)
    expected = mcs.pairwise(graphs, **options)
    for column in ("num_atoms", "num_bonds", "optimal"):
        if not np.array_equal(getattr(table, column), getattr(expected, column)):
            raise SystemExit(f"{name}: the GPU and the CPU disagree on {column}")
    (kernel,) = {profile.name for profile in profiles}
    _, method, width = kernel.split("_")
    _, assembler_report = assembler.to_cubin(stored_ptx(simulator.sources[kernel]), CAPABILITY)
    return (
        name,
        f"{len(table):,}",
        np.count_nonzero(table.device == "cpu"),
        f"{begun_anew * solving._BUDGETS[method]:,}",
        f"{active_lanes(profiles):.1f}",
        f"{total(profiles, 'instructions') // len(table):,}",
        f"{total(profiles, 'load_sectors', 'store_sectors') // len(table):,}",
        f"{kernels.worker_bytes(method, int(width)):,}",
        re.search(r"Used (\d+) registers", assembler_report)[1],
        re.search(r"(\d+) bytes spill stores", assembler_report)[1],
    )


def report(names) -> None:
    simulator = Simulator(1)
    simulator.install(pytest.MonkeyPatch())
    print_table(COLUMNS, (row(simulator, name) for name in names))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default {', '.join(WORKLOADS)}")
    given = parser.parse_args()
    if unknown := set(given.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}")
    report(given.workloads or WORKLOADS)

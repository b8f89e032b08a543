"""Estimating a system's density. It tunes grids, costs and buffers, but never decides a pair."""

import math

from ..._runtime.numba.compiler import helper
from ..core.lattice import volume
from ..core.search_cell import bit_length
from .access import atom_count, wrap_atom
from .records import CpuJob, SystemRecord, Worker

BALL_VOLUME = 4.0 * math.pi / 3.0
MAX_SAMPLES = 8192
SAMPLE_TABLE_SIZE = 4 * MAX_SAMPLES
SAMPLE_FROM_ATOMS = 200
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


@helper
def estimate_density(job: CpuJob, system: SystemRecord, worker: Worker) -> None:
    """Set the density around the average atom, and the expected neighbors per atom."""
    atoms = atom_count(system)
    open_axes = (
        (system.axes[0].images == 0) + (system.axes[1].images == 0) + (system.axes[2].images == 0)
    )
    # An open axis has a least thickness, chosen so that a sheet, a wire and a point get the right
    # number of neighbors.
    thinnest = 1.2 + 0.137 * open_axes
    occupied_volume = abs(volume(system.rotated_cell))
    boxes = 1.0
    for k in range(3):
        axis = system.axes[k]
        thickness = axis.extent / axis.per_unit
        if not axis.images:
            occupied_volume *= max(thickness + 0.375, thinnest) * axis.per_unit
        axis.bins = int(thickness) + (axis.images == 0 or thickness < 1.0)
        axis.bin_scale = axis.bins / (axis.extent + 1e-9 * (axis.extent + axis.per_unit))
        boxes *= axis.bins
    density = atoms / occupied_volume
    if atoms >= SAMPLE_FROM_ATOMS and boxes > 8.0:
        density *= max(1.0, boxes * _same_box_probability(job, system, worker))
    most = min(atoms * system.image_count, job.most_neighbors)
    system.neighbors = min(density * BALL_VOLUME, most)
    system.density = system.neighbors / BALL_VOLUME


@helper
def _same_box_probability(job: CpuJob, system: SystemRecord, worker: Worker) -> float:
    """The probability that two random atoms lie in the same box of about one unit.

    It reveals dense clusters in a vacuum. A sample of atoms is counted in a hash table of boxes.
    """
    atoms = atom_count(system)
    wanted = min(4 * int(math.sqrt(atoms)), MAX_SAMPLES - 1)
    bits = bit_length(wanted) + 2
    boxes, counts, last = worker.keys, worker.table, (1 << bits) - 1
    for entry in range(last + 1):
        counts[entry] = 0

    atom, random, samples, collisions = system.begin, 1, 0, 0
    mean_gap = -1.0 / math.log(1.0 - wanted / atoms)
    while atom < system.queries_begin and samples < 2 * wanted:
        _, (a, b, c) = wrap_atom(job, system, atom)
        box = int(a * system.axes[0].bin_scale) * _HASH_MULTIPLIER + int(
            b * system.axes[1].bin_scale
        )
        box = (box * _HASH_MULTIPLIER + int(c * system.axes[2].bin_scale)) * _HASH_MULTIPLIER
        entry = (box >> (64 - bits)) & last
        while counts[entry] and boxes[entry] != box:
            entry = (entry + 1) & last
        collisions += counts[entry]
        boxes[entry] = box
        counts[entry] += 1
        samples += 1
        # Gaps with a geometric distribution pick each atom independently, in any order of atoms.
        random = random * _HASH_MULTIPLIER + 1
        uniform = (((random >> 32) & 0xFFFFFFFF) + 0.5) * 2.0**-32
        atom += 1 + int(-math.log(uniform) * mean_gap)
    # One or two collisions happen by chance even in a dilute gas.
    return 2.0 * (collisions - 2) / (samples * samples)

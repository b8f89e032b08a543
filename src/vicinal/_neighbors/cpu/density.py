"""How crowded a system is. This tunes grids, costs and buffers; it never decides a pair."""

import math

from ..._runtime.compiler import helper
from ..frame import bit_length
from ..lattice import volume
from .access import locate
from .state import Job, System, Worker

BALL_VOLUME = 4.0 * math.pi / 3.0
MAX_SAMPLES = 8192
SAMPLE_TABLE_SIZE = 4 * MAX_SAMPLES
SAMPLE_FROM_ATOMS = 200
_MIXER = 0x2545F4914F6CDD1D


@helper
def estimate_density(job: Job, system: System, worker: Worker) -> None:
    atoms = system.end - system.begin
    open_axes = (
        (system.axes[0].images == 0) + (system.axes[1].images == 0) + (system.axes[2].images == 0)
    )
    # A thin open axis counts as thick enough to make a sheet, a wire or a point come out right.
    thinnest = 1.2 + 0.137 * open_axes
    room = abs(volume(system.upright))
    boxes = 1.0
    for k in range(3):
        axis = system.axes[k]
        thickness = axis.extent / axis.per_unit
        if not axis.images:
            room *= max(thickness + 0.375, thinnest) * axis.per_unit
        axis.bins = int(thickness) + (axis.images == 0 or thickness < 1.0)
        axis.bin_scale = axis.bins / (axis.extent + 1e-9 * (axis.extent + axis.per_unit))
        boxes *= axis.bins
    density = atoms / room
    if atoms >= SAMPLE_FROM_ATOMS and boxes > 8.0:
        density *= max(1.0, boxes * _chance_to_share_a_box(job, system, worker))
    most = min(float(atoms) * system.image_count, job.most_neighbors)
    system.neighbors = min(density * BALL_VOLUME, most)
    system.density = system.neighbors / BALL_VOLUME


@helper
def _chance_to_share_a_box(job: Job, system: System, worker: Worker) -> float:
    """For two random atoms and boxes of about one unit; this is what reveals clumps in a vacuum."""
    atoms = system.end - system.begin
    wanted = min(4 * int(math.sqrt(atoms)), MAX_SAMPLES - 1)
    bits = bit_length(wanted) + 2
    boxes, counts, last = worker.keys, worker.table, (1 << bits) - 1
    for entry in range(last + 1):
        counts[entry] = 0

    atom, random, samples, collisions = system.begin, 1, 0, 0
    mean_gap = -1.0 / math.log(1.0 - wanted / atoms)
    while atom < system.end and samples < 2 * wanted:
        _, (a, b, c) = locate(job, system, atom)
        box = int(a * system.axes[0].bin_scale) * _MIXER + int(b * system.axes[1].bin_scale)
        box = (box * _MIXER + int(c * system.axes[2].bin_scale)) * _MIXER
        entry = (box >> (64 - bits)) & last
        while counts[entry] and boxes[entry] != box:
            entry = (entry + 1) & last
        collisions += counts[entry]
        boxes[entry] = box
        counts[entry] += 1
        samples += 1
        # Geometric gaps draw each atom independently, however the atoms are ordered.
        random = random * _MIXER + 1
        uniform = (((random >> 32) & 0xFFFFFFFF) + 0.5) * 2.0**-32
        atom += 1 + int(-math.log(uniform) * mean_gap)
    # One or two collisions happen by luck in a dilute gas.
    return 2.0 * (collisions - 2) / (samples * samples)

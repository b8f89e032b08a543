"""The one pass over a system's values, as helpers that the CPU's and the GPU's kernels share.

It only points at what the host must then look at, so a sound system costs a read of `STATUS`
numbers. `array_screen.py` does the same in plain array operations.

Notes are float64: the status, then for each system whether its cell is in doubt, and its density
if that is odd.
"""

from typing import Any

from .._neighbors.frame import basis_of
from .._neighbors.geometry import Vector, dot, extend_box, minus
from .._neighbors.lattice import complete_directions, periodic_axes_first, volume
from .._runtime.compiler import helper

HAS_BAD_ATOM, HAS_BAD_OFFSETS, HAS_BAD_CELL, HAS_ODD_DENSITY, STATUS = range(5)
DOUBLES, SINGLES, FLAGS, NARROW, WIDE = range(5)  # what a table holds

# Far above float32's rounding. The host puts such cells to the search's own test.
DOUBTFUL_VOLUME = 1e-4
# Atoms per Å³. Diamond has 0.18 and caesium 0.009; nm for Å is a factor of a thousand.
DENSEST, SPARSEST = 2.0, 1e-3
MARGIN = 1.0  # Å, added to each side of an open system's box
BONDED = 4.0  # Å; an atom this near the next one shows molecules in a vacuum
FEWEST_SPARSE_ATOMS = 3
# Evenly spread atoms that fall in step with no lattice: a prime, and its golden section.
SAMPLES, PERIOD, STEP = 64, 4093, 2530


@helper
def element(table: Any, row: int, column: int, layer: int) -> float:
    """Of a strided array of any of our dtypes."""
    steps = table.steps
    place = table.first + row * steps[0] + column * steps[1] + layer * steps[2]
    if table.kind == DOUBLES:
        return float(table.doubles[place])
    if table.kind == SINGLES:
        return 1.0 * table.singles[place]
    if table.kind == FLAGS:
        return 1.0 * table.flags[place]
    return 1.0 * table.narrow[place] if table.kind == NARROW else 1.0 * table.wide[place]


@helper
def point(table: Any, row: int) -> Vector:
    return element(table, row, 0, 0), element(table, row, 1, 0), element(table, row, 2, 0)


@helper
def is_finite(vector: Vector) -> bool:
    return (vector[0] - vector[0]) + (vector[1] - vector[1]) + (vector[2] - vector[2]) == 0.0


@helper
def sampled(atoms: Any, sample: Any) -> Any:
    """The place of a sample among so many atoms. Nothing here overflows int32."""
    share = sample * STEP % PERIOD
    return atoms // PERIOD * share + atoms % PERIOD * share // PERIOD


@helper
def _cell_vector(cells: Any, system: int, axis: int) -> Vector:
    return (
        element(cells, system, axis, 0),
        element(cells, system, axis, 1),
        element(cells, system, axis, 2),
    )


@helper
def _judge_cell(job: Any, system: int) -> tuple[bool, float]:
    """Whether it needs a look; and its volume, or 0 unless it is sound and wholly periodic."""
    cell = (
        _cell_vector(job.cells, system, 0),
        _cell_vector(job.cells, system, 1),
        _cell_vector(job.cells, system, 2),
    )
    a, b, c = point(job.pbc, system)
    periodic = int(a != 0.0) + int(b != 0.0) + int(c != 0.0)
    stray = (a == 0.0 and _is_set(cell[0])) or (b == 0.0 and _is_set(cell[1]))
    if stray or (c == 0.0 and _is_set(cell[2])):
        return True, 0.0
    basis = basis_of(periodic_axes_first(a != 0.0, b != 0.0, c != 0.0), cell)
    if not abs(volume(complete_directions(basis, periodic))) > DOUBTFUL_VOLUME:
        return True, 0.0
    return False, abs(volume(cell))


@helper
def _is_set(vector: Vector) -> bool:
    return vector[0] != 0.0 or vector[1] != 0.0 or vector[2] != 0.0


@helper
def _odd_density(job: Any, begin: int, atoms: int, room: float) -> float:
    """Atoms per Å³ if that suggests a wrong unit, else 0."""
    scale = job.to_angstrom
    room *= scale * scale * scale
    if SPARSEST * room <= atoms <= DENSEST * room:
        return 0.0
    low = high = point(job.positions, begin)
    is_molecular = False
    for sample in range(SAMPLES):
        atom = sampled(atoms, sample)
        here = point(job.positions, begin + atom)
        if not is_finite(here):
            return 0.0
        low, high = extend_box(low, high, here)
        if atom + 1 < atoms:
            step = minus(point(job.positions, begin + atom + 1), here)
            is_molecular = is_molecular or dot(step, step) * scale * scale < BONDED * BONDED
    if room == 0.0:
        x, y, z = minus(high, low)
        room = (x * scale + MARGIN) * (y * scale + MARGIN) * (z * scale + MARGIN)
    density = atoms / room
    is_sparse = density < SPARSEST and atoms >= FEWEST_SPARSE_ATOMS and not is_molecular
    return density if density > DENSEST or is_sparse else 0.0


@helper
def judge_system(job: Any, system: int) -> None:
    """Threads may do this at once, as all that write to a word of the status write the same."""
    begin, end = 0.0, 1.0 * job.atoms
    if job.is_batch:
        begin, end = element(job.offsets, system, 0, 0), element(job.offsets, system + 1, 0, 0)
    starts, ends = system > 0 or begin == 0.0, system + 1 < job.systems or end == job.atoms
    is_grouped = starts and ends and 0.0 <= begin <= end <= job.atoms
    if not is_grouped:
        job.notes[HAS_BAD_OFFSETS] = 1.0
    is_doubtful, room = _judge_cell(job, system)
    density = 0.0
    if job.to_angstrom > 0.0 and is_grouped and end > begin:
        density = _odd_density(job, int(begin), int(end - begin), room)
    if is_doubtful:
        job.notes[HAS_BAD_CELL] = 1.0
    if density > 0.0:
        job.notes[HAS_ODD_DENSITY] = 1.0
    job.notes[STATUS + 2 * system] = 1.0 * is_doubtful
    job.notes[STATUS + 2 * system + 1] = density

"""The scan of a system's values, written as helpers that the CPU and CUDA kernels share.

The scan runs where the data is, and only flags what looks wrong: a position that is not finite,
offsets that do not divide the atoms, a suspect cell, or a density that suggests a wrong unit. The
host then looks at the flagged data alone. So for a valid system it reads just `STATUS_SIZE` numbers
from the device. `array_api.py` applies the same rules with array operations.

The output is one float64 array. It starts with the status, which has one flag for each kind of
finding. Two numbers follow for each system: 1 if its cell is suspect, and its density if that is
implausible. Both are 0 otherwise.
"""

from typing import Any

from ..._neighbors.core.geometry import Vector, dot, extend_box, minus
from ..._neighbors.core.lattice import complete_directions, periodic_axes_first, volume
from ..._neighbors.core.search_cell import basis_of
from ..._runtime.numba.compiler import helper

HAS_NON_FINITE_ATOM, HAS_BAD_OFFSETS, HAS_SUSPECT_CELL, HAS_ODD_DENSITY, STATUS_SIZE = range(5)
FLOAT64, FLOAT32, BOOL, INT32, INT64 = range(5)  # The codes for the dtype of an array view.

# A cell is suspect if its directions, as unit vectors, span no more volume than this. The value is
# far above the rounding error of float32. The host gives suspect cells the search's own test.
SUSPECT_VOLUME = 1e-4
# In atoms per Å³. Diamond has 0.18 and caesium 0.009. Taking nm for Å changes a density 1000-fold.
MAX_DENSITY, MIN_DENSITY = 2.0, 1e-3
MIN_ATOMS_FOR_LOW_DENSITY = 3
# In Å. It is added to each side of the bounding box, so that a flat molecule has a volume.
BOX_MARGIN = 1.0
# In Å. If consecutive atoms are this close, the system is molecules in a vacuum and may be dilute.
BOND_DISTANCE = 4.0
# The samples are spread by the golden ratio, so that they do not follow the period of a crystal.
# The ratio is `_SAMPLE_STEP / _SAMPLE_PERIOD`, and the period is a prime.
NUM_SAMPLES, _SAMPLE_PERIOD, _SAMPLE_STEP = 64, 4093, 2530


@helper
def read_element(view: Any, row: int, column: int, layer: int) -> float:
    """Read one element of a strided array as a float, whatever its dtype."""
    strides = view.strides
    index = view.offset + row * strides[0] + column * strides[1] + layer * strides[2]
    if view.dtype_code == FLOAT64:
        return float(view.as_float64[index])
    if view.dtype_code == FLOAT32:
        return 1.0 * view.as_float32[index]
    if view.dtype_code == BOOL:
        return 1.0 * view.as_bool[index]
    return 1.0 * view.as_int32[index] if view.dtype_code == INT32 else 1.0 * view.as_int64[index]


@helper
def read_row(view: Any, row: int) -> Vector:
    return (
        read_element(view, row, 0, 0),
        read_element(view, row, 1, 0),
        read_element(view, row, 2, 0),
    )


@helper
def is_finite(vector: Vector) -> bool:
    """`x - x` is 0 for a finite number, and NaN for any other."""
    return (vector[0] - vector[0]) + (vector[1] - vector[1]) + (vector[2] - vector[2]) == 0.0


@helper
def sampled_atom(num_atoms: Any, sample: Any) -> Any:
    """The index of the atom that a sample picks. The product is split so that it fits int32."""
    share = sample * _SAMPLE_STEP % _SAMPLE_PERIOD
    return (
        num_atoms // _SAMPLE_PERIOD * share + num_atoms % _SAMPLE_PERIOD * share // _SAMPLE_PERIOD
    )


@helper
def _cell_vector(cells: Any, system: int, axis: int) -> Vector:
    return (
        read_element(cells, system, axis, 0),
        read_element(cells, system, axis, 1),
        read_element(cells, system, axis, 2),
    )


@helper
def _scan_cell(scan: Any, system: int) -> tuple[bool, float]:
    """Return whether the cell is suspect, and its volume.

    The volume is 0 if the cell is suspect or has an axis that is not periodic.
    """
    cell = (
        _cell_vector(scan.cells, system, 0),
        _cell_vector(scan.cells, system, 1),
        _cell_vector(scan.cells, system, 2),
    )
    a, b, c = read_row(scan.pbc, system)
    periodic = int(a != 0.0) + int(b != 0.0) + int(c != 0.0)
    on_open_axis = (a == 0.0 and _is_nonzero(cell[0])) or (b == 0.0 and _is_nonzero(cell[1]))
    if on_open_axis or (c == 0.0 and _is_nonzero(cell[2])):
        return True, 0.0
    basis = basis_of(periodic_axes_first(a != 0.0, b != 0.0, c != 0.0), cell)
    # The test is negated so that NaN is suspect too.
    if not abs(volume(complete_directions(basis, periodic))) > SUSPECT_VOLUME:
        return True, 0.0
    return False, abs(volume(cell))


@helper
def _is_nonzero(vector: Vector) -> bool:
    return vector[0] != 0.0 or vector[1] != 0.0 or vector[2] != 0.0


@helper
def _odd_density(scan: Any, begin: int, num_atoms: int, box_volume: float) -> float:
    """Return the atoms per Å³ if that suggests a wrong unit, and 0 if it does not.

    If `box_volume` is 0, the bounding box of the sampled atoms takes the place of the cell.
    """
    scale = scan.to_angstrom
    box_volume *= scale * scale * scale
    if MIN_DENSITY * box_volume <= num_atoms <= MAX_DENSITY * box_volume:
        return 0.0
    low = high = read_row(scan.positions, begin)
    has_bond = False
    for sample in range(NUM_SAMPLES):
        atom = sampled_atom(num_atoms, sample)
        position = read_row(scan.positions, begin + atom)
        if not is_finite(position):
            return 0.0
        low, high = extend_box(low, high, position)
        if atom + 1 < num_atoms:
            step = minus(read_row(scan.positions, begin + atom + 1), position)
            has_bond = has_bond or dot(step, step) * scale * scale < BOND_DISTANCE * BOND_DISTANCE
    if box_volume == 0.0:
        x, y, z = minus(high, low)
        box_volume = (x * scale + BOX_MARGIN) * (y * scale + BOX_MARGIN) * (z * scale + BOX_MARGIN)
    density = num_atoms / box_volume
    is_too_low = density < MIN_DENSITY and num_atoms >= MIN_ATOMS_FOR_LOW_DENSITY and not has_bond
    return density if density > MAX_DENSITY or is_too_low else 0.0


@helper
def scan_system(scan: Any, system: int) -> None:
    """Scan the offsets, the cell and the density of one system.

    Threads need no lock for this, because all that write to a status flag write the same value.
    """
    begin, end = 0.0, 1.0 * scan.num_atoms
    if scan.is_batch:
        begin = read_element(scan.offsets, system, 0, 0)
        end = read_element(scan.offsets, system + 1, 0, 0)
    starts_right = system > 0 or begin == 0.0
    ends_right = system + 1 < scan.num_systems or end == scan.num_atoms
    has_valid_offsets = starts_right and ends_right and 0.0 <= begin <= end <= scan.num_atoms
    if not has_valid_offsets:
        scan.output[HAS_BAD_OFFSETS] = 1.0
    is_suspect, cell_volume = _scan_cell(scan, system)
    density = 0.0
    if scan.to_angstrom > 0.0 and has_valid_offsets and end > begin:
        density = _odd_density(scan, int(begin), int(end - begin), cell_volume)
    if is_suspect:
        scan.output[HAS_SUSPECT_CELL] = 1.0
    if density > 0.0:
        scan.output[HAS_ODD_DENSITY] = 1.0
    scan.output[STATUS_SIZE + 2 * system] = 1.0 * is_suspect
    scan.output[STATUS_SIZE + 2 * system + 1] = density

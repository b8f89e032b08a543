"""Encoding a neighbor and its periodic image as one 32-bit code, and decoding that again."""

from typing import NamedTuple

from ..._runtime.cuda.intrinsics import divide, int32, int64, unsigned
from ..core.geometry import Matrix, Vector, combine, displacement
from ..core.search_cell import bit_length
from .access import (
    candidate_count,
    grouped_atom,
    integer,
    matrix,
    narrow,
    read_vector,
    set_integer,
    set_matrix,
)
from .records import (
    ALL_IMAGE_BITS,
    BASIS_TO_CELL,
    CELL,
    CELL_STEPS,
    IMAGE_BITS,
    IMAGES,
    IS_REORDERED,
    UNWRAPPED,
    CudaJob,
    SystemRecords,
)

Image = tuple[int, int, int]  # whole cells along the search basis
Shift = tuple[int, int, int]  # whole cells along the caller's cell
NO_CODE = -1  # no image has all bits set


class Owner(NamedTuple):
    """The atom whose neighbors a row holds."""

    system: int
    grouped_index: int


def set_images(systems: SystemRecords, system: int, images: Image, basis_to_cell: Matrix) -> int:
    """Store the images on each side, and what they mean. Returns the bits that a code needs."""
    set_matrix(systems, system, BASIS_TO_CELL, basis_to_cell)
    all_bits, is_reordered = 0, False
    for axis in range(3):
        bits = bit_length(2 * images[axis])
        set_integer(systems, system, IMAGES + axis, images[axis])
        set_integer(systems, system, IMAGE_BITS + axis, bits)
        all_bits += bits
        for k in range(3):
            step = int64(basis_to_cell[axis][k])
            set_integer(systems, system, CELL_STEPS + 3 * axis + k, step)
            is_reordered |= bits > 0 and step != (k == axis)
    set_integer(systems, system, ALL_IMAGE_BITS, all_bits)
    set_integer(systems, system, IS_REORDERED, is_reordered)
    return all_bits + bit_length(candidate_count(systems, system))


def atom_code(systems: SystemRecords, system: int, grouped_index: int) -> int:
    """The upper part of a code. That of a query may overflow, as it is nobody's neighbor."""
    within = grouped_index - systems.offsets[system]
    return int32(within << (narrow(systems, system, ALL_IMAGE_BITS) & 31))


def image_code(systems: SystemRecords, system: int, image: Image) -> int:
    """The lower part of a code."""
    code = int32(0)
    for axis in range(3):
        code = int32(code << (narrow(systems, system, IMAGE_BITS + axis) & 31))
        code = int32(code | image[axis] + narrow(systems, system, IMAGES + axis))
    return code


def _take_axis(systems: SystemRecords, system: int, code: int, axis: int) -> tuple[int, int]:
    bits = narrow(systems, system, IMAGE_BITS + axis) & 31
    rest = int32(unsigned(code) >> bits)
    return rest, int32(code - (rest << bits) - narrow(systems, system, IMAGES + axis))


def decode(systems: SystemRecords, system: int, code: int) -> tuple[int, Image]:
    """The neighbor's grouped index and its image."""
    code, c = _take_axis(systems, system, code, 2)
    code, b = _take_axis(systems, system, code, 1)
    code, a = _take_axis(systems, system, code, 0)
    return int32(systems.offsets[system] + code), (a, b, c)


def _side(systems: SystemRecords, system: int, axis: int) -> int:
    return int32(2 * narrow(systems, system, IMAGES + axis) + 1)


def image_count(systems: SystemRecords, system: int) -> int:
    return int32(_side(systems, system, 0) * _side(systems, system, 1) * _side(systems, system, 2))


def entry_of(systems: SystemRecords, system: int, within: int, image: Image) -> int:
    """A Verlet list's entry for an atom or a cluster, which is numbered within its system.

    The images are numbered as on the CPU, where the last axis changes fastest.
    """
    number = 0
    for axis in range(3):
        side = _side(systems, system, axis)
        number = number * side + image[axis] + (side >> 1)
    return int32(within << bit_length(image_count(systems, system) - 1) | number)


def image_numbered(systems: SystemRecords, system: int, number: int) -> Image:
    """The image of a Verlet list's entry."""
    a, b, c = _side(systems, system, 0), _side(systems, system, 1), _side(systems, system, 2)
    number, along_c = divide(number, c)
    along_a, along_b = divide(number, b)
    return int32(along_a - (a >> 1)), int32(along_b - (b >> 1)), int32(along_c - (c >> 1))


def _along_cell(systems: SystemRecords, system: int, image: Image, axis: int) -> int:
    steps = 0
    for k in range(3):
        steps += image[k] * narrow(systems, system, CELL_STEPS + 3 * k + axis)
    return int32(steps)


def neighbor_of(job: CudaJob, owner: Owner, code: int) -> tuple[int, Shift]:
    """The atom that a code names, and its shift.

    The terms may overflow, but the survey has made sure that their sum fits in int32.
    """
    systems, wraps, (system, own) = job.systems, job.lookup.wraps, owner
    other, image = decode(systems, system, code)
    x, y, z = image
    if narrow(systems, system, IS_REORDERED):
        x, y = _along_cell(systems, system, image, 0), _along_cell(systems, system, image, 1)
        z = _along_cell(systems, system, image, 2)
    if narrow(systems, system, UNWRAPPED):
        x = int32(x + wraps[3 * own] - wraps[3 * other])
        y = int32(y + wraps[3 * own + 1] - wraps[3 * other + 1])
        z = int32(z + wraps[3 * own + 2] - wraps[3 * other + 2])
    return grouped_atom(job, other), (x, y, z)


def as_reals(cells: Shift) -> Vector:
    return float(cells[0]), float(cells[1]), float(cells[2])


def pair_vector(job: CudaJob, system: int, atom: int, neighbor: int, shift: Shift) -> Vector:
    positions = job.batch.positions
    origin, point = read_vector(positions, atom), read_vector(positions, neighbor)
    return displacement(origin, point, as_reals(shift), matrix(job.systems, system, CELL))


def is_negative(cells: Vector) -> bool:
    """Whether the first component that is not zero is below it."""
    return (cells[0] if cells[0] != 0.0 else cells[1] if cells[1] != 0.0 else cells[2]) < 0.0


def precedes(systems: SystemRecords, system: int, first: int, second: int) -> bool:
    """Whether one code of a row comes before another by `(j, S)`."""
    is_same_atom = unsigned(first ^ second) >> integer(systems, system, ALL_IMAGE_BITS) == 0
    if not (is_same_atom and narrow(systems, system, IS_REORDERED)):
        return unsigned(first) < unsigned(second)
    image, other = decode(systems, system, first)[1], decode(systems, system, second)[1]
    apart = image[0] - other[0], image[1] - other[1], image[2] - other[2]
    return is_negative(combine(as_reals(apart), matrix(systems, system, BASIS_TO_CELL)))

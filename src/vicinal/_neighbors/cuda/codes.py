"""Between a code and the neighbor and shift that it stands for."""

from typing import NamedTuple

import numpy as np

from ..._runtime.cuda.intrinsics import Pointer, int32, int64
from ..geometry import Vector, combine
from .access import integer, matrix
from .records import IMAGE_BITS, IMAGES, TO_GIVEN, UNWRAPPED, Lookup, Systems

Image = tuple[int, int, int]


class Frame(NamedTuple):
    """What it takes to read the codes of one system."""

    systems: Systems
    system: int
    order: Pointer[np.int32]
    wraps: Pointer[np.int32]


def frame_of(systems: Systems, lookup: Lookup, system: int) -> Frame:
    return Frame(systems, system, lookup.order, lookup.wraps)


def encode(frame: Frame, slot: int, image: Image) -> int:
    systems, system = frame.systems, frame.system
    code = slot - systems.offsets[system]
    for k in range(3):
        code <<= integer(systems, system, IMAGE_BITS + k)
        code |= image[k] + integer(systems, system, IMAGES + k)
    return code


def _take_axis(frame: Frame, code: int, axis: int) -> tuple[int, int]:
    bits = integer(frame.systems, frame.system, IMAGE_BITS + axis)
    images = integer(frame.systems, frame.system, IMAGES + axis)
    return code >> bits, (code & (1 << bits) - 1) - images


def decode(frame: Frame, stored: int) -> tuple[int, Image]:
    """The neighbor's atom and its image."""
    code, c = _take_axis(frame, int64(stored) & 0xFFFFFFFF, 2)
    code, b = _take_axis(frame, code, 1)
    code, a = _take_axis(frame, code, 0)
    return int64(frame.order[frame.systems.offsets[frame.system] + code]), (a, b, c)


def _side(systems: Systems, system: int, axis: int) -> int:
    return 2 * integer(systems, system, IMAGES + axis) + 1


def image_count(systems: Systems, system: int) -> int:
    return _side(systems, system, 0) * _side(systems, system, 1) * _side(systems, system, 2)


def image_place(systems: Systems, system: int, image: Image) -> int:
    """A Verlet list counts images as the host does, with the last axis running fastest."""
    place = 0
    for axis in range(3):
        place = (
            place * _side(systems, system, axis) + image[axis] + (_side(systems, system, axis) >> 1)
        )
    return place


def image_at(systems: Systems, system: int, place: int) -> Image:
    a, b, c = _side(systems, system, 0), _side(systems, system, 1), _side(systems, system, 2)
    if place == a * b * c >> 1:  # most are in the home cell, and divisions are slow
        return int64(0), int64(0), int64(0)
    return place // (b * c) - (a >> 1), place // c % b - (b >> 1), place % c - (c >> 1)


def _unwrapped(frame: Frame, value: float, atom: int, neighbor: int, axis: int) -> float:
    wraps = int64(frame.wraps[3 * atom + axis]) - int64(frame.wraps[3 * neighbor + axis])
    return float(int32(int64(value) + wraps))


def given_shift(frame: Frame, atom: int, neighbor: int, image: Image) -> Vector:
    """The shift for the cell and the positions as they were given."""
    x, y, z = 0.0, 0.0, 0.0
    if image[0] | image[1] | image[2]:
        cells = float(image[0]), float(image[1]), float(image[2])
        x, y, z = combine(cells, matrix(frame.systems, frame.system, TO_GIVEN))
    if integer(frame.systems, frame.system, UNWRAPPED):
        x, y = _unwrapped(frame, x, atom, neighbor, 0), _unwrapped(frame, y, atom, neighbor, 1)
        z = _unwrapped(frame, z, atom, neighbor, 2)
    return x, y, z


def is_below(first: Vector, second: Vector) -> bool:
    if first[0] != second[0]:
        return first[0] < second[0]
    return first[1] < second[1] if first[1] != second[1] else first[2] < second[2]


def precedes(frame: Frame, first: int, second: int) -> bool:
    """Whether one code of a row comes before another by `(j, S)`."""
    atom, image = decode(frame, first)
    other, other_image = decode(frame, second)
    if atom != other:
        return atom < other
    apart = image[0] - other_image[0], image[1] - other_image[1], image[2] - other_image[2]
    cells = float(apart[0]), float(apart[1]), float(apart[2])
    return is_below(combine(cells, matrix(frame.systems, frame.system, TO_GIVEN)), (0.0, 0.0, 0.0))

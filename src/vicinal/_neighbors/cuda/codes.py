"""Encoding a neighbor and its periodic image as one 32-bit code, and decoding that again."""

from typing import NamedTuple

import numpy as np

from ..._runtime.cuda.intrinsics import Pointer, int32, int64
from ..core.geometry import Vector, combine
from .access import integer, matrix
from .records import BASIS_TO_CELL, IMAGE_BITS, IMAGES, UNWRAPPED, Lookup, SystemRecords

Image = tuple[int, int, int]


class Codec(NamedTuple):
    """What is needed to encode and decode the neighbors in one system."""

    systems: SystemRecords
    system: int
    order: Pointer[np.int32]
    wraps: Pointer[np.int32]


def codec_of(systems: SystemRecords, lookup: Lookup, system: int) -> Codec:
    return Codec(systems, system, lookup.order, lookup.wraps)


def encode(codec: Codec, sorted_index: int, image: Image) -> int:
    systems, system = codec.systems, codec.system
    code = sorted_index - systems.offsets[system]
    for k in range(3):
        code <<= integer(systems, system, IMAGE_BITS + k)
        code |= image[k] + integer(systems, system, IMAGES + k)
    return code


def _take_axis(codec: Codec, code: int, axis: int) -> tuple[int, int]:
    bits = integer(codec.systems, codec.system, IMAGE_BITS + axis)
    images = integer(codec.systems, codec.system, IMAGES + axis)
    return code >> bits, (code & (1 << bits) - 1) - images


def decode(codec: Codec, stored: int) -> tuple[int, Image]:
    """The neighbor's atom and its image."""
    code, c = _take_axis(codec, int64(stored) & 0xFFFFFFFF, 2)
    code, b = _take_axis(codec, code, 1)
    code, a = _take_axis(codec, code, 0)
    return int64(codec.order[codec.systems.offsets[codec.system] + code]), (a, b, c)


def _side(systems: SystemRecords, system: int, axis: int) -> int:
    return 2 * integer(systems, system, IMAGES + axis) + 1


def image_count(systems: SystemRecords, system: int) -> int:
    return _side(systems, system, 0) * _side(systems, system, 1) * _side(systems, system, 2)


def image_place(systems: SystemRecords, system: int, image: Image) -> int:
    """An image's number in a Verlet entry. As on the CPU, the last axis changes fastest."""
    place = 0
    for axis in range(3):
        place = (
            place * _side(systems, system, axis) + image[axis] + (_side(systems, system, axis) >> 1)
        )
    return place


def image_at(systems: SystemRecords, system: int, place: int) -> Image:
    """The reverse of `image_place`."""
    a, b, c = _side(systems, system, 0), _side(systems, system, 1), _side(systems, system, 2)
    if place == a * b * c >> 1:  # most are in the home cell, and divisions are slow
        return int64(0), int64(0), int64(0)
    return place // (b * c) - (a >> 1), place // c % b - (b >> 1), place % c - (c >> 1)


def _unwrapped(codec: Codec, value: float, atom: int, neighbor: int, axis: int) -> float:
    wraps = int64(codec.wraps[3 * atom + axis]) - int64(codec.wraps[3 * neighbor + axis])
    return float(int32(int64(value) + wraps))


def given_shift(codec: Codec, atom: int, neighbor: int, image: Image) -> Vector:
    """The shift for the caller's cell and unwrapped positions."""
    x, y, z = 0.0, 0.0, 0.0
    if image[0] | image[1] | image[2]:
        cells = float(image[0]), float(image[1]), float(image[2])
        x, y, z = combine(cells, matrix(codec.systems, codec.system, BASIS_TO_CELL))
    if integer(codec.systems, codec.system, UNWRAPPED):
        x, y = _unwrapped(codec, x, atom, neighbor, 0), _unwrapped(codec, y, atom, neighbor, 1)
        z = _unwrapped(codec, z, atom, neighbor, 2)
    return x, y, z


def is_below(first: Vector, second: Vector) -> bool:
    if first[0] != second[0]:
        return first[0] < second[0]
    return first[1] < second[1] if first[1] != second[1] else first[2] < second[2]


def precedes(codec: Codec, first: int, second: int) -> bool:
    """Whether one code of a row comes before another by `(j, S)`."""
    atom, image = decode(codec, first)
    other, other_image = decode(codec, second)
    if atom != other:
        return atom < other
    apart = image[0] - other_image[0], image[1] - other_image[1], image[2] - other_image[2]
    cells = float(apart[0]), float(apart[1]), float(apart[2])
    return is_below(
        combine(cells, matrix(codec.systems, codec.system, BASIS_TO_CELL)), (0.0, 0.0, 0.0)
    )

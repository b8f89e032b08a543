"""Decoding a hit's code into its neighbor, shift and vector."""

from typing import Any

import numpy as np

from ..._runtime.numba import simd
from ..._runtime.numba.compiler import helper
from ..._runtime.numba.native import Span, window
from ..core.geometry import Vector, displacement
from .access import position
from .records import CpuJob, SystemRecord


@helper
def as_int32(value: int) -> float:
    """The low 32 bits as a signed number, because wraps are stored modulo 2**32."""
    return float((value << 32) >> 32)


@helper
def decode(job: CpuJob, system: SystemRecord, atom: int, code: int) -> tuple[int, Vector]:
    """The neighbor of `atom` that a code names, and its shift."""
    neighbor = system.begin + (code >> system.image_bits)
    entry = 4 * (system.images_begin + (code & ((1 << system.image_bits) - 1)))
    a, b, c = job.images[entry], job.images[entry + 1], job.images[entry + 2]
    if system.unwrapped:
        wraps, own, other = job.wraps, 4 * atom, 4 * neighbor
        a += wraps[own] - wraps[other]
        b += wraps[own + 1] - wraps[other + 1]
        c += wraps[own + 2] - wraps[other + 2]
    return neighbor, (as_int32(a), as_int32(b), as_int32(c))


@helper
def shift_tables(job: CpuJob, system: SystemRecord, atom: int, unwrapped: bool) -> Any:
    """What `eight_shifts` reads for one row."""
    begin = system.begin
    images = window(job.images, 4 * system.images_begin, 4 * system.image_count)
    wraps = window(job.wraps, 4 * begin * unwrapped, 4 * (system.end - begin) * unwrapped)
    own_wrap = simd.load_quad(job.wraps, 4 * atom) if unwrapped else simd.splat(0)
    return images, wraps, own_wrap, system.image_bits


@helper
def eight_shifts(tables: Any, codes: Span[np.uint32], k: int, unwrapped: bool) -> Any:
    """The shifts of the eight codes from `k` on, as quads."""
    images, wraps, own_wrap, bits = tables
    shifts = simd.gather_quads(images, codes, (k, 0, (1 << bits) - 1))
    if unwrapped:
        return shifts + (
            simd.repeat_quad(own_wrap) - simd.gather_quads(wraps, codes, (k, bits, -1))
        )
    return shifts


@helper
def pair_vector(job: CpuJob, system: SystemRecord, atom: int, code: int) -> Vector:
    neighbor, shift = decode(job, system, atom, code)
    return displacement(position(job, atom), position(job, neighbor), shift, system.cell)

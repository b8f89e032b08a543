"""The arrays in which a Verlet list keeps its candidates. Every device reads and writes the same.

A system's rows lie in the slots in which its last search sorted its atoms. An entry holds an atom's
number within its system above that of a periodic image. With `cluster_tile` it holds the number of
a cluster of `2**cluster_bits` slots instead, and the rows of a cluster share their entries.

Atoms are counted system by system. Floats are float64, held as pairs of int32, which JAX without
x64 leaves as they are.
"""

from typing import Any

import numpy as np

from .._arrays.device import DeviceArray
from ..errors import CapacityError, InputError

# Where each matrix, vector and number of a system's frame begins. Lengths are in units of UNIT.
TO_GIVEN, BASIS, DUAL, IMAGES = 0, 9, 18, 27
UNIT, SKIN, SLACK, DIAMETER, CLUSTER_BITS, ROW_ORDER, FRAME = range(30, 37)
UNORDERED, SORTED, LAYERED = range(3)  # by `(j, S)`, or as `cpu/layers.py` describes
LAYERS = 8
MOST_ENTRIES = 2**31 - 2
Shapes = dict[str, tuple[tuple[Any, ...], str]]


def kept_shapes(atoms: Any, systems: Any, slots: Any) -> Shapes:
    """With the kinds of number that `fields.py` names. All zeros stand for no candidates yet."""
    return {
        "entries": ((slots,), "int32"),
        "ends": ((atoms,), "int32"),  # by slot: of its entries, counted within the system
        "layers": ((atoms, LAYERS // 2), "int32"),  # by slot: where each ends in the row, as uint16
        "order": ((atoms,), "int32"),  # by slot: its atom
        "slots": ((atoms,), "int32"),  # and the reverse
        "homes": ((atoms, 2 * 3), "int32"),  # by atom: where it was, wrapped into the cell
        "frames": ((systems, 2 * FRAME), "int32"),
        "begins": ((systems,), "int32"),  # of each system's entries
        "needed": ((systems,), "int32"),  # their number, whether they found room or not
        "valid": ((systems,), "bool"),
        # Of the last update.
        "cells": ((systems, 3, 2 * 3), "int32"),
        "rebuilt": ((systems,), "bool"),
    }


def as_float64(words: Any) -> Any:
    if isinstance(words, DeviceArray):
        shape = (*words.shape[:-1], words.shape[-1] // 2)
        return DeviceArray(words.address, shape, np.dtype(np.float64), words.owner)
    return np.ascontiguousarray(words).view(np.float64)


def roomy(entries: int) -> int:
    """The slots to give a list that grows by itself."""
    return min(entries + entries // 4 + 64, MOST_ENTRIES)


def too_few_slots(slots: int, entries: int, half: bool) -> Exception:
    """A half list keeps its candidates in both directions, but counts them in one."""
    if entries > MOST_ENTRIES:
        return InputError(
            f"a Verlet list holds at most {MOST_ENTRIES} candidates, but this one needs {entries}; "
            "lower the skin or the cutoff, or split the batch"
        )
    slots, required = slots >> half, entries + half >> half
    return CapacityError(
        f"skin_capacity is {slots}, but {required} slots are required; make the Verlet list "
        "with skin_capacity=error.required or more",
        required,
    )

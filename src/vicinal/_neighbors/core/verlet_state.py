"""The arrays in which a Verlet list keeps its candidates.

An atom's "sorted index" is its place in the order that the last rebuild sorted its system in. The
rows are stored in that order, and each system says in which of these formats:

- By a GPU: an entry packs an atom's number within its system above the number of a periodic image.
  With `cluster_tile` it names a cluster of `2**cluster_bits` sorted atoms instead, and the rows of
  a cluster share their entries.
- By a CPU, for potentials: as the tiles of `cpu/potential/tiles.py`.
- By a CPU otherwise: not at all, since a fresh search is faster there than a scan of entries.

Atoms are counted system by system. Floats are float64, stored as pairs of int32, because JAX
without x64 would round them.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays.device import DeviceArray
from ...errors import CapacityError, InputError

# Where each matrix, vector and number of a search cell begins. Lengths are in units of UNIT.
# Pickles store these offsets.
BASIS_TO_CELL, BASIS, INVERSE_CELL, IMAGES = 0, 9, 18, 27
UNIT, SKIN, ERROR_BOUND, DIAMETER, CLUSTER_BITS, ENTRY_FORMAT, SEARCH_CELL_SIZE = range(30, 37)
# Formats 1 and 2 are in stored lists. They are entries of atoms, in an order that nothing needs.
ATOM_ENTRIES, TILES, NO_ENTRIES = 0, 3, 4
GROUP_SIZE_WORDS = 4
MAX_ENTRIES = 2**31 - 2
# What the candidates are for. With the last, there are none: only the displacements are checked.
# Exported programs store these words.
FOR_EXACT_PAIRS, FOR_POTENTIALS, FOR_THE_CHECK = "exact pairs", "potentials", "check"
VerletState = dict[str, Any]
# Pickles, pytrees and exported programs store the keys of a state, so those never change. The
# kernels know some of the arrays by clearer names.
_KERNEL_NAMES = {
    "layers": "group_sizes",
    "slots": "sorted_indices",
    "homes": "reference_positions",
    "frames": "search_cells",
}


class RebuildRule(NamedTuple):
    skin: float
    clustered: bool  # whether entries name clusters of atoms
    grows: bool  # whether `entries` may be replaced by a larger array
    force: Any  # flags the systems that are rebuilt however little they have moved
    purpose: str


def state_shapes(atoms: Any, systems: Any, slots: Any) -> dict[str, tuple[tuple[Any, ...], str]]:
    """Each array's shape and kind of number. A state of all zeros has no candidates yet."""
    return {
        "entries": ((slots,), "int32"),
        # By sorted index: where the row ends among its system's entries; for the first row of a
        # group of tiles, the numbers of its rows and its candidates; and the row's atom.
        "ends": ((atoms,), "int32"),
        "layers": ((atoms, GROUP_SIZE_WORDS), "int32"),
        "order": ((atoms,), "int32"),
        # By atom: its sorted index, and its position at the last rebuild, wrapped into the cell.
        "slots": ((atoms,), "int32"),
        "homes": ((atoms, 2 * 3), "int32"),
        # By system: its search cell, its first entry, and how many it has, even if they do not fit.
        "frames": ((systems, 2 * SEARCH_CELL_SIZE), "int32"),
        "begins": ((systems,), "int32"),
        "needed": ((systems,), "int32"),
        "valid": ((systems,), "bool"),
        # Of the last update.
        "cells": ((systems, 3, 2 * 3), "int32"),
        "rebuilt": ((systems,), "bool"),
    }


def kernel_name(key: str) -> str:
    return _KERNEL_NAMES.get(key, key)


def as_float64(words: Any) -> Any:
    if isinstance(words, DeviceArray):
        shape = (*words.shape[:-1], words.shape[-1] // 2)
        return DeviceArray(words.address, shape, np.dtype(np.float64), words.owner)
    return np.ascontiguousarray(words).view(np.float64)


def with_headroom(entries: int) -> int:
    """The slots to give a list that grows by itself."""
    return min(entries + entries // 4 + 64, MAX_ENTRIES)


def too_few_slots(slots: int, entries: int, half: bool) -> Exception:
    """A half list keeps its candidates in both directions, but counts them in one."""
    if entries > MAX_ENTRIES:
        return InputError(
            f"a Verlet list holds at most {MAX_ENTRIES} candidates, but this one needs {entries}",
            "lower the skin or the cutoff, or split the batch",
        )
    slots, required = slots >> half, entries + half >> half
    return CapacityError(
        f"skin_capacity is {slots}, but {required} slots are required; make the Verlet list "
        "with skin_capacity=error.required or more",
        required,
    )

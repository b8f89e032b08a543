"""What the kernels of a search share. Every kernel takes one `Job`.

An "atom" has the caller's number. A "slot" is its place in the sorted order, where each system's
atoms adjoin. A "code" packs a neighbor's slot within its system above the three indices of its
periodic image. Whatever kernels accumulate into starts as zero, so one call clears it all.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.cuda.intrinsics import Pointer

NAIVE_SCALAR, NAIVE_TILE, ATOM_CENTRIC, PAIR_CENTRIC, CLUSTER_TILE = range(5)
COUNT, WRITE, SELECT, SUM = range(4)  # what a scan does with a pair
PACKED, SEGMENTED, MATRIX = range(3)
STENCIL = 27
MOST_IMAGES = 2**21  # one thread walks through them all, and nothing can interrupt it
UNBOUNDED = 2**62

# `Systems.reals`: where each of a system's matrices, vectors and numbers begins.
CELL, TO_GIVEN, DUAL, UPRIGHT, PER_UNIT, ORIGIN, BIN_SCALE = 0, 9, 18, 27, 36, 39, 42
UNIT, SLACK, FILTER_SLACK, CUTOFF, FIRST_REACH, LARGEST_RADIUS, PAIRS, DIAMETER, REALS = range(
    45, 54
)
# `Systems.integers`. An axis has BINS, which fold onto DIMENSIONS entries of the table.
IMAGES, IMAGE_BITS, BINS, DIMENSIONS = 0, 3, 6, 9
SEARCHED, FAULT, UNWRAPPED, BAD_ATOM, INTEGERS = range(12, 17)
# `Systems.extremes`: maxima of the coordinates, of their negatives, and of these two.
HIGH, NEGATED_LOW, NEGATED_SIZE, RADIUS, EXTREMES = 0, 3, 6, 7, 8

# `Job.status` and `Output.status`. Those named FIRST hold UNBOUNDED minus a least index, or 0.
ANY_STALE, FIRST_STALE, ENTRIES = range(3)  # for a Verlet list
FIRST_REFUSAL, FIRST_FAULTY, GIVEN_CUTOFF, LARGEST_CUTOFF, CELL_TASKS, STATUS = range(3, 9)
FIRST_MALFORMED, FIRST_LOST, FIRST_BROKEN, WRITTEN, MISSING, WIDEST, SLOTS, OUTPUT_STATUS = range(8)
# What makes a whole call unusable, in the order in which the host would find it.
(
    BAD_PBC, PBC_WITHOUT_CELL, BATCH_PTR_ENDS, BATCH_PTR_FALLS, BAD_LABEL, BAD_CUTOFF, BAD_RADIUS,
    BAD_EXCLUSION, BAD_TARGET, BAD_TOLERANCE, BAD_REBUILD, NEGATIVE_SEGMENT, OTHER_BATCH,
    OTHER_TARGETS, OTHER_SEGMENTS,
) = range(15)  # fmt: skip
REFUSAL_BITS = 48  # of the index below such a kind
# `Output.marks`, by system.
LOST, UNUSABLE, BROKEN, SHORT_BY, MARKS = range(5)


# Arrays of the caller's dtype. A width is in bytes, and 0 for an array that is not there.
class Reals(NamedTuple):
    single: Pointer[np.float32]
    double: Pointer[np.float64]
    width: int


class Integers(NamedTuple):
    words: Pointer[np.int32]
    width: int


class Flags(NamedTuple):
    bytes: Pointer[np.uint8]
    width: int


class Batch(NamedTuple):
    """A stride is 0 where one value serves all systems."""

    atoms: int
    systems: int
    rows: int
    positions: Reals
    cell: Reals
    cell_stride: int
    pbc: Flags
    pbc_stride: int
    pbc_axis_stride: int
    batch_ptr: Integers
    batch_idx: Integers
    targets: Integers
    rebuild: Flags
    rebuild_stride: int
    atom_systems: Pointer[np.int32]
    first_rows: Pointer[np.int64]  # by atom, with targets: `rows` minus its first row, or 0


class Rules(NamedTuple):
    half: int
    self_pairs: int
    skin: float  # added to every cutoff
    refines: int  # whether any of the following is in use
    radii: Reals
    types: Integers
    type_names: Pointer[np.int64]  # rising; any other type has the last row of the table
    type_count: int
    type_table: Pointer[np.float64]
    types_present: Pointer[np.int32]
    type_rows: Pointer[np.int32]  # by atom
    exclude: Integers
    exclusions: int
    exclusion_columns: int
    # Each atom's exclusions form a chain of links: 1 + 2 * exclusion + the atom's column.
    first_links: Pointer[np.int64]
    next_links: Pointer[np.int64]
    nearest: int
    tolerance: Reals
    nearest_lengths: Pointer[np.float64]  # (nearest, slots), rising
    nearest_codes: Pointer[np.uint32]


class Systems(NamedTuple):
    offsets: Pointer[np.int64]  # the sizes, until they are summed
    extremes: Pointer[np.uint64]
    reals: Pointer[np.float64]
    integers: Pointer[np.int64]


class Sites(NamedTuple):
    """By slot, the coordinates that the float32 filter reads."""

    x: Pointer[np.float32]
    y: Pointer[np.float32]
    z: Pointer[np.float32]


class Lookup(NamedTuple):
    method: int
    unsorted_keys: Pointer[np.int64]
    keys: Pointer[np.int64]  # by slot: the system above 32 bits of the method's own
    order: Pointer[np.int32]  # by slot: its atom
    labels: Pointer[np.int32]  # the atoms, grouped by system alone
    fractions: Pointer[np.float64]  # by atom: its place in the home cell
    wraps: Pointer[np.int32]  # by atom: the shift from there, modulo 2**32
    sites: Sites
    bin_starts: Pointer[np.int32]  # a system has an entry for each of its slots
    cell_tasks: Pointer[np.int32]  # the first slots of the pieces of occupied bins
    boxes: Pointer[np.float32]
    rows_sorted: int  # whether segments need the next two
    row_keys: Pointer[np.int64]
    row_order: Pointer[np.int32]


class Pairs(NamedTuple):
    """A result's arrays by slot. A scan leaves codes in `j`."""

    i: Pointer[np.int32]
    j: Pointer[np.int32]
    shifts: Pointer[np.int32]
    vectors: Reals
    distances: Reals
    energies: Reals
    forces: Reals


class Books(NamedTuple):
    """A result's other arrays, as `fields.py` names them."""

    counts: Integers
    ptr: Integers
    segment_ptr: Integers
    segment_counts: Integers
    padding: Reals
    targets: Integers
    offsets: Integers
    labels: Integers
    needed: Integers
    segments_needed: Integers
    intact: Flags
    written_counts: Integers
    written_ptr: Integers
    written_segment_ptr: Integers
    written_segment_counts: Integers


class Output(NamedTuple):
    """Of one cutoff."""

    channel: int
    cutoff: Reals  # not there for radii or types
    action: int
    layout: int
    size: int  # slots, or a matrix's width; UNBOUNDED until it is known
    fill_value: int
    reused: int  # whether the arrays hold an earlier result
    segments: Integers
    segments_stride: int
    status: Pointer[np.int64]
    marks: Pointer[np.int64]
    bounds: Pointer[np.int64]  # of the segments
    atom_counts: Pointer[np.int32]
    stencil_counts: Pointer[np.int32]  # (slots, STENCIL)
    needed: Pointer[np.int32]  # by row, as are the next three
    sums: Pointer[np.int64]  # in `row_order`, where that is in use
    counts: Pointer[np.int32]
    starts: Pointer[np.int64]
    sources: Pointer[np.int64]  # where a kept row of a packed list lay
    pairs: Pairs
    kept: Pairs  # a copy of such a list
    books: Books


class Places(NamedTuple):
    """By system, of its entries."""

    begins: Pointer[np.int32]
    needed: Pointer[np.int32]
    valid: Pointer[np.uint8]


class Kept(NamedTuple):
    """A Verlet list's arrays, as `kept.py` describes them, and what it takes to renew them."""

    entries: Pointer[np.int32]
    ends: Pointer[np.int32]
    layers: Pointer[np.int32]  # which only the host uses
    order: Pointer[np.int32]
    slots: Pointer[np.int32]
    homes: Pointer[np.float64]
    frames: Pointer[np.float64]
    places: Places
    cells: Pointer[np.float64]
    rebuilt: Pointer[np.uint8]
    motions: Pointer[np.float64]
    renews: int
    room: int  # for entries
    force: Flags
    verdicts: Pointer[np.int64]
    sums: Pointer[np.int64]  # by slot: the new entries before it
    next: Places
    saved: Pointer[np.int32]
    writes: int


class Pairing(NamedTuple):
    """For a pair function. All but the first two are for a potential; `sums.py` names them."""

    params: Reals
    stride: int  # 0 if one row serves all atoms
    sums: Pointer[np.float64]  # by slot
    width: int
    step: int  # between the slots that are added next
    energy: Reals
    atom_energies: Reals
    forces: Reals
    virial: Reals
    ok: Flags
    atom_systems: Integers
    cell_slopes: Reals


class Job(NamedTuple):
    status: Pointer[np.int64]
    most_pairs: float  # that could fit on the device
    batch: Batch
    rules: Rules
    systems: Systems
    lookup: Lookup
    out: Output
    kept: Kept
    pairing: Pairing

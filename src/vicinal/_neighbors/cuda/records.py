"""The records that the kernels of a search share. Every kernel takes one `CudaJob`.

An "atom" is an index into the caller's positions. Its "sorted index" is its place after the sort,
which puts the atoms of each system together. A "slot" is a place for one pair in a result. A "code"
packs a neighbor's sorted index within its system above the three indices of its periodic image.
A Verlet list stores atoms by "grouped index": sorted by system, and otherwise in their own order.

Whatever the kernels accumulate into starts as zero, so that one call to the driver clears it all.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.cuda.intrinsics import Pointer

NAIVE_SCALAR, NAIVE_TILE, ATOM_CENTRIC, PAIR_CENTRIC, CLUSTER_TILE = range(5)
COUNT, WRITE, SELECT, SUM = range(4)  # what a scan does with a pair
PACKED, SEGMENTED, MATRIX = range(3)
STENCIL = 27  # a bin and the bins around it
MAX_IMAGES = 2**21  # one thread loops over them all, and a kernel cannot be interrupted
UNBOUNDED = 2**62

# `SystemRecords.reals`: where each of a system's matrices, vectors and numbers begins.
CELL, BASIS_TO_CELL, INVERSE_CELL, ROTATED_CELL, PER_UNIT, ORIGIN, BIN_SCALE = (
    0,
    9,
    18,
    27,
    36,
    39,
    42,
)
UNIT, ERROR_BOUND, FILTER_ERROR_BOUND, CUTOFF, FIRST_RADIUS, LARGEST_RADIUS = range(45, 51)
EXPECTED_PAIRS, DIAMETER, REALS_SIZE = range(51, 54)
# `SystemRecords.integers`. An axis has BINS bins, which share DIMENSIONS entries of the bin table.
IMAGES, IMAGE_BITS, BINS, DIMENSIONS = 0, 3, 6, 9
SEARCHED, FAULT, UNWRAPPED, BAD_ATOM, INTEGERS_SIZE = range(12, 17)
# `SystemRecords.extremes`: the maxima of x, y, z; of -x, -y, -z; of -|position|; and of the radii.
HIGH, NEGATED_LOW, NEGATED_SIZE, RADIUS, EXTREMES_SIZE = 0, 3, 6, 7, 8

# `CudaJob.status` and `Output.status`. A FIRST_ field holds UNBOUNDED minus the lowest index that
# was flagged, or 0 if none was. An atomic maximum then finds that index, starting from zero.
ANY_NEEDS_REBUILD, FIRST_INVALID_LIST, ENTRIES = range(3)  # for a Verlet list
FIRST_BAD_INPUT, FIRST_FAULTY, GIVEN_CUTOFF, LARGEST_CUTOFF, CELL_TASKS, STATUS_SIZE = range(3, 9)
FIRST_MALFORMED, FIRST_LOST, FIRST_INCOMPLETE = range(3)
WRITTEN, MISSING, WIDEST, SLOTS, OUTPUT_STATUS_SIZE = range(3, 8)
# The kinds of bad input that stop a whole call, in the order in which the host checks for them.
(
    BAD_PBC, PBC_WITHOUT_CELL, BATCH_PTR_ENDS, BATCH_PTR_FALLS, BAD_LABEL, BAD_CUTOFF, BAD_RADIUS,
    BAD_EXCLUSION, BAD_TARGET, BAD_TOLERANCE, BAD_REBUILD, NEGATIVE_SEGMENT, OTHER_BATCH,
    OTHER_TARGETS, OTHER_SEGMENTS,
) = range(15)  # fmt: skip
BAD_INDEX_BITS = 48  # FIRST_BAD_INPUT packs the kind above an index of this many bits
# `Output.system_status`. LOST: the pairs that `out` should keep were changed. UNUSABLE: the segment
# is out of bounds or overlaps another. INCOMPLETE: some pairs are missing, for any reason.
LOST, UNUSABLE, INCOMPLETE, MISSING_SLOTS, SYSTEM_STATUS_SIZE = range(5)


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
    """The caller's atoms and systems. A stride is 0 where one value serves all systems."""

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


class SelectionRules(NamedTuple):
    """The options that decide which pairs are listed."""

    half: int
    self_pairs: int
    skin: float  # added to every cutoff
    has_rules: int  # whether any of the rules below is in use
    radii: Reals
    types: Integers
    type_names: Pointer[np.int64]  # sorted; all other types share the last row of the table
    type_count: int  # this and the next three are a `TypeTable`
    type_lengths: Pointer[np.float64]
    type_keys: Pointer[np.int64]
    type_key_count: int
    types_present: Pointer[np.int32]
    type_rows: Pointer[np.int32]  # by atom
    exclude: Integers
    exclusions: int
    exclusion_columns: int
    # Each atom's exclusions form a linked list. A link is 1 + 2 * exclusion + the atom's column.
    first_links: Pointer[np.int64]
    next_links: Pointer[np.int64]
    nearest: int
    tolerance: Reals
    nearest_lengths: Pointer[np.float64]  # (nearest, atoms), shortest first
    nearest_codes: Pointer[np.uint32]


class SystemRecords(NamedTuple):
    """What the first two phases find out about each system. The offsets above name the parts."""

    offsets: Pointer[np.int64]  # the sizes, until they are summed
    extremes: Pointer[np.uint64]
    reals: Pointer[np.float64]
    integers: Pointer[np.int64]


class Sites(NamedTuple):
    """The coordinates that the float32 filter reads, by sorted index."""

    x: Pointer[np.float32]
    y: Pointer[np.float32]
    z: Pointer[np.float32]


class Lookup(NamedTuple):
    """The sorted atoms, and the tables in which a method looks up those near a row."""

    method: int
    unsorted_keys: Pointer[np.int64]
    keys: Pointer[np.int64]  # by sorted index: the system, above the method's 32-bit key
    order: Pointer[np.int32]  # the atom at each sorted index
    labels: Pointer[np.int32]  # the atoms, sorted by system only
    fractions: Pointer[np.float64]  # by atom: its fractional coordinates in the home cell
    wraps: Pointer[np.int32]  # by atom: the shift from there to its position, modulo 2**32
    sites: Sites
    bin_starts: Pointer[np.int32]  # the bin table; a system has as many entries as atoms
    cell_tasks: Pointer[np.int32]  # the first sorted index of each block of atoms in a bin
    boxes: Pointer[np.float32]  # by cluster: the two corners of its bounding box
    rows_sorted: int  # whether the rows must be sorted by system, into the next two arrays
    row_keys: Pointer[np.int64]
    row_order: Pointer[np.int32]


class Pairs(NamedTuple):
    """A result's arrays by slot. A scan writes codes to `j`, and the last phase decodes them."""

    i: Pointer[np.int32]
    j: Pointer[np.int32]
    shifts: Pointer[np.int32]
    vectors: Reals
    distances: Reals
    energies: Reals
    forces: Reals


class RowMetadata(NamedTuple):
    """A result's other arrays, with the names that `results/fields.py` gives them."""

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
    """The result for one cutoff, and the scratch memory in which its rows are laid out."""

    cutoff_index: int
    cutoff: Reals  # absent with radii or types
    action: int
    layout: int
    size: int  # slots, or a matrix's width; UNBOUNDED until it is known
    fill_value: int
    reused: int  # whether the arrays hold an earlier result
    segments: Integers
    segments_stride: int
    status: Pointer[np.int64]
    system_status: Pointer[np.int64]
    bounds: Pointer[np.int64]  # of the segments
    atom_counts: Pointer[np.int32]
    stencil_counts: Pointer[np.int32]  # (atoms, STENCIL)
    needed: Pointer[np.int32]  # by row, like the next three
    sums: Pointer[np.int64]  # the cumulative counts; in `row_order`, if that is in use
    counts: Pointer[np.int32]
    starts: Pointer[np.int64]
    sources: Pointer[np.int64]  # where each row begins in `previous`
    pairs: Pairs
    previous: Pairs  # a copy of a packed `out`, whose rows a selective rebuild may move
    row_metadata: RowMetadata


class EntryRanges(NamedTuple):
    """Where each system's entries begin, how many it needs, and whether they are usable."""

    begins: Pointer[np.int32]
    needed: Pointer[np.int32]
    valid: Pointer[np.uint8]


class VerletArrays(NamedTuple):
    """The arrays that `core/verlet_state.py` describes, and then what only the kernels need."""

    entries: Pointer[np.int32]
    ends: Pointer[np.int32]
    shell_ends: Pointer[np.int32]  # only the CPU uses these
    order: Pointer[np.int32]
    sorted_indices: Pointer[np.int32]
    reference_positions: Pointer[np.float64]
    search_cells: Pointer[np.float64]
    ranges: EntryRanges
    cells: Pointer[np.float64]
    rebuilt: Pointer[np.uint8]
    motions: Pointer[np.float64]
    is_update: int
    capacity: int  # of `entries`
    force: Flags
    statuses: Pointer[np.int64]
    sums: Pointer[np.int64]  # by sorted index: the number of new entries before it
    next_ranges: EntryRanges  # as they will be after the update
    saved: Pointer[np.int32]  # entries that are being moved
    writes: int  # whether `pair_clusters` writes its entries or counts them


class PairValues(NamedTuple):
    """A pair function's parameters, and then the sums and results of a potential."""

    params: Reals
    stride: int  # 0 if one row serves all atoms
    sums: Pointer[np.float64]  # (atoms, width) by sorted index; see `core/potential_sums.py`
    width: int
    step: int  # the distance between the rows of `sums` that are added next
    energy: Reals
    atom_energies: Reals
    forces: Reals
    virial: Reals
    ok: Flags
    atom_systems: Integers
    cell_gradients: Reals


class CudaJob(NamedTuple):
    status: Pointer[np.int64]
    most_pairs: float  # that could fit on the device
    batch: Batch
    rules: SelectionRules
    systems: SystemRecords
    lookup: Lookup
    out: Output
    verlet: VerletArrays
    pair_values: PairValues

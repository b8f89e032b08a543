"""The records that the kernels of a search share. Every kernel takes one `CudaJob`.

An "atom" is an index into the caller's positions. Its "grouped index" is its place when the atoms
are sorted by system, which differs only with `batch_idx`. Its "sorted index" is its place when each
system is also sorted by bin. A "slot" is a place for one pair in a result. A "code" packs a
neighbor's grouped index within its system above the three indices of its periodic image.

Queries count as further atoms. In each system they come last, in both of these orders.

Whatever the kernels accumulate into starts as zero, so that one call to the driver clears it all.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.cuda.intrinsics import Pointer
from ..._runtime.cuda.variants import by_reference

# How a scan finds a row's candidates. BINS_IF_LARGE lets each system choose between the first two.
ALL_ATOMS, NEARBY_BINS, BINS_IF_LARGE, NEARBY_CLUSTERS, VERLET_ENTRIES = range(5)
COUNT, WRITE, SELECT, SUM = range(4)  # what a scan does with a pair
AS_RESULT, AS_CODES, AS_ENTRIES = range(3)  # how it writes one
PACKED, SEGMENTED, MATRIX = range(3)
MAX_IMAGES = 2**21  # one row loops over them all, and a kernel cannot be interrupted
MAX_CONSTANTS = 32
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
CELL_STEPS = 12  # BASIS_TO_CELL in integers
# IS_REORDERED: an image's indices are not its shift, since the basis is not the caller's cell.
ALL_IMAGE_BITS, IS_REORDERED, IS_BINNED = range(21, 24)
SEARCHED, FAULT, UNWRAPPED, BAD_ATOM, QUERY_COUNT, INTEGERS_SIZE = range(24, 30)
# `SystemRecords.extremes`: the maxima of x, y, z; of -x, -y, -z; of -|position|; and of the radii
# of the atoms and of the queries.
HIGH, NEGATED_LOW, NEGATED_SIZE, RADIUS, QUERY_RADIUS, EXTREMES_SIZE = 0, 3, 6, 7, 8, 9

# `CudaJob.status` and `Output.status`. A FIRST_ field holds UNBOUNDED minus the lowest index that
# was flagged, or 0 if none was. An atomic maximum then finds that index, starting from zero.
ANY_NEEDS_REBUILD, FIRST_INVALID_LIST, ENTRIES = range(3)  # for a Verlet list
FIRST_BAD_INPUT, FIRST_FAULTY, DEVICE_CUTOFF, LARGEST_CUTOFF = range(3, 7)
# RUN_LENGTHS sums, over the atoms, how many consecutive candidates each is expected to meet.
RUN_LENGTHS, HAS_UNSORTED_LABELS, STATUS_SIZE = range(7, 10)
FIRST_MALFORMED, FIRST_LOST, FIRST_INCOMPLETE = range(3)
WRITTEN, MISSING, WIDEST, SLOTS, OUTPUT_STATUS_SIZE = range(3, 8)
# The kinds of bad input that stop a whole call, in the order in which the host checks for them.
(
    BAD_PBC, PBC_WITHOUT_CELL, BATCH_PTR_ENDS, BATCH_PTR_FALLS, BAD_LABEL, QUERY_PTR_ENDS,
    QUERY_PTR_FALLS, BAD_QUERY_LABEL, BAD_CUTOFF, BAD_SYSTEM_CUTOFF, BAD_RADIUS, BAD_EXCLUSION,
    BAD_TARGET, BAD_TOLERANCE, BAD_REBUILD, NEGATIVE_SEGMENT, OTHER_BATCH, OTHER_TARGETS,
    OTHER_SEGMENTS, BAD_TYPE, BIN_OVERFLOW, MISSING_PARAMS,
) = range(22)  # fmt: skip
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


@by_reference
class Batch(NamedTuple):
    """The caller's atoms and systems. A stride is 0 where one value serves all systems."""

    atoms: int
    systems: int
    rows: int
    queries: int  # how many of the atoms, at their end, are queries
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


@by_reference
class SelectionRules(NamedTuple):
    """The options that decide which pairs are listed."""

    half: int
    self_pairs: int
    skin: float  # added to every cutoff
    system_cutoffs: Reals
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
    groups: Integers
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


@by_reference
class SystemRecords(NamedTuple):
    """What the first two phases find out about each system. The offsets above name the parts."""

    offsets: Pointer[np.int64]  # with `batch_idx` the sizes, until they are summed
    extremes: Pointer[np.uint64]
    reals: Pointer[np.float64]
    integers: Pointer[np.int64]


@by_reference
class Lookup(NamedTuple):
    """The sorted atoms, and the tables in which a method looks up those near a row."""

    method: int
    least_lane_bits: int  # a row gets at least 2**least_lane_bits lanes
    most_lane_bits: int
    chunk_bits: int  # a warp of a prefix sum takes 2**chunk_bits values
    systems_per_block: int  # of `prepare_small_systems`
    inputs_are_read: int  # whether `read_inputs` has run before that
    labels: Pointer[np.int32]  # with `batch_idx`: the atom at each grouped index
    # By grouped index: the fractional coordinates in the home cell, and the shift from there to
    # the atom's position, modulo 2**32.
    fractions: Pointer[np.float64]
    wraps: Pointer[np.int32]
    # By sorted index: the grouped index, and a quad of three float32 and a code without its image.
    order: Pointer[np.int32]
    sites: Pointer[np.int32]
    # The bin table, in which a system has as many entries as atoms. It holds counts, until they are
    # summed. A bin's atoms form a linked list, in which a link is 1 + a grouped index.
    bin_starts: Pointer[np.int32]
    bin_totals: Pointer[np.int64]  # by chunk of the table
    first_in_bin: Pointer[np.int32]
    next_in_bin: Pointer[np.int32]
    atom_bins: Pointer[np.int32]  # by grouped index: its entry in the table
    unsorted_keys: Pointer[np.int64]  # for a merge sort
    boxes: Pointer[np.float32]  # by cluster: the two corners of its bounding box
    rows_sorted: int  # whether the rows must be sorted by system, into the next two arrays
    row_keys: Pointer[np.int64]
    row_order: Pointer[np.int32]


@by_reference
class Pairs(NamedTuple):
    """A result's arrays by slot. If a scan writes codes, it puts them in `j`."""

    i: Integers  # absent in a matrix
    j: Integers
    shifts: Pointer[np.int32]
    vectors: Reals
    distances: Reals
    energies: Reals
    forces: Reals


@by_reference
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


@by_reference
class Output(NamedTuple):
    """The result for one cutoff, and the scratch memory in which its rows are laid out."""

    cutoff_index: int
    cutoff: Reals  # absent with radii, types or system cutoffs
    action: int
    form: int  # AS_RESULT, AS_CODES or AS_ENTRIES
    sorts: int  # whether the rows are sorted by `(j, S)`
    totals_in_scan: int  # whether the counting scan adds up `totals`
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
    totals: Pointer[np.int64]  # of the counts, by chunk of `sums`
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


@by_reference
class VerletArrays(NamedTuple):
    """The arrays that `core/verlet_state.py` describes, and then what only the kernels need."""

    entries: Pointer[np.int32]
    ends: Pointer[np.int32]
    group_sizes: Pointer[np.int32]  # only the CPU uses these
    order: Pointer[np.int32]
    sorted_indices: Pointer[np.int32]
    reference_positions: Pointer[np.float64]
    search_cells: Pointer[np.float64]
    ranges: EntryRanges
    cells: Pointer[np.float64]
    rebuilt: Pointer[np.uint8]
    wraps: Pointer[np.int32]  # these four are of `core/inclusive_state.py`
    atom_systems: Pointer[np.int32]
    jumps: Pointer[np.int32]
    jumped: Pointer[np.uint8]
    motions: Pointer[np.float64]
    is_update: int
    capacity: int  # of `entries`
    force: Flags
    statuses: Pointer[np.int64]
    new_entries: Pointer[np.int64]  # by system
    next_ranges: EntryRanges  # as they will be after the update
    saved: Pointer[np.int32]  # a copy of the entries that may have to move
    saved_begins: Pointer[np.int32]
    writes: int  # whether `pair_clusters` writes its entries or counts them


@by_reference
class PairValues(NamedTuple):
    """A pair function's parameters, and then the sums and results of a potential."""

    params: Reals
    stride: int  # 0 if one row serves all atoms
    pair_rows: Pointer[np.float64]  # those of each `TypeParams`; see `terms.py`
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


@by_reference
class Histogram(NamedTuple):
    """What a histogram is asked for, what its kernels add to, and then its results."""

    bins: int
    type_count: int
    types: Integers  # numbered from 0; absent if the pairs are not told apart
    query_types: Integers
    query_types_stride: int
    max_count: int
    copies: int  # a power of two
    partial_counts: Pointer[np.int64]  # by copy, the row's type, the neighbor's type and bin
    repeats: Pointer[np.int32]  # by atom: how many rows it has
    atoms_by_type: Pointer[np.int32]  # (systems, type_count), like the next
    rows_by_type: Pointer[np.int32]
    edges: Reals
    counts: Integers
    ideal: Reals
    intact: Flags


@by_reference
class Constants(NamedTuple):
    """The host's arguments, if they are few. The first kernel copies them, which saves a launch."""

    target: Pointer[np.int64]
    size: int
    words: tuple[*(int,) * MAX_CONSTANTS]  # type: ignore[valid-type]


@by_reference
class CudaJob(NamedTuple):
    status: Pointer[np.int64]
    most_pairs: float  # that could fit on the device
    host_cutoff: float  # the largest of those on the host, or 0
    batch: Batch
    rules: SelectionRules
    systems: SystemRecords
    lookup: Lookup
    out: Output
    verlet: VerletArrays
    pair_values: PairValues
    histogram: Histogram
    constants: Constants

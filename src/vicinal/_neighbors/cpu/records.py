"""The records that the phases of a search share, and the words that the kernels use.

Atoms are numbered through the batch, system by system. An atom's "sorted index" is its place after
its method has sorted the system. A "site" is an atom's wrapped position in float32. Its "wraps" are
the whole cells by which it was moved to get there.

A "row" is all pairs of one atom, and a "hit" is a neighbor that the scan has found. A hit is stored
as a 32-bit "code": the atom's number within its system in the high bits, and the number of a
periodic image in the low bits. So codes compare as `(j, S)` does.

Queries count as atoms that have rows, but are no candidates. They come last in each system.

Every radius and error bound is in units of `SystemRecord.unit`.
"""

from typing import TYPE_CHECKING, Annotated

import numpy as np

from ..._runtime.numba.native import Span, struct
from ..core.geometry import Matrix, Vector
from ..core.methods import METHODS, TERMS

if TYPE_CHECKING:  # kernels read and write narrow fields as plain integers
    Int16 = int
    Int32 = int
else:
    Int16, Int32 = np.int16, np.int32

SKIPPED = -2  # the method of a system that is empty, has a fault, or is not searched
STORED_TILES = len(METHODS)  # the method of a system whose candidates come from a Verlet list
NEAREST_WALK = STORED_TILES + 1  # a way to gather, for a system whose method is `CLUSTER_TILE`
MAX_DEPTH = 250  # of a tree
NO_QUERIES = 2**31  # `Output.first_query` if there are none
POINT_BATCH = 64  # atoms that are turned into sites at a time
CLAIM_STRIDE = 16  # gives each thread's task counter its own cache line


@struct
class Axis:
    """One axis of a system's search basis."""

    origin: float  # the lowest fractional coordinate, after wrapping
    extent: float  # the range of fractional coordinates: 1 if there are images
    per_unit: float  # the most that the fractional coordinate changes over one unit of length
    images: int  # on each side of the home cell; 0 makes the axis open for the search
    bins: int
    bin_scale: float  # bins per fractional unit


@struct
class SystemRecord:
    """One system of the batch, and what the survey found out about it."""

    begin: int
    queries_begin: int  # `end` if there are none
    end: int
    cutoff: float  # the largest
    fault: int
    method: int
    walks: bool  # whether its rows are gathered by `NEAREST_WALK`
    costs: Annotated[Span[np.float64], len(METHODS)]  # nanoseconds on one thread

    cell: Matrix  # as given, with zero rows on open axes
    periodic: int  # the number of periodic axes
    basis_to_cell: Matrix  # turns a shift in the search basis into one in `cell`
    reduced: bool  # whether the basis was reduced, so `basis_to_cell` does more than reorder axes
    inverse_cell: Matrix  # turns a position into fractional coordinates
    rotated_cell: Matrix  # turns fractional coordinates into those of a site
    axes: Annotated[Span[Axis], 3]
    unwrapped: bool  # whether any atom lies outside the home cell
    magnitude: float  # bounds the size of the coordinates that wrapping rounds
    largest_shift: float  # an upper bound on the shifts

    unit: float  # the unit of length: the cutoff, except for extreme inputs
    error_bound: float  # on the rounding of all float64 steps, including the exact test
    periodic_error_bound: float  # the part of that which the open axes do not cause
    filter_error_bound: float  # on the rounding of the float32 filter

    density: float  # atoms per cubic unit, around the average atom
    neighbors: float  # expected per atom
    pairs: float  # expected in the whole system
    image_count: int
    image_bits: int
    images_begin: int
    key_bits: int
    key_shift: int  # keys that agree above this bit share an entry of `CpuJob.table`
    table_begin: int
    table_size: int
    roots_begin: int  # in `CpuJob.nodes`: the root of each of its trees, by key


@struct
class Hits:
    """Where the scan left the codes of one atom's neighbors."""

    address: int
    count: Int32
    system: Int32
    unshifted: bool  # whether all their shifts are known to be zero


@struct
class Sites:
    """Points for the SIMD filter. A whole vector may be read or written past the last one."""

    x: Span[np.float32]
    y: Span[np.float32]
    z: Span[np.float32]
    codes: Span[np.uint32]


@struct
class Points:
    """Wrapped positions in float64. A whole vector may be read past the last one."""

    x: Span[np.float64]
    y: Span[np.float64]
    z: Span[np.float64]


@struct
class Node:
    """A range of sorted atoms in a tree, and their bounding box."""

    low: Vector
    high: Vector
    begin: Int32
    end: Int32
    children: Int32  # the first of two adjacent nodes; 0 for a leaf
    depth: Int16
    coincident: bool  # if so, all have one position, and the first child has the lower numbers


@struct
class Output:
    """The arrays of a result. Those that the caller did not ask for are empty."""

    first_hits: int  # where the hits of this result's cutoff begin in `CpuJob.hits`
    labels: Span[np.int64]  # the caller's number for each atom; empty if it equals ours
    scattered: bool  # whether a system's atoms, apart from its queries, may have gaps in `labels`
    first_query: int  # the label of query 0
    row_atoms: Span[np.int64]  # empty if row r is atom r
    starts: Span[np.int64]
    counts: Span[np.int32]
    first_atom: int  # the caller's number for atom 0, if the job is only a piece of a batch
    i: Span[np.int32]
    j: Span[np.int32]
    wide_i: Span[np.int64]  # these two replace `i` and `j` for `index_dtype="int64"`
    wide_j: Span[np.int64]
    shifts: Span[np.int32]
    vectors32: Span[np.float32]
    distances32: Span[np.float32]
    vectors64: Span[np.float64]
    distances64: Span[np.float64]
    measures: bool  # whether the last four are in use
    energies32: Span[np.float32]
    forces32: Span[np.float32]
    energies64: Span[np.float64]
    forces64: Span[np.float64]
    pair_values_kernel: int  # the address of the kernel that writes the last four, or 0
    cutoff: float

    padding_begins: Span[np.int64]
    padding_ends: Span[np.int64]
    padding_index: int
    padding_length: float


@struct
class SelectionRules:
    """What `select_row` applies. The tables of unused options are empty."""

    radii: Span[np.float64]
    types: Span[np.int64]
    type_lengths: Span[np.float64]  # these three are a `TypeTable`
    type_keys: Span[np.int64]
    type_count: int
    has_pair_cutoffs: bool
    limits: Span[np.float64]  # by atom: its largest cutoff
    groups: Span[np.int64]  # by atom
    exclusion_keys: Span[np.int64]
    exclusion_shifts: Span[np.int64]
    tie_tolerance: float  # negative if there is none
    # By atom: the distance of its k-th neighbor plus the tolerance, or 0 if that is known to be
    # below the radius.
    kth_distances: Span[np.float64]


@struct
class VerletArrays:
    """A Verlet list's arrays, as `core/verlet_state.py` describes them, and scratch arrays."""

    entries: Span[np.uint32]
    ends: Span[np.int32]
    group_sizes: Span[np.int32]
    order: Span[np.int32]
    reference_positions: Span[np.float64]
    search_cells: Span[np.float64]
    begins: Span[np.int32]
    needed: Span[np.int32]
    valid: Span[np.bool_]
    motions: Span[np.float64]
    statuses: Span[np.int64]  # by system
    prepares_scan: bool


@struct
class PairValues:
    """The parameters of a pair function."""

    params: Span[np.float64]
    columns: int
    stride: int  # between the rows of `params`; 0 if all atoms share one row


@struct
class Tiles:
    """What a potential reads and adds up. `potential/tiles.py` explains the words."""

    order: Span[np.int32]  # by sorted index: the atom
    block_rows: int
    sum_kernel: int  # 0 while a Verlet list is rebuilt

    # By sorted index: a record of the wrapped position, followed by the atom's row of `values`.
    records: Span[np.float64]
    record_size: int
    values: Span[np.float64]
    value_count: int
    wraps: Span[np.float64]  # by sorted index; empty unless the cell's gradient is wanted
    offsets: Span[np.float64]  # four per image: its Cartesian offset, then 0
    pair_params: Span[np.float64]  # by the two types, and then by column
    param_types: int

    # By block: the address of its thread's `Worker`, and the range of its pages there.
    block_pages: Span[np.int64]
    page_starts: Span[np.int64]  # for each page of atoms, where it begins in `page_addresses`
    page_addresses: Span[np.int64]
    partial_sums: Span[np.float64]  # at the sum of the numbers of a block and a system
    width: int  # of one of those
    # The results, by atom.
    energies: Span[np.float64]
    forces: Span[np.float64]


@struct
class Histogram:
    """Where the lengths of each row are counted."""

    longest: float  # where the last bin ends
    bins: int
    types: Span[np.int64]  # by atom, numbered from 0; empty if there is one type
    type_count: int
    repeats: Span[np.int64]  # by atom: how many rows it has; empty if each has one
    counts: Span[np.int64]  # by thread, the row's type, the neighbor's type and bin


@struct
class CpuJob:
    """Everything that the threads of one search share."""

    # The request. One of the two position spans is empty.
    positions32: Span[np.float32]
    positions64: Span[np.float64]
    atom_count: int
    cutoff: float  # the largest
    cutoff_count: int
    cutoffs: Span[np.float64]  # in descending order; set only if there are several
    half: bool
    self_pairs: bool
    nearest: int
    sorts: bool
    selects: bool  # whether `select_row` runs on each row
    rules: SelectionRules
    verlet: VerletArrays
    pair_values: PairValues
    tiles: Tiles
    histogram: Histogram
    # These four are a `CutoffClasses`. With one class, the arrays are not used.
    class_count: int
    classes: Span[np.uint8]
    class_cutoffs: Span[np.float64]
    pair_fraction: float
    wants_all_costs: bool  # whether to estimate even the methods that cannot win
    most_neighbors: float  # a limit on the estimated neighbors per row, if the caller knows one
    row_fraction: float  # rows per atom
    bytes_per_pair: int

    # A phase has `task_items` items, and one part of them for each thread. A thread claims
    # `task_size` items at a time, by adding to that part's counter in `claimed`.
    claimed: Span[np.int64]
    threads: int
    task_size: int
    task_items: int

    # From the survey.
    systems: Span[SystemRecord]
    system_count: int
    system_ends: Span[np.int64]
    weights: Annotated[Span[np.float64], len(METHODS) * TERMS]  # of the cost model
    methods_used: int  # a bit for each
    expected_pairs: float
    expected_cost: float  # nanoseconds, without writing the result
    searched_atoms: int
    sorted_atoms: int
    image_total: int
    root_total: int
    table_total: int
    any_unwrapped: bool
    any_reduced: bool
    largest_shift: float

    # The index.
    keys: Span[np.int64]  # by atom
    order: Span[np.int32]  # by sorted index: the atom's number within its system
    spare_order: Span[np.int32]
    table: Span[np.int32]  # by leading key bits: the first sorted index within the system
    sorted_keys: Span[np.int64]
    sites: Sites  # by sorted index; a tree's rows get theirs, relative to their group, in the scan
    stores_sorted_indices: bool
    sorted_indices: Span[np.int64]  # by atom
    # The trees of `cluster_tile`. The spans but `nodes` are by sorted index.
    points: Points
    leaf_ends: Span[np.int32]
    split_values: Span[np.float64]
    nodes: Span[Node]
    node_count: Annotated[Span[np.int64], 1]
    subtree_atoms: int
    wraps: Span[np.int32]  # four per atom: how many cells it lies from the home cell
    # An image has a "place" in the loops over the three axes, and a "number" that codes hold. They
    # differ only in a reduced cell. Entry `n` has four values: the shift of the image with number
    # `n`, then the number of the image at place `n`.
    images: Span[np.int32]

    # The scan.
    queue: Span[np.int64]  # the sorted indices of the rows to scan, in ascending order
    # The addresses of the kernels it calls: one for each method, then those of the options.
    gather_kernels: Annotated[Span[np.int64], NEAREST_WALK + 1]
    sort_kernel: int
    select_kernel: int
    exact_select_kernel: int  # that of `select_row`, if `select_kernel` is `select_nearest`
    smaller_cutoff_kernel: int
    lengths_kernel: int
    distance_sorter: int
    histogram_kernel: int
    stores_excesses: bool
    count_only: bool
    hits: Span[Hits]  # by cutoff index, then by atom

    output: Output


@struct
class Worker:
    """One thread's own state. With it a scan can return for more memory, and then continue."""

    thread_index: int
    own_address: int
    task_end: int  # for `system_parts`
    next: int  # the scan's next row in the queue
    stop: int  # the end of its current task
    found: int  # how many hits this thread has stored
    needed_size: int  # if the scan returned for memory: the size that the buffer must have

    points: Annotated[Span[np.float64], 3 * POINT_BATCH]  # all x, then all y, then all z

    # The current group of rows: its bounding box, and the sites within `radius` of that box.
    low: Vector
    high: Vector
    cutoff: float
    exact_radius: float  # for float64 coordinates; `radius` adds the filter's error bound
    radius: float
    error_bound: float  # on the rounding of all steps, the filter's included
    candidates: Sites
    candidate_count: int

    block: Span[np.uint32]  # the buffer that the codes of hits are appended to
    used: int
    excesses: Span[np.int32]  # distance² - radius² of the last row's hits, as float32 bits

    # For walking a tree: the nodes that are still to visit, and their squared distances.
    node_stack: Annotated[Span[np.int32], MAX_DEPTH + 2]
    gap_stack: Annotated[Span[np.float64], MAX_DEPTH + 2]

    # For a potential: the columns of a tile, and the pages of forces that this thread has filled.
    columns: Span[np.float64]
    block_number: int
    page_table: Span[np.int32]  # by page of atoms: its latest place among `pages`
    pages: Span[np.float64]
    page_numbers: Span[np.int32]  # by place
    page_count: int
    first_page: int  # of this block

    # For the options that need the lengths of a row's hits.
    lengths: Span[np.float64]
    heap: Span[np.float64]
    heap_count: int

    # For sorting candidates, and for the survey's samples.
    keys: Span[np.int64]
    order: Span[np.int32]
    spare_order: Span[np.int32]
    spare_values: Span[np.float32]
    table: Span[np.int32]

    padding: Annotated[Span[np.uint8], 128]  # keeps two workers off one cache line

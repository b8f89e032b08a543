"""The records that the phases of a search share.

"Atom" numbers count through the batch system by system. A "slot" is an atom's place in the
order that its method sorts the system in. A "code" packs an atom's number within its system
above the number of a periodic image, so that codes compare as `(j, S)` does. Lengths named
radius or slack are in units of `System.unit`.
"""

from typing import Annotated

import numpy as np

from ..._runtime.native import Span, struct
from ..geometry import Matrix, Vector
from ..methods import METHODS, TERMS

SKIPPED = -2  # the method of a system that is empty, faulty or not to be searched
LISTED = len(METHODS)  # and of one whose candidates a Verlet list keeps
MOST_LEVELS = 11
POINTS = 64  # that are placed at a time
CLAIM_STRIDE = 16  # keeps the counters on cache lines of their own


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
class System:
    begin: int
    end: int
    fault: int
    method: int
    costs: Annotated[Span[np.float64], len(METHODS)]  # nanoseconds on one thread

    cell: Matrix  # as given, with zero rows on open axes
    periodic: int  # how many axes are
    to_given: Matrix  # turns a shift in the search basis into one in `cell`
    reduced: bool  # whether `to_given` does more than pick axes
    dual: Matrix  # turns a position into fractional coordinates
    upright: Matrix  # turns fractional coordinates into the ones that the SIMD filter reads
    axes: Annotated[Span[Axis], 3]
    unwrapped: bool  # whether any atom lies outside the home cell
    largest_shift: float  # an upper bound

    unit: float  # the cutoff, but for extreme inputs
    slack: float  # bounds the rounding of all float64 steps, the predicate's included
    filter_slack: float  # bounds the rounding of the float32 filter

    density: float  # atoms per cubic unit, around the average atom
    neighbors: float  # expected per atom
    pairs: float  # expected in all
    image_count: int
    image_bits: int
    images_begin: int
    key_bits: int
    key_shift: int  # keys share an entry of the table if they agree above this bit
    table_begin: int
    table_size: int
    levels: int  # of the cluster tree, below its root
    boxes_begin: int
    box_floats: int
    layered: bool
    marks_wraps: bool  # whether `Kept.near_wraps` tells which rows they concern
    cluster_bits: int  # of a Verlet list's entries
    entries_begin: int


@struct
class Hits:
    """Where the scan left the codes of one atom's neighbors."""

    address: int
    count: np.int32
    system: np.int32
    unshifted: bool  # whether all their shifts are known to be zero


@struct
class Sites:
    """Points for the SIMD filter, with room to read or write one vector past the last."""

    x: Span[np.float32]
    y: Span[np.float32]
    z: Span[np.float32]
    codes: Span[np.uint32]


@struct
class Output:
    """The arrays of a result. Those that are not wanted are empty."""

    first_hits: int  # where the channel that is written begins in `Job.hits`
    labels: Span[np.int64]  # the caller's number of each atom; empty if that is the same
    row_atoms: Span[np.int64]  # empty if row r is atom r
    starts: Span[np.int64]
    counts: Span[np.int32]
    i: Span[np.int32]
    j: Span[np.int32]
    shifts: Span[np.int32]
    vectors32: Span[np.float32]
    distances32: Span[np.float32]
    vectors64: Span[np.float64]
    distances64: Span[np.float64]
    measurer: int  # the address of the kernel that writes vectors and distances, or 0
    energies32: Span[np.float32]
    forces32: Span[np.float32]
    energies64: Span[np.float64]
    forces64: Span[np.float64]
    evaluator: int  # and of the one that writes a pair function's values
    cutoff: float

    padding_begins: Span[np.int64]
    padding_ends: Span[np.int64]
    padding_index: int
    padding_length: float


@struct
class Rules:
    """What `refine_row` applies. The tables of unused options are empty."""

    radii: Span[np.float64]
    types: Span[np.int64]
    table: Span[np.float64]
    type_count: int
    has_limits: bool
    limits: Span[np.float64]  # by atom: its largest cutoff
    exclusion_keys: Span[np.int64]
    exclusion_shifts: Span[np.int64]
    nearest: int
    tie_tolerance: float  # negative for none
    reach: Span[np.float64]  # by atom, once it has k neighbors: how far away one may be


@struct
class Kept:
    """A Verlet list's arrays, as `kept.py` describes them."""

    entries: Span[np.uint32]
    ends: Span[np.int32]
    layers: Span[np.uint16]
    order: Span[np.int32]
    slots: Span[np.int32]
    homes: Span[np.float64]
    frames: Span[np.float64]
    begins: Span[np.int32]
    needed: Span[np.int32]
    valid: Span[np.bool_]
    motions: Span[np.float64]
    skin: float  # while it is built, as a share of the radius
    # By system. Threads add to the first three. Floats that are not negative compare as integers.
    verdicts: Span[np.int64]
    drift_bits: Span[np.int64]
    wrapped: Span[np.int64]  # how many atoms have wraps
    drifts: Span[np.float64]  # the largest, in the memory of its bits
    near_wraps: Span[np.bool_]  # by atom: whether it or a candidate has, unless too many do


@struct
class Pairing:
    """For a pair function. All but the first three are for a potential."""

    params: Span[np.float64]
    columns: int
    stride: int  # 0 if one row serves all atoms
    atoms: Span[np.float64]  # of each: its wrapped position, then its parameters
    wraps: Span[np.float64]
    offsets: Span[np.float64]  # four per image
    sums: Span[np.float64]  # by atom
    width: int
    scratch: int  # the size of `Worker.columns`
    summer: int  # the address of the kernel that takes each row's hits, or 0


@struct
class Job:
    # The request. One of the two position spans is empty.
    positions32: Span[np.float32]
    positions64: Span[np.float64]
    atom_count: int
    cutoff: float  # the largest
    channels: int
    cutoffs: Span[np.float64]  # by channel, if there are several
    half: bool
    self_pairs: bool
    sorts: bool
    refines: bool
    rules: Rules
    kept: Kept
    pairing: Pairing
    explains: bool  # whether the costs of all methods are wanted
    most_neighbors: float  # per row, where more is known than sampling would tell
    row_share: float  # rows per atom
    bytes_per_pair: int

    # Threads claim `task_size` of the `task_items` at a time, by adding to a part's counter.
    claimed: Span[np.int64]
    threads: int
    task_size: int
    task_items: int

    # From the survey.
    systems: Span[System]
    system_count: int
    system_ends: Span[np.int64]
    weights: Annotated[Span[np.float64], len(METHODS) * TERMS]  # of the cost model
    methods_used: int  # a bit for each
    expected_pairs: float
    expected_cost: float  # nanoseconds, but for writing the result
    searched_atoms: int
    sorted_atoms: int
    image_total: int
    box_total: int
    table_total: int
    any_unwrapped: bool
    any_reduced: bool
    largest_shift: float

    # The index.
    keys: Span[np.int64]  # by atom
    order: Span[np.int32]  # by slot: the atom's number within its system
    spare_order: Span[np.int32]
    table: Span[np.int32]  # by leading key bits: the first slot within the system
    slot_keys: Span[np.int64]
    sites: Sites  # by slot
    records_slots: bool
    slots: Span[np.int64]  # by atom
    boxes: Span[np.float32]
    hilbert_steps: Annotated[Span[np.uint8], 192]
    wraps: Span[np.int32]  # four per atom: how many cells it lies from the home cell
    images: Span[np.int32]  # four per image: its shift; and the number of the image at this place
    # Of a Verlet list: x, y, z and drift of each atom, and x, y, z and number of each image.
    records: Span[np.float32]
    image_records: Span[np.float32]
    image_numbers: Span[np.int32]  # in the same memory
    image_places: Span[np.int32]  # while it is built: by an image's number, its place

    # The scan.
    queue: Span[np.int64]  # the slots whose neighbors are wanted, rising
    gatherers: Annotated[Span[np.int64], LISTED + 1]  # by method: the address of its kernel
    sorter: int  # and the addresses of the kernels that options need
    refiner: int
    narrower: int
    layerer: int
    count_only: bool
    hits: Span[Hits]  # by channel and atom

    output: Output


@struct
class Worker:
    """What one thread keeps while it scans, so that it can stop for memory and go on."""

    share: int  # which thread this is
    task_end: int  # for `system_parts`
    next: int  # the scan's next row, and the end of its task
    stop: int
    found: int
    wanted: int  # after a stop: how large a buffer has to be

    points: Annotated[Span[np.float64], 3 * POINTS]  # their x, then their y and z

    # The group of rows at hand: its bounding box, and what lies within `radius` of that.
    low: Vector
    high: Vector
    cutoff: float
    exact_radius: float  # for coordinates that never were float32
    radius: float
    candidates: Sites
    candidate_count: int

    block: Span[np.uint32]  # takes the hits
    used: int
    excesses: Span[np.int32]  # of the last row's hits, if there are several cutoffs

    # For cluster tiles: lists of nodes, level below level, valid for the ancestors of a slot.
    trail: Span[np.int32]
    trail_ends: Annotated[Span[np.int64], MOST_LEVELS + 2]
    trail_slot: int
    trail_radius: float

    # For a Verlet list: twice the number of the record of each entry's site, and of its image.
    site_list: Span[np.uint32]
    image_list: Span[np.uint32]

    columns: Span[np.float64]  # for a potential

    # For refining a row.
    lengths: Span[np.float64]
    heap: Span[np.float64]

    # For sorting candidates, and for the survey's samples.
    keys: Span[np.int64]
    order: Span[np.int32]
    spare_order: Span[np.int32]
    spare_values: Span[np.float32]
    table: Span[np.int32]

    apart: Annotated[Span[np.uint8], 128]  # keeps two workers off one cache line

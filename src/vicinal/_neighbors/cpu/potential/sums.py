"""The kernel that adds up a potential over one tile.

The candidates are first copied into columns, so that all loads are contiguous. Three passes follow:

1. Each row tests eight candidates at a time, and the squared lengths of its pairs are packed.
2. The user's function is called for each packed pair, in a loop that LLVM vectorizes.
3. The values go back to their lanes, and are added to the row and to the candidates.

So the function never sees what is no pair, and no lane of it is wasted.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ...._runtime.numba import doubles, quads, simd
from ...._runtime.numba.compiler import Kernel, fused, helper
from ...._runtime.numba.doubles import Doubles, Triple, splat
from ...._runtime.numba.inline_math import with_inline_math
from ...._runtime.numba.native import Span, window
from ...._runtime.numba.quads import QUAD
from ...._runtime.numba.simd import LANES
from ...core.geometry import distance, minus, plus, scaled
from ...core.potential_sums import CELL_GRADIENT, ENERGY, VIRIAL
from ...core.type_table import type_cutoff
from ...core.verlet_criterion import put_vector, vector_at
from ...inputs.pair_compiler import for_host
from ...inputs.pair_functions import PairFunction, evaluator
from ..codes import pair_vector
from ..methods.candidates import GROUP_ROWS
from ..records import CpuJob, SystemRecord, Worker
from ..rules import pair_cutoff
from .atoms import image_shift
from .pages import add_to_atom
from .pair_values import compiled_with, host_reader
from .tiles import TILE_CANDIDATES, atom_code, mask_bytes

# The force is a factor times the pair's vector. Evaluating it for this vector gives that factor.
_UNIT_X = (1.0, 0.0, 0.0)
_BATCH = 192  # the second pass waits for so many pairs
# The strides of the columns. Powers of two would cause cache conflicts.
_PITCH, _PAIR_PITCH = TILE_CANDIDATES + LANES, _BATCH + TILE_CANDIDATES + LANES
_LINE_BYTES, _TINY = 64, 1e-300  # squares lose their precision near the latter

# A step is the place of eight candidates, above the mask of the pairs that one row has with them.
# `Worker.order` holds the steps, and after them the rows in their turn, and where their steps end.
_ROWS = GROUP_ROWS * TILE_CANDIDATES // LANES + 1
_STEP_ENDS = _ROWS + GROUP_ROWS
STEP_WORDS = _STEP_ENDS + GROUP_ROWS


class Variant(NamedTuple):
    """What a kernel is compiled for, and where that puts its columns.

    An atom's values are its parameters unless those are shared; then its radius or the type of its
    cutoffs, if it has one; and then the type of its pair parameters, if it has one.
    """

    columns: int
    shared: bool
    pair_columns: int
    has_pair_cutoffs: bool

    @property
    def own_columns(self) -> int:
        return 0 if self.shared else self.columns

    @property
    def record_size(self) -> int:
        """In whole quads."""
        return (
            (self.own_columns + self.has_pair_cutoffs + (self.pair_columns > 0) + 6) // QUAD * QUAD
        )

    @property
    def candidate_floats(self) -> int:
        """The record, the pair parameters and the cutoff for one row, and the four sums."""
        return _PITCH * (self.record_size + self.pair_columns + 1 + QUAD)

    @property
    def scratch_size(self) -> int:
        """Each pair has a length and a factor, a cutoff, and all its parameters."""
        pair_floats = _PAIR_PITCH * (3 + self.pair_columns + 2 * self.own_columns)
        return self.candidate_floats + pair_floats + _LINE_BYTES


@helper
def _records(table: Span[np.float64], places: tuple[int, int, int, int], field: int) -> Any:
    """One quad from each of four records of a table."""
    a, b = quads.load(table, places[0] + field), quads.load(table, places[1] + field)
    return a, b, quads.load(table, places[2] + field), quads.load(table, places[3] + field)


@helper
def _copy_candidates(
    job: CpuJob, system: SystemRecord, codes: Span[np.uint32], size: int, columns: Span[np.float64]
) -> None:
    """Copy their records into columns, and repeat the last to fill a vector."""
    tiles, bits, last = job.tiles, system.image_bits, codes.size - 1
    table = window(tiles.records, size * system.begin, size * (system.end - system.begin))
    offsets = window(tiles.offsets, QUAD * system.images_begin, QUAD * system.image_count)
    mask = (1 << bits) - 1
    for k in range(0, codes.size + LANES - 1 & -LANES, QUAD):
        p, q = codes[min(k, last)], codes[min(k + 1, last)]
        r, s = codes[min(k + 2, last)], codes[min(k + 3, last)]
        places = size * (p >> bits), size * (q >> bits), size * (r >> bits), size * (s >> bits)
        images = QUAD * (p & mask), QUAD * (q & mask), QUAD * (r & mask), QUAD * (s & mask)
        (a, b, c, d), moves = _records(table, places, 0), _records(offsets, images, 0)
        moved = a + moves[0], b + moves[1], c + moves[2], d + moves[3]
        quads.store_columns(columns, k, _PITCH, moved)
        for field in range(QUAD, size, QUAD):
            quads.store_columns(columns, field * _PITCH + k, _PITCH, _records(table, places, field))


@helper
def _vectors(columns: Span[np.float64], k: int, origin: Triple) -> Triple:
    x, y = doubles.load(columns, k), doubles.load(columns, _PITCH + k)
    return x - origin[0], y - origin[1], doubles.load(columns, 2 * _PITCH + k) - origin[2]


@helper
def _square_limits(cutoff: Doubles, error: Doubles) -> tuple[Doubles, Doubles]:
    """Squared lengths below the first are pairs for certain, and those above the second are not."""
    square, margin = cutoff * cutoff, fused(error, cutoff + cutoff + error, splat(_TINY))
    return square - margin, square + margin


@helper
def _fail_exact_test(
    job: CpuJob, system: SystemRecord, sorted_index: int, codes: Span[np.uint32], k: int, lanes: int
) -> int:
    """The mask of those of these lanes that are no pair by the definition."""
    atom, failed = job.tiles.order[sorted_index], 0
    while lanes:
        lane, lanes = simd.first_lane(lanes), lanes & lanes - 1
        code, cutoff = atom_code(job, system, codes[k + lane]), job.cutoff
        if job.rules.has_pair_cutoffs:
            cutoff = pair_cutoff(job.rules, atom, system.begin + (code >> system.image_bits))
        failed |= (not distance(pair_vector(job, system, atom, code)) < cutoff) << lane
    return failed


@helper
def _order_rows(rows: int, records: Span[np.float64], types: tuple[int, int], turns: Any) -> None:
    """Put rows of equal types together, so that they share the columns that follow from those."""
    size, remaining, turn = records.size // rows, (1 << rows) - 1, 0
    while remaining:
        model = size * simd.first_lane(remaining)
        for row in range(rows):
            if remaining >> row & 1 and _are_alike(records, model, size * row, types):
                turns[turn], turn, remaining = row, turn + 1, remaining ^ 1 << row


@helper
def _are_alike(records: Span[np.float64], first: int, second: int, types: tuple[int, int]) -> bool:
    """`types` is the range of a record's fields that are types."""
    alike = True
    for field in range(types[0], types[1]):
        alike &= records[first + field] == records[second + field]
    return alike


@helper
def _add_row(
    columns: Span[np.float64],
    sums: Span[np.float64],
    values: Span[np.float64],
    steps: Span[np.int32],
    origin: Triple,
    carried: tuple[int, Any],
) -> tuple[Any, tuple[int, Any]]:
    """The third pass. Returns the row's sums, and carries the next pair and the virial's lanes."""
    (pair, (xx, yy, zz, yz, zx, xy)), zero = carried, splat(0.0)
    force_x, force_y, force_z, energy = zero, zero, zero, zero
    for step in range(steps.size):
        k, mask = steps[step] >> LANES, steps[step] & 2**LANES - 1
        term = doubles.expand(values, pair, mask)
        factor = doubles.expand(values, _PAIR_PITCH + pair, mask)
        (x, y, z), pair = _vectors(columns, k, origin), pair + simd.count_lanes(mask)
        fx, fy, fz = factor * x, factor * y, factor * z
        force_x, force_y, force_z, energy = force_x + fx, force_y + fy, force_z + fz, energy + term
        doubles.store(sums, k, doubles.load(sums, k) - fx)
        doubles.store(sums, _PITCH + k, doubles.load(sums, _PITCH + k) - fy)
        doubles.store(sums, 2 * _PITCH + k, doubles.load(sums, 2 * _PITCH + k) - fz)
        doubles.store(sums, 3 * _PITCH + k, doubles.load(sums, 3 * _PITCH + k) + term)
        xx, yy, zz = fused(x, fx, xx), fused(y, fy, yy), fused(z, fz, zz)
        yz, zx, xy = fused(y, fz, yz), fused(z, fx, zx), fused(x, fy, xy)
    return doubles.totals(force_x, force_y, force_z, energy), (pair, (xx, yy, zz, yz, zx, xy))


@helper
def _add_cell_gradient(
    job: CpuJob, total: Span[np.float64], sorted_index: int, shift: Any, force: Any
) -> None:
    """A pair's shift is the difference of a number for each of its atoms, so each adds its own."""
    cells = minus(vector_at(job.tiles.wraps, 3 * sorted_index), shift)
    for axis in range(3):
        k = CELL_GRADIENT + 3 * axis
        put_vector(total, k, plus(vector_at(total, k), scaled(force, cells[axis])))


@helper
def _finish_tile(
    job: CpuJob,
    index: int,
    worker: Worker,
    first: int,
    codes: Span[np.uint32],
    sums: tuple[Span[np.float64], Span[np.float64], Any],
) -> None:
    """Add the sums of the rows and of the candidates to their atoms, and the rest to the system."""
    (of_rows, of_candidates, virial), tiles, system = sums, job.tiles, job.systems[index]
    total = window(tiles.partial_sums, tiles.width * (worker.block_number + index), tiles.width)
    bits, spare, energy, zero = system.image_bits, worker.points, 0.0, splat(0.0)
    begin, last = system.begin, codes.size - 1
    for row in range(of_rows.size // QUAD):
        add_to_atom(worker, first + row, quads.load(of_rows, QUAD * row))
        energy += of_rows[QUAD * row + 3]
    for k in range(0, codes.size, QUAD):
        columns = _records(of_candidates, (0, _PITCH, 2 * _PITCH, 3 * _PITCH), k)
        a, b, c, d = quads.transposed(columns)  # beyond the last candidate they are zero
        add_to_atom(worker, begin + (codes[k] >> bits), a)
        add_to_atom(worker, begin + (codes[min(k + 1, last)] >> bits), b)
        add_to_atom(worker, begin + (codes[min(k + 2, last)] >> bits), c)
        add_to_atom(worker, begin + (codes[min(k + 3, last)] >> bits), d)
    quads.store(spare, 0, doubles.totals(virial[0], virial[1], virial[2], virial[3]))
    quads.store(spare, QUAD, doubles.totals(virial[4], virial[5], zero, zero))
    total[ENERGY] += energy
    for k in range(CELL_GRADIENT - VIRIAL):
        total[VIRIAL + k] += spare[k]
    if tiles.wraps.size:
        # The forces add up to zero, so any origin will do. A near one loses no digits.
        origin = vector_at(tiles.wraps, 3 * first)
        for row in range(of_rows.size // QUAD):
            _add_cell_gradient(job, total, first + row, origin, vector_at(of_rows, QUAD * row))
        for k in range(codes.size):
            shift = plus(origin, image_shift(job, system, codes[k] & (1 << bits) - 1))
            force = of_candidates[k], of_candidates[_PITCH + k], of_candidates[2 * _PITCH + k]
            _add_cell_gradient(job, total, system.begin + (codes[k] >> bits), shift, force)


@functools.cache
def summing_kernel(pair_fn: PairFunction, variant: Variant) -> Kernel:
    """All options are constants here, so that the loops have no branch."""
    evaluate = for_host(with_inline_math(evaluator(pair_fn)))
    columns, shared, pair_columns, has_pair_cutoffs = variant
    own_columns, record_size = variant.own_columns, variant.record_size
    read_atom, read_pair = host_reader(columns), host_reader(pair_columns)
    candidate_floats, scratch_size = variant.candidate_floats, variant.scratch_size
    # Fields of a record, and the candidates' columns after those.
    cutoff_field = 3 + own_columns
    type_field = cutoff_field + has_pair_cutoffs
    types_end = type_field + (pair_columns > 0)
    cutoff_column = record_size + pair_columns
    # The packed columns. The first two hold lengths, and then energies and factors.
    cutoffs_at, pair_params_at = 2 * _PAIR_PITCH, 3 * _PAIR_PITCH
    others_at = pair_params_at + pair_columns * _PAIR_PITCH
    own_at = others_at + own_columns * _PAIR_PITCH
    packed_end = own_at + own_columns * _PAIR_PITCH

    @helper
    def look_up_types(job: CpuJob, record: Span[np.float64], count: int, table: Any) -> None:
        """Write each candidate's cutoff and pair parameters, for rows with these types."""
        rules, tiles, padded = job.rules, job.tiles, count + LANES - 1 & -LANES
        for k in range(padded if has_pair_cutoffs and rules.types.size else 0):
            key = int(record[cutoff_field] * rules.type_count + table[cutoff_field * _PITCH + k])
            table[cutoff_column * _PITCH + k] = type_cutoff(
                rules.type_lengths, rules.type_keys, rules.type_keys.size, key
            )
        for k in range(padded if pair_columns else 0):
            key = int(record[type_field] * tiles.param_types + table[type_field * _PITCH + k])
            for column in range(pair_columns):
                value = tiles.pair_params[pair_columns * key + column]
                table[(record_size + column) * _PITCH + k] = value

    @helper
    def pack_parameters(
        record: Span[np.float64], table: Any, packed: Any, steps: Span[np.int32], pair: int
    ) -> None:
        begin = pair
        for step in range(steps.size if own_columns + pair_columns else 0):
            k, mask = steps[step] >> LANES, steps[step] & 2**LANES - 1
            for column in range(pair_columns + own_columns):
                source = (
                    record_size + column if column < pair_columns else 3 + column - pair_columns
                )
                lanes = doubles.load(table, source * _PITCH + k)
                doubles.compress(packed, pair_params_at + column * _PAIR_PITCH + pair, lanes, mask)
            pair += simd.count_lanes(mask)
        for k in range(begin, pair if own_columns else begin, LANES):
            for column in range(own_columns):
                doubles.store(packed, own_at + column * _PAIR_PITCH + k, splat(record[3 + column]))

    @helper
    def call_function(job: CpuJob, packed: Span[np.float64], count: int) -> None:
        """The second pass. Copies of the last pair fill its last vector."""
        for column in range(0, packed_end, _PAIR_PITCH):
            doubles.store(packed, column + count, splat(packed[column + count - 1]))
        padded, cutoff = count + LANES - 1 & -LANES, job.cutoff
        for k in range(0, padded, LANES):
            doubles.store(packed, k, math.sqrt(doubles.load(packed, k)))
        common = read_atom((job.pair_values.params, 0, 1))
        for k in range(padded):
            of_pair = read_pair((packed, pair_params_at + k, _PAIR_PITCH))
            own = common if shared else read_atom((packed, own_at + k, _PAIR_PITCH))
            other = common if shared else read_atom((packed, others_at + k, _PAIR_PITCH))
            limit = packed[cutoffs_at + k] if has_pair_cutoffs else cutoff
            packed[k], (packed[_PAIR_PITCH + k], _, _) = evaluate(
                _UNIT_X, packed[k], of_pair + own, of_pair + other, limit
            )

    def sum_tile(
        job: CpuJob,
        index: int,
        worker: Worker,
        first: int,
        rows: int,
        codes: Span[np.uint32],
        masks: Span[np.uint8],
    ) -> int:
        system, count, stride = job.systems[index], codes.size, mask_bytes(codes.size)
        skipped = (-worker.columns.address & _LINE_BYTES - 1) >> 3
        scratch = window(worker.columns, skipped, scratch_size - LANES)
        table, packed = scratch, window(scratch, candidate_floats, packed_end)
        sums = window(scratch, (cutoff_column + 1) * _PITCH, QUAD * _PITCH)
        row_sums = window(worker.points, 2 * QUAD, QUAD * rows)
        records = window(job.tiles.records, record_size * first, record_size * rows)
        steps, turns = worker.order, window(worker.order, _ROWS, rows)
        step_ends = window(worker.order, _STEP_ENDS, rows)

        _copy_candidates(job, system, codes, record_size, table)
        for k in range(0, count, LANES):
            for column in range(QUAD):
                doubles.store(sums, column * _PITCH + k, splat(0.0))
        has_radii = has_pair_cutoffs and job.rules.radii.size > 0
        types = cutoff_field + has_radii, types_end
        _order_rows(rows, records, types, turns)
        cutoffs = window(table, (cutoff_field if has_radii else cutoff_column) * _PITCH, _PITCH)
        error, zero = splat(system.error_bound * system.unit), splat(0.0)
        inner, outer = _square_limits(splat(job.cutoff), error)
        virial, pairs, step_count, added = (zero, zero, zero, zero, zero, zero), 0, 0, 0
        for turn in range(rows):
            row = turns[turn]
            record = window(records, record_size * row, record_size)
            if turn == 0 or not _are_alike(
                records, record_size * turns[turn - 1], record_size * row, types
            ):
                look_up_types(job, record, count, table)
            origin = doubles.splat_vector(vector_at(record, 0))
            radius = splat(record[cutoff_field] if has_radii else 0.0)
            first_pair, first_step = pairs, step_count
            for k in range(0, count, LANES):
                x, y, z = _vectors(table, k, origin)
                squares, cutoff = fused(z, z, fused(y, y, x * x)), zero
                if has_pair_cutoffs:
                    cutoff = doubles.load(cutoffs, k) + radius
                    inner, outer = _square_limits(cutoff, error)
                mask = doubles.at_most(squares, outer) & masks[row * stride + (k >> 3)]
                undecided = mask & ~doubles.less(squares, inner)
                if undecided:
                    mask ^= _fail_exact_test(job, system, first + row, codes, k, undecided)
                doubles.compress(packed, pairs, squares, mask)
                if has_pair_cutoffs:
                    doubles.compress(packed, cutoffs_at + pairs, cutoff, mask)
                steps[step_count] = k << LANES | mask
                pairs, step_count = pairs + simd.count_lanes(mask), step_count + (mask != 0)
            own_steps = window(steps, first_step, step_count - first_step)
            pack_parameters(record, table, packed, own_steps, first_pair)
            step_ends[turn] = step_count
            if pairs >= _BATCH or turn == rows - 1:
                if pairs:
                    call_function(job, packed, pairs)
                carried, first_step = (0, virial), 0
                for waiting in range(added, turn + 1):
                    row, end = turns[waiting], step_ends[waiting]
                    origin = doubles.splat_vector(vector_at(records, record_size * row))
                    own_steps, first_step = window(steps, first_step, end - first_step), end
                    total, carried = _add_row(table, sums, packed, own_steps, origin, carried)
                    quads.store(row_sums, QUAD * row, total)
                virial, pairs, step_count, added = carried[1], 0, 0, turn + 1
        _finish_tile(job, index, worker, first, codes, (row_sums, sums, virial))
        return 0

    return compiled_with(sum_tile, pair_fn, *variant)

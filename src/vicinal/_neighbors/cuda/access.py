"""Reading and writing the arrays of the records, whatever their dtype."""

import numpy as np

from ..._runtime.cuda.intrinsics import Pointer, atomic_max, bits_of, float_of, int32, int64
from ..core.bisection import lower_bound
from ..core.geometry import Matrix, Vector
from ..core.verlet_criterion import vector_at
from .records import (
    ANY_NEEDS_REBUILD,
    BAD_INDEX_BITS,
    FAULT,
    FIRST_BAD_INPUT,
    INTEGERS_SIZE,
    LARGEST_CUTOFF,
    QUERY_COUNT,
    REALS_SIZE,
    UNBOUNDED,
    Batch,
    CudaJob,
    Flags,
    Integers,
    Reals,
    SystemRecords,
)

_SIGN = -(2**63)


def read_real(array: Reals, k: int) -> float:
    return float(np.float64(array.single[k]) if array.width == 4 else array.double[k])


def read_vector(array: Reals, k: int) -> Vector:
    if array.width == 4:
        x, y, z = vector_at(array.single, 3 * k)
        return float(np.float64(x)), float(np.float64(y)), float(np.float64(z))
    return vector_at(array.double, 3 * k)


def write_real(array: Reals, k: int, value: float) -> None:
    if array.width == 4:
        array.single[k] = value
    elif array.width:
        array.double[k] = value


def write_vector(array: Reals, k: int, vector: Vector) -> None:
    write_real(array, 3 * k, vector[0])
    write_real(array, 3 * k + 1, vector[1])
    write_real(array, 3 * k + 2, vector[2])


def read_integer(array: Integers, k: int) -> int:
    if array.width == 4:
        return int64(array.words[k])
    return int64(array.words[2 * k + 1]) << 32 | int64(array.words[2 * k]) & 0xFFFFFFFF


def write_integer(array: Integers, k: int, value: int) -> None:
    if array.width == 4:
        array.words[k] = value
    elif array.width:
        array.words[2 * k], array.words[2 * k + 1] = value, value >> 32


def read_flag(array: Flags, k: int) -> bool:
    return array.bytes[k * array.width] != 0


def is_flag(array: Flags, k: int) -> bool:
    """Whether an integer that is used as a flag is 0 or 1."""
    excess = int64(array.bytes[k * array.width]) >> 1
    for byte in range(1, array.width):
        excess |= int64(array.bytes[k * array.width + byte])
    return excess == 0


def real(systems: SystemRecords, system: int, field: int) -> float:
    return systems.reals[REALS_SIZE * system + field]


def vector(systems: SystemRecords, system: int, field: int) -> Vector:
    reals, k = systems.reals, REALS_SIZE * system + field
    return reals[k], reals[k + 1], reals[k + 2]


def matrix(systems: SystemRecords, system: int, field: int) -> Matrix:
    first, second = vector(systems, system, field), vector(systems, system, field + 3)
    return first, second, vector(systems, system, field + 6)


def integer(systems: SystemRecords, system: int, field: int) -> int:
    return systems.integers[INTEGERS_SIZE * system + field]


def narrow(systems: SystemRecords, system: int, field: int) -> int:
    """An integer that is known to fit in int32."""
    return int32(integer(systems, system, field))


def set_real(systems: SystemRecords, system: int, field: int, value: float) -> None:
    systems.reals[REALS_SIZE * system + field] = value


def set_matrix(systems: SystemRecords, system: int, field: int, rows: Matrix) -> None:
    for k in range(3):
        set_real(systems, system, field + k, rows[0][k])
        set_real(systems, system, field + 3 + k, rows[1][k])
        set_real(systems, system, field + 6 + k, rows[2][k])


def set_integer(systems: SystemRecords, system: int, field: int, value: int) -> None:
    systems.integers[INTEGERS_SIZE * system + field] = value


def _ordered(value: float) -> np.uint64:
    """Maxima of floats are stored as unsigned integers of the same order."""
    bits = bits_of(value)
    return np.uint64(~bits if bits < 0 else bits | _SIGN)


def exceeds_maximum(maxima: Pointer[np.uint64], k: int, value: float) -> bool:
    return bool(maxima[k] < _ordered(value))


def raise_maximum(maxima: Pointer[np.uint64], k: int, value: float) -> None:
    atomic_max(maxima, k, _ordered(value))


def read_maximum(maxima: Pointer[np.uint64], k: int) -> float:
    stored = int64(maxima[k])
    return float_of(stored ^ _SIGN if stored < 0 else ~stored)


def record_first(status: Pointer[np.int64], k: int, index: int) -> None:
    """Keep the lowest index that any thread records in `status[k]`."""
    if status[k] < UNBOUNDED - index:
        atomic_max(status, k, UNBOUNDED - index)


def flag_bad_input(status: Pointer[np.int64], kind: int, index: int) -> None:
    record_first(status, FIRST_BAD_INPUT, kind << BAD_INDEX_BITS | index)


def has_fault(job: CudaJob, system: int) -> bool:
    return bool(job.status[FIRST_BAD_INPUT] or integer(job.systems, system, FAULT))


def longest_cutoff(job: CudaJob) -> float:
    """Of any pair of this job's result, or 1 if all cutoffs are zero."""
    # Which systems were surveyed before a bad input was noticed depends on the timing.
    largest = 0.0 if job.status[FIRST_BAD_INPUT] else float_of(job.status[LARGEST_CUTOFF])
    length = read_real(job.out.cutoff, 0) if job.out.cutoff.width else largest
    return length if length > 0.0 else 1.0


def row_atom(batch: Batch, row: int) -> int:
    """Always a valid atom. A target that is out of range is flagged by `read_inputs`."""
    if not batch.targets.width:
        return row
    return min(max(read_integer(batch.targets, row), 0), batch.atoms - 1)


def first_row(batch: Batch, atom: int) -> int:
    """A repeated target is searched for its first row only. An atom with no row gets `rows`."""
    return batch.rows - batch.first_rows[atom] if batch.targets.width else atom


def first_query(batch: Batch) -> int:
    """What the atom of a row exceeds the `i` of its pairs by."""
    return batch.atoms - batch.queries if batch.queries else 0


def is_query(batch: Batch, atom: int) -> bool:
    return atom >= batch.atoms - batch.queries


def candidates_end(systems: SystemRecords, system: int) -> int:
    """The grouped or sorted index at which a system's queries begin, or else the system ends."""
    return systems.offsets[system + 1] - integer(systems, system, QUERY_COUNT)


def candidate_count(systems: SystemRecords, system: int) -> int:
    """A system's atoms without its queries."""
    return candidates_end(systems, system) - systems.offsets[system]


def row_system(batch: Batch, row: int) -> int:
    return int64(batch.atom_systems[row_atom(batch, row)])


def grouped_atom(job: CudaJob, grouped_index: int) -> int:
    return int32(job.lookup.labels[grouped_index] if job.batch.batch_idx.width else grouped_index)


def grouped_index_of(job: CudaJob, system: int, atom: int) -> int:
    """For an atom of another system, that of this system's next atom."""
    begin, end = job.systems.offsets[system], job.systems.offsets[system + 1]
    return lower_bound(job.lookup.labels, begin, end, atom) if job.batch.batch_idx.width else atom


def system_at(job: CudaJob, index: int) -> int:
    """The system at a sorted or grouped index."""
    return int32(job.batch.atom_systems[grouped_atom(job, index)])


def is_idle(job: CudaJob) -> bool:
    """Whether this is the update of a Verlet list in which no system needs a rebuild."""
    return job.verlet.is_update != 0 and job.status[ANY_NEEDS_REBUILD] == 0


def is_rebuilt(batch: Batch, system: int) -> bool:
    return batch.rebuild.width == 0 or read_flag(batch.rebuild, system * batch.rebuild_stride)

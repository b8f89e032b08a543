"""Turning the faults that kernels flagged into errors. Only the values in a message are fetched."""

import bisect
from typing import Any

import numpy as np

from ..._arrays.scalars import as_length
from ...errors import InputError
from ..core.search_cell import DEPENDENT_CELL, NOT_FINITE, TOO_MANY_IMAGES
from ..inputs import messages
from ..inputs.histogram import count_overflow, unknown_type
from ..inputs.messages import ATOMS, QUERIES, PointSet
from . import records
from .launch_plan import layout_code
from .phases import placement
from .phases.scan import MAX_PAIRS_IN_A_ROW
from .records import (
    BAD_INDEX_BITS,
    FIRST_BAD_INPUT,
    FIRST_FAULTY,
    FIRST_INCOMPLETE,
    FIRST_INVALID_LIST,
    FIRST_LOST,
    FIRST_MALFORMED,
    MATRIX,
    MISSING,
    MISSING_SLOTS,
    SEGMENTED,
    SLOTS,
    SYSTEM_STATUS_SIZE,
    UNBOUNDED,
    WIDEST,
    WRITTEN,
)
from .search import CudaSearch


def checked_status(search: CudaSearch) -> np.ndarray:
    """Wait for the device, and raise for any fault of the inputs."""
    status = search.status()
    if status[FIRST_BAD_INPUT]:
        kind, index = divmod(UNBOUNDED - int(status[FIRST_BAD_INPUT]), 1 << BAD_INDEX_BITS)
        raise _input_error(search, kind, index)
    for cutoff_index, out in enumerate(search.outputs_in(status)):
        if out[FIRST_MALFORMED]:
            system = UNBOUNDED - int(out[FIRST_MALFORMED])
            begin, end = search.peek("out.bounds", system, 2, cutoff_index)
            raise messages.malformed_segment(
                system, begin, end, search.jobs[cutoff_index]["out.size"]
            )
    cutoff = float(status.view(np.float64)[records.LARGEST_CUTOFF])
    if status[FIRST_FAULTY]:
        raise _system_error(search, UNBOUNDED - int(status[FIRST_FAULTY]), cutoff)
    if status[FIRST_INVALID_LIST]:
        system = UNBOUNDED - int(status[FIRST_INVALID_LIST])
        raise InputError(
            f"the candidates of system {system} are not this Verlet list's"
            ": they were made on a CPU, or overwritten through a copy of the list",
            "update it first",
        )
    return status


def checked_sizes(search: CudaSearch) -> list[int]:
    """Wait for the counts. Raise for any fault, or return the size of each result."""
    status, layouts = checked_status(search), search.launch_plan.layouts
    outputs, cutoff = (
        search.outputs_in(status),
        float(status.view(np.float64)[records.LARGEST_CUTOFF]),
    )
    for out in outputs:
        if out[FIRST_LOST]:
            raise messages.lost_pairs(UNBOUNDED - int(out[FIRST_LOST]))
    if any(out[FIRST_INCOMPLETE] for out in outputs):
        raise _incomplete(search, outputs)

    sizes = []
    for layout, out in zip(layouts, outputs, strict=True):
        size = layout.size
        if size is None:
            size = int(out[{MATRIX: WIDEST, SEGMENTED: SLOTS}.get(layout_code(layout), WRITTEN)])
        slots = size * search.rows if layout.matrix else size
        too_many = slots * search.launch_plan.bytes_per_pair > search.stream.gpu.limits.memory_bytes
        if too_many or out[WIDEST] >= MAX_PAIRS_IN_A_ROW:
            raise _too_many_pairs(search, cutoff, slots, "")
        sizes.append(size)
    return sizes


def _too_many_pairs(search: CudaSearch, cutoff: float, pairs: float, cause: str) -> InputError:
    size, available = search.launch_plan.bytes_per_pair, search.stream.gpu.limits.memory_bytes
    return messages.too_many_pairs(cutoff, pairs, cause, size, available)


def _incomplete(search: CudaSearch, outputs: list[np.ndarray]) -> Exception:
    layouts, needs = search.launch_plan.layouts, list[Any]()
    for cutoff_index, (layout, out) in enumerate(zip(layouts, outputs, strict=True)):
        if layout_code(layout) == SEGMENTED:
            search.stream.launch(
                placement.measure_segments, search.systems, search.jobs[cutoff_index]
            )
            system_status = search.peek(
                "out.system_status", 0, SYSTEM_STATUS_SIZE * search.systems, cutoff_index
            )
            needs.append(system_status[MISSING_SLOTS::SYSTEM_STATUS_SIZE].copy())
        else:
            needs.append(int(out[WIDEST] if layout.matrix else out[WRITTEN] + out[MISSING]))
    cutoff_index = next(k for k, out in enumerate(outputs) if out[FIRST_INCOMPLETE])
    layout, has_many_cutoffs = layouts[cutoff_index], search.launch_plan.has_many_cutoffs
    sizes: Any = layout.size
    if layout_code(layout) == SEGMENTED:
        sizes = np.diff(search.peek("out.bounds", 0, search.systems + 1, cutoff_index))
    return messages.incomplete(
        layout,
        sizes,
        needs[cutoff_index],
        UNBOUNDED - int(outputs[cutoff_index][FIRST_INCOMPLETE]),
        float(search.peek("out.cutoff", 0, 1, cutoff_index)[0]) if has_many_cutoffs else None,
        tuple(needs) if has_many_cutoffs else needs[0],
    )


def _input_error(search: CudaSearch, kind: int, index: int) -> InputError:
    def value(field: str, place: int = index, cutoff_index: int = 0) -> Any:
        return search.peek(field, place, 1, cutoff_index)[0].item()

    plan, atoms = search.launch_plan, search.atoms - search.launch_plan.queries
    rows = (plan.queries, QUERIES) if plan.has_queries else (atoms, ATOMS)
    match kind:
        case records.BAD_PBC | records.BAD_REBUILD:
            name = "pbc" if kind == records.BAD_PBC else "rebuild"
            return InputError(
                f"{name} must hold booleans (or 0 and 1), got {value(f'batch.{name}')}"
            )
        case records.PBC_WITHOUT_CELL:
            return messages.pbc_without_cell()
        case records.BATCH_PTR_ENDS:
            first, last = value("batch.batch_ptr"), value("batch.batch_ptr", search.systems)
            return messages.batch_ptr_ends(first, last, atoms)
        case records.BATCH_PTR_FALLS:
            return messages.batch_ptr_falls(index, *search.peek("batch.batch_ptr", index, 2))
        case records.BAD_LABEL:
            return messages.batch_idx_range(index, value("batch.batch_idx"), search.systems)
        case records.QUERY_PTR_ENDS:
            first, last = value("queries.ptr"), value("queries.ptr", search.systems)
            return messages.batch_ptr_ends(first, last, plan.queries, QUERIES)
        case records.QUERY_PTR_FALLS:
            begin, end = search.peek("queries.ptr", index, 2)
            return messages.batch_ptr_falls(index, begin, end, QUERIES)
        case records.BAD_QUERY_LABEL:
            return messages.batch_idx_range(index, value("queries.idx"), search.systems, QUERIES)
        case records.BAD_SYSTEM_CUTOFF:
            return messages.unusable_system_cutoff(index, value("rules.system_cutoffs"))
        case records.BAD_CUTOFF:
            name = f"cutoff[{index}]" if plan.has_many_cutoffs else "cutoff"
            as_length(name, value("out.cutoff", 0, index))
        case records.BAD_TOLERANCE:
            as_length("tie_tolerance", value("rules.tolerance"), zero_allowed=True)
        case records.BAD_RADIUS:
            radius = value("joined.radii" if plan.has_queries else "rules.radii")
            return messages.unusable_radius(_atom_name(search, index), radius)
        case records.BAD_EXCLUSION:
            row, column = divmod(index, 2)
            atom = value("rules.exclude", row * search.jobs[0]["rules.exclusion_columns"] + column)
            count, points = (atoms, ATOMS) if column else rows
            return messages.atom_range("exclude", [row, column], atom, count, points)
        case records.BAD_TARGET:
            return messages.atom_range("targets", [index], value("batch.targets"), *rows)
        case records.NEGATIVE_SEGMENT:
            sizes = [
                value("out.segments", index * job["out.segments_stride"], cutoff_index)
                for cutoff_index, job in enumerate(search.jobs)
                if job["out.segments.width"]
            ]
            return messages.negative_segment(index, min(sizes))
        case records.OTHER_SEGMENTS:
            return messages.other_segments()
        case records.BAD_TYPE:
            job = search.jobs[0]
            number = value("histogram.types") if index < atoms else None
            if number is None:
                place = (index - atoms) * job["histogram.query_types_stride"]
                number = value("histogram.query_types", place)
            return unknown_type(_atom_name(search, index), number, job["histogram.type_count"])
        case records.MISSING_PARAMS if plan.terms is not None:
            return plan.terms.missing_rows(search, index)
        case records.BIN_OVERFLOW:
            return count_overflow()
    return messages.other_rows("batch" if kind == records.OTHER_BATCH else "targets")


def _points_of(search: CudaSearch, atom: int) -> tuple[PointSet, int]:
    """The set that an atom belongs to, and the number of that set's first."""
    first_query = search.atoms - search.launch_plan.queries
    return (ATOMS, 0) if atom < first_query else (QUERIES, first_query)


def _atom_name(search: CudaSearch, atom: int) -> str:
    plan, (points, first) = search.launch_plan, _points_of(search, atom)
    if not plan.is_batched:
        return messages.atom_name(atom - first, None, 0, points)
    system = int(search.peek("batch.atom_systems", atom)[0])
    begin, end = search.peek("systems.offsets", system, 2)
    if not plan.has_labels:
        return messages.atom_name(atom, system, atom - begin)

    def place_in_system(index: int) -> int:
        return bisect.bisect_left(
            range(begin, end), index, key=lambda place: search.peek("lookup.labels", place)[0]
        )

    within = place_in_system(atom) - (first and place_in_system(first))
    return messages.atom_name(atom - first, system, within, points)


def _system_error(search: CudaSearch, system: int, cutoff: float) -> InputError:
    reals = search.peek("systems.reals", records.REALS_SIZE * system, records.REALS_SIZE)
    integers = search.peek(
        "systems.integers", records.INTEGERS_SIZE * system, records.INTEGERS_SIZE
    )
    which, fault = system if search.launch_plan.is_batched else None, integers[records.FAULT]
    cell = reals[records.CELL :][:9].reshape(3, 3)
    if not np.isfinite(cell).all():
        return messages.cell_not_finite(which, cell)
    basis_to_cell = reals[records.BASIS_TO_CELL :][:9].reshape(3, 3)
    vectors = cell[basis_to_cell.any(axis=0)]
    if fault == DEPENDENT_CELL:
        return messages.dependent_cell(which, vectors)
    if fault == TOO_MANY_IMAGES:
        thinnest = reals[records.UNIT] / reals[records.PER_UNIT :][: len(vectors)].max()
        cause, pairs = messages.thin_cell(which, vectors, thinnest), reals[records.EXPECTED_PAIRS]
        if pairs * search.launch_plan.bytes_per_pair > search.stream.gpu.limits.memory_bytes:
            return _too_many_pairs(search, cutoff, pairs, f" ({cause})")
        images = np.prod(2.0 * integers[records.IMAGES :][:3] + 1.0)
        if images > records.MAX_IMAGES:
            return InputError(
                f"the {images:.2g} periodic images within cutoff {cutoff:g} exceed the limit of "
                f"{records.MAX_IMAGES} on a GPU ({cause})",
                messages.UNITS,
            )
        atoms = (
            np.diff(search.peek("systems.offsets", system, 2))[0] - integers[records.QUERY_COUNT]
        )
        return messages.too_many_images(atoms, cutoff, cause)
    atom = UNBOUNDED - int(integers[records.BAD_ATOM])
    field = "joined.positions" if search.launch_plan.has_queries else "batch.positions"
    name, point = _atom_name(search, atom), search.peek(field, 3 * atom, 3).tolist()
    if fault == NOT_FINITE:
        return messages.position_not_finite(name, point)
    return messages.too_far(name, point)

"""From what the kernels noted to the host's errors. Only the values that they quote are fetched."""

import bisect
from typing import Any

import numpy as np

from ..._arrays.scalars import as_length
from ...errors import InputError
from .. import refusals
from ..frame import DEPENDENT_CELL, NOT_FINITE, TOO_MANY_IMAGES
from . import placement, records
from .blueprint import kind_of
from .records import (
    FIRST_BROKEN,
    FIRST_FAULTY,
    FIRST_LOST,
    FIRST_MALFORMED,
    FIRST_REFUSAL,
    FIRST_STALE,
    MARKS,
    MATRIX,
    MISSING,
    REFUSAL_BITS,
    SEGMENTED,
    SHORT_BY,
    SLOTS,
    UNBOUNDED,
    WIDEST,
    WRITTEN,
)
from .rows import MOST_PAIRS_IN_A_ROW
from .search import Search


def checked_status(search: Search) -> np.ndarray:
    """Wait for the device, and raise for any fault of the inputs."""
    status = search.status()
    if status[FIRST_REFUSAL]:
        kind, index = divmod(UNBOUNDED - int(status[FIRST_REFUSAL]), 1 << REFUSAL_BITS)
        raise _refusal(search, kind, index)
    for channel, out in enumerate(search.outputs_in(status)):
        if out[FIRST_MALFORMED]:
            system = UNBOUNDED - int(out[FIRST_MALFORMED])
            begin, end = search.peek("out.bounds", system, 2, channel)
            raise refusals.malformed_segment(system, begin, end, search.jobs[channel]["out.size"])
    cutoff = float(status.view(np.float64)[records.LARGEST_CUTOFF])
    if status[FIRST_FAULTY]:
        raise _system_error(search, UNBOUNDED - int(status[FIRST_FAULTY]), cutoff)
    if status[FIRST_STALE]:
        raise InputError(
            f"the candidates of system {UNBOUNDED - status[FIRST_STALE]} are not this Verlet list's"
            ": they were overwritten through a copy of the list; update it first"
        )
    return status


def checked_sizes(search: Search) -> list[int]:
    """Wait for the counts; raise for any fault, or return the size of each result."""
    status, layouts = checked_status(search), search.blueprint.layouts
    outputs, cutoff = (
        search.outputs_in(status),
        float(status.view(np.float64)[records.LARGEST_CUTOFF]),
    )
    for out in outputs:
        if out[FIRST_LOST]:
            raise refusals.lost_pairs(UNBOUNDED - int(out[FIRST_LOST]))
    if any(out[FIRST_BROKEN] for out in outputs):
        raise _incomplete(search, outputs)

    sizes = []
    for layout, out in zip(layouts, outputs, strict=True):
        size = layout.size
        if size is None:
            size = int(out[{MATRIX: WIDEST, SEGMENTED: SLOTS}.get(kind_of(layout), WRITTEN)])
        slots = size * search.rows if layout.matrix else size
        too_many = slots * search.blueprint.bytes_per_pair > search.stream.gpu.limits.memory_bytes
        if too_many or out[WIDEST] >= MOST_PAIRS_IN_A_ROW:
            raise _too_many_pairs(search, cutoff, slots, "")
        sizes.append(size)
    return sizes


def _too_many_pairs(search: Search, cutoff: float, pairs: float, cause: str) -> InputError:
    size, available = search.blueprint.bytes_per_pair, search.stream.gpu.limits.memory_bytes
    return refusals.too_many_pairs(cutoff, pairs, cause, size, available)


def _incomplete(search: Search, outputs: list[np.ndarray]) -> Exception:
    layouts, needs = search.blueprint.layouts, list[Any]()
    for channel, (layout, out) in enumerate(zip(layouts, outputs, strict=True)):
        if kind_of(layout) == SEGMENTED:
            search.stream.launch(placement.measure_segments, search.systems, search.jobs[channel])
            marks = search.peek("out.marks", 0, MARKS * search.systems, channel)
            needs.append(marks[SHORT_BY::MARKS].copy())
        else:
            needs.append(int(out[WIDEST] if layout.matrix else out[WRITTEN] + out[MISSING]))
    channel = next(k for k, out in enumerate(outputs) if out[FIRST_BROKEN])
    layout, several = layouts[channel], search.blueprint.several
    sizes: Any = layout.size
    if kind_of(layout) == SEGMENTED:
        sizes = np.diff(search.peek("out.bounds", 0, search.systems + 1, channel))
    return refusals.incomplete(
        layout,
        sizes,
        needs[channel],
        UNBOUNDED - int(outputs[channel][FIRST_BROKEN]),
        float(search.peek("out.cutoff", 0, 1, channel)[0]) if several else None,
        tuple(needs) if several else needs[0],
    )


def _refusal(search: Search, kind: int, index: int) -> InputError:
    def value(field: str, place: int = index, channel: int = 0) -> Any:
        return search.peek(field, place, 1, channel)[0].item()

    match kind:
        case records.BAD_PBC | records.BAD_REBUILD:
            name = "pbc" if kind == records.BAD_PBC else "rebuild"
            return InputError(
                f"{name} must hold booleans (or 0 and 1), got {value(f'batch.{name}')}"
            )
        case records.PBC_WITHOUT_CELL:
            return refusals.pbc_without_cell()
        case records.BATCH_PTR_ENDS:
            first, last = value("batch.batch_ptr"), value("batch.batch_ptr", search.systems)
            return refusals.batch_ptr_ends(first, last, search.atoms)
        case records.BATCH_PTR_FALLS:
            return refusals.batch_ptr_falls(index, *search.peek("batch.batch_ptr", index, 2))
        case records.BAD_LABEL:
            return refusals.batch_idx_range(index, value("batch.batch_idx"), search.systems)
        case records.BAD_CUTOFF:
            name = f"cutoff[{index}]" if search.blueprint.several else "cutoff"
            as_length(name, value("out.cutoff", 0, index))
        case records.BAD_TOLERANCE:
            as_length("tie_tolerance", value("rules.tolerance"), zero_allowed=True)
        case records.BAD_RADIUS:
            return refusals.unusable_radius(_atom_name(search, index), value("rules.radii"))
        case records.BAD_EXCLUSION:
            row, column = divmod(index, 2)
            atom = value("rules.exclude", row * search.jobs[0]["rules.exclusion_columns"] + column)
            return refusals.atom_range("exclude", [row, column], atom, search.atoms)
        case records.BAD_TARGET:
            return refusals.atom_range("targets", [index], value("batch.targets"), search.atoms)
        case records.NEGATIVE_SEGMENT:
            sizes = [
                value("out.segments", index * job["out.segments_stride"], channel)
                for channel, job in enumerate(search.jobs)
                if job["out.segments.width"]
            ]
            return refusals.negative_segment(index, min(sizes))
        case records.OTHER_SEGMENTS:
            return refusals.other_segments()
    return refusals.other_rows("batch" if kind == records.OTHER_BATCH else "targets")


def _is_batched(search: Search) -> bool:
    return bool(search.jobs[0]["batch.batch_ptr.width"] or search.jobs[0]["batch.batch_idx.width"])


def _atom_name(search: Search, atom: int) -> str:
    if not _is_batched(search):
        return refusals.atom_name(atom, None, 0)
    system = int(search.peek("batch.atom_systems", atom)[0])
    begin, end = search.peek("systems.offsets", system, 2)
    if not search.jobs[0]["batch.batch_idx.width"]:
        return refusals.atom_name(atom, system, atom - begin)
    slots = range(begin, end)
    within = bisect.bisect_left(slots, atom, key=lambda slot: search.peek("lookup.labels", slot)[0])
    return refusals.atom_name(atom, system, within)


def _system_error(search: Search, system: int, cutoff: float) -> InputError:
    reals = search.peek("systems.reals", records.REALS * system, records.REALS)
    integers = search.peek("systems.integers", records.INTEGERS * system, records.INTEGERS)
    which, fault = system if _is_batched(search) else None, integers[records.FAULT]
    cell = reals[records.CELL :][:9].reshape(3, 3)
    if not np.isfinite(cell).all():
        return refusals.cell_not_finite(which, cell)
    picks = reals[records.TO_GIVEN :][:9].reshape(3, 3)
    vectors = cell[picks.any(axis=0)]
    if fault == DEPENDENT_CELL:
        return refusals.dependent_cell(which, vectors)
    if fault == TOO_MANY_IMAGES:
        thinnest = reals[records.UNIT] / reals[records.PER_UNIT :][: len(vectors)].max()
        cause, pairs = refusals.thin_cell(which, vectors, thinnest), reals[records.PAIRS]
        if pairs * search.blueprint.bytes_per_pair > search.stream.gpu.limits.memory_bytes:
            return _too_many_pairs(search, cutoff, pairs, f" ({cause})")
        images = np.prod(2.0 * integers[records.IMAGES :][:3] + 1.0)
        if images > records.MOST_IMAGES:
            return InputError(
                f"the {images:.2g} periodic images within cutoff {cutoff:g} exceed the limit of "
                f"{records.MOST_IMAGES} on a GPU ({cause}); {refusals.UNITS}"
            )
        atoms = np.diff(search.peek("systems.offsets", system, 2))[0]
        return refusals.too_many_images(atoms, cutoff, cause)
    atom = UNBOUNDED - int(integers[records.BAD_ATOM])
    name, point = _atom_name(search, atom), search.peek("batch.positions", 3 * atom, 3).tolist()
    if fault == NOT_FINITE:
        return refusals.position_not_finite(name, point)
    return refusals.too_far(name, point)

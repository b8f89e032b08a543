"""A search for a neighbor matrix, which writes straight into the caller's buffers.

Queries add two options to a call. With `keeps_padding`, the matrix's unused slots are untouched.
With `shows_overflow`, the package does not raise even for a matrix of tiles.
"""

import contextlib
from typing import Any, NamedTuple

import vicinal

from ._batches import read_flags, require_earlier, row_systems
from ._errors import NeighborOverflowError
from ._framework import Arrays, Call, FrameworkAdapter, Place
from ._outputs import (
    MATRIX,
    blank,
    check_buffers,
    computed_values,
    pair_values,
    reported_counts,
    row_count,
)

_FIELDS = {"neighbor_matrix": "indices", "neighbor_matrix_shifts": "shifts"}
# On the host, a whole search into so few new slots and a copy take less time than lending buffers.
_FEW_SLOTS = 2**14


class _Width(NamedTuple):
    slots: int
    is_guess: bool  # Whether the caller has left it open.
    is_checked: bool  # Whether the package raises if it is too small.


def search_matrix(
    framework: FrameworkAdapter,
    call: Call,
    options: Call,
    place: Place,
    default_width: int,
    tiled: bool,
) -> Arrays:
    names = [*MATRIX, *computed_values(call)]
    buffers, rows = [name for name in names if name in call], row_count(call)
    widths = [call[name].shape[1] for name in buffers if call[name].ndim > 1]
    fixed = widths[0] if widths else call.get("max_neighbors")
    is_checked = tiled and framework.asserts_tile_capacity and "shows_overflow" not in call
    width = _Width(default_width if fixed is None else fixed, fixed is None, is_checked)
    check_buffers(framework, call, buffers, (rows, width.slots), rows)
    options = {**options, "fill_value": call.get("fill_value")}

    flags = None
    if "rebuild_flags" in call:
        flags = read_flags(framework, call)
        # The shifts of an open system are all zero, so a new array is as good as the earlier one.
        earlier = [name for name in names if "cell" in call or name != "neighbor_matrix_shifts"]
        is_complete = require_earlier(call, earlier, place)
        known = flags.tolist() if place == "host" else None
        if not is_complete or (known is not None and all(known)):
            flags = None
        elif known is not None and not any(known):
            slots = rows, width.slots
            return {n: call[n] if n in call else blank(framework, call, n, slots) for n in names}

    found, lent = None, []
    is_small = place == "host" and rows * width.slots <= _FEW_SLOTS
    if is_small and flags is not None:
        # A system that is not flagged may be unusable or too dense. Then it must be left out.
        with contextlib.suppress(vicinal.VicinalError):
            found = vicinal.neighbor_matrix(
                call["positions"], call["cutoff"], width=width.slots, **options
            )
            counts = found.counts
    if found is None:
        # Without a buffer for the shifts, the host would spend more on clearing a new one.
        copies = is_small or (place == "host" and "neighbor_matrix_shifts" not in call)
        lends = framework.writes_to_buffers and "neighbor_matrix" in call and not copies
        lends = lends and options.get("num_systems", 1) is not None
        if lends or flags is not None:
            lent = _lend(framework, call, options)
        found, counts = _search(framework, call, {**options, "rebuild": flags}, place, width)
    arrays = dict(zip(MATRIX, (found.indices, counts, found.shifts), strict=True))
    arrays.update(pair_values(framework, call, found, padded=True))
    rebuilt = None if flags is None else flags[row_systems(framework, call, flags.shape[0])]
    for name in buffers:
        values = arrays[name]
        if name in lent:
            arrays[name] = framework.take_back(call[name], values)
            continue
        is_new = None
        if rebuilt is not None:
            is_new = rebuilt.reshape((rows,) + (1,) * (values.ndim - 1))
        if name == "neighbor_matrix" and "keeps_padding" in call:
            is_new = found.mask if is_new is None else found.mask & is_new
        if is_new is not None:
            values = framework.xp.where(is_new, values, call[name])
        arrays[name] = framework.store(call[name], values)
    return arrays


def _lend(framework: FrameworkAdapter, call: Call, options: Call) -> list[str]:
    """Set `out`. Returns the names of the buffers that the search will then write."""
    lent = [name for name in _FIELDS if name in call]
    options["out"] = {_FIELDS[name]: framework.lend(call[name]) for name in lent}
    if "keeps_padding" not in call:
        return lent
    options["out"]["indices"] = framework.xp.empty_like(options["out"]["indices"])
    return lent[1:]


def _search(
    framework: FrameworkAdapter, call: Call, options: Call, place: Place, width: _Width
) -> tuple[Any, Any]:
    """The matrix, and the counts to report."""
    positions, cutoff, slots = call["positions"], call["cutoff"], width.slots
    raises = framework.strict or (width.is_checked and place != "recorded")
    if raises or place == "host":  # A check costs nothing there, and explains a fault.
        try:
            found = vicinal.neighbor_matrix(positions, cutoff, width=slots, **options)
            return found, found.counts
        except vicinal.CapacityError as error:
            if raises and not width.is_guess:
                raise NeighborOverflowError(slots, int(error.required)) from None
            slots = int(error.required) if raises else slots
    found = vicinal.neighbor_matrix(positions, cutoff, width=slots, check=False, **options)
    if width.is_checked and place == "recorded":
        framework.require(found.ok, "the neighbor matrix is too narrow, or a system is unusable")
    return found, reported_counts(framework, found, place)

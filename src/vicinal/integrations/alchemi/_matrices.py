"""A search for a neighbor matrix, which writes straight into the caller's buffers."""

from typing import Any

import vicinal

from ._batches import count_systems, read_flags, require_earlier, row_systems
from ._errors import NeighborOverflowError
from ._framework import Arrays, Call, FrameworkAdapter, Place
from ._outputs import (
    MATRIX,
    check_buffers,
    computed_values,
    pair_values,
    reported_counts,
    row_count,
)

_FIELDS = {"neighbor_matrix": "indices", "neighbor_matrix_shifts": "shifts"}


def search_matrix(
    framework: FrameworkAdapter, call: Call, options: Call, place: Place, default_width: int
) -> Arrays:
    """Two options are for queries. With `keeps_padding`, the matrix's unused slots are untouched.

    With `shows_overflow`, the package does not raise for a matrix of tiles either.
    """
    names = [*MATRIX, *computed_values(call)]
    buffers = [name for name in names if name in call]
    widths = [call[name].shape[1] for name in buffers if call[name].ndim > 1]
    fixed = widths[0] if widths else call.get("max_neighbors")
    width, rows = default_width if fixed is None else fixed, row_count(call)
    check_buffers(framework, call, buffers, (rows, width), rows)

    options, rebuilt = {**options, "fill_value": call.get("fill_value")}, None
    if "rebuild_flags" in call:
        systems = options.get("num_systems") or count_systems(framework, call, place)
        flags = read_flags(call, systems)
        # The shifts of an open system are all zero, so a new array is as good as the earlier one.
        earlier = [name for name in names if "cell" in call or name != "neighbor_matrix_shifts"]
        require_earlier(call, earlier, place)
        if not [name for name in earlier if name not in call]:
            options["rebuild"], rebuilt = flags, flags[row_systems(framework, call, systems)]
    lent = []
    if "neighbor_matrix" in call and (framework.writes_to_buffers or rebuilt is not None):
        lent = [name for name in _FIELDS if name in call]
        options["out"] = {_FIELDS[name]: framework.lend(call[name]) for name in lent}
        if "keeps_padding" in call:
            options["out"]["indices"] = framework.xp.empty_like(options["out"]["indices"])
            lent.remove("neighbor_matrix")

    found, counts = _search(framework, call, options, place, width, fixed is None)
    arrays = dict(zip(MATRIX, (found.indices, counts, found.shifts), strict=True))
    arrays.update(pair_values(framework, call, found, padded=True))
    for name in buffers:
        values = arrays[name]
        if name in lent:
            arrays[name] = framework.take_back(call[name], values)
            continue
        if name == "neighbor_matrix" and "keeps_padding" in call:
            values = framework.xp.where(found.mask, values, call[name])
        elif rebuilt is not None:
            by_row = rebuilt.reshape((rows,) + (1,) * (values.ndim - 1))
            values = framework.xp.where(by_row, values, call[name])
        arrays[name] = framework.store(call[name], values)
    return arrays


def _search(
    framework: FrameworkAdapter, call: Call, options: Call, place: Place, width: int, grows: bool
) -> tuple[Any, Any]:
    """The matrix, and the counts to report."""
    positions, cutoff = call["positions"], call["cutoff"]
    package_checks = framework.checks_tile_matrices and options["method"] == "cluster_tile"
    package_checks = package_checks and "shows_overflow" not in call
    raises = framework.strict or (package_checks and place != "recorded")
    if raises or place == "host":  # A check costs nothing there, and explains a fault.
        try:
            found = vicinal.neighbor_matrix(positions, cutoff, width=width, **options)
            return found, found.counts
        except vicinal.CapacityError as error:
            if raises and not grows:
                raise NeighborOverflowError(width, int(error.required)) from None
            width = int(error.required) if raises else width
    found = vicinal.neighbor_matrix(positions, cutoff, width=width, check=False, **options)
    if package_checks and place == "recorded":
        framework.require(found.ok, "the neighbor matrix is too narrow, or a system is unusable")
    return found, reported_counts(framework, found)

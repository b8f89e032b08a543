"""One search behind all the package's functions."""

from typing import Any

import vicinal

from ._arguments import (
    refuse_unsupported,
    returns_shifts,
    search_options,
    split_by_cutoff,
    with_previous_as_buffers,
)
from ._batches import systems_by_labels
from ._errors import NeighborOverflowError
from ._framework import Arrays, Call, FrameworkAdapter, Place
from ._lists import search_fixed_list, search_list, to_fixed_list, to_list
from ._matrices import search_matrix
from ._methods import read_method
from ._outputs import (
    MATRIX,
    blank,
    computed_values,
    fill_value,
    layout_of,
    result_names,
    row_count,
    tile_state_names,
)
from ._segments import search_segments


def search(framework: FrameworkAdapter, call: Call) -> tuple[Any, ...]:
    call = with_previous_as_buffers(call)
    arrays, names = find(framework, call, framework.place(call["positions"]))
    return tuple([arrays[name] for name in names])


def find(framework: FrameworkAdapter, call: Call, place: Place) -> tuple[Arrays, list[str]]:
    """The arrays of a search, and the names of those that the package returns."""
    return framework.with_fastest_arrays(_find, call, place)


def _find(framework: FrameworkAdapter, call: Call, place: Place) -> tuple[Arrays, list[str]]:
    method = read_method(call)
    tiled = method == "cluster_tile"
    layout = layout_of(call, tiled)
    refuse_unsupported(framework, call, layout, tiled)
    names = result_names(call, layout, returns_shifts(call, method))
    options = search_options(call, method)
    cutoff_calls = split_by_cutoff(call)
    through_matrix = [
        layout == "matrix" or _goes_through_matrix(framework, each, tiled) for each in cutoff_calls
    ]
    # A checked search can count the systems itself, as it waits for the device anyway.
    is_checked = framework.strict or (layout == "list" and not any(through_matrix))
    if options.get("num_systems", 1) is None and (place == "host" or not is_checked):
        options["num_systems"] = systems_by_labels(framework, call, place)

    arrays: Arrays = {}
    for index, cutoff_call in enumerate(cutoff_calls):
        if method.startswith("cell_list") and _has_no_reach(framework, cutoff_call):
            found = _without_pairs(framework, cutoff_call, layout)
        elif layout == "segments":
            width = framework.default_width(call, tiled)
            found = search_segments(framework, cutoff_call, options, place, width)
        elif through_matrix[index]:
            width = framework.default_width(call, tiled)
            found = search_matrix(framework, cutoff_call, options, place, width, tiled)
            found.update(_converted(framework, cutoff_call, found, layout, place))
        elif layout == "list":
            found = search_list(framework, cutoff_call, options, place, tiled)
        else:
            found = search_fixed_list(framework, cutoff_call, options, place)
        arrays.update({name + "2" * index: array for name, array in found.items()})

    for name in tile_state_names(call):  # vicinal keeps nothing in these.
        systems = call["rebuild_flags"].reshape(-1).shape[0]
        arrays[name] = call[name] if name in call else blank(framework, call, name, (), 0, systems)
    return arrays, names


def _has_no_reach(framework: FrameworkAdapter, call: Call) -> bool:
    """The package's cell lists take a cutoff of 0 or less, which vicinal refuses."""
    cutoff = call["cutoff"]
    is_plain = not ("rebuild_flags" in call or "pair_offsets" in call or framework.strict)
    return is_plain and isinstance(cutoff, (int, float)) and cutoff <= 0


def _without_pairs(framework: FrameworkAdapter, call: Call, layout: str) -> Arrays:
    rows, names = row_count(call), [*MATRIX, *computed_values(call)]
    widths = [call[name].shape[1] for name in names if name in call and call[name].ndim > 1]
    slots = rows, widths[0] if widths else 0
    matrix = {name: blank(framework, call, name, slots, rows) for name in names}
    for name in [name for name in names if name in call]:
        if name != "neighbor_matrix" or "keeps_padding" not in call:
            matrix[name] = framework.store(call[name], matrix[name])
    return {**matrix, **_converted(framework, call, matrix, layout, "host")}


def _goes_through_matrix(framework: FrameworkAdapter, call: Call, tiled: bool) -> bool:
    """For a list the package first fills a matrix's buffers. Only its tiles have flat ones."""
    if "rebuild_flags" in call:
        return True
    buffers = [name for name in (*MATRIX, *computed_values(call)) if name in call]
    return framework.writes_to_buffers and not tiled and len(buffers) > 0


def _converted(
    framework: FrameworkAdapter, call: Call, matrix: Arrays, layout: str, place: Place
) -> Arrays:
    if layout != "fixed list":
        return to_list(framework, matrix) if layout == "list" else {}
    capacity = call["coo_capacity"]
    if framework.strict:
        total = matrix["num_neighbors"].sum()
        if place == "recorded":
            raise vicinal.InputError(
                "in compiled code, coo_capacity with rebuild_flags cannot raise on an overflow",
                "keep the matrix, or call it after vicinal.integrations.alchemi.install()",
            )
        if total > capacity:
            raise NeighborOverflowError(capacity, int(total))
    return to_fixed_list(framework, matrix, capacity, fill_value(call))

"""The arrays of the package's results: which ones a call returns, and their shapes."""

from typing import Any

import vicinal

from ._framework import Arrays, Call, FrameworkAdapter, Place
from ._methods import is_batched

MATRIX = ("neighbor_matrix", "num_neighbors", "neighbor_matrix_shifts")
SEGMENTS = ("neighbor_list", "pair_offsets", "pair_counts", "neighbor_list_shifts")
PAIR_VALUES = {  # vicinal's name for each, in the order in which they end a result.
    "neighbor_distances": "distances",
    "neighbor_vectors": "vectors",
    "pair_energies": "pair_energies",
    "pair_forces": "pair_forces",
}
_SWITCHES = {
    "neighbor_distances": "return_distances",
    "neighbor_vectors": "return_vectors",
    "pair_energies": "pair_fn",
    "pair_forces": "pair_fn",
}
LAYOUTS = {
    "matrix": MATRIX,
    "list": ("neighbor_list", "neighbor_ptr", "neighbor_list_shifts"),
    "fixed list": (
        *("neighbor_list", "neighbor_ptr", "neighbor_list_shifts"),
        *("num_neighbors", "metadata_valid"),
    ),
    "segments": SEGMENTS,
}
_TILE_STATE = ("num_tiles", "tile_row_group", "tile_col_group")
BATCH_TILE_STATE = ("tile_offsets", "tile_counts", *_TILE_STATE, "tile_system")


def layout_of(call: Call, tiled: bool) -> str:
    if not (call.get("return_neighbor_list") or call.get("format") == "coo"):
        return "matrix"
    is_selective = tiled and "rebuild_flags" in call and "neighbor_matrix" not in call
    if is_selective or "pair_offsets" in call:
        return "segments"
    return "fixed list" if "coo_capacity" in call else "list"


def returned_values(call: Call) -> list[str]:
    """The per-pair arrays that end the tuple."""
    return [name for name, switch in _SWITCHES.items() if call.get(switch)]


def computed_values(call: Call) -> list[str]:
    """The per-pair arrays that are returned, and those that only go into a buffer."""
    return [name for name, switch in _SWITCHES.items() if name in call or call.get(switch)]


def tile_state_names(call: Call) -> tuple[str, ...]:
    if not call.get("return_state"):
        return ()
    return BATCH_TILE_STATE if is_batched(call) else _TILE_STATE


def result_names(call: Call, layout: str, has_shifts: bool) -> list[str]:
    """The names of the tuple's arrays. Those of a second cutoff end in 2."""
    names = [name for name in LAYOUTS[layout] if has_shifts or not name.endswith("_shifts")]
    names += returned_values(call)
    if "cutoff2" in call:
        names += [name + "2" for name in names]
    return [*names, *tile_state_names(call)]


def _length(values: Any) -> Any:
    """`len` would fix a size that is a symbol in an exported program."""
    return values.shape[0] if hasattr(values, "shape") else len(values)


def row_count(call: Call) -> Any:
    return _length(call["target_indices"] if "target_indices" in call else call["positions"])


def fill_value(call: Call) -> Any:
    return call.get("fill_value", call["positions"].shape[0])


def shape_of(name: str, slots: tuple[Any, ...], rows: Any = 0, systems: Any = 0) -> tuple[Any, ...]:
    """`slots` is `(rows, width)` in a matrix, and `(capacity,)` in a list."""
    if name in ("neighbor_matrix", "neighbor_distances", "pair_energies"):
        return slots
    if name.endswith(("_shifts", "_vectors", "_forces")):
        return (*slots, 3)
    if name == "neighbor_list":
        return (2, *slots)
    if name in ("num_neighbors", "neighbor_ptr"):
        return (rows + 1,) if name == "neighbor_ptr" else (rows,)
    if name.endswith(("_counts", "_offsets")):
        return (systems + 1,) if name.endswith("_offsets") else (systems,)
    return () if name == "metadata_valid" else (1,)  # The rest is the opaque state of tiles.


def _dtype_of(framework: FrameworkAdapter, call: Call, name: str) -> Any:
    if name in PAIR_VALUES:
        return call["positions"].dtype
    return framework.boolean if name == "metadata_valid" else framework.xp.int32


def blank(framework: FrameworkAdapter, call: Call, name: str, *extents: Any) -> Any:
    """The array of a result without pairs. `extents` are those of `shape_of`."""
    value = fill_value(call) if name == "neighbor_matrix" else 0
    shape, dtype = shape_of(name, *extents), _dtype_of(framework, call, name)
    return framework.full(shape, value, dtype, call["positions"])


def check_buffers(framework: FrameworkAdapter, call: Call, names: list[str], *extents: Any) -> None:
    for name in names:
        buffer, shape, dtype = (
            call[name],
            shape_of(name, *extents),
            _dtype_of(framework, call, name),
        )
        if tuple(buffer.shape) != shape or buffer.dtype != dtype:
            raise vicinal.InputError(
                f"{name} is {tuple(buffer.shape)} {buffer.dtype}; this call needs {shape} {dtype}"
            )


def pair_values(framework: FrameworkAdapter, call: Call, found: Any, padded: bool) -> Arrays:
    arrays = {name: getattr(found, PAIR_VALUES[name]) for name in computed_values(call)}
    for name in ("neighbor_distances", "neighbor_vectors"):
        if padded and name in arrays:  # vicinal pads with the cutoff, the package with 0.
            mask = found.mask if name == "neighbor_distances" else found.mask[..., None]
            arrays[name] = framework.xp.where(mask, arrays[name], 0.0)
    return arrays


def reported_counts(framework: FrameworkAdapter, found: Any, place: Place) -> Any:
    """Each row's pairs, whether or not they fit, for a search that was not checked.

    A system that cannot be searched has empty rows, which would look valid. They get -1, as do the
    other empty rows. An overflow hides such a fault until the caller repeats the search.
    """
    counts = found.required_counts
    if place == "host":  # A checked search came first, and has raised for any fault.
        return counts
    has_fault = ~found.ok & (counts == found.counts).all()
    return framework.xp.where(has_fault & (counts == 0), -1, counts)

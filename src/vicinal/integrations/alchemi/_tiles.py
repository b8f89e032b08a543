"""The package's state of tiles, with its shapes but vicinal's own contents.

A query gets no positions, only this state. So a build stores them in `sorted_pos_x`, `_y` and `_z`,
in the caller's order, and for a batch each atom's system in `sorted_atom_index`.
The rest is unused.
"""

from typing import Any

import numpy as np

import vicinal

from . import _estimates
from ._batches import labels_of
from ._estimates import TILE_GROUP_SIZE, group_counts, on_host, system_sizes, tile_capacities
from ._framework import Arrays, Call, FrameworkAdapter

_POSITIONS = ("sorted_pos_x", "sorted_pos_y", "sorted_pos_z")
_BOXES = tuple(f"group_{part}_{axis}" for part in ("ctr", "ext") for axis in "xyz")
_TILES = ("num_tiles", "tile_row_group", "tile_col_group")
LONE_STATE = ("sorted_atom_index", "morton_codes", *_POSITIONS, *_BOXES, *_TILES)
BATCH_STATE = (
    *("sorted_atom_index", "sort_inv", *_POSITIONS, "batch_idx_sorted", "batch_ptr_padded"),
    *("group_system", "group_ptr", *_BOXES, *_TILES, "tile_system"),
)


def _sizes(groups: Any, max_tiles_per_group: int) -> tuple[int, int, int, int]:
    """The atoms with their padding, the groups without and with theirs, and the tiles."""
    total, tiles = int(np.sum(groups)), int(np.sum(tile_capacities(groups, max_tiles_per_group)))
    return TILE_GROUP_SIZE * total, total, TILE_GROUP_SIZE * (group_counts(total) + 1), tiles


def lone_sizes(_: FrameworkAdapter, total_atoms: int, max_tiles_per_group: int) -> tuple[int, ...]:
    if total_atoms < 0:
        raise vicinal.InputError(f"total_atoms must be >= 0, got {total_atoms}")
    groups = max(group_counts(total_atoms), 1)
    padded_groups = TILE_GROUP_SIZE * (groups // TILE_GROUP_SIZE + 1)
    tiles = int(tile_capacities(groups, max_tiles_per_group))
    return TILE_GROUP_SIZE * groups, groups, padded_groups, tiles


def batch_sizes(
    framework: FrameworkAdapter, batch_ptr: Any, max_tiles_per_group: int
) -> tuple[int, ...]:
    groups = group_counts(system_sizes(batch_ptr))
    # In JAX, the package counts the tiles as if all groups were of one system.
    counted = groups if framework.writes_to_buffers else groups.sum()
    return *_sizes(counted, max_tiles_per_group), len(groups)


def tiles_per_group(
    _: FrameworkAdapter, batch_ptr: Any, cutoff: float, cell: Any, **margins: Any
) -> int:
    volumes = abs(np.linalg.det(on_host(cell).reshape(-1, 3, 3)))
    return _estimates.estimate_batch_max_tiles_per_group(batch_ptr, cutoff, volumes, **margins)


def segments(framework: FrameworkAdapter, batch_ptr: Any, **limits: int) -> tuple[Any, ...]:
    parts = _estimates.estimate_batch_cluster_tile_segments(batch_ptr, **limits)
    if max(parts[1][-1], parts[3][-1]) >= 2**31:
        raise vicinal.InputError("the segments exceed int32", "split the batch")
    return tuple(framework.from_host(part, framework.xp.int32, batch_ptr) for part in parts)


def _zeros(
    framework: FrameworkAdapter, sizes: tuple[int, ...], atoms: int, dtype: Any, device: Any
) -> Arrays:
    """The state of a lone system, or of a batch if `sizes` ends with the number of systems."""
    xp, (padded, groups, padded_groups, tiles, *systems) = framework.xp, sizes
    lengths = {"num_tiles": 1, "sort_inv": atoms, "group_system": groups}
    lengths |= dict.fromkeys(_BOXES, padded_groups)
    lengths |= dict.fromkeys((*_TILES[1:], "tile_system"), tiles)
    lengths |= dict.fromkeys(("batch_ptr_padded", "group_ptr"), sum(systems) + 1)
    reals = (*_POSITIONS, *_BOXES)
    return {
        name: xp.zeros(
            (lengths.get(name, padded),), dtype=dtype if name in reals else xp.int32, device=device
        )
        for name in (BATCH_STATE if systems else LONE_STATE)
    }


def allocate(
    framework: FrameworkAdapter,
    dtype: Any,
    max_tiles_per_group: int,
    total_atoms: int = 0,
    batch_ptr: Any = None,
    device: Any = None,
) -> tuple[Any, ...]:
    if batch_ptr is None:
        sizes = lone_sizes(framework, total_atoms, max_tiles_per_group)
    else:
        sizes, total_atoms = (
            batch_sizes(framework, batch_ptr, max_tiles_per_group),
            int(batch_ptr[-1]),
        )
    return tuple(_zeros(framework, sizes, total_atoms, dtype, device).values())


def allocate_selective(
    framework: FrameworkAdapter, batch_ptr: Any, **limits: int
) -> tuple[Any, ...]:
    """JAX's allocation for a batch, which is only the part that a selective rebuild carries."""
    counts, offsets, *_ = segments(framework, batch_ptr, **limits)
    lengths = 1, *[int(offsets[-1])] * 3, len(counts)
    return *(framework.full((n,), 0, framework.xp.int32, batch_ptr) for n in lengths), offsets


def _contents(framework: FrameworkAdapter, call: Call) -> Arrays:
    positions = framework.constant(call["positions"])
    contents = {name: positions[:, axis] for axis, name in enumerate(_POSITIONS)}
    if "batch_ptr" not in call:
        return {**contents, "sorted_atom_index": framework.arange(len(positions), positions)}
    if framework.place(positions) == "host" and system_sizes(call["batch_ptr"]).sum() != len(
        positions
    ):
        raise vicinal.InputError(f"batch_ptr must run from 0 to the {len(positions)} atoms")
    return {
        **contents,
        "sorted_atom_index": labels_of(framework, call["batch_ptr"], len(positions)),
    }


def build_in_place(framework: FrameworkAdapter, **call: Any) -> None:
    for name, values in _contents(framework, call).items():
        if len(call[name]) < len(values) or call[name].dtype != values.dtype:
            raise vicinal.InputError(
                f"{name} is {tuple(call[name].shape)} {call[name].dtype}; "
                f"this call needs at least ({len(values)},) {values.dtype}"
            )
        framework.store(call[name][: len(values)], values)


def build_anew(framework: FrameworkAdapter, **call: Any) -> tuple[Any, ...]:
    positions, per_group = call["positions"], call.get("max_tiles_per_group", 256)
    if "batch_ptr" not in call:
        sizes = lone_sizes(framework, len(positions), per_group)
    elif framework.place(positions) != "recorded":
        sizes = batch_sizes(framework, call["batch_ptr"], per_group)
    else:  # The sizes of the systems are unknown, but each pads at most one group.
        systems = len(call["batch_ptr"]) - 1
        sizes = *_sizes(len(positions) // TILE_GROUP_SIZE + systems, per_group), systems
    state = _zeros(framework, sizes, len(positions), positions.dtype, framework.device(positions))
    state |= {name: call[name] for name in state if name in call}
    for name, values in _contents(framework, call).items():
        state[name] = framework.xp.concatenate([values, state[name][len(values) :]])
    if "batch_ptr" in call and "rebuild_flags" in call:
        unused = framework.full((sizes[-1],), 0, framework.xp.int32, positions)
        state["tile_counts"] = call.get("tile_counts", unused)
    return tuple(state.values())


def as_search(framework: FrameworkAdapter, call: Call, batched: bool) -> Call:
    """The search that a query of this state stands for."""
    atoms = call["natom"]
    if not 0 <= atoms <= len(call["sorted_pos_x"]):
        raise vicinal.InputError(f"natom is {atoms}, but the state has {len(call['sorted_pos_x'])}")
    positions = framework.xp.stack([call[name][:atoms] for name in _POSITIONS], 1)
    search = {**call, "positions": positions, "method": "cluster_tile", "shows_overflow": True}
    if batched:
        search["batch_idx"] = call["sorted_atom_index"][:atoms]
    return search

"""Translates the arguments of nvalchemi-toolkit-ops ("the package") into those of vicinal."""

import math
from typing import Any

import vicinal

from ._batches import systems_by_shape
from ._estimates import estimate_max_neighbors
from ._framework import Call, FrameworkAdapter
from ._outputs import MATRIX, computed_values
from ._pair_functions import read_pair_fn

# For so few atoms the method hardly matters, and only "auto" can take vicinal's shortcut.
_FEW_ATOMS = 2**11
_PER_CUTOFF = ("cutoff", "max_neighbors", *MATRIX)
_CHOICES = {
    "format": ("matrix", "coo"),
    "grid_policy": ("configured", "adaptive"),
    "graph_mode": ("none", "warp"),
    "atom_centric_path": ("auto", "direct", "sorted"),
}


def estimated_width(call: Call) -> int:
    """The package's guess for the longer cutoff."""
    cutoff = max(float(call["cutoff"]), float(call.get("cutoff2", 0.0)))
    # The search will reject any other cutoff.
    return estimate_max_neighbors(cutoff if 0.0 < cutoff < math.inf else 1.0)


def with_previous_as_buffers(call: Call) -> Call:
    """JAX's tile functions call the buffers `previous_*`, and then return the state of tiles."""
    if "previous_neighbor_matrix" not in call and "previous_neighbor_list" not in call:
        return call
    if "rebuild_flags" not in call:
        raise vicinal.InputError("the previous_ arrays need rebuild_flags")
    renamed = {name.removeprefix("previous_"): value for name, value in call.items()}
    return {**renamed, "return_state": True}


def refuse_unsupported(framework: FrameworkAdapter, call: Call, layout: str, tiled: bool) -> None:
    if "cutoff" not in call:
        raise vicinal.InputError("cutoff is missing; pass a length")
    if call.get("format") == "tile":
        raise vicinal.InputError(
            "format 'tile' is the raw format of the package's Warp kernels",
            "vicinal has 'matrix' and 'coo'",
        )
    for name, choices in _CHOICES.items():
        if name in call and call[name] not in choices:
            raise vicinal.InputError(f"{name} is {call[name]!r}; use one of {choices}")
    if "batch_ptr" in call and len(call["batch_ptr"]) < 2:
        raise vicinal.InputError("batch_ptr must have length at least 2")
    for name in ("pair_params", "pair_energies", "pair_forces"):
        if name in call and "pair_fn" not in call:
            raise vicinal.InputError(f"{name} needs a pair_fn")
    if call.get("return_state") and not (tiled and "rebuild_flags" in call):
        raise vicinal.InputError("return_state needs rebuild_flags and a cluster_tile method")
    if ("pair_offsets" in call) != ("pair_counts" in call):
        raise vicinal.InputError("pair_offsets and pair_counts go together; pass both, or neither")
    if "pair_offsets" in call and layout != "segments":
        raise vicinal.InputError("pair_offsets needs format='coo' or return_neighbor_list=True")
    if "coo_capacity" in call and layout != "fixed list":
        raise vicinal.InputError("coo_capacity needs return_neighbor_list=True, and no segments")
    if "cutoff2" in call and layout == "segments":
        raise vicinal.InputError("cutoff2 does not combine with segments", "use format='matrix'")
    # The rows that are kept would have no gradient.
    loses_values = "rebuild_flags" in call and (
        layout == "segments" or framework.may_differentiate(call)
    )
    if ("cutoff2" in call or loses_values) and computed_values(call):
        raise vicinal.InputError(
            f"{'cutoff2' if 'cutoff2' in call else 'rebuild_flags'} does not combine with "
            "distances, vectors or a pair_fn here",
            "vicinal.neighbor_matrix and vicinal.neighbor_list allow it",
        )


def returns_shifts(call: Call, method: str) -> bool:
    """Cell lists and tiles do so for open systems too, and take a bare cell as periodic."""
    if method.startswith(("cell_list", "cluster_tile")):
        return True
    if ("pbc" in call) != ("cell" in call):
        raise vicinal.InputError("cell and pbc go together; pass both, or neither")
    return "cell" in call


def split_by_cutoff(call: Call) -> list[Call]:
    """One call for each cutoff. In the second, `max_neighbors2` becomes `max_neighbors`, etc."""
    calls = [dict(call)]
    if "cutoff2" in call:
        calls.append({name: call[name] for name in call if name not in _PER_CUTOFF})
        calls[1].update({name: call[name + "2"] for name in _PER_CUTOFF if name + "2" in call})
    capacities = call.get("coo_capacity")
    if isinstance(capacities, (tuple, list)):
        if len(capacities) != len(calls):
            raise vicinal.InputError(f"coo_capacity is {capacities}; pass one size for each cutoff")
        for cutoff_call, capacity in zip(calls, capacities, strict=True):
            cutoff_call["coo_capacity"] = capacity
    return calls


def _unstacked(array: Any, shape_of_one: tuple[int, ...]) -> Any:
    """The package stacks even a single cell, and lets it serve a whole batch."""
    return array[0] if getattr(array, "shape", ()) == shape_of_one else array


def search_options(call: Call, method: str) -> Call:
    """The keywords that `vicinal.neighbor_list`, `neighbor_matrix` and `plan` share."""
    atoms = call["positions"].shape[0]  # An exported program must not depend on a symbol's size.
    options: Call = {} if isinstance(atoms, int) and atoms <= _FEW_ATOMS else {"method": method}
    if "cell" in call:
        options["cell"], options["pbc"] = call["cell"], call.get("pbc")
        if "batch_idx" in call or len(call.get("batch_ptr", ())) > 2:
            options["cell"] = _unstacked(options["cell"], (1, 3, 3))
            options["pbc"] = _unstacked(options["pbc"], (1, 3))
    if call.get("half_fill"):
        options["half"] = True
    if "target_indices" in call:
        options["targets"] = call["target_indices"]
    for name in computed_values(call):
        if name.startswith("neighbor_"):
            options[name.removeprefix("neighbor_")] = True
    if "pair_fn" in call:
        options["pair_fn"], options["params"] = (
            read_pair_fn(call["pair_fn"]),
            call.get("pair_params"),
        )
    # If both are given, `batch_idx` wins, because offsets cannot describe interleaved systems.
    if "batch_idx" in call:
        options["batch_idx"] = call["batch_idx"]
        options["num_systems"] = systems_by_shape(call)
    elif "batch_ptr" in call:
        options["batch_ptr"] = call["batch_ptr"]
    return options

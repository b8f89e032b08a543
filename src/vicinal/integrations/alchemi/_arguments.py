"""Translates the arguments of nvalchemi-toolkit-ops ("the package") into those of vicinal.

A `Call` is a dict of the arguments that are not `None`, under the package's names.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import vicinal

Call = dict[str, Any]

_METHODS = (
    *("auto", "naive", "naive_scalar", "naive_tile", "cluster_tile"),
    *("cell_list", "cell_list_atom_centric", "cell_list_pair_centric"),
)
_STATE_REMEDY = "to keep pairs between steps use vicinal.verlet_list, or out= and rebuild="
_SEGMENTS_REMEDY = (
    "for a slice of the list per system use vicinal.neighbor_list(segments=, rebuild=)"
)
_UNSUPPORTED = {
    "state": _STATE_REMEDY,
    "return_state": _STATE_REMEDY,
    "pair_offsets": _SEGMENTS_REMEDY,
    "pair_counts": _SEGMENTS_REMEDY,
}
PAIR_VALUES = {  # vicinal's name for each, in the order in which they end a result.
    "neighbor_distances": "distances",
    "neighbor_vectors": "vectors",
    "pair_energies": "pair_energies",
    "pair_forces": "pair_forces",
}


class FrameworkAdapter(ABC):
    """What differs between the package's PyTorch and JAX modules."""

    xp: Any
    array_type: str  # As `help()` shows it.
    writes_to_buffers: bool  # Whether results go into the caller's buffers.

    @abstractmethod
    def arange(self, size: int, like: Any) -> Any:
        """On the device of `like`."""

    @abstractmethod
    def from_numpy(self, values: Any, like: Any) -> Any:
        """As float32, on the device of `like`."""

    @abstractmethod
    def int32(self, array: Any) -> Any: ...

    @abstractmethod
    def is_traced(self, array: Any) -> bool: ...

    @abstractmethod
    def store(self, buffer: Any, values: Any) -> Any:
        """The array to return for `values`, given the caller's buffer of their shape."""

    @abstractmethod
    def default_width(self, call: Call, tiled: bool) -> int:
        """The width of a matrix that has neither buffers nor its own `max_neighbors`."""


def estimated_width(call: Call) -> int:
    """The package's guess: 0.2 atoms per volume within the longer cutoff, in blocks of 16."""
    cutoff = max(float(call["cutoff"]), float(call.get("cutoff2", 0.0)))
    if not 0.0 < cutoff < math.inf:
        return 16  # The search will reject this cutoff.
    return 16 * max(1, math.ceil(0.2 * (4 / 3) * math.pi * cutoff**3 / 16))


def returned_values(call: Call) -> list[str]:
    """The per-pair arrays that end the tuple."""
    switches = "return_distances", "return_vectors", "pair_fn", "pair_fn"
    return [name for name, switch in zip(PAIR_VALUES, switches, strict=True) if call.get(switch)]


def computed_values(call: Call) -> list[str]:
    """The per-pair arrays that are returned, and those that only go into a buffer."""
    return [name for name in PAIR_VALUES if name in call or name in returned_values(call)]


def read_method(call: Call) -> str:
    name = call.get("method", "auto")
    method = str(name).removeprefix("batch_")
    if method == "naive_dual_cutoff":
        if "cutoff2" not in call:
            raise vicinal.InputError(f"method {name!r} needs cutoff2")
        method = "naive"
    if method not in _METHODS:
        raise vicinal.InputError(
            f"method is {name!r}; use one of {', '.join(_METHODS[1:])}, naive_dual_cutoff, "
            "with or without batch_ before it"
        )
    if name.startswith("batch_") and "batch_idx" not in call and "batch_ptr" not in call:
        raise vicinal.InputError("a batched search needs batch_idx or batch_ptr")
    strategy = call.get("strategy", "auto")
    if strategy == "auto" or method == "auto":
        return method
    if f"{method}_{strategy}" not in _METHODS:
        raise vicinal.InputError(f"{name} has no strategy {strategy!r}; pass 'auto'")
    return f"{method}_{strategy}"


def refuse_unsupported(call: Call) -> None:
    for name in call:
        remedy = _STATE_REMEDY if name.startswith("previous_") else _UNSUPPORTED.get(name)
        if remedy is not None and call[name] is not False:
            raise vicinal.InputError(f"{name} is not supported; {remedy}")
    if "cutoff" not in call:
        raise vicinal.InputError("cutoff is missing; pass a length")
    if call.get("format", "matrix") not in ("matrix", "coo"):
        raise vicinal.InputError(f"format is {call['format']!r}; vicinal has 'matrix' and 'coo'")
    if "pair_fn" not in call:
        for name in ("pair_params", "pair_energies", "pair_forces"):
            if name in call:
                raise vicinal.InputError(f"{name} needs a pair_fn")
    elif not isinstance(call["pair_fn"], vicinal.PairFunction):
        raise vicinal.InputError(
            "vicinal cannot run a Warp pair_fn; write it as f(vector, r, params_i, params_j) "
            "under @vicinal.pair_function, and pass that"
        )
    for name in ("cutoff2", "rebuild_flags"):
        if name in call and computed_values(call):
            raise vicinal.InputError(
                f"{name} does not combine with distances, vectors or a pair_fn here; "
                "vicinal.neighbor_matrix and vicinal.neighbor_list allow it"
            )
    if "coo_capacity" in call and ("rebuild_flags" in call or not call.get("return_neighbor_list")):
        raise vicinal.InputError(
            "coo_capacity needs return_neighbor_list=True, and no rebuild_flags"
        )


def _unstacked(array: Any, shape_of_one: tuple[int, ...]) -> Any:
    """The package stacks even a single cell, and lets it serve a whole batch."""
    return array[0] if getattr(array, "shape", ()) == shape_of_one else array


def search_options(call: Call) -> Call:
    """The keywords that `vicinal.neighbor_list`, `neighbor_matrix` and `plan` share."""
    options = {
        "cell": _unstacked(call.get("cell"), (1, 3, 3)),
        "pbc": _unstacked(call.get("pbc"), (1, 3)),
        "half": bool(call.get("half_fill")),
        "targets": call.get("target_indices"),
        "distances": "neighbor_distances" in computed_values(call),
        "vectors": "neighbor_vectors" in computed_values(call),
        "pair_fn": call.get("pair_fn"),
        "params": call.get("pair_params"),
    }
    if "batch_idx" not in call:
        options["batch_ptr"] = call.get("batch_ptr")
        return options
    # If both are given, `batch_idx` wins, because offsets cannot describe interleaved systems.
    options["batch_idx"] = call["batch_idx"]
    if "batch_ptr" in call:
        options["num_systems"] = len(call["batch_ptr"]) - 1
    elif "rebuild_flags" in call:
        options["num_systems"] = call["rebuild_flags"].reshape(-1).shape[0]
    return options

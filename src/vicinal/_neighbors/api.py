"""The public neighbor-list functions."""

from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.framework import framework_of, register_pytrees
from .._arrays.scalars import as_count
from ..errors import InputError
from .bindings import dispatch
from .calls import DEFAULTS, LAYOUT_NAMES, Arguments, check_keywords, host_backend, read_call
from .cutoffs import Radii, TypeCutoffs
from .layout import EXACT_LIST, read_layouts
from .pair_functions import PairFunction
from .planning import Plan
from .request import Request, SearchOptions
from .results import NeighborList, NeighborMatrix
from .structures import holds_systems, with_systems

Cutoff = float | Radii | TypeCutoffs | tuple[float, ...]
_SEARCH_OPTIONS = tuple(SearchOptions.__annotations__)
_LIST_OPTIONS = ("cell", "pbc", "check", *_SEARCH_OPTIONS, "capacity", "segments", "out", "rebuild")
_LIST_DEFAULTS = tuple(map((DEFAULTS | {"check": True}).get, _LIST_OPTIONS))


def neighbor_list(
    positions: Any,
    cutoff: Cutoff,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    batch_ptr: ArrayLike | None = None,
    batch_idx: ArrayLike | None = None,
    num_systems: int | None = None,
    half: bool = False,
    self_pairs: bool = False,
    sort: bool = False,
    targets: ArrayLike | None = None,
    exclude: ArrayLike | None = None,
    nearest: int | None = None,
    tie_tolerance: float | None = None,
    vectors: bool = False,
    distances: bool = False,
    pair_fn: PairFunction | None = None,
    params: ArrayLike | None = None,
    capacity: int | tuple[int, ...] | None = None,
    segments: ArrayLike | None = None,
    out: NeighborList | tuple[NeighborList, ...] | None = None,
    rebuild: ArrayLike | None = None,
    check: bool = True,
    method: str | Plan = "auto",
) -> Any:
    """Find every `(i, j, S)` with `|positions[j] - positions[i] + S @ cell| < cutoff`.

    The test is made in float64, so every method, dtype and thread count gives the same pairs.

    Args:
        positions: `(N, 3)`, wrapped or not, from NumPy, PyTorch, JAX or any array-API library.
            Or a `System`, an `ase.Atoms`, or a list of them, which bring their own cell and pbc.
        cutoff: a length, `Radii`, `TypeCutoffs`, or a tuple of lengths.
        cell: `(3, 3)` or `(B, 3, 3)`, with the cell vectors as rows.
        pbc: a bool, `(3,)` or `(B, 3)`. By default every axis is periodic if a cell is given.
        batch_ptr: `(B + 1,)` offsets of the systems in `positions`.
        batch_idx: or `(N,)`, the system of each atom, in any order.
        num_systems: `B`, where the last systems of `batch_idx` are empty.
        half: keep `i < j`, and for `i == j` the shift whose first non-zero entry is positive.
        self_pairs: also list `(i, i, 0)`.
        sort: order each row by `(j, S)`.
        targets: make rows for these atoms only, in this order.
        exclude: `(K, 2)` pairs to leave out in every image, or `(K, 5)` with one shift each.
        nearest: keep each row's k nearest pairs; ties go to the lower `(j, S)`.
        tie_tolerance: also keep the pairs within this length of the k-th.
        vectors: also return the vector of each pair.
        distances: also return its length.
        pair_fn: a `@pair_function`, whose energy and force are stored for each pair.
        params: its `(N, K)` table of per-atom numbers, or `(1, K)` for all atoms.
        capacity: a fixed number of slots, or one for each cutoff.
        segments: or `(B,)` fixed slots for each system.
        out: an earlier result to overwrite and return. Its shapes are kept.
        rebuild: with `out`, `(B,)` flags; a system whose flag is false keeps its pairs.
        check: if false, too few slots or an unusable system clear `ok` and turn the float
            outputs into NaN instead of raising.
        method: `"auto"`, `"naive"`, `"cell_list"`, `"cluster_tile"`, a finer name, or a `Plan`.

    Returns:
        A `NeighborList` of arrays like the positions; for a tuple of cutoffs, a tuple of them.

    Raises:
        InputError: an argument cannot be used, or the result cannot fit in memory.
        CapacityError: there are too few slots; `.required` tells how many would do.
    """
    if type(positions) is not np.ndarray and holds_systems(positions):
        given = {"cell": cell, "pbc": pbc, "batch_ptr": batch_ptr, "batch_idx": batch_idx}
        parts = with_systems({"positions": positions} | given)
        positions, cell, pbc = parts["positions"], parts["cell"], parts["pbc"]
        batch_ptr = parts["batch_ptr"]
    if type(positions) is not np.ndarray and (framework := framework_of(positions)) is not None:
        arguments = {"positions": positions, "cutoff": cutoff}
        options = (
            cell, pbc, check,
            batch_ptr, batch_idx, num_systems, half, self_pairs, sort, targets, exclude, nearest,
            tie_tolerance, vectors, distances, method, pair_fn, params,
            capacity, segments, out, rebuild,
        )  # fmt: skip
        for name, value, default in zip(_LIST_OPTIONS, options, _LIST_DEFAULTS):  # noqa: B905
            if value is not default:
                arguments[name] = value
        return dispatch.search(framework, False, arguments)
    register_pytrees()
    request = Request(
        positions, cutoff, cell, pbc, batch_ptr, batch_idx, num_systems, half, self_pairs, sort,
        targets, exclude, nearest, tie_tolerance, vectors, distances, method, pair_fn, params,
    )  # fmt: skip
    if capacity is None and segments is None and out is None and rebuild is None and check is True:
        layouts = [EXACT_LIST] * len(request.cutoffs)
    else:
        layouts = read_layouts(request, False, capacity, segments, None, out, rebuild, check)
    return host_backend().neighbors(request, layouts)


def neighbor_matrix(
    positions: Any,
    cutoff: Cutoff,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    width: int | tuple[int, ...] | None = None,
    fill_value: int | None = None,
    out: NeighborMatrix | tuple[NeighborMatrix, ...] | None = None,
    rebuild: ArrayLike | None = None,
    check: bool = True,
    **options: Unpack[SearchOptions],
) -> Any:
    """The pairs of `neighbor_list`, with its options, as a padded `NeighborMatrix`.

    Args:
        width: the slots of each row, or one width for each cutoff. By default, the longest row.
        fill_value: the index in slots that hold no pair. By default, the number of atoms.
    """
    check_keywords("neighbor_matrix", options)
    layout = {"width": width, "fill_value": fill_value, "out": out, "rebuild": rebuild}
    arguments = _given(positions, cutoff, cell, pbc, {**options, **layout}, check)
    if (framework := framework_of(arguments["positions"])) is not None:
        return dispatch.search(framework, True, arguments)
    register_pytrees()
    return host_backend().neighbors(*read_call(True, arguments))


def iter_neighbor_list(
    positions: Any,
    cutoff: Cutoff,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    max_pairs: int = 2**22,
    **options: Unpack[SearchOptions],
) -> Iterator[Any]:
    """The pairs of `neighbor_list`, with its options, in chunks of bounded memory.

    Each chunk is a `NeighborList` of consecutive whole rows, or a tuple of them for a tuple of
    cutoffs. The input is checked and copied at once, and indexed only once.

    Args:
        max_pairs: the most pairs in a chunk. A row with more is a chunk of its own.
    """
    check_keywords("iter_neighbor_list", options)
    arguments = _given(positions, cutoff, cell, pbc, options)
    max_pairs = as_count("max_pairs", max_pairs, least=1, most=2**62)
    if (framework := framework_of(positions := arguments["positions"])) is not None:
        return framework.untraced(dispatch.chunks, positions)(framework, arguments, max_pairs)
    register_pytrees()
    chunks: Iterator[Any] = host_backend().chunks(Request(**arguments), max_pairs)
    return chunks


def plan(
    positions: Any,
    cutoff: Cutoff,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    **options: Any,
) -> Plan:
    """What `neighbor_list` or `neighbor_matrix` would do with these arguments."""
    check_keywords("plan", [name for name in options if name not in LAYOUT_NAMES])
    check = options.pop("check", True)
    arguments = _given(positions, cutoff, cell, pbc, options, check)
    if "width" in arguments and "capacity" in arguments:
        raise InputError("capacity is for a list and width for a matrix; pass only one")
    out = arguments.get("out")
    matrix = ("width" in options and "capacity" not in arguments) or isinstance(
        out[0] if isinstance(out, tuple) else out, NeighborMatrix
    )
    if (framework := framework_of(positions := arguments["positions"])) is not None:
        return framework.untraced(dispatch.plan, positions)(framework, matrix, arguments)
    chosen: Plan = host_backend().plan(read_call(matrix, arguments)[0])
    return chosen


def _given(
    positions: Any, cutoff: Any, cell: Any, pbc: Any, options: Any, check: Any = True
) -> Arguments:
    """The arguments by name, positions first, but for those that are left at their default."""
    arguments = {"positions": positions, "cutoff": cutoff}
    if cell is not None:
        arguments["cell"] = cell
    if pbc is not None:
        arguments["pbc"] = pbc
    for name, value in options.items():
        if value is not DEFAULTS.get(name):
            arguments[name] = value
    if check is not True:
        arguments["check"] = check
    return with_systems(arguments)

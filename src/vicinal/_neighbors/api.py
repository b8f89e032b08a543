"""The public neighbor-list functions."""

from collections.abc import Iterator
from typing import Any, Unpack, overload

from numpy.typing import ArrayLike

from .._arrays.scalars import as_count
from ..errors import InputError
from .bindings import dispatch
from .inputs.cutoffs import Cutoff
from .inputs.options import (
    Keywords,
    ListOptions,
    MatrixOptions,
    PlanOptions,
    SearchOptions,
    shows_options,
)
from .inputs.own_buffers import with_own_buffers
from .operations.search import ListSearch, MatrixSearch
from .results.lists import NeighborList, NeighborMatrix
from .results.plan import Plan

_LIST_KEYWORDS = Keywords("neighbor_list", ListOptions)
_MATRIX_KEYWORDS = Keywords("neighbor_matrix", MatrixOptions)
_SEARCH_KEYWORDS = Keywords("iter_neighbor_list", SearchOptions)
_PLAN_KEYWORDS = Keywords("plan", PlanOptions)


@overload
def neighbor_list(
    positions: Any,
    cutoff: Cutoff,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    **options: Unpack[ListOptions],
) -> NeighborList: ...
@overload
def neighbor_list(
    positions: Any,
    cutoff: tuple[float, ...],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    **options: Unpack[ListOptions],
) -> tuple[NeighborList, ...]: ...
@shows_options(ListOptions)
def neighbor_list(
    positions: Any,
    cutoff: Cutoff | tuple[float, ...],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    **options: Unpack[ListOptions],
) -> NeighborList | tuple[NeighborList, ...]:
    """Find every `(i, j, S)` with `|positions[j] - positions[i] + S @ cell| < cutoff`.

    The test is made in float64, so every method, dtype and thread count gives the same pairs.
    Pass many systems as one batch: that is faster than a call for each. For the steps of a
    simulation, use `verlet_list`.

    Args:
        positions: `(N, 3)`, wrapped or not, from NumPy, PyTorch, JAX or any array-API library.
            Or `(T, N, 3)` frames, which are a batch of `T` systems. Or a `System`, an `ase.Atoms`,
            a `Structure` or `Molecule` of pymatgen, or a list of them, which bring their own cell.
            If they have a unit, other lengths may be quantities of Pint or OpenMM in any unit.
        cutoff: a length in the unit of the positions, `Radii`, `TypeCutoffs`, `SystemCutoffs`, or
            a tuple of lengths. It may be longer than the cell. The pairs grow with its cube.
        cell: `(3, 3)` or `(B, 3, 3)`, with the cell vectors as rows. Or 3 lengths; or `(6,)` or
            `(B, 6)` lengths and then angles in degrees, as in ASE and MDAnalysis.
        pbc: a bool, `(3,)` or `(B, 3)`. By default every axis is periodic if a cell is given.

    Keyword Args:
        batch_ptr (array): `(B + 1,)` offsets of the systems in `positions`.
        batch_idx (array): or `(N,)`, the system of each atom, in any order.
        num_systems (int): `B`. Pass it if the last systems of `batch_idx` are empty.
        queries (array): `(M, 3)` or `(T, M, 3)` points to make the rows for. `i` then indexes
            these, and `D = positions[j] - queries[i] + S @ cell`.
        query_ptr (array): in a batch, `(B + 1,)` offsets of the systems in `queries`.
        query_idx (array): or `(M,)`, the system of each query, in any order.
        half (bool): list each pair once: `i < j`, and for `i == j` the shift whose first non-zero
            entry is positive. Use it for pair potentials; message passing needs the full list.
        self_pairs (bool): also list `(i, i, 0)`.
        sort (bool | str): order each row by `(j, S)`, or with `"distance"` by `(distance, j, S)`.
            Otherwise the order depends on the method.
        targets (array): make rows for these atoms or queries only, in this order.
        exclude (array): `(K, 2)` pairs to leave out in every image, or `(K, 5)` with a shift each.
            Or `Groups`, to leave out the pairs within each molecule.
        nearest (int): keep each row's k nearest pairs; ties go to the lower `(j, S)`. The cutoff
            may then be `math.inf`.
        tie_tolerance (float): also keep the pairs within this length of the k-th. Use it for
            crystals, so that a shell of equivalent neighbors stays whole.
        vectors (bool): also return the vector of each pair. It has derivatives in PyTorch and JAX.
        distances (bool): also return its length, with derivatives too.
        index_dtype (str): `"int32"`, the default, or `"int64"` for `i` and `j`. With int64 they
            are the rows of `edge_index`, which then costs no copy.
        pair_fn (PairFunction): a function whose energy and force are stored for each pair.
        params (array): its `(N, K)` table of per-atom numbers, or `(1, K)` for all atoms. With
            `queries`, their rows follow those of the atoms. Or a `TypeParams`; or for a sum of
            potentials, a tuple with an item for each term.
        capacity (int): a fixed number of slots, or one for each cutoff. `jax.jit` and CUDA graphs
            need it. A quarter more than the `required` of an earlier result is a good start.
        segments (array): or `(B,)` fixed slots for each system.
        out (NeighborList): an earlier result to overwrite and return. Its shapes are kept. Or a
            dict of your own arrays, by the names of a result's fields.
        rebuild (array): with `out`, `(B,)` flags; a system whose flag is false keeps its pairs.
        check (bool): if false, too few slots or an unusable system raise nothing. They clear `ok`
            and turn the float outputs into NaN. A call on a GPU then need not wait for it.
        method (str | Plan): `"auto"`, `"naive"`, `"cell_list"`, `"cluster_tile"`, a GPU strategy,
            or a `Plan`. It changes only the speed; `plan` shows what `"auto"` picks.

    Returns:
        A `NeighborList` of arrays like the positions; for a tuple of cutoffs, a tuple of them.

    Raises:
        InputError: an argument cannot be used, or the result cannot fit in memory.
        CapacityError: there are too few slots; `.required` tells how many would do.

    Examples:
        Two atoms that are neighbors across the face of a periodic box:

        >>> import numpy as np
        >>> import vicinal
        >>> positions = np.array([[0.5, 0.0, 0.0], [9.5, 0.0, 0.0]])
        >>> pairs = vicinal.neighbor_list(positions, 3.0, cell=10 * np.eye(3), distances=True)
        >>> pairs.i.tolist(), pairs.j.tolist(), pairs.distances.tolist()
        ([0, 1], [1, 0], [1.0, 1.0])
        >>> pairs.shifts.tolist()
        [[-1, 0, 0], [1, 0, 0]]

        The atoms around a point, the nearest first:

        >>> box, probe = [10, 10, 10], [[9.0, 0.0, 0.0]]
        >>> near = vicinal.neighbor_list(positions, 3.0, box, queries=probe, sort="distance")
        >>> near.j.tolist()
        [1, 0]
    """
    arguments = _LIST_KEYWORDS.collect(positions, cutoff, cell, pbc, options)
    search = ListSearch(with_own_buffers(arguments, False) if "out" in arguments else arguments)
    pairs: NeighborList | tuple[NeighborList, ...] = dispatch.run(search)
    return pairs


@overload
def neighbor_matrix(
    positions: Any,
    cutoff: Cutoff,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    **options: Unpack[MatrixOptions],
) -> NeighborMatrix: ...
@overload
def neighbor_matrix(
    positions: Any,
    cutoff: tuple[float, ...],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    **options: Unpack[MatrixOptions],
) -> tuple[NeighborMatrix, ...]: ...
@shows_options(MatrixOptions)
def neighbor_matrix(
    positions: Any,
    cutoff: Cutoff | tuple[float, ...],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    **options: Unpack[MatrixOptions],
) -> NeighborMatrix | tuple[NeighborMatrix, ...]:
    """The pairs of `neighbor_list` as a padded matrix, with one row for each atom or query.

    It suits code that works atom by atom, in systems of even density. It takes the options of
    `neighbor_list`, with these two in place of `capacity` and `segments`.

    Keyword Args:
        width (int): the slots of each row, or one width for each cutoff. By default it is that of
            the longest row. `jax.jit` and CUDA graphs need a fixed one: start with a quarter more
            than the `required` of an earlier result.
        fill_value (int): the index in slots that hold no pair. By default it is the number of
            atoms, so that it can point to one extra row of a table.

    Examples:
        >>> import vicinal
        >>> chain = [[0, 0, 0], [1, 0, 0], [2, 0, 0]]
        >>> matrix = vicinal.neighbor_matrix(chain, 1.5, fill_value=-1, sort=True)
        >>> matrix.indices.tolist(), matrix.counts.tolist()
        ([[1, -1], [0, 2], [1, -1]], [1, 2, 1])
    """
    arguments = _MATRIX_KEYWORDS.collect(positions, cutoff, cell, pbc, options)
    search = MatrixSearch(with_own_buffers(arguments, True) if "out" in arguments else arguments)
    matrix: NeighborMatrix | tuple[NeighborMatrix, ...] = dispatch.run(search)
    return matrix


@overload
def iter_neighbor_list(
    positions: Any,
    cutoff: Cutoff,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    max_pairs: int = ...,
    **options: Unpack[SearchOptions],
) -> Iterator[NeighborList]: ...
@overload
def iter_neighbor_list(
    positions: Any,
    cutoff: tuple[float, ...],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    max_pairs: int = ...,
    **options: Unpack[SearchOptions],
) -> Iterator[tuple[NeighborList, ...]]: ...
@shows_options(SearchOptions)
def iter_neighbor_list(
    positions: Any,
    cutoff: Cutoff | tuple[float, ...],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    *,
    max_pairs: int = 2**22,
    **options: Unpack[SearchOptions],
) -> Iterator[NeighborList | tuple[NeighborList, ...]]:
    """The pairs of `neighbor_list`, with its options, in chunks of bounded memory.

    Each chunk is a `NeighborList` of consecutive whole rows, or a tuple of them for a tuple of
    cutoffs. The input is checked and copied at once, and indexed only once.

    Args:
        max_pairs: the most pairs in a chunk. A row with more is a chunk of its own. A pair takes
            20 bytes, or 52 with its vector and distance in float64.

    Examples:
        >>> import vicinal
        >>> chain = [[x, 0, 0] for x in range(100)]
        >>> chunks = vicinal.iter_neighbor_list(chain, 1.5, max_pairs=50)
        >>> sizes = [chunk.num_pairs for chunk in chunks]
        >>> sum(sizes), max(sizes) <= 50
        (198, True)
    """
    search = ListSearch(_SEARCH_KEYWORDS.collect(positions, cutoff, cell, pbc, options))
    return dispatch.chunks(search, as_count("max_pairs", max_pairs, least=1, most=2**62))


@shows_options(PlanOptions)
def plan(
    positions: Any,
    cutoff: Cutoff | tuple[float, ...],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    **options: Unpack[PlanOptions],
) -> Plan:
    """What `neighbor_list` or `neighbor_matrix` would do with these arguments.

    Print the plan to see each method's estimated time. Read `expected_pairs` before a large search.

    Examples:
        >>> import numpy as np
        >>> import vicinal
        >>> positions = np.random.default_rng(0).uniform(0, 50, (10_000, 3))
        >>> chosen = vicinal.plan(positions, 5.0, cell=50 * np.eye(3))
        >>> chosen.method != "naive", round(chosen.expected_pairs, -5)
        (True, 400000)
    """
    arguments = _PLAN_KEYWORDS.collect(positions, cutoff, cell, pbc, options)
    if "width" in arguments and "capacity" in arguments:
        raise InputError("capacity is for a list and width for a matrix", "pass only one")
    out = arguments.get("out")
    is_matrix = ("width" in options and "capacity" not in arguments) or isinstance(
        out[0] if isinstance(out, tuple) else out, NeighborMatrix
    )
    return dispatch.plan(MatrixSearch(arguments) if is_matrix else ListSearch(arguments))

"""The graph that a result's pairs form: the reverse of each pair, and the triplets."""

from typing import Any

from .._arrays.detection import framework_of, framework_or_numpy
from .._arrays.framework import Array, Framework
from .._arrays.quantities import is_quantity
from ..errors import InputError, _quoted
from .bindings import dispatch
from .inputs.leaves import PLAIN_TYPES, is_result
from .operations.graphs import PairTriplets, ReversePairs
from .results import slots
from .results.lists import COMPUTED, NeighborList, NeighborMatrix
from .results.triplets import Triplets


def triplets(
    pairs: NeighborList | NeighborMatrix,
    cutoff: float | None = None,
    ordered: bool = True,
    capacity: int | None = None,
    check: bool = True,
) -> Triplets:
    """Find every two different pairs `(i, j, S)` and `(i, k, S')` that share a row.

    These are the angles of three-body potentials and the line graphs of neural networks. They are
    returned as slots of `pairs`, so `pairs.vectors[angles.ij]` has the derivatives of the vectors.
    Two images of one atom are different neighbors.

    Args:
        pairs: a list or a matrix of any layout. It should be a full one: the rows of a half list
            lack some neighbors, and so some triplets.
        cutoff: use only the pairs that are shorter than this. It needs the `distances` or the
            `vectors` of `pairs`. In float32 their rounding may decide a pair that is within
            two parts in 10⁷ of this length. The search's own cutoff leaves out no pair.
        ordered: if false, list only the triplets with `ij < ik`, which is half of them.
        capacity: a fixed number of slots. `jax.jit` and CUDA graphs need it.
        check: if false, too few slots raise nothing, but clear `ok`. A call on a GPU then need not
            wait for it.

    Returns:
        `Triplets`, with arrays like those of `pairs`. A row of `n` pairs has `n * (n - 1)`.

    Raises:
        InputError: an argument cannot be used, or the result cannot fit in memory.
        CapacityError: there are too few slots; `.required` tells how many would do.

    Examples:
        The angle of a water molecule:

        >>> import ase.build
        >>> import numpy as np
        >>> import vicinal
        >>> pairs = vicinal.neighbor_list(ase.build.molecule("H2O"), 2.0, vectors=True)
        >>> angles = vicinal.triplets(pairs, cutoff=1.2, ordered=False)
        >>> u = pairs.vectors / np.linalg.norm(pairs.vectors, axis=1, keepdims=True)
        >>> np.degrees(np.arccos((u[angles.ij] * u[angles.ik]).sum(axis=1))).round(1).tolist()
        [104.0]
    """
    if not is_result(pairs):
        raise InputError(f"pairs must be a NeighborList or a NeighborMatrix, got {_quoted(pairs)}")
    framework = framework_or_numpy(pairs.counts)
    operation = PairTriplets(_arguments(check), None, *_rows(pairs))
    operation.ordered, operation.capacity = (
        _number("ordered", ordered),
        _number("capacity", capacity),
    )
    operation.max_count = framework.largest_count()
    if cutoff is not None:
        measures = pairs.vectors if pairs.distances is None else pairs.distances
        if measures is None:
            raise InputError(
                "a cutoff for triplets needs the lengths of the pairs",
                "search with distances=True or vectors=True",
            )
        if is_quantity(cutoff):
            raise InputError(
                "the cutoff of triplets has a unit, but the lengths of a result have none",
                "pass a plain number, in the unit of the positions",
            )
        operation.cutoff = _number("cutoff", cutoff)
        operation.measures = framework.stop_gradient(measures)
        operation.search_cutoff = length = pairs._padding
        if length is None or type(length) is float:  # in a caller's own list, or a NumPy result
            operation.search_cutoff = framework.full((1,), length or 0.0, measures.dtype, measures)
    arrays = dispatch.run_on_result(operation)
    return Triplets._from_arrays({**arrays, "_intact": _all_intact(framework, pairs)})


def reverse(pairs: NeighborList | NeighborMatrix) -> Array:
    framework, rows = framework_or_numpy(pairs.counts), _rows(pairs)
    if pairs._segments_needed is None:
        complete = _all_intact(framework, pairs)
    else:
        complete = slots.gather(framework, pairs._intact, slots.row_systems(framework, pairs))
    inputs = pairs.shifts, pairs._targets, pairs._atom_count(), complete
    return dispatch.run_on_result(ReversePairs(_arguments(True), None, *rows, *inputs))


COMPUTED["reverse"] = reverse


def _arguments(check: bool) -> Any:
    """These operations share only this option with a search."""
    return {"check": _number("check", check)}


def _rows(pairs: NeighborList | NeighborMatrix) -> tuple[Array, Array, Array]:
    slots.require_unstacked(pairs)
    if isinstance(pairs, NeighborMatrix):
        return pairs.counts, None, pairs.indices
    return pairs.counts, pairs.ptr, pairs.j


def _all_intact(framework: Framework, pairs: NeighborList | NeighborMatrix) -> Array:
    """A new `(1,)` array."""
    if pairs._intact is None:
        return framework.full((1,), True, framework.xp.bool, pairs.counts)
    return framework.xp.all(pairs._intact, axis=0, keepdims=True)


def _number(name: str, value: Any) -> Any:
    """An option may be a framework's 0-d array, as `required` is."""
    framework = None if type(value) in PLAIN_TYPES or is_quantity(value) else framework_of(value)
    return value if framework is None else framework.read(name, value)

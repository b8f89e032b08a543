"""The public functions that count pairs without storing them."""

from typing import Any, Unpack, overload

from numpy.typing import ArrayLike

from .._arrays.detection import framework_of
from .._arrays.framework import Array
from .._arrays.scalars import as_count
from ..errors import InputError
from .bindings import dispatch
from .inputs.cutoffs import Cutoff
from .inputs.histogram import in_framework_of
from .inputs.options import CountOptions, HistogramOptions, Keywords, Types, shows_options
from .inputs.type_cutoffs import numbered
from .operations.counting import LengthHistogram, NeighborCount
from .results.histogram import PairHistogram

_COUNT_KEYWORDS = Keywords("count_neighbors", CountOptions)
_HISTOGRAM_KEYWORDS = Keywords("pair_histogram", HistogramOptions, Types)


@shows_options(CountOptions)
def count_neighbors(
    positions: Any,
    cutoff: Cutoff | tuple[float, ...],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    **options: Unpack[CountOptions],
) -> Array:
    """The `counts` of `neighbor_list` with the same arguments, without storing any pair.

    It takes the options that decide which pairs there are. Compiled code needs no capacity.

    Keyword Args:
        check (bool): if false, a system that cannot be searched raises nothing, and its rows get
            -1. A call on a GPU then need not wait for it.

    Returns:
        `(rows,)` int32, an array like the positions; for a tuple of cutoffs, a tuple of them.

    Examples:
        The first two shells of copper:

        >>> import ase.build
        >>> import vicinal
        >>> first, both = vicinal.count_neighbors(ase.build.bulk("Cu"), (3.0, 4.0))
        >>> first.tolist(), (both - first).tolist()
        ([12], [6])
    """
    return dispatch.run(
        NeighborCount(_COUNT_KEYWORDS.collect(positions, cutoff, cell, pbc, options))
    )


@overload
def pair_histogram(
    positions: Any,
    cutoff: Cutoff,
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    bins: int = ...,
    types: ArrayLike | None = None,
    **options: Unpack[HistogramOptions],
) -> PairHistogram: ...
@overload
def pair_histogram(
    positions: Any,
    cutoff: tuple[float, ...],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    bins: int = ...,
    types: ArrayLike | None = None,
    **options: Unpack[HistogramOptions],
) -> tuple[PairHistogram, ...]: ...
@shows_options(HistogramOptions)
def pair_histogram(
    positions: Any,
    cutoff: Cutoff | tuple[float, ...],
    cell: ArrayLike | None = None,
    pbc: ArrayLike | None = None,
    bins: int = 100,
    types: ArrayLike | None = None,
    **options: Unpack[HistogramOptions],
) -> PairHistogram | tuple[PairHistogram, ...]:
    """Count the pairs of a full `neighbor_list` by their length, and give g(r). It stores no pair.

    It takes the options that decide which pairs there are, except `half`. A batch gives one
    histogram, so `(T, N, 3)` frames give the mean g(r) of a trajectory.

    Args:
        bins: their number. They are equally wide, from 0 to the longest cutoff.
        types: an integer or a string for each atom, to count each pair of types apart.

    Keyword Args:
        query_types (array): with `queries` and `types`, the type of each query, or one for all.
        num_types (int): `K`, if the types are numbered from 0 to `K - 1`. They are then not read
            beforehand, so they may be traced, and a type may be absent.
        check (bool): if false, a system that cannot be searched raises nothing, but clears `ok`. A
            call on a GPU then need not wait for it.

    Returns:
        A `PairHistogram` of arrays like the positions; for a tuple of cutoffs, a tuple of them.

    Examples:
        A random gas has no structure:

        >>> import numpy as np
        >>> import vicinal
        >>> frames = np.random.default_rng(0).uniform(0, 20, (10, 2000, 3))
        >>> histogram = vicinal.pair_histogram(frames, 8.0, cell=[20, 20, 20], bins=4)
        >>> histogram.edges.tolist(), histogram.rdf.round(1).tolist()
        ([0.0, 2.0, 4.0, 6.0, 8.0], [1.0, 1.0, 1.0, 1.0])
    """
    if isinstance(cutoff, tuple) and len(cutoff) > 0:
        found: list[Any] = [
            pair_histogram(positions, each, cell, pbc, bins, types, **options) for each in cutoff
        ]
        return tuple(found)
    given: dict[str, Any] = dict(options)
    query_types, num_types = given.pop("query_types", None), given.pop("num_types", None)
    names, bins = None, as_count("bins", bins, least=1)
    if types is None and not (query_types is None and num_types is None):
        raise InputError("query_types and num_types need the types of the atoms", "pass types=")
    if num_types is not None:
        names = tuple(range(as_count("num_types", num_types, least=1, most=2**16)))
    elif types is not None:
        names, types, query_types = numbered(types, query_types)
    given.update(types=types, query_types=query_types)
    arguments: Any = _HISTOGRAM_KEYWORDS.collect(positions, cutoff, cell, pbc, given)
    numbers = [arguments.pop("types", None), arguments.pop("query_types", None)]
    framework, like = framework_of(arguments["positions"]), arguments["positions"]
    if framework is not None:
        numbers = [in_framework_of(framework, like, each) for each in numbers]
    type_count = None if names is None else len(names)
    operation = LengthHistogram(arguments, None, bins, type_count, *numbers)
    if framework is not None:
        operation.max_count = framework.largest_count()
    return PairHistogram._from_arrays(dispatch.run(operation), (names,))

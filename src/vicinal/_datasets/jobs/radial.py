"""The lengths of a job's pairs, as totals that add up over its chunks and that JSON can store.

`totals["curves"]` has a curve for all atoms, and one for each two elements, named like `"O–H"`. A
curve has the `counts` of its occupied bins, its `rows`, and the pairs per volume of an `ideal` gas.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._neighbors.api import neighbor_list
from ..._neighbors.counting import pair_histogram
from ..._neighbors.inputs.options import HistogramOptions
from ..readers.elements import NO_ELEMENTS
from .job import Totals
from .neighbor_settings import arguments_for

ALL_ATOMS = "all atoms"
MAX_ELEMENTS = 8  # a plot cannot show the pairs of more
_BINS, _MOST_DRAWN_BINS = 200, 2000
_BIN_WIDTH_WITHOUT_CUTOFF = 0.02


def bin_edges(cutoff: float | None, last_bin: int) -> tuple[np.ndarray, int]:
    """The edges to draw, and how many stored bins lie between two of them."""
    if cutoff is not None:
        return np.linspace(0, cutoff, _BINS + 1), 1
    merged = last_bin // _MOST_DRAWN_BINS + 1
    return _BIN_WIDTH_WITHOUT_CUTOFF * merged * np.arange(last_bin // merged + 2), merged


def count_values(values: np.ndarray) -> dict[str, int]:
    """How often each value occurs."""
    counts = np.bincount(values)
    return _occupied(range(len(counts)), counts)


def _occupied(values: Sequence[int], counts: np.ndarray) -> dict[str, int]:
    return {str(values[k]): int(counts[k]) for k in np.flatnonzero(counts).tolist()}


def as_arrays(counts: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Turn stored counts into two arrays: the values in rising order, and their counts."""
    values = sorted(map(int, counts))
    return np.array(values, np.int64), np.array([counts[str(v)] for v in values], np.int64)


def radial_totals(
    arguments: dict[str, Any],
    cutoff: float | None,
    structures: list[Any],
    queries: list[Any] | None,
) -> Totals:
    """For the arguments of a search of these `Frame`s, and its longest cutoff if it has one."""
    names, types = _elements([*structures, *(queries or ())])
    types, query_types = np.split(types, [len(arguments["positions"])])
    row_types = (types if queries is None else query_types)[arguments.get("targets", slice(None))]
    search = arguments_for(HistogramOptions, arguments)
    if cutoff is None:
        if isinstance(search["cutoff"], tuple):
            search["cutoff"] = max(search["cutoff"])
        bins, counts = _counts_of_list(search, types, row_types, len(names))
        ideal = np.full(counts.shape[:2], np.nan)
    else:
        search |= {"cutoff": cutoff, "query_types": None if queries is None else query_types}
        found = pair_histogram(**search, bins=_BINS, types=types, num_types=len(names))
        bins, counts, ideal = range(_BINS), found.counts, found._ideal[..., 0]
    if arguments["self_pairs"] and queries is None:
        counts[..., :1] = 0
    rows = np.bincount(row_types, minlength=len(names))
    curves = {ALL_ATOMS: _curve(bins, counts.sum(axis=(0, 1)), rows.sum(), ideal.sum())}
    for (a, first), (b, second) in itertools.product(enumerate(names), repeat=2):
        if names != [ALL_ATOMS] and rows[a]:
            curves[f"{first}–{second}"] = _curve(bins, counts[a, b], rows[a], ideal[a, b])
    is_bulk = np.isfinite(ideal).all()
    return {"curves": curves, "unsplit": int(names == [ALL_ATOMS]), "open": int(not is_bulk)}


def _curve(bins: Sequence[int], counts: np.ndarray, rows: int, ideal: float) -> Totals:
    occupied = _occupied(bins, counts)
    return {"counts": occupied, "rows": int(rows), "ideal": float(np.nan_to_num(ideal))}


def _elements(structures: list[Any]) -> tuple[list[str], np.ndarray]:
    """The names of the elements, and each atom's place among them. Too many count as one."""
    from ase.data import chemical_symbols

    numbers = np.concatenate([atoms.numbers for atoms in structures])
    present, places = np.unique(numbers, return_inverse=True)
    is_unnamed = {bool(atoms.info.get(NO_ELEMENTS)) for atoms in structures}
    if not 0 < len(present) <= MAX_ELEMENTS or len(is_unnamed) > 1:
        return [ALL_ATOMS], np.zeros_like(places)
    if True in is_unnamed or not 0 <= present[0] <= present[-1] < len(chemical_symbols):
        return [f"type {number}" for number in present], places
    return [chemical_symbols[number] for number in present], places


def _counts_of_list(
    search: dict[str, Any], types: np.ndarray, row_types: np.ndarray, type_count: int
) -> tuple[Sequence[int], np.ndarray]:
    """The occupied bins, and their counts by type.

    A histogram's bins end at the longest cutoff, and here each chunk would have another.
    """
    pairs = neighbor_list(**search, distances=True)
    lengths = (pairs.distances / _BIN_WIDTH_WITHOUT_CUTOFF).clip(max=2**62)
    bins, places = np.unique(lengths.astype(np.int64), return_inverse=True)
    counts = np.zeros((type_count, type_count, len(bins)), np.int64)
    np.add.at(counts, (row_types.repeat(pairs.counts), types[pairs.j], places), 1)
    return bins.tolist(), counts

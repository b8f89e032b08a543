"""Classes of atoms with similar cutoffs, so that one long cutoff does not widen every search.

`cluster_tile` has a tree for each class, and searches each only as far as its pairs can reach.
"""

from typing import Any, NamedTuple

import numpy as np

from ..inputs.request import Request
from ..inputs.type_cutoffs import TypeTable

MAX_CLASSES = 16


class CutoffClasses(NamedTuple):
    classes: np.ndarray  # by atom
    cutoffs: np.ndarray  # the largest of each pair of classes
    pair_fraction: float  # roughly: of the pairs within the largest cutoff, those that are listed


def classify(request: Request) -> CutoffClasses:
    rule = request.pair_cutoffs
    assert rule is not None
    if rule.radii is not None:
        classes = _by_octave(rule.radii)
        largest = np.zeros(classes.max() + 1)
        np.maximum.at(largest, classes, rule.radii)
        with np.errstate(over="ignore"):
            cutoffs = np.add.outer(largest, largest)
    else:
        assert rule.table is not None and rule.types is not None
        type_classes, cutoffs = _classify_types(rule.table, rule.types)
        classes = type_classes[rule.types]
    count, longest = len(cutoffs), max(request.cutoffs)
    atoms = np.bincount(classes, minlength=count)
    rows = (
        atoms if request.targets is None else np.bincount(classes[request.row_atoms], None, count)
    )
    if request.batch.first_query is not None:
        queries = request.batch.grouped(np.arange(request.batch.first_query, len(classes)))
        atoms = atoms - np.bincount(classes[queries], minlength=count)
    volumes = (np.minimum(cutoffs, longest) / longest) ** 3
    fraction = rows @ volumes @ atoms / max(float(rows.sum()) * atoms.sum(), 1)
    return CutoffClasses(classes.astype(np.uint8), cutoffs, float(fraction))


def _octaves(lengths: np.ndarray) -> Any:
    """How often the longest must be halved to reach each. Zero lies far below all others."""
    return (lengths.max(initial=0).view(np.int64) - np.abs(lengths).view(np.int64)) >> 52


def _by_octave(lengths: np.ndarray) -> Any:
    """Lengths of a class differ by at most a factor of two, unless that gives too many classes."""
    octaves = _octaves(lengths)
    is_present = np.bincount(octaves) > 0
    ranks = is_present.cumsum() - 1
    return (ranks // -(-is_present.sum() // MAX_CLASSES))[octaves]


def _by_reach(table: TypeTable, types: np.ndarray) -> Any:
    """For many types: classes by a type's largest cutoff, and by its cutoff with the usual atom.

    The second tells a rare type that reaches far from the many types that only it reaches.
    """
    largest, shares = table.largest(), np.bincount(types, minlength=table.size) / len(types)
    volumes = (table.lengths / max(largest.max(), np.finfo(float).tiny)).clip(max=1) ** 3
    if len(table.keys):
        rows, columns = np.divmod(table.keys, table.size)
        named = np.bincount(rows, shares[columns], table.size)
        usual = np.bincount(rows, shares[columns] * volumes[:-1], table.size)
        usual += (1 - named).clip(min=0) * volumes[-1]
    else:
        usual = volumes.reshape(table.size, table.size) @ shares
    octaves = np.column_stack([_octaves(largest), _octaves(np.cbrt(usual))])
    while True:
        classes = np.unique(octaves @ (octaves.max() + 1, 1), return_inverse=True)[1]
        if classes.max() < MAX_CLASSES:
            return classes
        octaves >>= 1


def _classify_types(table: TypeTable, types: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The class of each type, and the cutoffs of the classes."""
    keys, lengths, default = table.keys, table.lengths[:-1], table.lengths[-1]
    classes = None
    if not len(keys):
        keys, lengths, default = np.arange(table.size**2), table.lengths, 0.0
        numbers: dict[bytes, int] = {}
        rows = _octaves(lengths).reshape(table.size, table.size)
        classes = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
    if classes is None or classes.max() >= MAX_CLASSES:
        classes = _by_reach(table, types)
    cutoffs = np.full((classes.max() + 1,) * 2, default)
    np.maximum.at(cutoffs, (classes[keys // table.size], classes[keys % table.size]), lengths)
    return classes, cutoffs

"""Tables for the comparisons that labels cannot express: custom classes, and RDKit's chirality.

The molecules are sorted by size. Like RDKit, the search compares each of the first few, the
queries, with all later ones.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._runtime import memory
from .. import rules
from ..molecules.annotations import NOT_OPPOSITE, stereo_kinds
from ..molecules.library import MoleculeLibrary
from ..molecules.tables import (
    ATOM_KIND,
    BOND_KIND,
    CHIRALITY,
    MAX_OWN_BOND_LABELS,
    OWN_ATOM_LABEL,
    OWN_BOND_LABEL,
)

Compare = Callable[[Any, int, Any, int], Any]
KindTable = tuple[np.ndarray, np.ndarray]  # the kind of each atom or bond, and which may match

_STEREOCENTRE_NEEDS_ONE = np.array([[True, True], [False, True]])


def add_comparisons(
    library: MoleculeLibrary,
    molecules: Sequence[Any],
    queries: int,
    compare_atoms: Compare | None,
    compare_bonds: Compare | None,
) -> None:
    tables, atom_kinds, bond_kinds = library.tables, None, None
    if library.flags & rules.BOND_TABLE:
        bond_kinds = tables.bonds[:, BOND_KIND].copy(), library.annotations.bond_table.view(bool)
    if library.flags & rules.MATCH_CHIRALITY:
        atom_kinds = np.abs(tables.atoms[:, CHIRALITY]), _STEREOCENTRE_NEEDS_ONE
        bond_kinds = bond_kinds or (stereo_kinds(molecules), NOT_OPPOSITE)
    if compare_atoms is not None:
        labels, atom_kinds = _tabulate(
            compare_atoms, molecules, tables.starts[:, 0], queries, atom_kinds
        )
        tables.atoms[:, OWN_ATOM_LABEL] = labels
        library.flags |= rules.OWN_ATOM_LABELS
    if compare_bonds is not None:
        labels, bond_kinds = _tabulate(
            compare_bonds, molecules, tables.starts[:, 1], queries, bond_kinds
        )
        tables.bonds[:, OWN_BOND_LABEL] = labels
        library.flags |= rules.OWN_BOND_LABELS
    if _forbids_any(atom_kinds):
        tables.atoms[:, ATOM_KIND], table = atom_kinds  # type: ignore[misc]
        library.annotations = library.annotations._replace(atom_table=table.view(np.uint8))
        library.flags |= rules.ATOM_TABLE
    if _forbids_any(bond_kinds):
        tables.bonds[:, BOND_KIND], table = bond_kinds  # type: ignore[misc]
        library.annotations = library.annotations._replace(bond_table=table.view(np.uint8))
        library.flags |= rules.BOND_TABLE
    library.compute_invariants(len(molecules) == 2)


def _forbids_any(kind_table: KindTable | None) -> bool:
    if kind_table is None:
        return False
    present = np.unique(kind_table[0])
    return not kind_table[1][np.ix_(present[present < len(kind_table[1])], present)].all()


def _tabulate(
    compare: Compare,
    molecules: Sequence[Any],
    starts: np.ndarray,
    queries: int,
    other: KindTable | None,
) -> tuple[np.ndarray, KindTable]:
    """Labels that are equal wherever `compare` is true, and a table of what they wrongly allow.

    Each atom or bond is a kind of its own there. The table also forbids what the `other` does.
    """
    rows, total = int(starts[queries]), int(starts[-1])
    memory.require(16 * rows * total, "the table of a custom comparison")
    allowed, is_compared = np.zeros((2, rows, total), bool)
    spans = [slice(*each) for each in itertools.pairwise(starts.tolist())]
    for query in range(queries):
        for target in range(query + 1, len(molecules)):
            block = allowed[spans[query], spans[target]]
            first, second = molecules[query], molecules[target]
            results = (compare(first, i, second, j) for i, j in np.ndindex(block.shape))
            block[:] = np.fromiter(results, bool, block.size).reshape(block.shape)
            is_compared[spans[query], spans[target]] = True
    labels = _components(allowed)
    table = allowed | ~is_compared | (labels[:rows, None] != labels)
    if other is not None:
        table &= other[1][np.ix_(other[0][:rows], other[0])] | ~is_compared
    return labels, (np.arange(total), table)


def _components(allowed: np.ndarray) -> np.ndarray:
    """Number the groups that are joined by allowed pairs. Beyond the limit, some share a number."""
    labels, (first, second) = np.arange(allowed.shape[1]), np.nonzero(allowed)
    while not np.array_equal(labels[first], labels[second]):
        lower = np.minimum(labels[first], labels[second])
        np.minimum.at(labels, first, lower)
        np.minimum.at(labels, second, lower)
    return np.unique(labels, return_inverse=True)[1] % MAX_OWN_BOND_LABELS

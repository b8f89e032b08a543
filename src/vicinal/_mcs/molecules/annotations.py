"""What only some rules need to know of the molecules: poses, rings, stereo and the user's labels.

The binary form of a molecule has none of it, so it is asked for one molecule at a time.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from .. import rules
from . import rdkit_molecules
from .graph import Graph
from .tables import (
    BOND_KIND,
    CIS_DOUBLE,
    ENDS_RING,
    IN_SEVERAL_RINGS,
    MAX_EXTENT,
    MAX_OWN_ATOM_LABELS,
    MAX_OWN_BOND_LABELS,
    NOT_DOUBLE,
    OWN_ATOM_LABEL,
    OWN_BOND_LABEL,
    RING_FLAG_BITS,
    STEREO_KINDS,
    TRANS_DOUBLE,
    MoleculeTables,
)

NameOf = Callable[[int], str]  # what an error message calls the molecule with this index
# The rules that need more than the binary form.
ANNOTATED = (
    rules.POSES
    | rules.RING_FUSION
    | rules.MATCH_BOND_STEREO
    | rules.OWN_ATOM_LABELS
    | rules.OWN_BOND_LABELS
)
_NO_TABLE = np.empty((0, 0), np.uint8)
# As in RDKit, the stereo of a bond counts only if both bonds are double.
_KINDS = np.arange(STEREO_KINDS)
SAME_STEREO = (_KINDS[:, None] == _KINDS) | (np.minimum.outer(_KINDS, _KINDS) == NOT_DOUBLE)
NOT_OPPOSITE = np.add.outer(_KINDS, _KINDS) != CIS_DOUBLE + TRANS_DOUBLE


class Annotations(NamedTuple):
    """The arrays of `core.constraints.Constraints`, which describes them."""

    max_distance: float = 0.0
    positions: np.ndarray | None = None
    atom_table: np.ndarray = _NO_TABLE
    bond_table: np.ndarray = _NO_TABLE
    fused_rings: np.ndarray | None = None


def annotate(
    molecules: Sequence[Any], tables: MoleculeTables, match_rules: rules.MatchRules, name: NameOf
) -> tuple[int, Annotations]:
    """Fill the optional columns of the tables. Returns the flags that then apply, and the rest."""
    flags, found = match_rules.flags, Annotations(match_rules.max_distance)
    if match_rules.atom_label is not None:
        labels = _labels(molecules, rdkit_molecules.atoms_of, match_rules.atom_label)
        tables.atoms[:, OWN_ATOM_LABEL] = _numbered("atoms", labels, MAX_OWN_ATOM_LABELS)
    if match_rules.bond_label is not None:
        labels = _labels(molecules, rdkit_molecules.bonds_of, match_rules.bond_label)
        tables.bonds[:, OWN_BOND_LABEL] = _numbered("bonds", labels, MAX_OWN_BOND_LABELS)
    if flags & rules.MATCH_BOND_STEREO:
        kinds = tables.bonds[:, BOND_KIND] = stereo_kinds(molecules)
        present = np.flatnonzero(np.bincount(kinds))
        if not SAME_STEREO[np.ix_(present, present)].all():
            flags |= rules.BOND_TABLE
            found = found._replace(bond_table=SAME_STEREO.view(np.uint8))
    if flags & rules.POSES:
        found = found._replace(positions=_poses(molecules, tables, name))
    if flags & rules.RING_FUSION:
        entries = [_fused_ring_entries(each, name(k)) for k, each in enumerate(molecules)]
        if any(entries):
            found = found._replace(fused_rings=packed_rings(entries))
        else:
            flags &= ~rules.RING_FUSION
    return flags, found


def _labels(
    molecules: Sequence[Any], parts_of: Callable[[Any], Iterator[Any]], label_of: rules.LabelOf
) -> Iterator[Hashable]:
    for molecule in molecules:
        if isinstance(molecule, Graph):
            molecule = rdkit_molecules.for_labels(molecule)
        yield from map(label_of, parts_of(molecule))


def _numbered(rule: str, labels: Iterator[Hashable], most: int) -> list[int]:
    numbers, found = dict[Hashable, int](), []
    for label in labels:
        try:
            found.append(numbers.setdefault(label, len(numbers)))
        except TypeError:
            raise InputError(
                f"the function for {rule} gave a {type(label).__name__}, which is not hashable",
                "return a number, a string or a tuple",
            ) from None
    if len(numbers) > most:
        raise InputError(
            f"the function for {rule} gave {len(numbers):,} different labels; the limit is {most:,}"
        )
    return found


def stereo_kinds(molecules: Sequence[Any]) -> np.ndarray:
    """For each bond of each molecule, `NOT_DOUBLE` or one of the kinds of double bond."""
    kinds = [
        each._stereo_kinds() if isinstance(each, Graph) else rdkit_molecules.stereo_kinds(each)
        for each in molecules
    ]
    return np.concatenate([np.empty(0, np.int8), *kinds])


def _poses(molecules: Sequence[Any], tables: MoleculeTables, name: NameOf) -> np.ndarray:
    poses: list[Any] = [np.empty((0, 3))]
    for index, molecule in enumerate(molecules):
        is_graph = isinstance(molecule, Graph)
        poses.append(molecule.positions if is_graph else rdkit_molecules.positions_of(molecule))
        if poses[-1] is None:
            raise InputError(
                f"{name(index)} has no coordinates, which max_distance and tie_break need",
                "pass a molecule with a conformer, an ase.Atoms, or a Graph with positions",
            )
    positions = np.concatenate(poses)
    if positions.size and not positions.max() - positions.min() <= MAX_EXTENT:
        is_far = ~(np.abs(positions - np.nan_to_num(positions[0])) <= MAX_EXTENT).all(axis=1)
        for atom in np.flatnonzero(is_far)[:1]:
            index = int(np.searchsorted(tables.starts[:, 0], atom, "right")) - 1
            raise InputError(
                f"{name(index)} has an atom at {positions[atom].tolist()}; poses must be finite, "
                f"and lie within {MAX_EXTENT:g} of each other"
            )
    return positions


def _fused_ring_entries(molecule: Any, name: str) -> list[int]:
    rings = rdkit_molecules.bond_rings(molecule, name)
    counts = np.bincount([bond for ring in rings for bond in ring] or [0]).tolist()
    entries = []
    for ring in rings:
        if any(counts[bond] > 1 for bond in ring):
            entries += [b << RING_FLAG_BITS | IN_SEVERAL_RINGS * (counts[b] > 1) for b in ring]
            entries[-1] |= ENDS_RING
    return entries


def packed_rings(entries: Sequence[Any]) -> np.ndarray:
    """The `fused_rings` of molecules with these entries."""
    starts = np.cumsum([len(entries) + 1, *map(len, entries)])
    return np.concatenate([starts, *entries]).astype(np.int32)

"""Constraints on three or more molecules.

`grow` tests a fragment in each target by itself, and stops at the first way to *place* it there.
That cannot tell whether the poses are close to each other too, or whether some other placement
keeps the fusion of the rings. So `grow` only proposes fragments, and this module looks for
placements in all molecules that obey the rules together.
"""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..errors import InputError
from . import rules
from .cpu.proposals import Proposals, score_of
from .molecules.library import MoleculeLibrary
from .molecules.tables import (
    ATOM_KIND,
    ATOM_LABEL,
    BEGIN,
    BOND_KIND,
    BOND_LABEL,
    ELEMENT,
    END,
    NOT_DOUBLE,
    UNMATCHABLE_BOND,
)

_MAX_COMPARED = 2000  # More candidates for one atom are not compared with each other in advance.

Placement = np.ndarray | None  # a fragment's atoms and then its bonds in a molecule that has it
# The placements in a member, given the table of allowed partners.
Placer = Callable[[int, np.ndarray | None], Iterator[Placement]]


def find_placed(
    molecules: MoleculeLibrary, required: int, timeout: float | None
) -> tuple[int, np.ndarray, bool]:
    """The best answer's number of atoms, its maps, and whether the search finished."""
    _check_stereo_carries_over(molecules)
    order, floor = by_size(molecules, np.arange(len(molecules.sizes()))), 0
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    best_atoms, best = 0, np.empty((len(order), 0), np.int64)
    try:
        # If `m` members may lack the answer, one of any `m + 1` members contains it.
        for rank in range(len(order) - required + 1):
            series = Series(molecules, order[rank:], required, deadline)
            fragments = series.fragments(floor)
            for atoms, proposed in fragments:
                maps = next(series.placements(atoms, proposed), None)
                if maps is not None:
                    best_atoms, best = atoms, np.full((len(order), maps.shape[1]), -1)
                    best[order[rank:]] = maps
                    floor = score_of(molecules.flags, atoms, maps.shape[1] - atoms)
                    fragments.floor = floor
    except TimeoutError:
        return best_atoms, best, False
    return best_atoms, best, True


def _check_stereo_carries_over(molecules: MoleculeLibrary) -> None:
    """Targets are compared only with the query, whose single bond could match both an E and a Z."""
    if molecules.flags & (rules.BOND_TABLE | rules.FROM_SMALLEST) != rules.BOND_TABLE:
        return
    labels, kinds = np.unique(molecules.tables.bonds[:, [BOND_LABEL, BOND_KIND]], axis=0).T
    if (np.bincount(labels)[labels[kinds == NOT_DOUBLE]] > 2).any():
        raise InputError(
            "for three or more molecules, match_bond_stereo needs a rule for bonds that tells "
            "double bonds from the others",
            "use bonds='order', or search them in pairs",
        )


def by_size(molecules: MoleculeLibrary, members: np.ndarray) -> np.ndarray:
    return members[np.argsort(molecules.sizes()[members, 1], kind="stable")]


def atom_names(molecules: MoleculeLibrary) -> np.ndarray:
    """Each atom's index, except that the hydrogens at one atom share a negative number."""
    tables = molecules.tables
    firsts = tables.starts[:-1, 0].repeat(molecules.sizes()[:, 1])
    ends, names = tables.bonds[:, [BEGIN, END]] + firsts[:, None], np.arange(len(tables.atoms))
    degrees = np.bincount(ends.ravel(), minlength=len(names))
    is_leaf = (tables.atoms[:, ELEMENT] == 1) & (degrees == 1)
    for leaf, parent in (ends.T, ends.T[::-1]):
        chosen = is_leaf[leaf] & ~is_leaf[parent]
        names[leaf[chosen]] = ~parent[chosen]
    return names


class Series:
    """Some molecules, of which the first is the query. It must be the smallest."""

    def __init__(
        self, molecules: MoleculeLibrary, members: np.ndarray, required: int, deadline: float
    ) -> None:
        self._molecules, self._count = molecules.subset(members), len(members)
        self._required, self._deadline, flags = required, deadline, molecules.flags
        is_symmetric = not flags & rules.FROM_SMALLEST
        self._has_joint_poses = is_symmetric and bool(flags & rules.MAX_DISTANCE)
        self._needs_one_fusion = is_symmetric and bool(flags & rules.PERMISSIVE_FUSION)
        self._molecules.complete_for_mapping(np.arange(self._count))
        self._starts = self._molecules.tables.starts[:, 0]
        if self._has_joint_poses:
            self._names = atom_names(self._molecules)
            self._molecules.tables.atoms[:, ATOM_KIND] = np.arange(self._starts[-1])
            self._molecules = self._molecules.with_atom_table(self._supported_partners())

    def fragments(self, floor: int) -> Proposals:
        members = list(range(self._count))
        return Proposals(self._molecules, "grow", members, self._required, floor, self._deadline)

    def placements(self, atoms: int, proposed: np.ndarray) -> Iterator[np.ndarray]:
        """The ways to place a proposed fragment in enough molecules, as maps. Some come twice."""
        if not self._molecules.flags & rules.RING_FUSION and not self._has_joint_poses:
            yield proposed
        members = (1 + np.flatnonzero(proposed[1:, 0] >= 0)).tolist()
        for molecules in self._restricted_to(proposed[0, :atoms], proposed[0, atoms:]):
            fragment = _Fragment(molecules, atoms, proposed[0], self._deadline)
            if not self._needs_one_fusion:
                yield from self._combine(fragment, members, None)
            for member in members if self._needs_one_fusion else ():
                if next(fragment.placements(member, True), None) is not None:
                    yield from self._combine(fragment, members, member)

    def _restricted_to(self, atoms: np.ndarray, bonds: np.ndarray) -> Iterator[MoleculeLibrary]:
        """The molecules, with only these bonds of the query able to match.

        There is a version for each match of the seed, as all placements must agree on that.
        """
        molecules, tables = self._molecules, self._molecules.tables
        table = tables.bonds.copy()
        table[: tables.starts[1, 1], BOND_LABEL] = UNMATCHABLE_BOND
        table[bonds, BOND_LABEL] = tables.bonds[bonds, BOND_LABEL]
        molecules = molecules.replaced(tables=tables._replace(bonds=table))
        if not molecules.seed_size:
            yield molecules
            return
        seed_bonds, starts, matches = molecules.seed
        for match in matches[: starts[1]]:
            if np.isin(match, atoms).all():
                own_starts = np.r_[0, starts[1:] - starts[1] + 1]
                own = seed_bonds, own_starts, np.vstack([match, matches[starts[1] :]])
                yield molecules.replaced(seed=own)

    def _combine(
        self, fragment: "_Fragment", members: list[int], keeps_fusion: int | None
    ) -> Iterator[np.ndarray]:
        """Place it in enough members. `keeps_fusion`, if any, is the one that must do that."""

        def placements(
            member: int, table: np.ndarray | None, every_hydrogen: bool = False
        ) -> Iterator[Placement]:
            return fragment.placements(
                member, keeps_fusion in (None, member), table, every_hydrogen
            )

        def placed_or_not(member: int, table: np.ndarray | None) -> Iterator[Placement]:
            yield from placements(member, table)
            if member != keeps_fusion:
                yield None

        firsts = {member: next(placements(member, None), None) for member in members}
        members = [member for member in members if firsts[member] is not None]
        if (spare := len(members) + 1 - self._required) < 0:
            return
        if not self._has_joint_poses:
            yield self._as_maps(fragment, members, [firsts[member] for member in members])
            for chosen in self._backtrack(fragment, members, placed_or_not, None, [], spare):
                yield self._as_maps(fragment, members, chosen)
            return
        table = self._molecules.annotations.atom_table
        heavy = np.flatnonzero(self._names[fragment.atoms] >= 0)
        in_every_order = functools.partial(placements, every_hydrogen=True)
        for chosen in self._backtrack(fragment, members, placed_or_not, table, heavy, spare):
            maps = self._as_maps(fragment, members, chosen)
            if self._order_hydrogens(fragment, maps, in_every_order):
                yield maps

    def _backtrack(
        self,
        fragment: "_Fragment",
        members: list[int],
        place: Placer,
        table: np.ndarray | None,
        columns: Any,
        spare: int,
    ) -> Iterator[list[Placement]]:
        """A placement for each member but `spare`, with these `columns` close to each other."""
        stack = [(place(members[0], table), table, spare)]
        chosen: list[Placement] = []
        while stack:
            choices, table, spare = stack[-1]
            del chosen[len(stack) - 1 :]
            chosen += itertools.islice(choices, 1)
            if len(chosen) < len(stack):
                stack.pop()
                continue
            placement, rest = chosen[-1], members[len(chosen) :]
            if placement is None:
                spare -= 1
            elif table is not None:
                partners = self._starts[members[len(chosen) - 1]] + placement[columns]
                table = table.copy()
                table[fragment.atoms[columns]] &= self._are_close(partners, slice(None))
            if (0 if table is None else self._count_lacking(table, fragment, rest)) > spare:
                continue
            if rest:
                stack.append((place(rest[0], table), table, spare))
            else:
                yield chosen

    def _order_hydrogens(self, fragment: "_Fragment", maps: np.ndarray, place: Placer) -> bool:
        """Exchange hydrogens in `maps` until their partners are close to each other, if possible.

        Those at one atom do not affect the others, so their orders add up and do not multiply.
        """
        names, atoms = self._names, fragment.atoms
        members = (1 + np.flatnonzero(maps[1:, 0] >= 0)).tolist()
        for name in np.unique(names[atoms][names[atoms] < 0]):
            columns = np.flatnonzero(names[atoms] == name)
            partners = self._starts[members, None] + maps[members, : len(atoms)]
            if all(self._are_close(each, each).all() for each in partners[:, columns].T):
                continue
            table = np.zeros_like(self._molecules.annotations.atom_table)
            table[atoms, partners] = True
            for column in columns:
                table[atoms[column]] = np.isin(names, names[partners[:, column]])
            table &= self._molecules.annotations.atom_table
            found = next(self._backtrack(fragment, members, place, table, columns, 0), None)
            if found is None:
                return False
            maps[members] = found
        return True

    def _as_maps(
        self, fragment: "_Fragment", members: list[int], placements: list[Placement]
    ) -> np.ndarray:
        maps = np.full((self._count, len(fragment.in_query)), -1)
        maps[0] = fragment.in_query
        for member, placement in zip(members, placements, strict=True):
            maps[member] = -1 if placement is None else placement
        return maps

    def _are_close(self, first: np.ndarray, second: np.ndarray | slice) -> np.ndarray:
        distance, positions = self._molecules.annotations[:2]
        assert positions is not None
        return np.linalg.norm(positions[first, None] - positions[second], axis=2) <= distance

    def _supported_partners(self) -> np.ndarray:
        """For each query atom, the close atoms that are close to enough of its other partners."""
        labels, query = self._molecules.tables.keys[:, ATOM_LABEL], np.arange(self._starts[1])
        table = self._are_close(query, slice(None)) & (labels[query, None] == labels)
        table[:, query] = False
        for row in table:
            while 0 < len(partners := np.flatnonzero(row)) <= _MAX_COMPARED:
                members = np.searchsorted(self._starts, partners, "right")
                firsts = np.flatnonzero(np.diff(members, prepend=-1))
                close = np.logical_or.reduceat(self._are_close(partners, partners), firsts, axis=1)
                row[partners] = close.sum(axis=1) + 1 >= self._required
                if row[partners].all():
                    break
        return table

    def _count_lacking(self, table: np.ndarray, fragment: "_Fragment", members: list[int]) -> int:
        """How many of these members have no partner left for some atom of the fragment."""
        totals = np.pad(table[fragment.atoms], ((0, 0), (1, 0))).cumsum(axis=1)
        has_all = np.diff(totals[:, self._starts], axis=1)[:, members].all(axis=0)
        return int(np.count_nonzero(~has_all))


class _Fragment:
    """A fragment of the query, with molecules in which only its bonds can match."""

    def __init__(
        self, molecules: MoleculeLibrary, atoms: int, in_query: np.ndarray, deadline: float
    ) -> None:
        self._molecules, self._deadline = molecules, deadline
        self.in_query, self.atoms = in_query, in_query[:atoms]
        self._floor = score_of(molecules.flags, atoms, len(in_query) - atoms) - 1

    def placements(
        self,
        member: int,
        tests_fusion: bool,
        table: np.ndarray | None = None,
        every_hydrogen: bool = False,
    ) -> Iterator[Placement]:
        """`table` has the allowed partners. An atom's hydrogens come in one order, or in all."""
        molecules = self._molecules if table is None else self._molecules.with_atom_table(table)
        flags = molecules.flags | rules.EVERY_HYDROGEN * every_hydrogen
        molecules = molecules.replaced(flags=flags if tests_fusion else flags & ~rules.RING_FUSION)
        found = Proposals(molecules, "constrained", [0, member], 2, self._floor, self._deadline)
        for _, maps in found:
            if np.array_equal(maps[0], self.in_query):  # Single atoms have no bond to restrict.
                yield maps[1]

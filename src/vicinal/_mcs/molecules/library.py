"""From the molecules that a caller passes to tables that are ready for a search.

Each molecule becomes an RDKit molecule or a `Graph`, and then bytes. One kernel parses all the
bytes into the tables, and another computes the invariants.
"""

import copy
import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..._runtime import pool
from ...errors import InputError
from ..rules import ATOM_TABLE, BOND_TABLE, OWN_ATOM_LABELS, OWN_BOND_LABELS, MatchRules
from . import binary, invariants, rdkit_molecules
from .annotations import ANNOTATED, Annotations, NameOf, annotate, packed_rings
from .graph import Graph
from .mismatches import MismatchFinder
from .seeds import SeedMatches
from .tables import (
    ATOM_COLUMNS,
    ATOM_INPUTS,
    BOND_COLUMNS,
    BOND_INPUTS,
    BOND_KIND,
    KEY_COLUMNS,
    MAX_SIZE,
    OWN_ATOM_LABEL,
    OWN_BOND_LABEL,
    MoleculeTables,
)

_POOLED_ATOMS = 2**12  # Fresh memory for larger tables would take longer than filling them.
_ATOMS_BETWEEN_PAUSES = 2**18  # Ctrl-C takes effect only between the calls of a kernel.
_NO_SEED = None, None, None
_NO_ANNOTATIONS = Annotations()
# The table and the column that a rule fills, which a pickle must then store.
_OPTIONAL_COLUMNS = {
    OWN_ATOM_LABELS: ("atoms", OWN_ATOM_LABEL),
    OWN_BOND_LABELS: ("bonds", OWN_BOND_LABEL),
    BOND_TABLE: ("bonds", BOND_KIND),
}


class BinaryMolecule(bytes):
    """An RDKit molecule as bytes. Those of a `Graph` can stand for it only under plain rules."""


class SeedError(InputError):
    """The seed is valid, but the molecules do not have it in common."""


def as_sequence(name: str, molecules: Any) -> list[Any] | tuple[Any, ...]:
    if type(molecules) is list or type(molecules) is tuple:
        return molecules
    is_one = isinstance(molecules, str | bytes | Mapping) or _is_structure(molecules)
    if is_one or not isinstance(molecules, Iterable):
        raise InputError(f"{name} must be a list of molecules, got a {type(molecules).__name__}")
    return list(molecules)


def _is_structure(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("ase"), "Atoms", ()))


def as_molecule(molecule: Any, index: int, name: NameOf) -> Any:
    """A `Graph`, an RDKit molecule or a `BinaryMolecule`, from anything that `find` accepts."""
    try:
        if isinstance(molecule, str):
            return rdkit_molecules.from_smiles(molecule)
        if rdkit_molecules.is_molecule(molecule) or isinstance(molecule, Graph | BinaryMolecule):
            return molecule
        if _is_structure(molecule):
            return Graph.from_coordinates(molecule)
    except InputError as error:
        raise InputError(f"{name(index)}: {error}") from None
    if molecule is None:
        raise InputError(f"{name(index)} is None, as RDKit gives for what it cannot read")
    raise InputError(
        f"{name(index)} is a {type(molecule).__name__}",
        "pass an RDKit Mol, a SMILES string, an mcs.Graph or an ase.Atoms",
    )


def is_from_coordinates(molecule: Any) -> bool:
    return isinstance(molecule, Graph) and molecule._from_coordinates


def to_binary(molecule: Any) -> bytes:
    if isinstance(molecule, Graph):
        return molecule._binary
    return molecule if type(molecule) is BinaryMolecule else rdkit_molecules.to_binary(molecule)


def _empty_tables(starts: np.ndarray) -> MoleculeTables:
    (atoms, bonds), narrow = starts[-1].tolist(), np.dtype(np.int32)
    empty: Any = pool.empty if atoms > _POOLED_ATOMS else np.empty
    return MoleculeTables(
        starts,
        empty((atoms, ATOM_COLUMNS), narrow),
        empty((atoms, KEY_COLUMNS), np.dtype(np.int64)),
        empty((bonds, BOND_COLUMNS), narrow),
        empty((2 * bonds,), narrow),
    )


def row_indices(firsts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The indices of some runs of rows, one run after another."""
    return np.arange(sizes.sum()) + (firsts - (sizes.cumsum() - sizes)).repeat(sizes)


class MoleculeLibrary:
    """The tables of many molecules under one set of rules, and what else those rules need."""

    def __init__(
        self,
        molecules: Iterable[Any],
        rules: MatchRules,
        name: NameOf,
        for_mapping: bool,
        timeout: float | None = None,
    ) -> None:
        self.flags, self.annotations = rules.flags, _NO_ANNOTATIONS
        self.from_coordinates: list[int] = []  # the indices of such molecules
        seed = SeedMatches(rules, timeout) if rules.seed else None
        needs_objects, binaries, objects = bool(rules.flags & ANNOTATED), [], []
        for index, molecule in enumerate(molecules):
            if type(molecule) is not Graph:
                molecule = as_molecule(molecule, index, name)
            if not isinstance(molecule, Graph):
                binaries.append(to_binary(molecule))
                if type(molecule) is BinaryMolecule and (seed or needs_objects):
                    molecule = rdkit_molecules.chem().Mol(bytes(molecule))
            else:
                binaries.append(molecule._binary)
                if molecule._from_coordinates:
                    self.from_coordinates.append(index)
            if seed is not None:
                seed.add(molecule, name(index))
            if needs_objects:
                objects.append(molecule)
        self.seed: tuple[Any, ...] = _NO_SEED if seed is None else seed.arrays()
        self.seed_size = 0 if seed is None else seed.size
        self._unpack(binaries, name)
        if needs_objects:
            self.flags, self.annotations = annotate(objects, self.tables, rules, name)
        self.compute_invariants(for_mapping)

    def _unpack(self, binaries: list[bytes], name: NameOf) -> None:
        data, count = np.frombuffer(b"".join(binaries), np.uint8), len(binaries)
        ends = np.array(list(itertools.accumulate(map(len, binaries))), np.int64)
        starts = np.empty((count + 1, 2), np.int64)
        self.largest: int = binary.read_sizes.run(data, ends, starts)
        if self.largest > MAX_SIZE:
            sizes = np.diff(starts, axis=0)
            index = int(np.argmax(sizes.max(axis=1) > MAX_SIZE))
            raise InputError(
                f"{name(index)} has {sizes[index, 0]} atoms and {sizes[index, 1]} bonds; the limit "
                f"is {MAX_SIZE} of each. Remove its hydrogens or its solvent, or take a part of it"
            )
        self.tables = _empty_tables(starts)
        atoms, bonds, index = self.tables.atoms, self.tables.bonds, -1
        # The parser stops at each molecule that it declines, and RDKit reads that one.
        while (index := binary.unpack.run(data, ends, starts, atoms, bonds, index + 1)) < count:
            molecule = rdkit_molecules.chem().Mol(bytes(binaries[index]))
            inputs = rdkit_molecules.input_columns(molecule)
            for table, first, columns in zip((atoms, bonds), starts[index], inputs, strict=True):
                table[first : first + len(columns), : columns.shape[1]] = columns

    def compute_invariants(self, for_mapping: bool) -> None:
        scratch, count = np.empty(invariants.SCRATCH_SIZE, np.int64), len(self.tables.starts) - 1
        step = _ATOMS_BETWEEN_PAUSES // (self.largest + 1)
        for first in range(0, count, step):
            end = min(first + step, count)
            invariants.compute_invariants.run(
                *self.tables, self.flags, for_mapping, scratch, first, end
            )

    def complete_for_mapping(self, indices: np.ndarray) -> None:
        scratch = np.empty(invariants.SCRATCH_SIZE, np.int64)
        invariants.complete_for_mapping.run(*self.tables, indices, scratch)

    def kernel_inputs(self) -> tuple[Any, ...]:
        """The first arguments of the kernels that search."""
        return *self.tables, *self.seed, *self.annotations[1:]

    def replaced(self, **attributes: Any) -> Self:
        """A copy that shares all other attributes."""
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def with_atom_table(self, table: np.ndarray) -> Self:
        annotations = self.annotations._replace(atom_table=table.view(np.uint8))
        return self.replaced(flags=self.flags | ATOM_TABLE, annotations=annotations)

    def subset(self, members: Sequence[int] | np.ndarray) -> Self:
        """Some of the molecules, in tables of their own."""
        old, members = self.tables, np.asarray(members)
        firsts = old.starts[members]
        sizes = old.starts[members + 1] - firsts
        atoms, bonds = map(row_indices, firsts.T, sizes.T)
        starts = np.vstack([[0, 0], sizes.cumsum(axis=0)])
        adjacency = old.adjacency.reshape(-1, 2)[bonds].ravel()
        tables = MoleculeTables(
            starts, old.atoms[atoms], old.keys[atoms], old.bonds[bonds], adjacency
        )
        seed, annotations = self.seed, self.annotations
        if self.seed_size:
            counts = np.diff(seed[1])[members]
            seed = (
                seed[0],
                np.r_[0, counts.cumsum()],
                seed[2][row_indices(seed[1][members], counts)],
            )
        if annotations.positions is not None:
            annotations = annotations._replace(positions=annotations.positions[atoms])
        if (rings := annotations.fused_rings) is not None:
            entries = [rings[rings[member] : rings[member + 1]] for member in members]
            annotations = annotations._replace(fused_rings=packed_rings(entries))
        return self.replaced(
            tables=tables,
            seed=seed,
            annotations=annotations,
            largest=int(sizes.max()),
            from_coordinates=[],
        )

    def saved(self) -> dict[str, Any]:
        """What a pickle stores: only the input columns, as the others can be computed again."""
        return {
            "starts": self.tables.starts,
            "atoms": self.tables.atoms[:, :ATOM_INPUTS],
            "bonds": self.tables.bonds[:, :BOND_INPUTS],
            "flags": self.flags,
            "seed": (self.seed_size, *self.seed),
            "annotations": self.annotations._asdict(),
            "columns": {
                flag: getattr(self.tables, table)[:, column]
                for flag, (table, column) in _OPTIONAL_COLUMNS.items()
                if self.flags & flag
            },
        }

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> Self:
        self = object.__new__(cls)
        self.flags, self.seed_size, self.seed = saved["flags"], saved["seed"][0], saved["seed"][1:]
        self.tables, self.from_coordinates = _empty_tables(saved["starts"]), []
        self.tables.atoms[:, :ATOM_INPUTS] = saved["atoms"]
        self.tables.bonds[:, :BOND_INPUTS] = saved["bonds"]
        self.annotations = Annotations(**saved.get("annotations", {}))
        for flag, values in saved.get("columns", {}).items():
            table, column = _OPTIONAL_COLUMNS[flag]
            getattr(self.tables, table)[:, column] = values
        self.largest = int(self.sizes().max(initial=0))
        self.compute_invariants(True)
        return self

    def check_seed(self, required: int, name: NameOf) -> None:
        """Raise if fewer than `required` molecules contain the seed."""
        if self.seed_size:
            lacking = np.flatnonzero(np.diff(self.seed[1]) == 0)
            if len(self.sizes()) - len(lacking) < required:
                more = f", nor in {len(lacking) - 1} more" * (len(lacking) > 1)
                raise SeedError(f"the seed does not occur in {name(int(lacking[0]))}{more}")

    def mismatches(self, rules: MatchRules, name: NameOf, similarity: bool) -> list[str]:
        """A message for each thing that is compared although coordinates do not give it."""
        if not self.from_coordinates:
            return []
        coordinates, finder = set(self.from_coordinates), MismatchFinder[int](rules, similarity)
        for index, (first, end) in enumerate(itertools.pairwise(self.tables.starts.tolist())):
            rows = self.tables.atoms[first[0] : end[0]], self.tables.bonds[first[1] : end[1]]
            finder.add(index, *rows, index in coordinates)
        return [each.message(name(each.lacks), name(each.has)) for each in finder.mismatches()]

    def sizes(self) -> np.ndarray:
        """`(molecules, 2)`: the numbers of atoms and of bonds."""
        return np.diff(self.tables.starts, axis=0)

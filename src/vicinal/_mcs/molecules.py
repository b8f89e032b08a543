"""From what a caller passes to the tables of a library."""

import bisect
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from ..errors import InputError
from . import describing, rdkit_molecules, unpacking
from .graph import Graph
from .rules import Rules
from .tables import ATOM, BOND, GIVEN_OF_ATOM, GIVEN_OF_BOND, KEYS, LIMIT, Library
from .tasks import WIDTHS

Namer = Callable[[int], str]
_ATOMS_BETWEEN_PAUSES = 2**18
_NO_SEED = None, None, None


class Packed(bytes):
    """What `packed` gave, which may stand for the molecule unless there is a seed."""


def as_sequence(name: str, molecules: Any) -> list[Any] | tuple[Any, ...]:
    if type(molecules) is list or type(molecules) is tuple:
        return molecules
    is_one = isinstance(molecules, str | bytes | Mapping) or _is_structure(molecules)
    if is_one or not isinstance(molecules, Iterable):
        raise InputError(f"{name} must be a list of molecules, got a {type(molecules).__name__}")
    return list(molecules)


def _is_structure(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("ase"), "Atoms", ()))


def resolved(molecule: Any, index: int, name: Namer) -> Any:
    """A `Graph`, an RDKit molecule, or one that is `Packed`."""
    try:
        if isinstance(molecule, str):
            return rdkit_molecules.from_smiles(molecule)
        if rdkit_molecules.is_molecule(molecule) or isinstance(molecule, Graph | Packed):
            return molecule
        if _is_structure(molecule):
            return Graph.from_coordinates(molecule)
    except InputError as error:
        raise InputError(f"{name(index)}: {error}") from None
    if molecule is None:
        raise InputError(f"{name(index)} is None, as RDKit gives for what it cannot read")
    raise InputError(
        f"{name(index)} is a {type(molecule).__name__}; pass an RDKit Mol, a SMILES string, an "
        "mcs.Graph or an ase.Atoms"
    )


def packed(molecule: Any) -> bytes:
    if isinstance(molecule, Graph):
        return unpacking.packed_graph(molecule._atoms, molecule._bonds)
    return molecule if type(molecule) is Packed else rdkit_molecules.packed(molecule)


def _empty_library(starts: np.ndarray) -> Library:
    atoms, bonds = starts[-1].tolist()
    return Library(
        starts,
        np.empty((atoms, ATOM), np.int32),
        np.empty((atoms, KEYS), np.int64),
        np.empty((bonds, BOND), np.int32),
        np.empty(2 * bonds, np.int32),
    )


class Molecules:
    """A library that is ready for the kernels, with the matches of the seed."""

    def __init__(self, molecules: Iterable[Any], rules: Rules, name: Namer, in_pairs: bool) -> None:
        self.flags = rules.flags
        seed = rdkit_molecules.SeedMatches(rules) if rules.seed else None
        blobs = []
        for index, molecule in enumerate(molecules):
            molecule = resolved(molecule, index, name)
            blobs.append(packed(molecule))
            if seed is not None:
                seed.add(molecule, name(index))
        self.seed: tuple[Any, ...] = _NO_SEED if seed is None else seed.arrays()
        self.seed_size = 0 if seed is None else seed.size
        self._unpack(blobs, name)
        self._describe(in_pairs)

    def _unpack(self, blobs: list[bytes], name: Namer) -> None:
        data, count = np.frombuffer(b"".join(blobs), np.uint8), len(blobs)
        ends = np.array(list(itertools.accumulate(map(len, blobs))), np.int64)
        starts = np.empty((count + 1, 2), np.int64)
        self.largest: int = unpacking.count_parts.run(data, ends, starts)
        if self.largest > LIMIT:
            sizes = np.diff(starts, axis=0)
            index = int(np.argmax(sizes.max(axis=1) > LIMIT))
            raise InputError(
                f"{name(index)} has {sizes[index, 0]} atoms and {sizes[index, 1]} bonds; the limit "
                f"is {LIMIT} of each. Remove its hydrogens or its solvent, or take a part of it"
            )
        self.library = _empty_library(starts)
        atoms, bonds, index = self.library.atoms, self.library.bonds, -1
        while (index := unpacking.unpack.run(data, ends, starts, atoms, bonds, index + 1)) < count:
            given = rdkit_molecules.columns_of(rdkit_molecules.chem().Mol(bytes(blobs[index])))
            for table, first, columns in zip((atoms, bonds), starts[index], given, strict=True):
                table[first : first + len(columns), : columns.shape[1]] = columns

    def _describe(self, in_pairs: bool) -> None:
        scratch, count = np.empty(describing.SCRATCH, np.int64), len(self.library.starts) - 1
        step = _ATOMS_BETWEEN_PAUSES // (self.largest + 1)
        for first in range(0, count, step):
            end = min(first + step, count)
            describing.describe.run(*self.library, self.flags, in_pairs, scratch, first, end)

    def saved(self) -> dict[str, Any]:
        return {
            "starts": self.library.starts,
            "atoms": self.library.atoms[:, :GIVEN_OF_ATOM],
            "bonds": self.library.bonds[:, :GIVEN_OF_BOND],
            "flags": self.flags,
            "seed": (self.seed_size, *self.seed),
        }

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> Self:
        self = object.__new__(cls)
        self.flags, self.seed_size, self.seed = saved["flags"], saved["seed"][0], saved["seed"][1:]
        self.library = _empty_library(saved["starts"])
        self.library.atoms[:, :GIVEN_OF_ATOM] = saved["atoms"]
        self.library.bonds[:, :GIVEN_OF_BOND] = saved["bonds"]
        self.largest = int(self.sizes().max(initial=0))
        self._describe(True)
        return self

    def check_seed(self, required: int, name: Namer) -> None:
        if self.seed_size:
            lacking = np.flatnonzero(np.diff(self.seed[1]) == 0)
            if len(self.sizes()) - len(lacking) < required:
                more = f", nor in {len(lacking) - 1} more" * (len(lacking) > 1)
                raise InputError(f"the seed does not occur in {name(int(lacking[0]))}{more}")

    def sizes(self) -> np.ndarray:
        """The numbers of atoms and bonds of each."""
        return np.diff(self.library.starts, axis=0)

    def widths(self, tasks: np.ndarray) -> list[int]:
        """Of the sets that these tasks need. Each has a kernel to compile."""
        if self.largest <= WIDTHS[0] or tasks.shape[1] > 2:
            return [WIDTHS[bisect.bisect_left(WIDTHS, self.largest)]] if len(tasks) else []
        used = self.tiers(tasks)
        return [width for tier, width in enumerate(WIDTHS) if tier in used]

    def tiers(self, pairs: np.ndarray) -> np.ndarray:
        """The place in `WIDTHS` of the narrowest sets that hold each pair."""
        tiers = np.searchsorted(WIDTHS, self.sizes().max(axis=1)).astype(np.int8)
        return np.maximum(tiers[pairs[:, 0]], tiers[pairs[:, 1]])

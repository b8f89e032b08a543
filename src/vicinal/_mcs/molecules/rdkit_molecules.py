"""Every call into RDKit. It is imported only when one of them is made."""

import functools
import re
import sys
from typing import Any

import numpy as np

from ...errors import InputError, VicinalError
from ..rules import MATCH_CHIRALITY, MatchRules
from .tables import AROMATIC, ATOM_INPUTS, BOND_INPUTS

_MAX_SEED_MATCHES = 100_000
# RDKit would read the text after a space as a name, and may stop at a non-ASCII character.
_ONE_WORD = re.compile(r"\s*[!-~]*(\s+\|[ -~]*\|)?\s*")


@functools.cache
def chem() -> Any:
    """The module `rdkit.Chem`, or an error that says how to install it."""
    try:
        from rdkit import Chem
    except ImportError:
        raise VicinalError(
            "SMILES, SMARTS, SDF files and drawings need RDKit: run pip install '.[mcs]' in "
            "vicinal's repository"
        ) from None
    return Chem


def is_molecule(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("rdkit.Chem.rdchem"), "Mol", ()))


def _quietly() -> Any:
    chem()
    from rdkit import rdBase

    return rdBase.BlockLogs()


def is_smiles(text: str) -> bool:
    """Whether the text has the syntax of a SMILES. Its chemistry is not checked."""
    with _quietly():
        return bool(text and _ONE_WORD.fullmatch(text) and chem().MolFromSmiles(text, False))


def from_smiles(text: str) -> Any:
    if not _ONE_WORD.fullmatch(text):
        raise InputError(f"{text!r} is not a SMILES, as it has a space or a foreign character")
    with _quietly():
        molecule = chem().MolFromSmiles(text.strip())
        if molecule is None:
            raw = chem().MolFromSmiles(text.strip(), sanitize=False)
            raise InputError(f"{text!r} is not a valid SMILES{_chemistry_problem(raw)}")
    return molecule


def from_mol_block(text: str, keeps_hydrogens: bool) -> Any:
    with _quietly():
        molecule = chem().MolFromMolBlock(text, removeHs=not keeps_hydrogens)
        if molecule is None:
            raw = chem().MolFromMolBlock(text, sanitize=False)
            raise InputError(f"is not a valid molfile{_chemistry_problem(raw)}")
    return molecule


def _chemistry_problem(unsanitized: Any) -> str:
    problems = () if unsanitized is None else chem().DetectChemistryProblems(unsanitized)
    return f": {problems[0].Message().strip()}" if problems else ""


def _with_valences(molecule: Any) -> Any:
    if molecule.NeedsUpdatePropertyCache():
        molecule = chem().Mol(molecule)
        molecule.UpdatePropertyCache(strict=False)
    return molecule


@functools.cache
def _binary_options() -> int:
    return int(chem().PropertyPickleOptions.NoConformers)


def to_binary(molecule: Any) -> bytes:
    """RDKit's binary form without conformers, which `binary.py` reads."""
    return _with_valences(molecule).ToBinary(_binary_options())


def _chirality_of_tags() -> dict[Any, int]:
    tags = chem().ChiralType
    return {tags.CHI_TETRAHEDRAL_CCW: 1, tags.CHI_TETRAHEDRAL_CW: -1}


def input_columns(molecule: Any) -> tuple[np.ndarray, np.ndarray]:
    """The input columns of the atoms and of the bonds, through RDKit's public functions."""
    molecule, signs = _with_valences(molecule), _chirality_of_tags()
    atoms = [
        (
            atom.GetAtomicNum(),
            atom.GetIsotope(),
            atom.GetFormalCharge(),
            atom.GetTotalValence(),
            signs.get(atom.GetChiralTag(), 0),
        )
        for atom in map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
    ]
    bonds = [
        (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), int(bond.GetBondType()))
        for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds()))
    ]
    return (
        np.array(atoms, np.int32).reshape(-1, ATOM_INPUTS),
        np.array(bonds, np.int32).reshape(-1, BOND_INPUTS),
    )


def pattern_columns(smarts: str) -> tuple[np.ndarray, np.ndarray]:
    return input_columns(chem().MolFromSmarts(smarts))


def own_copy(molecule: Any) -> Any:
    """A new RDKit molecule, with valences and rings, from an RDKit molecule or a `Graph`."""
    if not is_molecule(molecule):
        molecule = _from_columns(molecule._atoms, molecule._bonds)
    molecule = chem().Mol(molecule)
    molecule.UpdatePropertyCache(strict=False)
    chem().GetSymmSSSR(molecule)
    return molecule


def _from_columns(atoms: np.ndarray, bonds: np.ndarray) -> Any:
    rdkit, tags = chem(), {sign: tag for tag, sign in _chirality_of_tags().items()}
    molecule = rdkit.RWMol()
    for element, isotope, charge, _, sign in atoms.tolist():
        atom = rdkit.Atom(element)
        atom.SetIsotope(isotope)
        atom.SetFormalCharge(charge)
        atom.SetChiralTag(tags.get(sign, rdkit.ChiralType.CHI_UNSPECIFIED))
        molecule.AddAtom(atom)
    for begin, end, bond_type in bonds.tolist():
        molecule.AddBond(begin, end, rdkit.BondType.values[bond_type])
        for index in (begin, end) if bond_type == AROMATIC else ():
            molecule.GetAtomWithIdx(index).SetIsAromatic(True)
    return molecule


class SeedMatches:
    """Collects the matches of the seed in one molecule after another."""

    def __init__(self, rules: MatchRules) -> None:
        with _quietly():
            self._pattern = pattern = chem().MolFromSmarts(rules.seed)
        if pattern is None or pattern.HasProp("_Name"):
            raise InputError(f"seed {rules.seed!r} is not a valid SMARTS")
        if len(chem().GetMolFrags(pattern)) != 1:
            raise InputError(f"seed {rules.seed!r} must be one connected piece")
        self.size: int = pattern.GetNumAtoms()
        self._chiral = bool(rules.flags & MATCH_CHIRALITY)
        self._matches: list[np.ndarray] = [np.empty((0, self.size), np.int32)]

    def add(self, molecule: Any, name: str) -> None:
        found = own_copy(molecule).GetSubstructMatches(
            self._pattern, False, self._chiral, maxMatches=_MAX_SEED_MATCHES + 1
        )
        if len(found) > _MAX_SEED_MATCHES:
            raise InputError(
                f"seed matches {name} in over {_MAX_SEED_MATCHES} ways", "make it more specific"
            )
        self._matches.append(np.array(found, np.int32).reshape(-1, self.size))

    def arrays(self) -> tuple[np.ndarray, ...]:
        """The `bonds`, `starts` and `matches` of a `Seed`."""
        bonds = [
            (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in self._pattern.GetBonds()
        ]
        starts = np.cumsum([len(each) for each in self._matches], dtype=np.int64)
        return np.array(bonds, np.int32), starts, np.concatenate(self._matches)

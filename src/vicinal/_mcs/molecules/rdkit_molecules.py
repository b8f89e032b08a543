"""Molecules from RDKit and for it. RDKit is imported only when it is called."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...errors import InputError, VicinalError, _quoted
from .rdkit_process import DEFAULT_SECONDS, run_apart
from .tables import (
    AROMATIC,
    ATOM_INPUTS,
    BOND_INPUTS,
    CIS_DOUBLE,
    EITHER_DOUBLE,
    PLAIN_DOUBLE,
    TRANS_DOUBLE,
)

# RDKit takes at most about a second for any input within these limits. Others go to `run_apart`.
SAFE_RINGS, SAFE_LENGTH, _SAFE_BONDS = 32, 4096, 100
_MAX_CIP_STEPS = 1_250_000  # RDKit's documentation gives this as about a second.
_RING_LABEL = re.compile(r"\[[^][]*\]|\s\|.*|(%\d\d|\d)")  # Other digits match without the group.
_READING_FIX = "give a cluster or a lattice as coordinates, or as an mcs.Graph"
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


def quietly() -> Any:
    chem()
    from rdkit import rdBase

    return rdBase.BlockLogs()


def is_smiles(text: str) -> bool:
    """Whether the text has the syntax of a SMILES. Its chemistry is not checked."""
    if not (text.strip() and _ONE_WORD.fullmatch(text)):
        return False
    with quietly():  # The extension of a CXSMILES can make RDKit look for rings.
        return bool(chem().MolFromSmiles(text if _is_safe_smiles(text) else text.split()[0], False))


def from_smiles(text: str) -> Any:
    if not _ONE_WORD.fullmatch(text):
        raise InputError(
            f"{_quoted(text)} is not a SMILES, as it has a space or a foreign character"
        )
    if _is_safe_smiles(text):
        return _parse_smiles(text)
    return run_apart(_parse_smiles, (text,), DEFAULT_SECONDS, f"read {_quoted(text)}", _READING_FIX)


def _is_safe_smiles(text: str) -> bool:
    """Each ring has two labels, so a short SMILES cannot have many."""
    if len(text) <= 2 * SAFE_RINGS:
        return True
    return len(text) <= SAFE_LENGTH and sum(map(bool, _RING_LABEL.findall(text))) <= 2 * SAFE_RINGS


def _parse_smiles(text: str) -> Any:
    with quietly():
        molecule = chem().MolFromSmiles(text.strip())
        if molecule is None:
            raw = chem().MolFromSmiles(text.strip(), sanitize=False)
            raise InputError(f"{_quoted(text)} is not a valid SMILES{_chemistry_problem(raw)}")
    return molecule


def from_mol_block(text: str, keeps_hydrogens: bool) -> Any:
    return _read_mol_block(_parse_mol_block, text, keeps_hydrogens)


def atoms_of_mol_block(text: str) -> tuple[list[int], np.ndarray]:
    """The atomic numbers and the positions. The chemistry need not be valid."""
    numbers, positions = _read_mol_block(_parse_atoms, text)
    return numbers, positions


def _read_mol_block(parse: Callable[..., Any], text: str, *options: Any) -> Any:
    if _is_safe_mol_block(text):
        return parse(text, *options)
    chem()  # A missing RDKit is not the record's fault.
    return run_apart(parse, (text, *options), DEFAULT_SECONDS, "read the record", _READING_FIX)


def _parse_atoms(text: str) -> tuple[list[int], np.ndarray]:
    with quietly():
        molecule = chem().MolFromMolBlock(text, sanitize=False, removeHs=False)
    if molecule is None:
        raise InputError("it is not a valid molfile")
    numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    return numbers, molecule.GetConformer().GetPositions() if numbers else np.empty((0, 3))


def _is_safe_mol_block(text: str) -> bool:
    """The header must tell, because RDKit looks for rings even if it does not sanitize."""
    lines = text.split("\n", 6)
    try:
        return int(lines[5].split()[4] if "V3000" in lines[3] else lines[3][3:6]) <= _SAFE_BONDS
    except (IndexError, ValueError):
        return False


def _parse_mol_block(text: str, keeps_hydrogens: bool) -> Any:
    with quietly():
        molecule = chem().MolFromMolBlock(text, removeHs=not keeps_hydrogens)
        if molecule is None:
            raw = chem().MolFromMolBlock(text, sanitize=False)
            raise InputError(f"the record is not a valid molfile{_chemistry_problem(raw)}")
    return molecule


def _chemistry_problem(unsanitized: Any) -> str:
    problems = () if unsanitized is None else chem().DetectChemistryProblems(unsanitized)
    return f": {problems[0].Message().strip():.100}" if problems else ""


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


def to_posed_binary(molecule: Any) -> bytes:
    return _with_valences(molecule).ToBinary(int(chem().PropertyPickleOptions.CoordsAsDouble))


def to_whole_binary(molecule: Any) -> bytes:
    """With the properties of its atoms and bonds, which a label function may read."""
    options = chem().PropertyPickleOptions
    return molecule.ToBinary(int(options.AllProps) & ~int(options.MolProps))


def atoms_of(molecule: Any) -> Iterator[Any]:
    """This is faster than RDKit's own iterator."""
    return map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))


def bonds_of(molecule: Any) -> Iterator[Any]:
    return map(molecule.GetBondWithIdx, range(molecule.GetNumBonds()))


def positions_of(molecule: Any) -> np.ndarray | None:
    """Those of the first conformer, if it has one."""
    if not molecule.GetNumConformers():
        return None if molecule.GetNumAtoms() else np.empty((0, 3))
    return molecule.GetConformer().GetPositions()


def stereo_kinds(molecule: Any) -> np.ndarray:
    """For each bond, 0 or the kind of double bond."""
    kinds, double = np.zeros(molecule.GetNumBonds(), np.int8), chem().BondType.DOUBLE
    known = {"STEREOANY": EITHER_DOUBLE, "STEREOZ": CIS_DOUBLE, "STEREOE": TRANS_DOUBLE}
    relative = []
    for index, bond in enumerate(bonds_of(molecule)):
        if bond.GetBondType() == double:
            kinds[index] = known.get(stereo := bond.GetStereo().name, PLAIN_DOUBLE)
            relative += [index] * (stereo in ("STEREOCIS", "STEREOTRANS"))
    if relative:  # These refer to neighbors that depend on the order of the atoms.
        from rdkit.Chem import rdCIPLabeler

        labelled = own_copy(molecule)
        rdCIPLabeler.AssignCIPLabels(labelled, [], relative, _MAX_CIP_STEPS)
        for index in relative:
            code = labelled.GetBondWithIdx(index).GetPropsAsDict(True, True).get("_CIPCode", "")
            kinds[index] = known.get(f"STEREO{code.upper()}", PLAIN_DOUBLE)
    return kinds


def count_rings(molecule: Any) -> int:
    return molecule.GetNumBonds() - molecule.GetNumAtoms() + len(chem().GetMolFrags(molecule))


def with_rings(molecule: Any, name: str) -> Any:
    """An `own_copy` that knows its symmetrized smallest set of smallest rings."""
    molecule = own_copy(molecule)
    if count_rings(molecule) <= SAFE_RINGS:
        return _find_rings(molecule)
    fix = "leave out the rules that list rings, such as ring_fusion and functions for labels"
    return run_apart(_find_rings, (molecule,), DEFAULT_SECONDS, f"find the rings of {name}", fix)


def for_labels(graph: Any) -> Any:
    """The molecule of a `Graph`, with all that RDKit would know of it after reading it."""
    molecule = with_rings(graph, "a graph")
    if graph._original is None:
        chem().SetConjugation(molecule)
        chem().SetHybridization(molecule)
        names = {CIS_DOUBLE: "STEREOZ", TRANS_DOUBLE: "STEREOE"}
        for bond, kind in zip(bonds_of(molecule), graph._stereo_kinds().tolist(), strict=True):
            bond.SetStereo(chem().BondStereo.names[names.get(kind, "STEREONONE")])
    return molecule


def _find_rings(molecule: Any) -> Any:
    chem().GetSymmSSSR(molecule)
    return molecule


def bond_rings(molecule: Any, name: str) -> tuple[tuple[int, ...], ...]:
    molecule = with_rings(molecule, name)
    return molecule.GetRingInfo().BondRings()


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
        for atom in atoms_of(molecule)
    ]
    bonds = [
        (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), int(bond.GetBondType()))
        for bond in bonds_of(molecule)
    ]
    return (
        np.array(atoms, np.int32).reshape(-1, ATOM_INPUTS),
        np.array(bonds, np.int32).reshape(-1, BOND_INPUTS),
    )


def pattern_columns(smarts: str) -> tuple[np.ndarray, np.ndarray]:
    return input_columns(chem().MolFromSmarts(smarts))


def own_copy(molecule: Any) -> Any:
    """A new RDKit molecule, with valences, from an RDKit molecule or a `Graph`."""
    if not is_molecule(molecule):
        molecule = molecule._original or _from_graph(molecule)
    molecule = chem().Mol(molecule)
    molecule.UpdatePropertyCache(strict=False)
    return molecule


def _from_graph(graph: Any) -> Any:
    rdkit, tags = chem(), {sign: tag for tag, sign in _chirality_of_tags().items()}
    molecule = rdkit.RWMol()
    degrees = np.bincount(graph.bonds.ravel(), minlength=graph.num_atoms).tolist()
    for row, degree in zip(graph._atoms.tolist(), degrees, strict=True):
        element, isotope, charge, valence, sign = row
        atom = rdkit.Atom(element)
        if graph._from_coordinates:  # RDKit would fill its valences, and turn C=O into CH-OH.
            atom.SetNoImplicit(True)
            atom.SetNumExplicitHs(valence - degree)  # those that `without_hydrogens` took
        atom.SetIsotope(isotope)
        atom.SetFormalCharge(charge)
        atom.SetChiralTag(tags.get(sign, rdkit.ChiralType.CHI_UNSPECIFIED))
        molecule.AddAtom(atom)
    for begin, end, bond_type in graph._bonds.tolist():
        molecule.AddBond(begin, end, rdkit.BondType.values[bond_type])
        for index in (begin, end) if bond_type == AROMATIC else ():
            molecule.GetAtomWithIdx(index).SetIsAromatic(True)
    return molecule

"""The coordinates in a record of an SD file, through RDKit."""

import importlib.util
import io

from ..._mcs.molecules import rdkit_molecules
from .elements import with_elements
from .parsed import Parsed


def parse_molfile(text: str) -> Parsed:
    import ase.io

    _, program, _, counts, *_ = *text.split("\n", 4), "", "", ""
    if "V3000" in counts or importlib.util.find_spec("rdkit"):
        chem = rdkit_molecules.chem()
        from rdkit import rdBase

        with rdBase.BlockLogs():
            molecule = chem.MolFromMolBlock(text, sanitize=False, removeHs=False)
        if molecule is None:
            raise ValueError("it is not a valid molfile")
        numbers = [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
        atoms = ase.Atoms(numbers, molecule.GetConformer().GetPositions() if numbers else None)
    else:  # RDKit is an extra, and V2000 must work without it.
        atoms = ase.io.read(io.StringIO(text), format="sdf")
    is_flat = program[20:22] == "2D" and not atoms.positions[:, 2].any()
    doubts = {"flat_coordinates": "its coordinates are those of a 2D drawing"} if is_flat else {}
    return with_elements(Parsed(atoms, doubts), atoms.numbers)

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
        atoms = ase.Atoms(*rdkit_molecules.atoms_of_mol_block(text))
    else:  # RDKit is an extra, and V2000 must work without it.
        atoms = ase.io.read(io.StringIO(text), format="sdf")
    is_flat = program[20:22] == "2D" and not atoms.positions[:, 2].any()
    doubts = {"flat_coordinates": "its coordinates are those of a 2D drawing"} if is_flat else {}
    return with_elements(Parsed(atoms, doubts), atoms.numbers)

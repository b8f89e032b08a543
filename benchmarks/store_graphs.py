"""Writes `tests/nci_graphs.json.gz`, so that a GPU's tests and benchmark need no RDKit."""

import gzip
import json
from pathlib import Path

from rdkit import Chem, RDConfig, rdBase

from vicinal import mcs

STORED = Path(__file__).parents[1] / "tests/nci_graphs.json.gz"
ORGANIC = {6, 7, 8, 9, 15, 16, 17, 35, 53}


def is_drug_like(molecule):
    return (
        molecule is not None
        and 20 <= molecule.GetNumAtoms() <= 45
        and molecule.GetRingInfo().NumRings() >= 2
        and len(Chem.GetMolFrags(molecule)) == 1
        and all(atom.GetAtomicNum() in ORGANIC for atom in molecule.GetAtoms())
    )


def columns(molecule):
    graph, atoms = mcs.Graph.from_rdkit(molecule), list(molecule.GetAtoms())
    return {
        "elements": graph.elements.tolist(),
        "bonds": graph.bonds.tolist(),
        "orders": graph.orders.tolist(),
        "charges": [atom.GetFormalCharge() for atom in atoms],
        "isotopes": [atom.GetIsotope() for atom in atoms],
        "valences": [atom.GetTotalValence() for atom in atoms],
        "chirality": [0] * len(atoms),  # the source gives none
    }


if __name__ == "__main__":
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    with rdBase.BlockLogs():
        molecules = [Chem.MolFromSmiles(line.split()[0]) for line in lines]
    stored = {
        "format_version": 1,
        "source": "The US National Cancer Institute's open database, as RDKit ships it",
        "graphs": list(map(columns, filter(is_drug_like, molecules))),
    }
    STORED.write_bytes(gzip.compress(json.dumps(stored).encode(), mtime=0))

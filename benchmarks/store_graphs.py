"""Writes `tests/data/*_graphs.json.gz`, so that a GPU's tests and benchmark need no RDKit."""

import gzip
import json
from pathlib import Path

from rdkit import Chem, RDConfig, rdBase

from vicinal import mcs

ORGANIC = {6, 7, 8, 9, 15, 16, 17, 35, 53}
# Their sequences alone, with no modified ends or bridges.
HORMONES = {
    "angiotensin II": "DRVYIHPF",
    "bradykinin": "RPPGFSPFR",
    "substance P": "RPKPQQFFGLM",
    "angiotensin I": "DRVYIHPFHL",
    "oxytocin": "CYIQNCPLG",
    "gonadorelin": "QHWSYGLRPG",
    "alpha-MSH": "SYSMEHFRWGKPV",
    "neurotensin": "QLYENKPRRPYIL",
}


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


def drug_like_molecules():
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    with rdBase.BlockLogs():
        return list(filter(is_drug_like, [Chem.MolFromSmiles(line.split()[0]) for line in lines]))


def peptides():
    """Each hormone and its alanine scan, as far as they have 65 to 128 bonds."""
    sequences = []
    for hormone in HORMONES.values():
        sequences += [hormone, *(f"{hormone[:k]}A{hormone[k + 1 :]}" for k in range(len(hormone)))]
    molecules = map(Chem.MolFromSequence, sequences)
    return [molecule for molecule in molecules if 64 < molecule.GetNumBonds() <= 128]


def store(name, source, molecules):
    stored = {"format_version": 1, "source": source, "graphs": list(map(columns, molecules))}
    path = Path(__file__).parents[1] / f"tests/data/{name}_graphs.json.gz"
    path.write_bytes(gzip.compress(json.dumps(stored).encode(), mtime=0))


if __name__ == "__main__":
    source = "The US National Cancer Institute's open database, as RDKit ships it"
    store("nci", source, drug_like_molecules())
    store("peptide", f"Alanine scans of {', '.join(HORMONES)}, built by RDKit", peptides())

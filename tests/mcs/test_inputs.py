"""Molecules from RDKit, from arrays and from coordinates, and the errors that name them."""

import pickle
import warnings
from pathlib import Path

import ase.build
import numpy as np
import pytest
from ase.collections import g2
from rdkit import Chem, RDConfig, rdBase
from rdkit.Chem import rdDistGeom

import vicinal
from tests.helpers.mcs_scenes import STEREO
from tests.helpers.support import run_python
from vicinal import mcs
from vicinal._mcs.molecules import rdkit_molecules
from vicinal._mcs.molecules.library import MoleculeLibrary
from vicinal._mcs.rules import read_rules


def unusual_molecules():
    yield from map(Chem.MolFromSmiles, STEREO)
    for smiles in (
        *("F/C=C/C=C\\[CH2]", "[CH3:7][1000CH2][Fe+3]", "[C-12]", "C$C", "C~C", "[*:1]C", "[3*]C"),
        *("Cl[Pt@SP1](Cl)(N)N", "C[C@H](N)O |&1:1|", "C" * 255, "C" * 256, "C1" + "C" * 254 + "1"),
    ):
        yield Chem.MolFromSmiles(smiles)
    yield Chem.MolFromSmarts("[#6,#7]~c:[n;R]")
    yield Chem.MolFromSmiles("c1cccc1[N](C)(C)(C)C", sanitize=False)
    yield Chem.MolFromSequence("GAW")
    yield Chem.RWMol(Chem.AddHs(Chem.MolFromSmiles("C/C=C/[C@H](N)O")))
    yield from list(Chem.SDMolSupplier(Path(RDConfig.RDDataDir, "NCI", "first_200.props.sdf")))


@pytest.mark.bounds_build
def test_rdkit_is_read_as_its_functions_tell(monkeypatch):
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    with rdBase.BlockLogs():
        usual = list(filter(None, (Chem.MolFromSmiles(line.split()[0]) for line in lines[::3])))
    molecules, slow, input_columns = (
        [*usual, *unusual_molecules()],
        [],
        rdkit_molecules.input_columns,
    )
    monkeypatch.setattr(
        rdkit_molecules, "input_columns", lambda m: slow.append(m) or input_columns(m)
    )
    saved = MoleculeLibrary(molecules, read_rules({}), str, False).saved()
    expected = zip(*map(input_columns, molecules), strict=True)
    for name, tables in zip(("atoms", "bonds"), expected, strict=True):
        np.testing.assert_array_equal(saved[name], np.concatenate(tables))
    assert 0 < len(slow) < 20


def test_a_graph_from_arrays_is_like_one_from_rdkit():
    graph = mcs.Graph(
        ["C", "C", "N", "C", "O", "O"],
        [(0, 1), (1, 2), (1, 3), (3, 4), (3, 5)],
        [1, 1, 1, 2, 1],
        charges=[0, 0, 1, 0, 0, -1],
        isotopes=[13, 0, 0, 0, 0, 0],
        valences=[4, 4, 4, 4, 2, 1],
        chirality=[0, 1, 0, 0, 0, 0],
    )
    rules = dict.fromkeys(
        ("match_charge", "match_isotope", "match_valence", "match_chirality"), True
    )
    for hand, atoms in (("@", 6), ("@@", 5)):
        other = mcs.Graph.from_rdkit(f"[13CH3][C{hand}]([NH3+])(C(=O)[O-])[H]")
        assert mcs.find([graph, other], **rules).num_atoms == atoms
    assert (other.num_atoms, other.num_bonds) == (6, 5) and other.orders.tolist() == [1, 1, 1, 2, 1]
    assert mcs.find([graph, other], seed="[O-]").num_atoms == 6


def embedded(smiles, seed):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    rdDistGeom.EmbedMolecule(molecule, randomSeed=seed)
    symbols = [atom.GetSymbol() for atom in molecule.GetAtoms()]
    return molecule, ase.Atoms(symbols, molecule.GetConformer().GetPositions())


@pytest.mark.parametrize(
    "smiles",
    [
        *("C[C@H](F)Cl", "F[C@@](Cl)(Br)I", "N[C@@H](O)[C@H](F)Cl", "C[S@+]([O-])CC", "C[P@](F)CC"),
        # With four ligands, but twins among them.
        *("CC(C)[C@H](N)C(C)(C)C", "C1CCCCC1[C@H](C)O", "CC1CCN(CC1)[C@H](C)F"),
        *("C[C@H]1CC[C@@H](C(C)C)[C@H](O)C1", "C[C@H](F)CN1CCC(CC1)CN1CCC(C)CC1"),
    ],
)
def test_coordinates_give_the_bonds_and_the_hands(smiles):
    molecule, atoms = embedded(smiles, 1)
    shuffled = embedded(smiles, 2)[1][np.random.default_rng(0).permutation(len(atoms))]
    graph = mcs.Graph.from_coordinates(shuffled.get_chemical_symbols(), shuffled.positions)
    common = mcs.find([molecule, atoms, graph], match_chirality=True)
    assert (common.num_atoms, common.num_bonds) == (len(atoms), molecule.GetNumBonds())
    assert (atoms.numbers[common.atom_map[1]] == shuffled.numbers[common.atom_map[2]]).all()
    shuffled.positions *= -1
    assert mcs.find([molecule, shuffled], match_chirality=True).num_atoms < len(atoms)
    assert mcs.find([molecule, shuffled]).num_atoms == len(atoms)


@pytest.mark.parametrize(
    "isomers",
    [
        ("C[C@H]1CC[C@H](C)CC1", "C[C@H]1CC[C@@H](C)CC1"),
        ("C1CC[C@H]2CCCC[C@H]2C1", "C1CC[C@H]2CCCC[C@@H]2C1"),
        ("C[C@H](O)[C@H](O)[C@H](O)C", "C[C@H](O)[C@@H](O)[C@H](O)C"),
    ],
)
def test_coordinates_tell_isomers_whose_centres_have_twin_ligands(isomers):
    (molecule, atoms), (_, isomer) = (embedded(smiles, 1) for smiles in isomers)
    assert mcs.find([molecule, atoms], match_chirality=True).num_bonds == molecule.GetNumBonds()
    assert mcs.find([isomer, atoms], match_chirality=True).num_bonds < molecule.GetNumBonds()


@pytest.mark.parametrize(
    ("smiles", "rules", "message"),
    [
        ("CC=O", {}, "no bond orders"),
        ("c1ccccc1", {"bonds": "exact"}, "no bond orders"),
        ("CC=O", {"bonds": "any", "match_valence": True}, "no valences"),
        ("C[O-]", {"match_charge": True}, "no charges"),
        ("[13CH3]O", {"match_isotope": True}, "no isotopes"),
    ],
)
def test_comparing_what_coordinates_lack_gives_a_warning(smiles, rules, message):
    molecule, atoms = embedded(smiles, 1)
    stored = pickle.loads(pickle.dumps(mcs.Graph.from_coordinates(atoms)))
    for call, other in ((mcs.find, atoms), (mcs.pairwise, stored)):
        with pytest.warns(UserWarning, match=rf"mols\[1\] .*{message}.* mols\[0\]") as caught:
            call([molecule, other], **rules)
        assert [each.filename for each in caught] == [__file__]


def test_a_similarity_warns_of_hydrogens_on_one_side_only():
    smiles = "CC(=O)Oc1ccccc1C(=O)O"
    molecule, atoms = embedded(smiles, 1)
    heavy = atoms[atoms.numbers > 1]
    for pair in ([atoms, smiles], [atoms, heavy], [molecule, heavy]):
        with pytest.warns(UserWarning, match=r"mols\[0\] has its hydrogens as atoms"):
            mcs.pairwise(pair, bonds="any")
    with warnings.catch_warnings(action="error"):
        for pair in ([molecule, atoms], [smiles, heavy]):
            assert mcs.pairwise(pair, bonds="any").similarity == 1
        assert mcs.find([smiles, atoms], bonds="any").num_bonds == 13
        mcs.pairwise(g2)  # Some have no hydrogen, and lack none.


def test_a_molecule_across_the_faces_of_its_cell():
    benzene = ase.build.molecule("C6H6", cell=[9] * 3, pbc=True)
    benzene.wrap()
    assert mcs.Graph.from_coordinates(benzene).num_bonds == 12
    assert mcs.Graph.from_coordinates(benzene, scale=0.5).num_bonds == 0
    assert mcs.Graph.from_coordinates([], np.empty((0, 3))).num_atoms == 0


def test_all_but_smiles_works_without_rdkit():
    program = """
import sys; sys.modules["rdkit"] = None
import ase.build, vicinal
common = vicinal.mcs.find([ase.build.molecule(name) for name in ("CH3OH", "CH3CH2OH")])
print(common.num_atoms, common.smarts.count("#1"))
vicinal.mcs.find(["C", "C"])
"""
    done = run_python("-c", program, check=False)
    assert done.stdout.split() == ["5", "3"] and ".[mcs]" in done.stderr.splitlines()[-1]


TWO = ["CCO", "CCN"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mcs.find(["C", None]), r"mols\[1\] is None"),
        (lambda: mcs.find(["C", "C", "C1CC"]), r"mols\[2\]: 'C1CC' is not a valid SMILES"),
        (lambda: mcs.find(["c1cccc1", "C"]), r"mols\[0\].*kekulize"),
        (lambda: mcs.find(["CC O", "C"]), "has a space"),
        (lambda: mcs.find(["CC–O", "C"]), "foreign character"),
        (lambda: mcs.find([float("nan"), "C"]), r"mols\[0\] is a float"),
        (lambda: mcs.find(["C", "C" * 1025]), r"mols\[1\] has 1025 atoms.*limit is 1024"),
        (lambda: mcs.pairwise(TWO, ["C", None]), r"others\[1\] is None"),
        (lambda: mcs.find("CCO"), "list of molecules"),
        (lambda: mcs.find(["CCO"]), "at least two"),
        (lambda: mcs.find(TWO, 80), "threshold is a fraction"),
        (lambda: mcs.find(TWO, 0), "threshold must be positive"),
        (lambda: mcs.find(TWO, timeout=-1), "timeout must be positive"),
        (lambda: mcs.find(TWO * 2, method="mapping"), "takes two molecules"),
        (lambda: mcs.find(TWO, bonds="strict"), "bonds must be one of"),
        (lambda: mcs.find(TWO, complete_rings="no"), "complete_rings"),
        (lambda: mcs.find(TWO, seed="C("), "not a valid SMARTS"),
        (lambda: mcs.find(TWO, seed="C.C"), "one connected piece"),
        (lambda: mcs.find(TWO, seed="O"), r"does not occur in mols\[1\]"),
        (lambda: mcs.find(TWO, seed="[O,N]"), "loosen the rules"),
        (lambda: mcs.pairwise(TWO, device="tpu"), "device must be one of"),
        (lambda: mcs.pairwise(TWO, pairs=[[0, 1], [0, -1]]), r"pairs\[1\] is \[0, -1\]"),
        (lambda: mcs.pairwise(TWO, ["C"], [[1, 1]]), "below 2 and 1"),
        (lambda: mcs.pairwise(TWO, pairs=[0, 1]), r"shape \(P, 2\)"),
        (lambda: mcs.pairwise(["C"] * 10**6), "499,999,500,000 pairs"),
        (lambda: mcs.pairwise(TWO)[0, 1], "number of a pair"),
        (lambda: mcs.Graph(["C", "Xx"], []), r"elements\[1\] is 'Xx'"),
        (lambda: mcs.Graph([6, 6], [(0, 2)]), r"bonds\[0\] is \[0, 2\]"),
        (lambda: mcs.Graph([6, 6], [(1, 1)]), "must join two atoms"),
        (lambda: mcs.Graph([6, 6], [(0, 1), (1, 0)]), r"bonds\[1\] repeats"),
        (lambda: mcs.Graph([6, 6], [(0, 1, 2)]), "give orders apart"),
        (lambda: mcs.Graph([6, 6], [(0, 1)], [2.5]), r"orders\[0\] is 2.5"),
        (lambda: mcs.Graph([6, 6], [(0, 1)], charges=[0]), "charges must have shape"),
        (lambda: mcs.Graph([6, 6], [(0, 1)], chirality=[1, 0]), "atom 0 has a chirality"),
        (lambda: mcs.Graph.from_rdkit(None), "got None"),
        (lambda: mcs.Graph.from_coordinates([6, 6], np.eye(3)), "positions must have shape"),
        (lambda: mcs.find([ase.Atoms("H", [[np.nan] * 3]), "C"]), r"mols\[0\]: .*finite"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(vicinal.InputError, match=message):
        call()


def test_an_unknown_rule_is_named():
    with pytest.raises(TypeError, match="did you mean complete_rings"):
        mcs.find(TWO, completeRings=True)

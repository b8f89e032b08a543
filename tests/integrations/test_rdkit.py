"""`FindMCS` against RDKit's on real molecules, and Lomap running on it."""

import importlib
import inspect
import itertools
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem, RDConfig, rdBase
from rdkit.Chem import rdDistGeom, rdFMCS, rdMolDescriptors

import vicinal
from tests.helpers.mcs_scenes import tangle
from tests.helpers.snippets import run_page
from tests.helpers.support import ROOT
from vicinal.integrations import rdkit as ours

ATOMS, BONDS, RINGS = rdFMCS.AtomCompare, rdFMCS.BondCompare, rdFMCS.RingCompare
LIGANDS = Path(RDConfig.RDContribDir, "FreeWilson/data/cmet_ligands.sdf")


@pytest.fixture(scope="module")
def nci():
    """Without bridged rings, which RDKit may leave open although they must be complete."""
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    with rdBase.BlockLogs():
        molecules = [Chem.MolFromSmiles(line.split()[0]) for line in lines]
    molecules = [m for m in molecules if m and not rdMolDescriptors.CalcNumBridgeheadAtoms(m)]
    molecules = [m for m in molecules if max(a.GetDegree() for a in m.GetAtoms()) <= 4]
    return [m for m in molecules if 10 <= m.GetNumBonds() <= 20 and m.GetRingInfo().NumRings()]


def read(*smiles):
    return list(map(Chem.MolFromSmiles, smiles))


def parameters(atoms=(), bonds=(), **settings):
    given = rdFMCS.MCSParameters()
    for owner, names in (
        (given.AtomCompareParameters, atoms),
        (given.BondCompareParameters, bonds),
    ):
        for name in names:
            setattr(owner, name, True)
    for name, value in settings.items():
        setattr(given.AtomCompareParameters if name == "MaxDistance" else given, name, value)
    return given


def both(molecules, *arguments, **keywords):
    """Our checked result and RDKit's."""
    found = ours.FindMCS(molecules, *arguments, **keywords)
    assert type(found.numAtoms) is type(found.numBonds) is int and found.canceled is False
    assert (found.queryMol is None) == (found.smartsString == "") == (found.numAtoms == 0)
    if pattern := found.queryMol:
        assert (pattern.GetNumAtoms(), pattern.GetNumBonds()) == (found.numAtoms, found.numBonds)
        assert all(each.HasSubstructMatch(pattern) for each in molecules)
    return found, rdFMCS.FindMCS(molecules, *arguments, **keywords)


def sets_of(nci, count=60):
    random = np.random.default_rng(0)
    for size in [2] * count + [3, 4] * (count // 6):  # Neighbors in the file are often related.
        yield nci[random.integers(len(nci) - 400) :: random.choice([1, 1, 99])][:size]


class Heteroatoms(rdFMCS.MCSAtomCompare):
    def __call__(self, options, first, i, second, j):
        are_carbon = (m.GetAtomWithIdx(k).GetAtomicNum() == 6 for m, k in ((first, i), (second, j)))
        return len(set(are_carbon)) == 1 and self.CheckAtomRingMatch(options, first, i, second, j)


class NearElements(rdFMCS.MCSAtomCompare):
    """C matches N, and N matches O, but C does not match O. Nor is it symmetric."""

    def __call__(self, options, first, i, second, j):
        step = second.GetAtomWithIdx(j).GetAtomicNum() - first.GetAtomWithIdx(i).GetAtomicNum()
        return step in (0, 1)


class NearOrders(rdFMCS.MCSBondCompare):
    def __call__(self, options, first, i, second, j):
        orders = [m.GetBondWithIdx(k).GetBondTypeAsDouble() for m, k in ((first, i), (second, j))]
        is_alike = abs(orders[0] - orders[1]) < 1
        return is_alike and (
            not options.RingMatchesRingOnly or self.CheckBondRingMatch(options, first, i, second, j)
        )


CALLS = {
    "plain": {},
    "any atom": {"atomCompare": ATOMS.CompareAny, "matchValences": True},
    "exact": {"bondCompare": BONDS.CompareOrderExact, "matchValences": True},
    "rings": {"ringMatchesRingOnly": True},
    "complete": {"completeRingsOnly": True},
    "as in Lomap": {"atomCompare": ATOMS.CompareAny, "bondCompare": BONDS.CompareAny}
    | {"ringMatchesRingOnly": True, "completeRingsOnly": True},
    "permissive": {"completeRingsOnly": True, "ringCompare": RINGS.PermissiveRingFusion},
    "ring atoms": {"parameters": parameters(["RingMatchesRingOnly"])},
    "ring bonds": {"parameters": parameters([], ["RingMatchesRingOnly"])},
    "complete atoms": {"parameters": parameters(["CompleteRingsOnly"])},
    "charges": {"parameters": parameters(["MatchFormalCharge", "MatchIsotope"])},
    "classes": {"parameters": parameters(["RingMatchesRingOnly"], AtomTyper=Heteroatoms())},
    "atom table": {"parameters": parameters(AtomTyper=NearElements())},
    "bond table": {"parameters": parameters(BondTyper=NearOrders())},
    "ring table": {"parameters": parameters([], ["CompleteRingsOnly"], BondTyper=NearOrders())},
}


@pytest.mark.parametrize("name", CALLS)
def test_sizes_are_rdkits_on_real_molecules(nci, name):
    for molecules in sets_of(nci):
        found, theirs = both(molecules, **CALLS[name])
        if name == "complete atoms" and theirs.numBonds == 1:
            continue  # RDKit falls back on any common bond, even one at a lone ring atom.
        assert found.numBonds == theirs.numBonds, list(map(Chem.MolToSmiles, molecules))
        assert found.numAtoms >= theirs.numAtoms and bool(found.numAtoms) == bool(theirs.numAtoms)


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize("fusion", [RINGS.PermissiveRingFusion, RINGS.StrictRingFusion])
def test_fused_rings_are_never_worse_than_rdkits_and_mostly_equal(nci, fusion, complete):
    """RDKit gives up a fragment that breaks the rule, although another bond may mend it."""
    fused = [each for each in nci if each.GetRingInfo().IsRingFused(0)]
    random, gains = np.random.default_rng(0), []
    for size in [2] * 60 + [3] * 10:
        molecules = [fused[k] for k in random.integers(len(fused), size=size)]
        found, theirs = both(molecules, completeRingsOnly=complete, ringCompare=fusion)
        gains.append(found.numBonds - theirs.numBonds)
    assert min(gains) == 0 and np.mean(np.equal(gains, 0)) > 0.9


@pytest.mark.parametrize(
    "smiles",
    [
        ("C[C@H](N)C(=O)O", "NCC(=O)O"),
        ("C[C@H](N)C(=O)O", "CC(N)C(=O)O"),
        ("CC(N)C(=O)O", "C[C@H](N)C(=O)O"),
        ("C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"),
        ("C[C@H](N)C(=O)O", "N[C@H](C(=O)O)C", "CC[C@H](N)C(=O)O"),
        ("NCC(=O)O", "C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"),
        ("OC/C=C/CN", "OC/C=C\\CN"),
    ],
)
def test_chirality_is_one_sided_as_in_rdkit(smiles):
    found, theirs = both(read(*smiles), matchChiralTag=True)
    assert (found.numAtoms, found.numBonds) == (theirs.numAtoms, theirs.numBonds)


@pytest.mark.parametrize("typer", [BONDS.CompareOrder, BONDS.CompareAny])
def test_the_stereo_of_bonds(typer):
    for smiles in itertools.permutations(["OC/C=C/CN", "OC/C=C\\CN", "OCC=CCN", "OCCCCN"], 2):
        found, theirs = both(read(*smiles), parameters([], ["MatchStereo"], BondTyper=typer))
        assert found.numBonds == theirs.numBonds


@pytest.mark.parametrize("distance", [0.3, 1.0])
def test_distances_of_posed_ligands(distance):
    ligands = list(Chem.SDMolSupplier(str(LIGANDS)))
    for first, size in itertools.product(range(0, 20, 2), (2, 3)):
        given = parameters(["RingMatchesRingOnly"], MaxDistance=distance)
        found, theirs = both(ligands[first : first + size], given)
        assert found.numBonds == theirs.numBonds


def first_words(result):
    queries = [atom.DescribeQuery().split()[0] for atom in result.queryMol.GetAtoms()]
    return sorted(queries), sorted(
        each.GetSmarts().count("@") for each in result.queryMol.GetBonds()
    )


@pytest.mark.parametrize(
    "name", ["plain", "any atom", "rings", "complete", "as in Lomap", "charges"]
)
def test_patterns_have_rdkits_form(name):
    for smiles in (
        ("c1ccoc1-c1ccccc1", "c1cc[nH]c1-c1ccccc1"),
        ("c1ccoc1CCO", "c1cc[nH]c1CCN"),
        ("CCC1CC1", "CCC1CCC1"),
    ):
        found, theirs = both(read(*smiles), **CALLS[name])
        assert first_words(found) == first_words(theirs)


def test_a_strict_pattern_rejects_what_rdkits_rejects():
    molecules = read("CC1CCCCC1", "OC1CCCCC1")
    for result in both(molecules, completeRingsOnly=True, ringCompare=RINGS.StrictRingFusion):
        assert "r6,!R1" in result.smartsString
        assert not read("C1CC2CC2C1")[0].HasSubstructMatch(result.queryMol)


@pytest.mark.parametrize("smiles", [("CCOSCCN", "CCOPCCN"), ("OCCSCCN", "CCOPCCN", "NCCCCCCO")])
def test_store_all_gives_each_largest_fragment(smiles):
    molecules, given = read(*smiles), parameters(StoreAll=True)
    results = ours.FindMCS(molecules, given), rdFMCS.FindMCS(molecules, given)
    found = [
        {
            Chem.CanonSmiles(Chem.MolToSmiles(Chem.MolFromSmarts(m)))
            for m in each.degenerateSmartsQueryMolDict
        }
        for each in results
    ]
    assert found[0] == found[1] == {"CCN", "CCO"}
    assert [(each.smartsString, each.queryMol) for each in results] == [("", None)] * 2


def test_store_all_gives_the_fragments_of_every_subset_once():
    given = parameters(StoreAll=True, Threshold=0.6)
    found = ours.FindMCS(read("NNNCOOO", "NNNSSSSS", "OOOPPPPP"), given)
    assert sorted(found.degenerateSmartsQueryMolDict) == ["[#7]-[#7]-[#7]", "[#8]-[#8]-[#8]"]
    assert len(ours.FindMCS(read("NCO", "OCNS", "PPOCN"), given).degenerateSmartsQueryMolDict) == 1


def test_thresholds_timeouts_and_seeds():
    molecules = read("CCCO", "CCCN", "CO")
    for threshold in (0, 0.6, 1):
        sizes = {each.FindMCS(molecules, True, threshold, 0).numBonds for each in (ours, rdFMCS)}
        assert len(sizes) == 1
    hard = [tangle(seed).rdkit for seed in range(2)]
    assert ours.FindMCS(hard, timeout=1).canceled is True
    assert both(read("CCCCOC=O", "CCCCNC=O"), seedSmarts="C=O")[0].numBonds == 1
    with pytest.warns(UserWarning, match="seed is ignored"), rdBase.BlockLogs():
        assert {each.numBonds for each in both(molecules[:2], seedSmarts="S")} == {2}


def test_the_keywords_are_rdkits():
    listed = rdFMCS.FindMCS.__doc__.split("-> MCSResult")[0]
    names = [name for name in inspect.signature(ours.FindMCS).parameters if name != "parameters"]
    assert names == [each.split(")")[1].split("=")[0].split()[0] for each in listed.split("(")[2:]]
    assert {name for name in dir(rdFMCS) if name[0] != "_"} <= set(dir(ours))


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("ProgressCallback", rdFMCS.MCSProgress),
        ("FinalMatchChecker", rdFMCS.MCSFinalMatchCheck),
        ("ShouldAcceptMCS", rdFMCS.MCSAcceptance),
    ],
)
def test_callbacks_are_refused_by_name(name, base):
    callback = type("Callback", (base,), {"__call__": lambda *_: True})()
    with pytest.raises(vicinal.InputError, match=name):
        ours.FindMCS(read("CC", "CC"), parameters(**{name: callback}))


def test_bad_calls():
    with pytest.raises(ValueError, match=r"mols\[1\] is None"):
        ours.FindMCS([*read("C"), None])
    with pytest.raises(ValueError, match="not a valid SMARTS"):
        ours.FindMCS(read("C", "C"), seedSmarts="((")
    with pytest.raises(TypeError, match="not both"):
        ours.FindMCS(read("C", "C"), parameters(), threshold=0.5)


@pytest.mark.parametrize("options", [{}, {"threed": True, "max3d": 1000.0}], ids=str)
def test_lomap_scores_ligands_as_it_does_with_rdkit(monkeypatch, options):
    monkeypatch.syspath_prepend(next(ROOT.glob(".venv/lomap/lib/python3.12/site-packages")))
    lomap = importlib.import_module("lomap.mcs")
    ligands = list(Chem.SDMolSupplier(str(LIGANDS), removeHs=False))[:7]
    furan, pyrrole = map(Chem.AddHs, read("c1ccccc1Cc1ccoc1", "c1ccccc1Cc1cc[nH]c1"))
    for molecule in (furan, pyrrole):
        rdDistGeom.EmbedMolecule(molecule, randomSeed=1)
    pairs = [*itertools.combinations(ligands, 2), *[(furan, pyrrole)] * (not options)]

    def scores():
        results = (lomap.MCS(Chem.Mol(a), Chem.Mol(b), **options) for a, b in pairs)
        return [(len(each.heavy_atom_mcs_map()), each.mcsr()) for each in results]

    expected = scores()
    monkeypatch.setattr(lomap, "rdFMCS", ours)  # as if its import were changed
    assert scores() == expected and (options or expected[-1][0] == 12)


def test_the_manual_page():
    run_page("rdkit")

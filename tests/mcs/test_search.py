"""Both methods against brute force, against RDKit, and against each other."""

import itertools
import json
from pathlib import Path

import ase.build
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem, RDConfig, rdBase
from rdkit.Chem import rdFMCS

import vicinal
from tests.helpers.mcs_oracle import Plain, assert_valid, best_size, required_of
from tests.helpers.mcs_scenes import (
    STEREO,
    deepest_graphs,
    each_method,
    random_family,
    random_rules,
    renumbered,
    tangle,
)
from tests.helpers.strategies import fewer, seeds
from tests.helpers.support import ROOT
from vicinal import mcs
from vicinal._mcs.cpu import solving

HARD = {case["name"]: case for case in json.loads((ROOT / "tests/data/mcs_hard.json").read_text())}


def size_with_seed(plains, chain, **options):
    seed = "~".join(f"[#{element}]" for element in chain)
    try:
        common = mcs.find([each.graph() for each in plains], seed=seed, **options)
    except vicinal.InputError as error:
        assert "seed" in str(error)
        return 0, 0
    assert common.optimal
    assert_valid(common, plains, options, options.get("threshold", 1.0))
    return common.num_atoms, common.num_bonds


def random_chain(random):
    return random.choice([6, 6, 6, 7], random.choice([0, 0, 0, 0, 1, 2, 3])).tolist()


@given(seeds)
@pytest.mark.quick
def test_pairs_equal_brute_force(seed):
    random = np.random.default_rng(seed)
    plains, rules, chain = (
        random_family(random, 2, 7, 8),
        random_rules(random),
        random_chain(random),
    )
    expected = best_size(plains, rules, seed=chain)
    for method in ("mapping", "grow"):
        assert size_with_seed(plains, chain, method=method, **rules) == expected, method


@pytest.mark.bounds_build
@fewer(2)
@given(seeds, st.integers(3, 5), st.sampled_from([1.0, 1.0, 0.7, 0.5, 0.1]))
@pytest.mark.quick
def test_sets_equal_brute_force(seed, count, threshold):
    random = np.random.default_rng(seed)
    plains, rules = random_family(random, count, 6, 7), random_rules(random)
    chain = random_chain(random)
    expected = best_size(plains, rules, threshold, chain)
    assert size_with_seed(plains, chain, threshold=threshold, **rules) == expected


@pytest.mark.bounds_build
@given(seeds)
def test_larger_pairs_agree_in_any_order_and_with_any_pauses(monkeypatch, seed):
    random = np.random.default_rng(seed)
    plains, rules = random_family(random, 2, 16, 18), random_rules(random)
    chain, sizes = random_chain(random), set()
    for method in ("mapping", "grow"):
        for steps in (2**20, 64):
            monkeypatch.setattr(solving, "STEPS_BETWEEN_PAUSES", steps)
            plains = [renumbered(each, random) for each in reversed(plains)]
            sizes.add(size_with_seed(plains, chain, method=method, **rules))
    assert len(sizes) == 1


def checked(molecules, threshold=1.0, method="auto", **rules):
    common = mcs.find(molecules, threshold, method=method, **rules)
    assert common.optimal
    assert_valid(common, list(map(Plain.from_rdkit, molecules)), rules, threshold)
    pattern = Chem.MolFromSmarts(common.smarts)
    assert (pattern.GetNumAtoms(), pattern.GetNumBonds()) == (common.num_atoms, common.num_bonds)
    for molecule, atoms in zip(molecules, common.atom_map.tolist(), strict=True):
        if atoms and atoms[0] >= 0:
            chiral = rules.get("match_chirality", False)
            assert tuple(atoms) in molecule.GetSubstructMatches(
                pattern, False, chiral, maxMatches=0
            )
    return common


@each_method
@pytest.mark.parametrize("name", HARD)
@pytest.mark.slow
def test_hard_cases(name, method):
    case = HARD[name]
    molecules = list(map(Chem.MolFromSmiles, case["smiles"]))
    common = checked(molecules, method=method if len(molecules) == 2 else "auto", **case["rules"])
    assert common.num_atoms == case.get("atoms", common.num_atoms)
    assert common.num_bonds == case.get("bonds", common.num_bonds)


@pytest.fixture(scope="module")
def nci():
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    with rdBase.BlockLogs():
        molecules = [Chem.MolFromSmiles(line.split()[0]) for line in lines[:3000]]
    return [each for each in molecules if each is not None and each.GetNumBonds() <= 22]


@pytest.mark.parametrize(
    ("rules", "theirs"),
    [
        ({}, {}),
        ({"bonds": "exact"}, {"bondCompare": rdFMCS.BondCompare.CompareOrderExact}),
        ({"bonds": "any"}, {"bondCompare": rdFMCS.BondCompare.CompareAny}),
        ({"atoms": "any"}, {"atomCompare": rdFMCS.AtomCompare.CompareAny}),
        ({"match_valence": True}, {"matchValences": True}),
        ({"ring_matches_ring": True}, {"ringMatchesRingOnly": True}),
        ({"threshold": 0.6}, {}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_nci_molecules_agree_with_rdkit(nci, rules, theirs):
    random = np.random.default_rng(0)
    for count in [2] * 100 + [3, 4, 5] * 10:
        # Neighbors in the file are often related.
        first, stride = random.integers(len(nci) - 1000), random.choice([1, 1, 199])
        molecules = nci[first::stride][:count]
        # RDKit's own threshold can miss the answer, so it gets each subset.
        subsets = itertools.combinations(molecules, required_of(count, rules.get("threshold", 1)))
        expected = max(rdFMCS.FindMCS(subset, **theirs).numBonds for subset in subsets)
        for method in ("auto", "grow"):
            assert checked(molecules, method=method, **rules).num_bonds == expected


@fewer(2)
@given(seeds)
def test_smarts_match_under_any_rules_and_atom_order(seed):
    random = np.random.default_rng(seed)
    rules, sizes = random_rules(random) | {"match_chirality": random.random() < 0.7}, set()
    first = random.integers(len(STEREO))
    molecules = [
        Chem.MolFromSmiles(STEREO[first - k]) for k in random.integers(0, 2, random.integers(2, 4))
    ]
    molecules = list(map(Chem.AddHs, molecules)) if random.random() < 0.2 else molecules
    for _ in range(2):
        options = Chem.SmilesParserParams()
        options.removeHs = False
        texts = [
            Chem.MolToRandomSmilesVect(each, 1, int(random.integers(1, 2**30)))[0]
            for each in molecules
        ]
        common = checked([Chem.MolFromSmiles(text, options) for text in texts], **rules)
        sizes.add((common.num_atoms, common.num_bonds))
    assert len(sizes) == 1


@each_method
@pytest.mark.parametrize(
    ("smiles", "rules", "expected"),
    [
        (["C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"], {}, (6, 5)),
        (["C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O"], {"match_chirality": True}, (5, 4)),
        (["C[C@H](N)C(=O)O", "N[C@H](C(=O)O)C"], {"match_chirality": True}, (6, 5)),
        (["C[C@H](N)C(=O)O", "CC(N)C(=O)O"], {"match_chirality": True}, (3, 2)),
        (["CCCC.[Na+].CCO", "[Na+].OCC"], {}, (3, 2)),
        (["[Na+].[Cl-]", "[Na+].CC"], {}, (1, 0)),
        (["C", "C"], {}, (1, 0)),
        (["", "CC"], {}, (0, 0)),
        (["", ""], {}, (0, 0)),
        (["C1CC1", "CC(C)C"], {}, (3, 2)),  # Their line graphs are equal.
        (["C1CC1OCCCC", "C1CC1SCCCC"], {}, (4, 3)),  # Atoms break the tie.
        (["c1ccccc1CCO", "C1CCCC1CCO"], {"complete_rings": True}, (4, 3)),
        (["CCCCCCSC=O", "CCCCCCNC=O"], {"seed": "C=O"}, (2, 1)),
    ],
)
def test_small_cases(smiles, rules, expected, method):
    common = checked(list(map(Chem.MolFromSmiles, smiles)), method=method, **rules)
    assert (common.num_atoms, common.num_bonds) == expected


def cyclodextrin(units):
    return Chem.MolFromSmiles("O9" + "C1C(CO)OC(C(O)C1O)O" * (units - 1) + "C1C(CO)OC9C(O)C1O")


@pytest.mark.parametrize("complete_rings", [False, True])
@pytest.mark.slow
def test_cages_chains_and_macrocycles(complete_rings):
    cage = mcs.Graph.from_coordinates(ase.build.molecule("C60"))
    order = np.random.default_rng(0).permutation(60)
    doped = mcs.Graph([7] + [6] * 59, order[cage.bonds])
    for molecules, expected in (
        ([cage, mcs.Graph([6] * 60, order[cage.bonds])], 90),
        ([cage, doped], 87),
        (["C" * 520 + "O", "N" + "C" * 500 + "S"], 499),
        (list(map(cyclodextrin, (6, 7, 7))), 10 if complete_rings else 71),
    ):
        common = mcs.find(molecules, complete_rings=complete_rings)
        assert (common.num_bonds, common.optimal) == (expected, True)


@pytest.mark.bounds_build
@pytest.mark.parametrize("seed", range(16))
@pytest.mark.slow
def test_searches_that_are_long_enough_to_aim_agree_with_growth(seed):
    random = np.random.default_rng(seed)
    graphs = [tangle(random, 16, 21).graph() for _ in range(2)]
    rules = {
        "maximize": ["atoms", "bonds"][seed % 2],
        "seed": "C~C" if seed > 11 else None,
    }
    mapped, grown = (mcs.find(graphs, method=method, **rules) for method in ("mapping", "grow"))
    assert (mapped.num_atoms, mapped.num_bonds) == (grown.num_atoms, grown.num_bonds)


@each_method
def test_explicit_hydrogens(method):
    molecules = [Chem.AddHs(Chem.MolFromSmiles(f"CC(C)(C)CCCCCCCC{end}")) for end in "ON"]
    common = mcs.find(molecules, method=method)
    assert (common.num_atoms, common.num_bonds) == (37, 36)
    assert_valid(common, list(map(Plain.from_rdkit, molecules)), {})


@each_method
@pytest.mark.parametrize("size", [64, 65, 128, 129, 256, 257, 1024])
@pytest.mark.slow
def test_each_width_to_its_last_bit(size, method):
    elements, ring = [7] + [6] * (size - 1), [(k, (k + 1) % size) for k in range(size)]
    whole = mcs.Graph(elements, ring)
    broken = mcs.Graph(elements[::-1], ring[:-4] + ring[-3:])
    for other, bonds in ((whole, size), (broken, size - 1)):
        common = mcs.find([whole, other], method=method)
        assert (common.num_atoms, common.num_bonds, common.optimal) == (size, bonds, True)
        assert (whole.elements[common.atom_map[0]] == other.elements[common.atom_map[1]]).all()
        assert len(set(common.atom_map[1].tolist())) == size


@pytest.mark.bounds_build
@each_method
@pytest.mark.slow
def test_the_deepest_searches_fit_their_stacks(method):
    for graph, rules in itertools.product(deepest_graphs(), ({}, {"complete_rings": True})):
        assert mcs.find([graph, graph], method=method, **rules).num_bonds == graph.num_bonds

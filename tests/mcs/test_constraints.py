"""Poses, fused rings, stereo and own labels, and all maps under them, against brute force."""

import itertools
import math
import pickle
import warnings

import ase.build
import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from rdkit import Chem
from rdkit.Chem import rdDistGeom

import vicinal
from tests.helpers.mcs_oracle import Plain, assert_valid, largest_maps, required_of
from tests.helpers.mcs_scenes import SERIES, posed_family, random_constraints, renumbered, tangle
from tests.helpers.strategies import fewer, seeds
from vicinal import mcs
from vicinal._mcs.cpu import solving


def found(plains, chain=(), **options):
    """The checked answer, or `None` if the seed is in none."""
    seed = "~".join(f"[#{element}]" for element in chain)
    try:
        common = mcs.find([each.graph() for each in plains], seed=seed, **options)
    except vicinal.InputError as error:
        assume("match_bond_stereo needs" not in str(error) or "bonds" not in options)
        assert "seed" in str(error)
        return None
    assert common.optimal
    assert_valid(common, plains, options, options.get("threshold", 1.0))
    return common


def size_of(common):
    return (common.num_atoms, common.num_bonds) if common else (0, 0)


def random_chain(random):
    return [6] * random.choice([0, 0, 0, 0, 0, 1, 2])


def without_hydrogen_order(plains, columns):
    def name(plain, atom):
        others = plain.neighbors[atom]
        is_leaf = plain.elements[atom] == 1 and len(others) == 1
        on_hydrogen = is_leaf and plain.elements[others[0]] == 1
        is_alone = on_hydrogen and len(plain.neighbors[others[0]]) == 1
        return ~others[0] if is_leaf and not is_alone else atom

    return tuple(sorted(tuple(map(name, plains, column)) for column in columns))


def squared_sum(plains, columns):
    first, second = np.transpose(list(columns))
    return ((plains[0].positions[first] - plains[1].positions[second]) ** 2).sum()


def assert_all_maps(common, plains, expected):
    maps = [without_hydrogen_order(plains, each.T.tolist()) for each in common.all_maps(10**5)]
    assert sorted(maps) == sorted({without_hydrogen_order(plains, each) for each in expected})


@given(seeds)
@pytest.mark.quick
def test_pairs_and_all_their_maps_equal_brute_force(seed):
    random = np.random.default_rng(seed)
    plains, rules = posed_family(random, 2, 7, 8), random_constraints(random)
    chain = random_chain(random)
    size, maps = largest_maps(plains, rules, chain)
    common, closest = (found(plains, chain, tie_break=each, **rules) for each in (None, "rmsd"))
    assert size_of(common) == size_of(closest) == size
    if maps:
        assert_all_maps(common, plains, maps)
        costs = [
            squared_sum(plains, each.T) for each in (closest.atom_map, *closest.all_maps(10**5))
        ]
        assert costs[0] == pytest.approx(min(squared_sum(plains, each) for each in maps), abs=1e-6)
        least = {}
        for each in sorted(maps, key=lambda each: squared_sum(plains, each)):
            least.setdefault(without_hydrogen_order(plains, each), squared_sum(plains, each))
        np.testing.assert_allclose(costs, [costs[0], *least.values()], atol=1e-6)


def test_a_single_bond_does_not_join_an_e_to_a_z():
    series = ["CCCC", "C/C=C/CC", "C/C=C\\CC"]
    with pytest.raises(vicinal.InputError, match="tells double bonds from the others"):
        mcs.find(series, bonds="any", match_bond_stereo=True)
    assert mcs.find(series, match_bond_stereo=True).num_bonds == 2
    assert mcs.find(series[:2] * 2, bonds="any", match_bond_stereo=True).num_bonds == 3


@pytest.mark.parametrize("copies", [1, 2])
def test_a_bridging_hydrogen_is_no_twin_of_a_terminal_one(copies):
    borane = mcs.Graph([5, 1, 1], [(0, 1), (0, 2)])
    bridged = mcs.Graph([5, 1, 1, 1, 13], [(0, 1), (0, 2), (0, 3), (3, 4)])
    maps = mcs.find([borane] * copies + [bridged]).all_maps()
    assert sorted(3 in each[-1] for each in maps) == [False, True]


@pytest.mark.bounds_build
@fewer(2)
@given(seeds, st.integers(3, 4), st.sampled_from([1.0, 1.0, 0.7, 0.5]))
def test_sets_and_all_their_maps_equal_brute_force(seed, count, threshold):
    random = np.random.default_rng(seed)
    plains, rules = posed_family(random, count, 9 - count, 6), random_constraints(random)
    chain, step = random_chain(random), 1 if rules.get("maximize") == "atoms" else -1
    least = required_of(count, threshold)
    subsets = (s for size in range(least, count + 1) for s in itertools.combinations(plains, size))
    sizes = [largest_maps(subset, rules, chain)[0] for subset in subsets]
    common = found(plains, chain, threshold=threshold, **rules)
    assert size_of(common) == max(sizes, key=lambda size: size[::step])
    maps = largest_maps(plains, rules, chain)[1] if threshold == 1 else ()
    if 0 < len(maps) < 2000:
        assert_all_maps(common, plains, maps)


@pytest.mark.bounds_build
@fewer(2)
@given(seeds)
@example(seed=3508237269)  # The most promising component has lost all of its partners.
def test_larger_pairs_agree_with_growth_in_any_order_and_with_any_pauses(monkeypatch, seed):
    """A third molecule that equals the second changes nothing, but takes the other method."""
    random = np.random.default_rng(seed)
    plains, rules = posed_family(random, 2, 14, 16), random_constraints(random)
    sizes, costs = {size_of(found([*plains, plains[1]], **rules))}, []
    for steps in (2**20, 64):
        monkeypatch.setattr(solving, "STEPS_BETWEEN_PAUSES", steps)
        plains = [renumbered(each, random) for each in reversed(plains)]
        common, closest = (found(plains, tie_break=each, **rules) for each in (None, "rmsd"))
        sizes |= {size_of(common), size_of(closest)}
        if common.num_atoms:
            costs.append(squared_sum(plains, closest.atom_map.T))
    assert len(sizes) == 1
    if costs:
        costs.append(min(squared_sum(plains, each.T) for each in closest.all_maps(10**5)))
        np.testing.assert_allclose(costs, costs[0], atol=1e-6)


def embedded(smiles, seed=1, hydrogens=False):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    rdDistGeom.EmbedMolecule(molecule, randomSeed=seed, useRandomCoords=True)
    return molecule if hydrogens else Chem.RemoveHs(molecule)


@pytest.mark.parametrize(
    "rules",
    [{}, {"complete_rings": True}, {"atoms": "any", "bonds": "any", "complete_rings": "atoms"}],
    ids=str,
)
@pytest.mark.parametrize("how", [{"tie_break": "rmsd"}, {"max_distance": 0.8}], ids=str)
@pytest.mark.parametrize(
    "smiles", ["Oc1ccccc1", "CC(C)(C)c1cc(cc(c1)C(C)(C)C)C(C(C)C)(C(C)C)C(C(C)(C)C)C(C)(C)C"]
)
def test_one_pose_in_another_order_maps_onto_itself(smiles, how, rules):
    """The second has 16 methyl groups, whose hydrogens can be matched in 10¹² ways."""
    random, first = np.random.default_rng(0), embedded(smiles, hydrogens=True)
    order = random.permutation(first.GetNumAtoms())
    second = Chem.RenumberAtoms(first, order.tolist())
    pose = second.GetConformer().GetPositions()
    second.GetConformer().SetPositions(pose + random.uniform(-0.3, 0.3, pose.shape))
    common = mcs.find([first, second], timeout=20, **how, **rules)
    assert common.optimal and common.num_atoms == len(order)
    np.testing.assert_array_equal(common.atom_map[0], order[common.atom_map[1]])


def test_the_hydrogen_orders_of_a_series_do_not_multiply():
    """Within 2 Å, each of the four methyl groups fits in 6³ ways."""
    molecule = embedded("CN(C)C(=O)N(C)C", hydrogens=True)
    assert len(mcs.find([molecule] * 4, max_distance=2.0).all_maps()) == 1


@fewer(4)
@given(seeds, st.sampled_from([1.0, 0.7]))
def test_turned_methyl_groups_of_a_series_equal_brute_force(seed, threshold):
    """The hydrogens that are nearest to the first molecule's need not be near each other."""
    random = np.random.default_rng(seed)
    plains, rules = [], {"max_distance": random.uniform(0.8, 1.6)}
    for _ in range(4 if threshold < 1 else 3):
        plain = Plain.from_rdkit(Chem.AddHs(Chem.MolFromSmiles("CF")))
        plain.positions = np.vstack([np.zeros((2, 3)), random.uniform(0, 1.5, (3, 3))])
        plains.append(renumbered(plain, random))
    expected = [largest_maps(each, rules) for each in itertools.combinations(plains, 3)]
    common = found(plains, threshold=threshold, **rules)
    assert size_of(common) == max(size for size, _ in expected)
    if threshold == 1:
        assert_all_maps(common, plains, expected[0][1])


def test_poses_come_from_coordinates_and_graphs_and_survive_pickles():
    benzene = ase.build.molecule("C6H6")
    turned = benzene.copy()
    turned.rotate(60, "z")
    graphs = pickle.loads(pickle.dumps([mcs.Graph.from_coordinates(a) for a in (benzene, turned)]))
    table = pickle.loads(pickle.dumps(mcs.pairwise(graphs, tie_break="rmsd", max_distance=0.1)))
    for common in (mcs.find([benzene, turned], tie_break="rmsd"), table[0]):
        first, second = common.atom_map
        np.testing.assert_allclose(benzene.positions[first], turned.positions[second], atol=1e-4)
    assert len(table[0].all_maps()) == 1
    molecule = embedded("CCO")
    pose = mcs.Graph.from_rdkit(molecule).positions
    np.testing.assert_array_equal(pose, molecule.GetConformer().GetPositions())


def test_a_distance_that_equals_the_limit_is_within_it():
    atoms = [mcs.Graph([6], [], positions=[pose]) for pose in ([0, 0, 0], [3, 4, 0])]
    limits = 5, math.nextafter(5, 0)
    assert [mcs.find(atoms, max_distance=limit).num_atoms for limit in limits] == [1, 0]


def test_each_two_of_three_poses_must_be_close():
    atoms = [mcs.Graph([6], [], positions=[[x, 0, 0]]) for x in (0, -0.8, 0.8)]
    assert mcs.find(atoms, max_distance=1).num_atoms == 0
    assert mcs.find(atoms, max_distance=1, threshold=0.6).atom_map.tolist() == [[0], [0], [-1]]


@pytest.mark.parametrize(
    ("smiles", "count"),
    [
        (["c1ccccc1"] * 2, 12),
        (["c1ccccc1"] * 3, 144),
        (["CC(C)(C)C"] * 2, 24),
        (["CCOSCCN", "CCOPCCN"], 2),
        (["CC", "OO"], 0),
    ],
)
@pytest.mark.parametrize("prepare", [Chem.Mol, Chem.AddHs])
def test_counts_of_maps_do_not_grow_with_hydrogens(smiles, count, prepare):
    molecules = [prepare(Chem.MolFromSmiles(each)) for each in smiles]
    if prepare is Chem.AddHs and count in (0, 2):
        count = 1 if count else 4  # The amine has more hydrogens, and two have only those.
    common = mcs.find(molecules)
    maps = common.all_maps()
    assert maps.shape == (count, len(smiles), common.num_atoms)
    np.testing.assert_array_equal(maps[:1], [common.atom_map][:count] or maps)


def test_all_maps_warns_only_beyond_its_limit_and_needs_a_whole_search():
    common = mcs.find(["c1ccccc1"] * 2)
    with warnings.catch_warnings(action="error"):
        assert len(common.all_maps(12)) == 12
    with pytest.warns(UserWarning, match="limit of 11"):
        assert len(common.all_maps(limit=11)) == 11
    with pytest.raises(vicinal.InputError, match="before pickling"):
        pickle.loads(pickle.dumps(common)).all_maps()
    with pytest.raises(vicinal.InputError, match="timed out"):
        mcs.find([tangle(0).graph(), tangle(1).graph()], timeout=0.01).all_maps()
    maps = mcs.find(["CCO", "N", "OCC"], threshold=0.6).all_maps()
    assert maps.tolist() == [[[0, 1, 2], [-1, -1, -1], [2, 1, 0]]]


def test_a_constrained_set_stops_at_its_timeout():
    plains = [tangle(seed) for seed in range(3)]
    for plain in plains:
        plain.positions = np.zeros((len(plain.elements), 3))
    common = mcs.find([each.graph() for each in plains], timeout=0.05, max_distance=1)
    assert not common.optimal
    assert_valid(common, plains, {})


DECALIN, CYCLODECANE = "C1CCC2CCCCC2C1", "C1CCCCCCCCC1"


@pytest.mark.parametrize(
    ("smiles", "rules", "expected"),
    [
        (["CCc1ccccc1", "CCC1CCCC1"], {"complete_rings": "atoms"}, (2, 1)),
        (["c1ccccc1", "c1ccsc1"], {"complete_rings": "atoms"}, (0, 0)),
        (["C1CC1C1CC1", "C1CC1CC"], {"ring_matches_ring": "bonds"}, (4, 4)),
        (["C1CC1C1CC1", "C1CCCCC1"], {"ring_matches_ring": "atoms"}, (6, 5)),
        ([DECALIN, CYCLODECANE], {"complete_rings": True, "ring_fusion": "permissive"}, (10, 10)),
        ([DECALIN, CYCLODECANE], {"complete_rings": True, "ring_fusion": "strict"}, (1, 0)),
        (["C/C=C/C", "C/C=C\\C"], {"match_bond_stereo": True}, (2, 1)),
        (["C/C=C/C", "CC=CC"], {"match_bond_stereo": True}, (2, 1)),
        (["C/C=C/C", "C(\\C)=C/CC"], {"match_bond_stereo": True}, (4, 3)),
        (["C/C=C/C", "CCCC"], {"match_bond_stereo": True, "bonds": "any"}, (4, 3)),
    ],
)
@pytest.mark.parametrize("convert", [Chem.Mol, mcs.Graph.from_rdkit])
def test_small_cases(smiles, rules, expected, convert):
    molecules = list(map(Chem.MolFromSmiles, smiles))
    common = mcs.find(list(map(convert, molecules)), **rules)
    assert size_of(common) == expected
    pattern = Chem.MolFromSmarts(common.smarts)
    assert not common.smarts or all(each.HasSubstructMatch(pattern) for each in molecules)


def test_cis_and_trans_are_read_as_e_and_z():
    """Those tags refer to any two neighbors, so the same isomer can have either."""
    molecules = [Chem.MolFromSmiles("FC(Cl)=CC") for _ in range(3)]
    tags = (0, "STEREOCIS"), (2, "STEREOTRANS"), (2, "STEREOCIS")
    for molecule, (neighbor, tag) in zip(molecules, tags, strict=True):
        molecule.GetBondWithIdx(2).SetStereoAtoms(neighbor, 4)
        molecule.GetBondWithIdx(2).SetStereo(Chem.BondStereo.names[tag])
    assert mcs.pairwise(molecules, match_bond_stereo=True).num_bonds.tolist() == [4, 2, 2]


def test_own_labels_give_a_smarts_that_matches_and_a_table_that_pickles():
    molecules = list(map(Chem.MolFromSmiles, SERIES))
    rules = {
        "atoms": lambda a: (a.GetIsAromatic(), a.IsInRing()),
        "bonds": Chem.Bond.GetIsConjugated,
    }
    table = mcs.pairwise(molecules, **rules)
    for pair, common in zip(table.pairs, pickle.loads(pickle.dumps(table)), strict=True):
        pattern = Chem.MolFromSmarts(common.smarts)
        for index, atoms in zip(pair, common.atom_map.tolist(), strict=True):
            assert tuple(atoms) in molecules[index].GetSubstructMatches(
                pattern, False, maxMatches=0
            )
    common = pickle.loads(pickle.dumps(table))[0]
    assert len(common.all_maps()) == len(mcs.find(molecules[:2], **rules).all_maps())
    assert (table.num_bonds != mcs.pairwise(molecules).num_bonds).any()


@pytest.mark.parametrize(
    "rules",
    [
        {"atoms": Chem.Atom.GetHybridization},
        {"atoms": Chem.Atom.GetTotalNumHs},
        {"atoms": lambda atom: atom.GetProp("role")},
        {"bonds": Chem.Bond.GetIsConjugated},
        {"bonds": Chem.Bond.GetStereo},
        {"seed": "[nH]"},
    ],
)
def test_a_converted_molecule_is_its_original_to_seeds_and_labels(rules):
    molecule = Chem.MolFromSmiles("C/C=C/c1ccc2[nH]cnc2c1")
    for atom in molecule.GetAtoms():
        atom.SetProp("role", str(atom.GetIdx() % 3))
    graph = pickle.loads(pickle.dumps(mcs.Graph.from_rdkit(molecule)))
    assert mcs.find([molecule, graph], **rules).num_bonds == molecule.GetNumBonds()


def test_labels_see_what_follows_from_the_arrays_of_a_graph():
    bonds, orders = [(0, 1), (1, 2), (2, 3), (3, 4)], [1, 2, 1, 2]
    graph = mcs.Graph([6] * 5, bonds, orders, bond_stereo=[None, "E", None, None])
    rules = {
        "atoms": lambda atom: (atom.GetHybridization(), atom.GetTotalNumHs()),
        "bonds": lambda bond: (bond.GetIsConjugated(), bond.GetStereo()),
    }
    sizes = mcs.pairwise([graph], ["C/C=C/C=C", "C/C=C\\C=C"], **rules).num_bonds
    assert sizes.tolist() == [4, 2]


def test_more_atom_labels_than_elements_stay_apart():
    chain = mcs.Graph([6] * 600, [(k, k + 1) for k in range(599)], isotopes=range(600))
    part = mcs.Graph([6] * 50, [(k, k + 1) for k in range(49)], isotopes=range(530, 580))
    common = mcs.find([chain, part], atoms=Chem.Atom.GetIsotope)
    assert (common.atom_map[0] - common.atom_map[1]).tolist() == [530] * 50


def at(*pose):
    return mcs.Graph([6], [], positions=[pose])


@pytest.mark.parametrize(
    ("molecules", "rules", "message"),
    [
        ([at(0, 0, 0), "C"], {"max_distance": 1}, r"mols\[1\] has no coordinates"),
        ([at(0, 0, 0), at(0, np.nan, 0)], {"tie_break": "rmsd"}, r"mols\[1\] has an atom at"),
        ([at(0, 0, 0), at(1e9, 0, 0)], {"tie_break": "rmsd"}, "within 5000"),
        ([at(0, 0, 0)] * 3, {"tie_break": "rmsd"}, "two molecules, not 3"),
        (["C", "C"], {"max_distance": -1}, "max_distance must be zero or positive"),
        (["C", "C"], {"tie_break": "RMSD"}, "tie_break must be one of"),
        (["C", "C"], {"ring_fusion": True}, "ring_fusion must be one of"),
        (["C", "C"], {"complete_rings": "yes"}, "complete_rings must be one of"),
        (["C", "C"], {"atoms": lambda atom: [1]}, "list, which is not hashable"),
        (["C" * 600] * 2, {"bonds": lambda _: object()}, "the limit is 1,023"),
    ],
)
def test_bad_rules_are_named(molecules, rules, message):
    with pytest.raises(vicinal.InputError, match=message):
        mcs.find(molecules, **rules)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"positions": [[0, 0, 0]]}, r"shape \(2, 3\)"),
        ({"bond_stereo": ["E"]}, "for a double bond"),
        ({"bond_stereo": []}, "one entry for each bond"),
    ],
)
def test_bad_graphs_are_named(given, message):
    with pytest.raises(vicinal.InputError, match=message):
        mcs.Graph([6, 6], [(0, 1)], **given)

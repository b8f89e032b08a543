"""`pairwise`, timeouts, Ctrl-C and pickles."""

import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rdkit import Chem

import vicinal
from tests.helpers.mcs_oracle import Plain, assert_valid
from tests.helpers.mcs_scenes import SERIES, assert_same, each_method, limit_maps, tangle
from tests.helpers.support import ROOT
from vicinal import mcs
from vicinal._mcs.cpu import solving
from vicinal._mcs.molecules import rdkit_molecules

SMILES = [*SERIES, "", "C", "[Na+].CC(=O)[O-]", "OC" * 35]  # The last needs wider sets.


@each_method
@pytest.mark.parametrize("threads", [1, 3])
def test_all_pairs_equal_single_searches(use_threads, threads, method):
    use_threads(threads)
    table = mcs.pairwise(iter(SMILES), method=method, complete_rings=True)
    assert table.pairs.tolist() == list(map(list, itertools.combinations(range(len(SMILES)), 2)))
    for k, (i, j) in enumerate(table.pairs):
        expected = mcs.find([SMILES[i], SMILES[j]], method=method, complete_rings=True)
        assert_same(table[k], expected)
        assert (table.num_atoms[k], table.num_bonds[k]) == (expected.num_atoms, expected.num_bonds)
    assert table.optimal.all() and table.optimal.dtype == bool
    assert table.device.tolist() == ["cpu"] * len(table)
    assert_same(table[-1], list(table)[-1])


def test_two_sets_listed_pairs_and_similarity():
    first, second = ["CCO", "CCCCN"], ["CCC", "O", "OCC"]
    table = mcs.pairwise(first, second)
    assert table.pairs.tolist() == list(map(list, itertools.product(range(2), range(3))))
    assert table.num_bonds.tolist() == [1, 0, 2, 2, 0, 1]
    np.testing.assert_allclose(table.similarity_matrix(), [[1 / 3, 0, 1], [1 / 2, 0, 1 / 5]])
    listed = mcs.pairwise(first, second, zip([1, 0, 1], [2, 2, 2], strict=True))
    assert listed.num_bonds.tolist() == [1, 2, 1] and listed[1].atom_map[1, 1] == 1
    within = mcs.pairwise([*first, "O"], pairs=np.array([[1, 0], [2, 2]], np.uint8))
    assert within.similarity.tolist() == [0.2, 1]
    np.testing.assert_equal(
        within.similarity_matrix(), [[1, 0.2, np.nan], [0.2, 1, np.nan], [np.nan, np.nan, 1]]
    )


@pytest.mark.parametrize("arguments", [([],), (["C"],), (["C"], []), (["C", "N"], None, [])])
def test_tables_without_pairs(arguments):
    table = pickle.loads(pickle.dumps(mcs.pairwise(*arguments)))
    assert table.pairs.shape == (0, 2) and len(table) == table.similarity.size == 0


def test_a_pair_without_the_seed_has_nothing_in_common():
    table = mcs.pairwise(["CCCCC=O", "CCCCCN", "CC=O"], seed="C=O")
    assert table.num_atoms.tolist() == [0, 3, 0] and table.optimal.all()


def test_each_molecule_is_converted_once(monkeypatch):
    seen, to_binary = [], rdkit_molecules.to_binary
    monkeypatch.setattr(rdkit_molecules, "to_binary", lambda m: seen.append(m) or to_binary(m))
    assert all(common.smarts for common in mcs.pairwise(SERIES))
    assert len(seen) == len(SERIES)


def test_maps_that_find_no_room_are_made_on_demand(monkeypatch):
    expected = mcs.pairwise(SERIES)
    limit_maps(monkeypatch, 300)
    table = mcs.pairwise(SERIES)
    assert table._answers.maps.size <= 300
    for common, wanted in zip(pickle.loads(pickle.dumps(table)), expected, strict=True):
        assert_same(common, wanted)


def test_calls_from_several_threads(use_threads):
    use_threads(2)
    with ThreadPoolExecutor(6) as pool:
        sizes = list(pool.map(lambda _: mcs.pairwise(SMILES).num_bonds.tolist(), range(12)))
    assert sizes == [mcs.pairwise(SMILES).num_bonds.tolist()] * 12


def test_progress_bar(capsys):
    mcs.pairwise(SERIES)
    assert capsys.readouterr() == ("", "")
    mcs.pairwise(SERIES, progress=True)
    out, err = capsys.readouterr()
    assert "28 pairs" in err and "100%" in err and not out


@pytest.mark.parametrize(("method", "count"), [("mapping", 2), ("grow", 2), ("grow", 3)])
def test_a_timeout_gives_the_best_so_far(method, count):
    plains = [tangle(seed) for seed in range(count)]
    common = mcs.find([each.graph() for each in plains], timeout=0.02, method=method)
    assert not common.optimal and common.num_bonds > 10
    assert_valid(common, plains, {})


@pytest.mark.parametrize("threads", [1, 2])
def test_a_timeout_is_for_each_pair(monkeypatch, use_threads, threads):
    use_threads(threads)
    limit_maps(monkeypatch, 0)
    plains = [tangle(0), tangle(1), Plain.from_rdkit(Chem.MolFromSmiles("CCC")), tangle(2)]
    table = mcs.pairwise([each.graph() for each in plains], timeout=0.02)
    assert table.optimal.tolist() == [2 in pair for pair in table.pairs.tolist()]
    for k, common in enumerate(pickle.loads(pickle.dumps(table))):
        assert (common.num_bonds, common.optimal) == (table.num_bonds[k], table.optimal[k])
        assert_valid(common, [plains[index] for index in table.pairs[k]], {})


def test_growth_hands_a_long_search_over(monkeypatch):
    expected = mcs.pairwise(SERIES, method="mapping")
    monkeypatch.setattr(solving, "STEPS_BETWEEN_PAUSES", 64 * 50)
    monkeypatch.setattr(solving, "_MAX_GROW_STEPS", 120)
    table = mcs.pairwise(SERIES, method="grow")
    assert table.optimal.all() and table.num_bonds.tolist() == expected.num_bonds.tolist()
    for pair, common in zip(table.pairs, table, strict=True):
        assert_valid(common, [Plain.from_rdkit(Chem.MolFromSmiles(SERIES[k])) for k in pair], {})


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_batch_that_would_not_end(use_threads, press_ctrl_c, threads):
    use_threads(threads)
    graphs, expected = [tangle(seed).graph() for seed in range(4)], mcs.pairwise(SERIES)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, press_ctrl_c).start()
        mcs.pairwise(graphs)
    assert mcs.pairwise(SERIES).num_bonds.tolist() == expected.num_bonds.tolist()


def test_pickles_of_format_1_open():
    graph, common, table = pickle.loads((ROOT / "tests/data/mcs-format-1.pickle").read_bytes())
    assert graph.elements.tolist() == [6, 6, 7, 6, 8, 8]
    assert mcs.find([graph, "N[C@H](C(=O)O)C"], match_chirality=True).num_atoms == 6
    assert (common.num_atoms, common.smarts, common.optimal) == (2, "[#6]-[#8]", True)
    assert common.atom_map.tolist() == [[0, 1], [2, 3]] and common.bond_map.tolist() == [[0], [2]]
    assert table.pairs.tolist() == [[0, 0], [1, 0]] and table.similarity.tolist() == [0.25, 0.5]
    assert table[1].smarts == "[#6]-[#6]-[#8]" and table[1].atom_map[1].tolist() == [2, 3, 4]


def test_later_formats_are_refused():
    for value in mcs.Graph([6], []), mcs.find(["C", "C"]), mcs.pairwise(["C", "C"]):
        state = value.__getstate__() | {"format_version": 99}
        with pytest.raises(vicinal.VicinalError, match="later release"):
            object.__new__(type(value)).__setstate__(state)

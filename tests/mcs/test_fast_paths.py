"""The fast paths are really taken, and agree with the routes that they replace."""

import itertools

import numpy as np
import pytest
from rdkit import Chem

from tests.helpers.mcs_scenes import SERIES, STEREO, assert_same, each_method, tangle
from vicinal import mcs
from vicinal._mcs import api
from vicinal._mcs.cpu import small_pair
from vicinal._mcs.molecules import rdkit_molecules


def calls_to(monkeypatch, module, name):
    """A list that gets the arguments of each call to this function."""
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or function(*given))
    return calls


@each_method
@pytest.mark.parametrize("rules", [{}, {"complete_rings": True, "match_chirality": True}], ids=str)
def test_small_pairs_take_one_native_call_and_agree_with_the_general_route(
    monkeypatch, method, rules
):
    # On the series, `grow` ends before its first pause only if the rings must be complete.
    series = SERIES if method == "mapping" or rules else []
    pairs = list(itertools.pairwise([*series, *STEREO[:6], mcs.Graph([6, 8], [(0, 1)]), ""]))
    general = calls_to(monkeypatch, api, "solve")
    fast = [mcs.find(pair, method=method, **rules) for pair in pairs]
    assert not general
    monkeypatch.setattr(small_pair, "find", lambda *_: None)
    for pair, common in zip(pairs, fast, strict=True):
        assert_same(common, mcs.find(pair, method=method, **rules))
    assert len(general) == len(pairs)


@pytest.mark.parametrize(
    ("pair", "options", "calls"),
    [
        pytest.param(["C" * 64, "CC"], {}, 0, id="the largest that fits"),
        pytest.param(["C" * 65, "CC"], {}, 1, id="too large"),
        pytest.param(["[CH3:1]C", "CC"], {}, 1, id="declined by the parser"),
        pytest.param(["CCO", "CC"], {"seed": "C"}, 1, id="a seed"),
        pytest.param([tangle(0).graph(), tangle(1).graph()], {"timeout": 0.01}, 1, id="too hard"),
    ],
)
def test_other_pairs_take_the_general_route(monkeypatch, pair, options, calls):
    general = calls_to(monkeypatch, api, "solve")
    assert mcs.find(pair, **options).num_bonds >= 1
    assert len(general) == calls


def test_the_installed_rdkit_is_read_by_the_binary_parser(monkeypatch):
    """If a new RDKit fails this, check its format and raise the version in `binary.py`."""
    slow = calls_to(monkeypatch, rdkit_molecules, "input_columns")
    mcs.pairwise([*SERIES, *STEREO[:6]])
    assert not slow


def test_a_later_binary_format_is_read_through_rdkit(monkeypatch):
    expected, slow = mcs.pairwise(SERIES), calls_to(monkeypatch, rdkit_molecules, "input_columns")
    # A later RDKit is imitated: it writes a higher minor version, and reads that form back.
    originals = {}

    def to_later_binary(molecule):
        binary = molecule.ToBinary()
        later = binary[:12] + (99).to_bytes(4, "little") + binary[16:]
        originals[later] = molecule
        return later

    monkeypatch.setattr(rdkit_molecules, "to_binary", to_later_binary)
    monkeypatch.setattr(Chem, "Mol", originals.__getitem__)
    table = mcs.pairwise(SERIES)
    assert len(slow) == len(SERIES)
    np.testing.assert_array_equal(table.num_bonds, expected.num_bonds)

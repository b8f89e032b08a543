"""Graphs and patterns on which RDKit crashes or runs for hours give an answer or an error."""

import itertools
import os
import signal
import warnings
from pathlib import Path

import ase.build
import numpy as np
import pytest
from rdkit import Chem, RDConfig, rdBase

import vicinal
from vicinal import mcs
from vicinal._mcs.molecules import rdkit_molecules, rdkit_process, seeds
from vicinal._mcs.molecules.library import MoleculeLibrary
from vicinal._mcs.rules import read_rules

BIPARTITE = mcs.Graph([29] * 64, list(itertools.product(range(32), range(32, 64))))
C60, ABSENT_RING = ase.build.molecule("C60"), "C1" + "C" * 39 + "N1"


@pytest.fixture
def short_limits(monkeypatch):
    monkeypatch.setattr(seeds, "_MIN_SECONDS", 0.2)
    monkeypatch.setattr(rdkit_molecules, "DEFAULT_SECONDS", 0.2)


@pytest.mark.parametrize(
    "molecule",
    [
        mcs.Graph([29] * 45, list(itertools.combinations(range(45), 2))),
        BIPARTITE,
        ase.build.bulk("Cu", cubic=True).repeat(3),
    ],
    ids=["complete", "bipartite", "copper"],
)
def test_a_seed_in_a_dense_graph(molecule):
    assert mcs.find([molecule, "[Cu][Cu][Cu]"], seed="[Cu][Cu]").num_bonds == 2


@pytest.mark.parametrize(
    ("molecule", "seed"),
    [(C60, ABSENT_RING), (C60, f"[$({ABSENT_RING})]"), (BIPARTITE, "[r4]")],
    ids=["ring", "recursive", "ring size"],
)
def test_a_seed_that_cannot_be_matched_in_time(short_limits, molecule, seed):
    with pytest.raises(vicinal.InputError, match=r"RDKit .* match the seed in mols\[1\]"):
        mcs.find(["C", molecule], seed=seed, timeout=0.1)


def test_ctrl_c_stops_a_match(monkeypatch):
    def interrupted(helper, request):
        if request[0] is seeds._match:
            helpers.append(helper)
            signal.setitimer(signal.ITIMER_REAL, 0.1)
        return exchange(helper, request)

    exchange, helpers = rdkit_process._exchange, []
    monkeypatch.setattr(rdkit_process, "_exchange", interrupted)
    former = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            mcs.find([C60, C60], seed=ABSENT_RING)
    finally:
        signal.signal(signal.SIGALRM, former)
    assert helpers[0].returncode == -signal.SIGKILL


def test_a_crash_of_the_helper_is_an_error():
    with pytest.raises(vicinal.InputError, match="crashed trying to abort; do not"):
        rdkit_process.run_apart(os.abort, (), 60, "abort", "do not")


def test_texts_that_rdkit_cannot_read_in_time(short_limits):
    molecule = rdkit_molecules.own_copy(BIPARTITE)
    hubs = "".join(f"[Cu]{''.join(f'%({32 * a + b})' for b in range(32))}." for a in range(32))
    ends = ".".join(f"[Cu]{''.join(f'%({32 * a + b})' for a in range(32))}" for b in range(32))
    with pytest.raises(vicinal.InputError, match=r"^mols\[0\]: RDKit .{,200}$"):
        mcs.find([hubs + ends, "C"])
    bonds = [f"{a + 1:3}{b + 1:3}  1  0" for a, b in BIPARTITE.bonds[:999].tolist()]
    atoms = ["    0.0000    0.0000    0.0000 Cu  0  0"] * molecule.GetNumAtoms()
    lines = ["", "", "", " 64999  0  0  0  0  0  0  0  0999 V2000", *atoms, *bonds, "M  END"]
    with pytest.raises(vicinal.InputError, match=r"RDKit .* read the record"):
        rdkit_molecules.from_mol_block("\n".join(lines), False)
    with pytest.raises(vicinal.InputError, match=r"RDKit .* read the record"):
        rdkit_molecules.atoms_of_mol_block("\n".join(lines))


def test_large_inputs_that_rdkit_can_take_still_work():
    rings = "c1ccc(cc1)" * 40 + "O"
    assert mcs.find([rings, rings], seed="[r6]O").num_atoms == 241
    for version_3 in (False, True):
        text = Chem.MolToMolBlock(Chem.MolFromSmiles(rings), forceV3000=version_3)
        assert Chem.MolToSmiles(rdkit_molecules.from_mol_block(text, False)) == Chem.CanonSmiles(
            rings
        )
    with pytest.raises(vicinal.InputError, match=r"^.{,150}not a valid SMILES$"):
        mcs.find([rings + "(", "C"])
    assert mcs.find(["CCO", "OCC"], seed="[" + "N," * 3000 + "O]").num_bonds == 2


@pytest.mark.parametrize("in_helper", [False, True])
@pytest.mark.parametrize(
    "seed", ["c1ccccc1", "[OH]C=O", "[R2]", "[r5]", "[x3]", "*@*!@*", "[$([R]Br)]", "[Cl,Br]*"]
)
def test_matches_are_those_of_rdkit_wherever_they_are_made(monkeypatch, seed, in_helper):
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    with rdBase.BlockLogs():
        molecules = list(
            filter(None, (Chem.MolFromSmiles(line.split()[0]) for line in lines[::25]))
        )
    if in_helper:
        monkeypatch.setattr(seeds.SeedMatches, "_is_safe", lambda *_: False)
    elif hasattr(Chem.SubstructMatchParameters, "setExtraAtomCheckFunc"):
        monkeypatch.delattr(seeds, "run_apart")  # Ordinary molecules need no helper.
    _, starts, matches = MoleculeLibrary(molecules, read_rules({"seed": seed}), str, False).seed
    pattern = Chem.MolFromSmarts(seed)
    expected = [each.GetSubstructMatches(pattern, uniquify=False) for each in molecules]
    assert len(matches) and np.diff(starts).tolist() == list(map(len, expected))
    assert list(map(tuple, matches.tolist())) == list(itertools.chain(*expected))


def test_a_seed_sees_no_hydrogen_that_coordinates_lack():
    ethanal = ase.build.molecule("CH3CHO")
    with pytest.raises(vicinal.InputError, match="does not occur"):
        mcs.find([ethanal, ethanal], seed="[OH]")
    assert mcs.find([ethanal, ethanal], seed="[CH]~[OH0]").num_atoms == 7


def test_a_seed_that_needs_bond_orders_gives_a_warning():
    pair = [ase.build.molecule("CH3CHO")] * 2
    for seed in ("C=O", "[#6]#[#7]", "c1ccccc1", "[#6]:[#6]"):
        with pytest.warns(UserWarning, match="only single bonds"):
            mcs.pairwise(pair, seed=seed)
    with warnings.catch_warnings(action="error"):
        for seed in ("[#6]-,=[#8]", "[C,c:1]~[O,Sn]", "[#6]!=[#8]"):
            assert mcs.pairwise(pair, seed=seed).num_atoms == 7

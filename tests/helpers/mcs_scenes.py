"""Molecules and rules for the MCS tests of every device. This module needs no RDKit."""

import dataclasses
import gzip
import itertools
import json
import sys

import numpy as np
import pytest

from tests.helpers.mcs_oracle import Plain
from tests.helpers.support import ROOT
from vicinal import mcs

each_method = pytest.mark.parametrize("method", ["mapping", "grow"])
SWITCHES = (
    *("match_valence", "match_charge", "match_isotope", "match_chirality"),
    *("ring_matches_ring", "complete_rings"),
)
SERIES = (ROOT / "examples/series.smi").read_text().split()[::2]
# SMILES with stereocentres of many kinds. Neighbors in the list are often related.
STEREO = [
    "C[C@H](N)C(=O)O",
    "C[C@@H](N)C(=O)O",
    "OC[C@H]1O[C@@H](O)[C@H](O)[C@@H](O)[C@@H]1O",
    "OC[C@H]1O[C@H](O)[C@@H](O)[C@@H](O)[C@H]1O",
    "C[C@]12CC[C@H](C1(C)C)CC2=O",
    "C[C@H]1CC[C@@H](C(C)C)[C@H](O)C1",
    "C[S@](=O)c1ccccc1",
    "C1C[S@@](=O)C[C@@]1(F)[13CH2][NH3+]",
    "[2H][C@]1(C)CC[N@@+]2(C)CCC[C@H]12",
    "N->[Pt]1(Cl)<-NC[C@H](C)N->1",
    "*C[C@@]([O-])(Cl)C#N.[Na+]",
]


def assert_same(common, expected):
    for name in ("num_atoms", "num_bonds", "atom_map", "bond_map", "optimal", "device", "smarts"):
        np.testing.assert_array_equal(getattr(common, name), getattr(expected, name))


def random_rules(random):
    rules = {name: True for name in SWITCHES if random.random() < 0.25}
    for name, values in (
        ("atoms", ["any", "any_heavy", "isotopes"]),
        ("bonds", ["exact", "any"]),
        ("maximize", ["atoms"]),
    ):
        if random.random() < 0.35:
            rules[name] = str(random.choice(values))
    return rules


def random_plain(random, atoms, bonds, like=None):
    """A graph with few labels, so that much matches. It copies most of `like`, if given."""

    def column(name, size, values):
        drawn = random.choice(values, size).tolist()
        kept = getattr(like, name, [])[:size]
        return [old if random.random() < 0.9 else drawn[k] for k, old in enumerate(kept)] + drawn[
            len(kept) :
        ]

    pairs = [
        pair for pair in getattr(like, "bonds", []) if max(pair) < atoms and random.random() < 0.9
    ]
    wanted = [(int(random.integers(max(k - 4, 0), k)), k) for k in range(1, atoms) if like is None]
    wanted += [
        tuple(sorted(random.choice(atoms, 2).tolist())) for _ in range(bonds if atoms else 0)
    ]
    pairs = [pair for pair in dict.fromkeys(pairs + wanted) if pair[0] != pair[1]][:bonds]
    degrees = np.bincount(np.array(pairs, int).ravel(), minlength=atoms)
    hands = np.array(column("chirality", atoms, [1, -1, 1, -1, 0]), int) * np.isin(degrees, [3, 4])
    return Plain(
        column("elements", atoms, [6] * 7 + [7, 1, 0]),
        pairs,
        column("orders", len(pairs), [1] * 7 + [1.5, 2]),
        column("charges", atoms, [0] * 7 + [-1]),
        column("isotopes", atoms, [0] * 7 + [13]),
        column("valences", atoms, [4] * 7 + [3]),
        hands.tolist(),
    )


def renumbered(plain, random):
    old = random.permutation(len(plain.elements))
    new = np.argsort(old).tolist()
    columns = ("elements", "charges", "isotopes", "valences", "chirality")
    return dataclasses.replace(
        plain,
        bonds=[(new[a], new[b]) for a, b in plain.bonds],
        positions=None if plain.positions is None else plain.positions[old],
        **{name: [getattr(plain, name)[k] for k in old] for name in columns},
    )


def random_family(random, count, most_atoms, most_bonds):
    atoms, family = int(random.integers(most_atoms // 2, most_atoms + 1)), []
    for _ in range(count):
        size = max(atoms - int(random.choice([0, 0, 0, 1, 2, 9])), 0)
        bonds = min(max(size + int(random.integers(-2, 4)), 0), most_bonds)
        like = family[0] if family and random.random() < 0.7 else None
        family.append(random_plain(random, size, bonds, like))
    return [renumbered(each, random) for each in family]


def is_carbon(atom):
    return atom.GetAtomicNum() == 6


def is_double(bond):
    return str(bond.GetBondType()) == "DOUBLE"


def random_constraints(random, with_rdkit=True):
    """Random rules, of which some are those that labels alone cannot express, or need RDKit."""
    rules = random_rules(random) if random.random() < 0.5 else {}
    choices = {
        "complete_rings": ["atoms"],
        "ring_matches_ring": ["atoms", "bonds"],
        "match_bond_stereo": [True],
        "max_distance": [0.7, 1.0, 1.5, 3.0],
    }
    if with_rdkit:
        choices |= {"ring_fusion": ["permissive", "strict"], "atoms": [is_carbon, "any"]}
        choices |= {"bonds": [is_double, "any"]}
    for name, values in choices.items():
        if random.random() < 0.3:
            rules[name] = values[random.integers(len(values))]
    return rules


def posed_family(random, count, most_atoms, most_bonds):
    """Similar graphs in similar poses, some with many hydrogens or many E and Z bonds."""
    atoms, family = int(random.integers(most_atoms // 2, most_atoms + 1)), []
    pose, blur = 2 * random.random((atoms, 3)), random.choice([0.1, 0.4, 1.0])
    hydrogens, doubles = random.choice([0, 0, 0.9], 2)
    for _ in range(count):
        size = max(atoms - int(random.choice([0, 0, 0, 1, 2])) * bool(family), 0)
        bonds = min(max(size + int(random.integers(-1, 4)), 0), most_bonds)
        plain = random_plain(random, size, bonds, family[0] if family else None)
        ends = np.array(plain.bonds, int).ravel()
        for leaf in np.flatnonzero(np.bincount(ends, minlength=size) == 1):
            plain.elements[leaf] = 1 if random.random() < hydrogens else plain.elements[leaf]
        if not family:
            plain.orders = [2 if random.random() < doubles else each for each in plain.orders]
        plain.bond_stereo = [
            random.choice(["E", "E", "Z", None]) if order == 2 else None for order in plain.orders
        ]
        plain.positions = pose[:size] + blur * random.normal(size=(size, 3))
        family.append(plain)
    return [renumbered(each, random) for each in family]


def tangle(seed, atoms=40, size=64):
    """A random carbon graph. At the default size, no search of two finishes during a test."""
    random = np.random.default_rng(seed)
    bonds = random.permutation(list(itertools.combinations(range(atoms), 2)))[:size].tolist()
    zeros = [0] * atoms
    return Plain([6] * atoms, list(map(tuple, bonds)), [1] * size, zeros, zeros, zeros, zeros)


def deepest_graphs():
    """Graphs that fill a stack or a set: their bonds each take a level, or are all new at once."""
    ring = mcs.Graph([6] * 64, [(k, (k + 1) % 64) for k in range(64)])
    star = mcs.Graph(list(range(1, 65)), [(0, k) for k in range(1, 64)])
    dense = mcs.Graph(list(range(1, 12)), list(itertools.combinations(range(11), 2)))
    return ring, star, dense


def stored_molecules(name="nci"):
    stored = json.loads(gzip.decompress((ROOT / f"tests/data/{name}_graphs.json.gz").read_bytes()))
    return [Plain(**columns) for columns in stored["graphs"]]


def random_selection(random):
    least, count = random.choice([0, 0.25, 0.5, 2 / 3, 1]), int(random.choice([1, 2, 3, 50]))
    both = {"min_similarity": least, "top_k": count}
    return random.choice([both, {"min_similarity": least}, {"top_k": count}])


def assert_selected(call, selection, device="cpu"):
    """Check that the hits of `pairwise` are its filtered full table, and return them."""
    table, count = mcs.pairwise(**call, **selection, device=device), selection.get("top_k")
    if count and "others" not in call and "pairs" not in call:
        call = call | {"pairs": list(itertools.permutations(range(len(call["mols"])), 2))}
    full = mcs.pairwise(**call)
    rows = np.flatnonzero(full.similarity >= selection.get("min_similarity", 0)).tolist()
    if count:
        rows.sort(key=lambda k: (full.pairs[k, 0], -full.similarity[k], full.pairs[k, 1]))
        groups = itertools.groupby(rows, lambda k: full.pairs[k, 0])
        rows = [k for _, group in groups for k in list(group)[:count]]
    for name in ("pairs", "num_atoms", "num_bonds", "similarity", "optimal"):
        np.testing.assert_array_equal(getattr(table, name), getattr(full, name)[rows], name)
    return table


def limit_maps(monkeypatch, entries):
    for module in ("tasks", "cpu.solving", "cuda.solving"):
        if module := sys.modules.get(f"vicinal._mcs.{module}"):
            monkeypatch.setattr(module, "MAX_MAP_ENTRIES", entries)

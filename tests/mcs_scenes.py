"""Graphs and rules for the searches of every device. None needs RDKit."""

import dataclasses
import gzip
import itertools
import json

import numpy as np
import pytest
from mcs_oracle import Plain
from support import ROOT

from vicinal import mcs

each_method = pytest.mark.parametrize("method", ["mapping", "grow"])
SWITCHES = (
    *("match_valence", "match_charge", "match_isotope", "match_chirality"),
    *("ring_matches_ring", "complete_rings"),
)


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
    """With few kinds, so that much matches. Most of one that is `like` another is as there."""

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


def tangle(seed, atoms=40, size=64):
    """No search proves its answer for two of the full size."""
    random = np.random.default_rng(seed)
    bonds = random.permutation(list(itertools.combinations(range(atoms), 2)))[:size].tolist()
    zeros = [0] * atoms
    return Plain([6] * atoms, list(map(tuple, bonds)), [1] * size, zeros, zeros, zeros, zeros)


def deepest_graphs():
    """With up to 64 bonds that are each decided on a level of their own, or are all new at once."""
    ring = mcs.Graph([6] * 64, [(k, (k + 1) % 64) for k in range(64)])
    star = mcs.Graph(list(range(1, 65)), [(0, k) for k in range(1, 64)])
    dense = mcs.Graph(list(range(1, 12)), list(itertools.combinations(range(11), 2)))
    return ring, star, dense


def stored_molecules():
    stored = json.loads(gzip.decompress((ROOT / "tests/nci_graphs.json.gz").read_bytes()))
    return [Plain(**columns) for columns in stored["graphs"]]

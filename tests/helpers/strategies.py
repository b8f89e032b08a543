"""Hypothesis strategies for awkward systems."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from tests.helpers.support import Structure

seeds = st.integers(0, 2**32 - 1)


@st.composite
def structures(draw, most_atoms=40, dtype=np.float64):
    """Systems for a cutoff near 3: any pbc, skewed or unreduced, on a lattice or not, unwrapped."""
    random = np.random.default_rng(draw(seeds))
    atoms = draw(st.sampled_from([0, 1, 2, 9, most_atoms // 2, most_atoms]))
    pbc = np.array(draw(st.tuples(*[st.booleans()] * 3) | st.just((True,) * 3)))
    sides = random.choice([2.0, 3.0, 4.5, 6.0, 9.0, 15.0, 60.0][atoms > 50 :], 3)
    skew = draw(st.sampled_from([0.0, 0.1, 0.3]))
    cell = (np.eye(3) + skew * random.uniform(-1, 1, (3, 3))) * sides[:, None]

    fractions = random.random((atoms, 3))
    arrangement = draw(st.sampled_from(["random", "lattice", "clumps", "sheet"]))
    if arrangement == "lattice":  # coincident atoms, atoms on faces, and ties of every kind
        fractions = np.round(fractions * 6) / 6
    elif arrangement == "clumps":
        fractions = fractions[random.integers(0, 2, atoms) % max(atoms, 1)] + 0.1 * fractions
    elif arrangement == "sheet":
        fractions[:, random.integers(3)] = 0.0
    spread = draw(st.sampled_from([0, 0, 1, 1000]))
    positions = (fractions + pbc * random.integers(-spread, spread + 1, (atoms, 3))) @ cell

    if draw(st.booleans()):
        rotation = np.linalg.qr(random.normal(size=(3, 3)))[0]
        positions, cell = positions @ rotation, cell @ rotation
    if pbc.sum() > 1 and atoms <= 50 and draw(st.booleans()):
        first, second = random.choice(np.flatnonzero(pbc), 2, replace=False)
        cell[first] += random.integers(-3, 4) * cell[second]
    cell[~pbc] = draw(st.sampled_from([0.0, 1.0, np.nan]))
    return Structure(positions.astype(dtype), cell, pbc)


def fewer(divisor):
    """Settings for a property whose examples are that much slower than most."""
    return settings(max_examples=max(1, settings().max_examples // divisor))

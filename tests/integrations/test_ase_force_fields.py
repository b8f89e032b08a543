"""The ASE calculator with a sum of potentials, rows for pairs, and `Groups`."""

import ase
import numpy as np
import pytest

import vicinal
from tests.helpers.force_fields import WATER, WATER_ROWS, water, water_sums
from vicinal.integrations.ase import PairPotentialCalculator

CALL = water()


def _water(params):
    atoms = ase.Atoms("OH2" * 8, CALL["positions"], cell=CALL["cell"], pbc=True)
    atoms.calc = PairPotentialCalculator(WATER, 4.5, params=params, exclude=CALL["exclude"])
    return atoms


@pytest.mark.parametrize(
    "params",
    [CALL["params"], (WATER_ROWS, {"O": -0.8476, 1: 0.4238}), [WATER_ROWS, CALL["params"][1]]],
)
def test_water(params):
    atoms, expected = _water(params), water_sums(CALL)
    assert atoms.get_potential_energy() == pytest.approx(expected["energy"][0], rel=1e-12)
    np.testing.assert_allclose(atoms.get_forces(), expected["forces"], atol=1e-11)
    stress = -expected["virial"][0] / atoms.get_volume()
    np.testing.assert_allclose(atoms.get_stress(voigt=False), stress, atol=1e-12)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({("O", "O"): (1, 1), (1, 1): (1, 1)}, "no row for H-O;"),
        (WATER_ROWS | {"O": 1}, "or all two"),
    ],
)
def test_bad_rows(rows, message):
    with pytest.raises(vicinal.InputError, match=message):
        _water((rows, CALL["params"][1])).get_forces()

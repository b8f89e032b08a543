import ase.units
import pytest

import vicinal
from tests.helpers.support import run_python
from vicinal.units import factor

U = ase.units.create_units("2018")
KCAL, KJ = U["kcal"] / U["mol"], U["kJ"] / U["mol"]
IN_EV_AND_ANGSTROM = {
    "angstrom": {"A": 1, "Å": 1, "\u212b": 1, "A\u030a": 1, " Ang ": 1, "Angstrom": 1, "nm": 10}
    | {"Bohr": U["Bohr"], "BOHR": U["Bohr"], "a0": U["Bohr"], "pm": 0.01, "m": 1e10, "µm": 1e4},
    "eV": {"Hartree": U["Ha"], "Ha": U["Ha"], "Ry": U["Ry"], "kcal/mol": KCAL, "kJ/mol": KJ}
    | {"meV": 1e-3, "mev": 1e-3, "MeV": 1e6, "ev": 1, "J": U["J"], "kJ mol^-1": KJ, "kj/mol": KJ},
    "eV/A": {"Hartree/Bohr": U["Ha"] / U["Bohr"], "kcal/mol/Å": KCAL, "kJ/(mol*nm)": KJ / 10}
    | {"nN": U["J"] * 1e-19, "kJ·mol⁻¹·nm⁻¹": KJ / 10},
    "eV/A^3": {"GPa": U["GPa"], "bar": U["bar"], "eV/Å³": 1, "eV/A**3": 1, "eV/A3": 1}
    | {"atm": 101325 * U["Pascal"], "Ha/Bohr^3": U["Ha"] / U["Bohr"] ** 3},
}


@pytest.mark.parametrize("target", IN_EV_AND_ANGSTROM)
def test_factors_equal_those_of_ase(target):
    for unit, value in IN_EV_AND_ANGSTROM[target].items():
        assert factor(unit, target) == pytest.approx(value, rel=1e-8, abs=0), unit
        assert factor(target, unit) == pytest.approx(1 / value, rel=1e-8, abs=0), unit


def test_defined_ratios_are_exact():
    assert (factor("nm", "A"), factor("A", "nm"), factor("kcal", "kJ")) == (10.0, 0.1, 4.184)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("furlongs per eon/zz", "A", "'furlongs per eon/zz' is unknown"),
        ("A", "angstorm", "'angstorm' is unknown"),
        ("eV", "A", "'eV' is an energy and 'A' is a length"),
        ("eV/A", "GPa", "a force and 'GPa' is a pressure"),
        ("au", "A", "'au' is ambiguous"),
        ("a.u.", "eV", "ambiguous"),
        ("", "A", "'' is unknown"),
        ("10 nm", "A", "unknown"),
        ("degC", "K", "'degC' is unknown"),
        ("m**9**9**9**9", "A", "unknown"),
        (1.0, "A", "must be a string"),
    ],
)
def test_unknown_and_incompatible_units_are_named(source, target, message):
    with pytest.raises(vicinal.InputError, match=message):
        factor(source, target)


def test_angstrom_needs_no_pint():
    program = """
import sys, vicinal
sys.modules["pint"] = None
system = vicinal.System([1], [[0, 0, 0]], length_unit="Å")
print(vicinal.validate(system))
system.to_unit("nm")
"""
    done = run_python("-c", program, check=False)
    assert done.stdout == "[]\n" and "need Pint" in done.stderr

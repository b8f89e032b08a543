"""The names by which exported programs refer to pair functions. Every Python must give these."""

import runpy

import pytest

import vicinal
from vicinal._neighbors.inputs.pair_function_keys import function_with_key
from vicinal.potentials import damped_shifted_force, lennard_jones, morse

pytestmark = pytest.mark.quick

SOURCE = """
import math, vicinal
DEPTH = 2.0

def decay(r):
    return math.exp(-r)

@vicinal.pair_potential
def well(r, params_i, params_j):
    return -DEPTH * decay(r), DEPTH * decay(r)
"""


def test_the_shipped_potentials_have_plain_names():
    names = {
        "lennard_jones": lennard_jones,
        "morse": morse,
        "damped_shifted_force(0.25, 1.0)": damped_shifted_force(0.25, 1),
        "damped_shifted_force(0.35, 1.0)": damped_shifted_force(0.35, 1),
    }
    for name, potential in names.items():
        assert function_with_key(f"vicinal.potentials.{name}") is potential


@pytest.mark.parametrize(
    ("name", "hashes"),
    [  # What the first release gave on Python 3.11, 3.12 and 3.13.
        ("lennard_jones", "1731a2293d74 a73a56617a3f 7f234a0ba584"),
        ("morse", "7b25fbfeb5bc 3220334345d8 0d6a5398a750"),
        ("_coulomb.<locals>.coulomb", "77b26a5a3692 8c2c181d8a7b 3a069b9b884d"),
    ],
)
def test_their_released_keys_still_serve(name, hashes):
    damped_shifted_force()
    for digest in hashes.split():
        assert function_with_key(f"vicinal.potentials.{name}-{digest}").__qualname__ == name


def test_a_users_key_changes_only_with_what_the_function_computes(tmp_path):
    def key(old="", new=""):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.py"
        path.write_text(SOURCE.replace(old, new))
        return runpy.run_path(str(path), run_name="mine")["well"]._key.rstrip("+")

    assert key() == "mine.well-c973340f445f"
    assert key("params_j):", 'params_j) -> tuple:\n    """Attracts."""  # and a comment\n') == key()
    assert key("-DEPTH * decay(r),", "(-DEPTH)*decay( r ) ,") == key()
    for old, new in (("-DEPTH", "+DEPTH"), ("2.0", "3.0"), ("exp(-r)", "exp(r)")):
        assert key(old, new) != key()


def test_a_key_that_is_not_defined():
    with pytest.raises(vicinal.InputError, match=r"function mine\.other; define or import it"):
        function_with_key("mine.other-0123456789ab")

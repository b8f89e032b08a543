"""A compiled pair function gives the value of the plain one, or an error at the line at fault."""

import inspect
import math
import sys
import types

import numpy as np
import pytest

import vicinal

DIMER = np.array([[0.0, 0.0, 0.0], [400.0, 0.0, 0.0]])
SIGMA, HUGE, NEARLY_HUGE = 340, 10**30, 10**19
STIFFNESS = 1.0
SETTINGS = types.ModuleType("settings")


def _integers(r, params_i, params_j):
    case, k = params_i[0], int(params_i[1])
    if case == 0:
        value = SIGMA**k  # 0
    elif case == 1:
        value = SIGMA * SIGMA * k  # 1
    elif case == 2:
        value = k
        value += k  # 2
    elif case == 3:
        value = SIGMA << k  # 3
    elif case == 4:
        value = SIGMA // k  # 4
    elif case == 5:
        value = math.floor(r**k)  # 5
    elif case == 6:
        value = sum((k, k, k))  # 6
    else:
        value = pow(-1, k) * (k % 7)
    return float(value), 0.0


INTEGERS = vicinal.pair_potential(_integers)


def line_of(function, comment):
    lines, first = inspect.getsourcelines(function)
    return first + next(k for k, text in enumerate(lines) if text.endswith(f"# {comment}\n"))


@pytest.mark.parametrize(
    ("case", "fits", "fails"),
    [
        (0, 7, 8),
        (0, 0, -6),
        (1, 2**46, 2**47),
        (2, 2**61, 2**62),
        (3, 54, 55),
        (4, -7, 0),
        (5, 7, 8),
        (6, 2**61, 2**62),
    ],
)
def test_integers_are_pythons_or_raise(case, fits, fails):
    for row in ([case, fits], [7, -3]):
        assert INTEGERS(DIMER, 900.0, params=[row]).energy[0] == _integers(400.0, row, row)[0]
    place = f'test_pair_function_values.py", line {line_of(_integers, case)}\n'
    with pytest.raises(vicinal.InputError, match=place):
        INTEGERS(DIMER, 900.0, params=[[case, fails]])


@pytest.mark.also_on_gpu("loops")
def test_an_overflow_in_a_helper_never_gives_a_number():
    def repulsion(r, exponent):
        return SIGMA**exponent / r**exponent

    wall = vicinal.pair_potential(lambda r, a, b: (repulsion(r, int(a[0])), 0.0))
    np.testing.assert_allclose(wall(DIMER, 900.0, params=[[6]]).energy, 0.85**6)
    batch = {"batch_ptr": [0, 2, 4], "params": [[12], [12], [6], [6]]}
    try:
        energies = wall(np.vstack([DIMER, DIMER]), 900.0, **batch).energy
    except vicinal.InputError as error:
        assert "return SIGMA**exponent" in str(error)
    else:  # on a GPU, where the other system must not suffer
        np.testing.assert_allclose(energies, [np.nan, 0.85**6])


def _raises_with_a_value(r, params_i, params_j):
    if r < 1:
        raise ValueError("too close", r)  # here
    return r, 1.0


def _formats_a_value(r, params_i, params_j):
    if r < 1:
        raise ValueError(f"too close: {r}")  # here
    return r, 1.0


def _uses_a_huge_integer(r, params_i, params_j):
    energy = HUGE * r  # here
    return energy, 1.0


def _negates_an_unsigned_integer(r, params_i, params_j):
    energy = -NEARLY_HUGE * r  # here
    return energy, 1.0


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (_raises_with_a_value, "constant arguments"),
        (_formats_a_value, "constant arguments"),
        (_uses_a_huge_integer, "as a float"),
        (_negates_an_unsigned_integer, "a float"),
    ],
)
def test_the_error_has_the_line_and_a_remedy(function, remedy):
    with pytest.raises(vicinal.InputError, match=remedy) as caught:
        vicinal.pair_potential(function)(DIMER, 900.0)
    assert f'values.py", line {line_of(function, "here")}\n' in str(caught.value)


@pytest.mark.also_on_gpu("loops")
def test_every_call_sees_the_present_value_of_a_global(monkeypatch):
    spring = vicinal.pair_potential(lambda r, a, b: (STIFFNESS * r, STIFFNESS))
    assert spring(DIMER, 900.0, params=np.ones((1, 1))).energy[0] == 400
    monkeypatch.setattr(sys.modules[__name__], "STIFFNESS", 2.0)
    for rows in (1, 2):
        assert spring(DIMER, 900.0, params=np.ones((rows, 1))).energy[0] == 800


def test_so_it_does_for_arrays_enclosed_values_and_modules(monkeypatch):
    weights, offset = np.ones(2), 0.0
    monkeypatch.setattr(SETTINGS, "scale", 1.0, raising=False)

    def shifted(r):
        return r + offset

    @vicinal.pair_function
    def weighted(vector, r, params_i, params_j):
        return SETTINGS.scale * weights[1] * shifted(r), vector

    def energy():
        return vicinal.neighbor_list(DIMER, 900.0, pair_fn=weighted).pair_energies[0]

    assert energy() == 400
    weights[1] = 2
    assert energy() == 800
    offset = 100.0
    chunks = vicinal.iter_neighbor_list(DIMER, 900.0, pair_fn=weighted)
    SETTINGS.scale = 3.0
    assert next(chunks).pair_energies[0] == 1000 and energy() == 3000


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated lazily from 3.14")
def test_annotations_that_cannot_be_evaluated():
    def halved(r: OnlyForTypeCheckers) -> float:  # noqa: F821
        return r / 2

    @vicinal.pair_potential
    def annotated(r: float, params_i: Row, params_j: Row) -> Pair:  # noqa: F821
        return halved(r), 0.5

    assert annotated(DIMER, 900.0).energy[0] == 200

"""The vectorized `exp` and `erfc` hold the bounds that their module states."""

import math

import numpy as np
import pytest

from vicinal._runtime.numba import inline_math
from vicinal._runtime.numba.compiler import kernel
from vicinal._runtime.numba.native import Span

pytestmark = pytest.mark.generic_build
EXP, ERFC = inline_math.exp, inline_math.erfc
EPSILON, SMALLEST_NORMAL = np.finfo(float).eps, np.finfo(float).tiny


@kernel
def evaluate(x: Span[np.float64], exps: Span[np.float64], erfcs: Span[np.float64]) -> None:
    for k in range(x.size):
        exps[k], erfcs[k] = EXP(x[k]), ERFC(x[k])


def both(x):
    exps, erfcs = np.empty((2, len(x)))
    evaluate.run(x, exps, erfcs)
    return exps, erfcs


def test_the_errors_are_within_their_bounds():
    """The C library's own error is added to each."""
    random = np.random.default_rng(0)
    x = np.concatenate([random.uniform(-reach, reach, 30_000) for reach in (1e-3, 3, 28, 709)])
    exps, erfcs = both(x)
    for found, function, bound in (
        (exps, math.exp, 3e-16 + EPSILON / 2),
        (erfcs, math.erfc, 1e-15 * (1 + x * x) + 2 * EPSILON),
    ):
        right = np.array([*map(function, x)])
        assert (abs(found - right) <= bound * np.maximum(right, SMALLEST_NORMAL * 1e3)).all()


def test_the_ends_of_the_range():
    exps, erfcs = both(np.array([-np.inf, -1e300, -745.0, 0.0, 709.7, 710.0, np.inf, np.nan]))
    np.testing.assert_allclose(exps, [0, 0, 5e-324, 1, math.exp(709.7), np.inf, np.inf, np.nan])
    np.testing.assert_allclose(erfcs, [2, 2, 2, 1, 0, 0, 0, np.nan], 1e-15)

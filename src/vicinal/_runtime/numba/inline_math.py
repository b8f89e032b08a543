"""`exp` and `erfc` with no call and no branch, so that a loop that uses them can be vectorized.

`exp` is within 3e-16 of the true value, relative to it, and `erfc(x)` within `1e-15 * (1 + x * x)`.
"""

import math
from types import ModuleType
from typing import Any

import numpy as np

from ..functions import is_users, rebound
from .compiler import bits_of, float_of, fused, helper

_LOG2_E = 1.0 / math.log(2.0)
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first has only 32 bits
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LOWEST, _HIGHEST = -746.0, 710.0  # beyond these, exp is 0 or infinite
_EXP_SERIES = tuple(1.0 / math.factorial(power) for power in range(13, -1, -1))
# A Chebyshev fit of `erfc(x) * exp(x * x) / u` in `u - 1/2`, where `u = 4 / (4 + x)` and x is from
# 0 to 28. The highest power comes first.
_ERFC_SERIES = (
    *(0.0016919464688452922, -0.003906985566402849, -0.0013495694123880186, 0.008348330029907336),
    *(0.002840155521005516, -0.013962903403489284, -0.01172617069955807, 0.019248177471346876),
    *(0.03863282190884741, -0.003724664928888611, -0.09052850069727394, -0.11649333376735903),
    *(0.03596274663828325, 0.39117155568004763, 0.8438417066596744, 1.2221042386962635),
    *(1.3920874979216042, 1.3234063515102927, 1.081707662626464, 0.7732087022652453),
    *(0.488274364540441, 0.27399891525012277),
)


def _polynomial(series: tuple[float, ...]) -> Any:
    """A helper with no loop. Its even and its odd powers are two chains that run side by side."""

    def chain(terms: tuple[float, ...]) -> Any:
        last = terms[-1]
        if len(terms) == 1:
            return helper(lambda _square: last)
        higher = chain(terms[:-1])
        return helper(lambda square: fused(higher(square), square, last))

    odd, even = chain(series[::2]), chain(series[1::2])
    return helper(lambda x: fused(odd(x * x), x, even(x * x)))


_exp_near_zero, _scaled_erfc = _polynomial(_EXP_SERIES), _polynomial(_ERFC_SERIES)


@helper
def exp(given: float) -> float:
    x: Any = np.float64(given)
    x = _LOWEST if x < _LOWEST else x  # a NaN passes both tests, and so becomes the result
    x = _HIGHEST if x > _HIGHEST else x
    shifted = fused(x, _LOG2_E, _ROUNDER)
    twos, power = shifted - _ROUNDER, bits_of(shifted) - bits_of(_ROUNDER)
    value = _exp_near_zero(fused(twos, -_LN2_LOW, fused(twos, -_LN2_HIGH, x)))
    half = power >> 1  # the whole power of two may not be a normal float
    scaled: float = value * float_of(half + 1023 << 52) * float_of(power - half + 1023 << 52)
    return scaled


@helper
def erfc(given: float) -> float:
    x: Any = np.float64(given)
    u = 4.0 / (4.0 + abs(x))
    tail: float = exp(-(x * x)) * (u * _scaled_erfc(u - 0.5))
    return 2.0 - tail if x < 0.0 else tail


_INLINE_MATH = ModuleType("math")
vars(_INLINE_MATH).update(vars(math), exp=exp, erfc=erfc)


def with_inline_math(value: Any) -> Any:
    """A user's function, with these two in place of those of `math`, at any depth of calls."""
    if value is math.exp or value is math.erfc:
        return getattr(_INLINE_MATH, value.__name__)
    if value is math:
        return _INLINE_MATH
    return rebound(value, with_inline_math) if is_users(value) else value

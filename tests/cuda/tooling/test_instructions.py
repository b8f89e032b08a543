"""Instructions against their definitions in PTX's manual. On a GPU this tests those readings."""

import itertools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest

from tests.cuda.gpus import kernel_from, launch
from vicinal._runtime.cuda.intrinsics import BLOCK, Pointer, thread_index

# Each thread loads three words, and stores one over the first.
ON_WORDS = """
    .reg .b32 a32, b32, c32, d32;
    .reg .b64 a64, b64, c64, d64;
    ld.param.u64 %rd0, [PARAMETER_0];
    mov.u32 %r0, %tid.x;
    mov.u32 %r1, %ctaid.x;
    mad.lo.u32 %r2, %r1, 128, %r0;
    mad.wide.u32 %rd1, %r2, 24, %rd0;
    ld.u64 a64, [%rd1];
    ld.u64 b64, [%rd1+8];
    ld.u64 c64, [%rd1+16];
    cvt.u32.u64 a32, a64;
    cvt.u32.u64 b32, b64;
    cvt.u32.u64 c32, c64;
    {code};
    {widen}
    st.u64 [%rd1], d64;
    ret;
"""


def results(code, operands, monkeypatch):
    """`code` computes `d32` or `d64`, or the predicate `%p0`."""
    last_target = code.rpartition(";")[2].split()[1].rstrip(",")
    widen = {"d32": "cvt.u64.u32 d64, d32;", "d64": "", "%p0": "selp.u64 d64, 1, 0, %p0;"}
    kernel = kernel_from(ON_WORDS.format(code=code, widen=widen[last_target]), monkeypatch)
    words = np.zeros((-(-len(operands) // BLOCK) * BLOCK, 3), np.uint64)
    words[: len(operands)] = np.array(operands, np.uint64)
    launch(kernel, len(words), words=words)
    return words[: len(operands), 0]


def signed(word, bits):
    return (word + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def unsigned(word, bits=32):
    return word % 2**bits


def with_field(field, base, first, length):
    mask = (2**length - 1) << first
    return base & ~mask | field << first & mask


WORDS = [0, 1, 5, 31, 32, 63, 64, 65, 2**31, 2**32 - 1, 2**63, 2**64 - 7, 0x9E3779B97F4A7C15]
ON_INTEGERS = {
    "shl.b64 d64, a64, b32": lambda a, b, c: a << min(unsigned(b), 64),
    "shr.b64 d64, a64, b32": lambda a, b, c: a >> unsigned(b),
    "shr.s64 d64, a64, b32": lambda a, b, c: signed(a, 64) >> unsigned(b),
    "shr.s32 d32, a32, b32": lambda a, b, c: signed(a, 32) >> unsigned(b),
    "mul.hi.s64 d64, a64, b64": lambda a, b, c: signed(a, 64) * signed(b, 64) >> 64,
    "mul.hi.u32 d32, a32, b32": lambda a, b, c: unsigned(a) * unsigned(b) >> 32,
    "mul.wide.s32 d64, a32, b32": lambda a, b, c: signed(a, 32) * signed(b, 32),
    "div.s64 d64, a64, -5": lambda a, b, c: math.trunc(Fraction(signed(a, 64), -5)),
    "rem.s32 d32, a32, 5": lambda a, b, c: int(math.fmod(signed(a, 32), 5)),
    "min.s64 d64, a64, b64": lambda a, b, c: min(signed(a, 64), signed(b, 64)),
    "max.u32 d32, a32, b32": lambda a, b, c: max(unsigned(a), unsigned(b)),
    "cvt.s64.s32 d64, a32": lambda a, b, c: signed(a, 32),
    "cvt.s32.s8 d32, a32": lambda a, b, c: signed(a, 8),
    "ld.s16 d64, [%rd1+2]": lambda a, b, c: signed(a >> 16, 16),
    "popc.b64 d32, a64": lambda a, b, c: a.bit_count(),
    "clz.b64 d32, a64": lambda a, b, c: 64 - a.bit_length(),
    "brev.b32 d32, a32": lambda a, b, c: int(f"{unsigned(a):032b}"[::-1], 2),
    "bfind.u64 d32, a64": lambda a, b, c: a.bit_length() - 1,
    "bfind.shiftamt.u32 d32, a32": lambda a, b, c: (
        32 - unsigned(a).bit_length() if unsigned(a) else -1
    ),
    "bfi.b64 d64, a64, b64, 40, 32": lambda a, b, c: with_field(a, b, 40, 32),
    "bfi.b32 d32, a32, b32, c32, 3": lambda a, b, c: with_field(a, b, c % 256, 3),
    "bfe.s32 d32, a32, b32, 6": lambda a, b, c: signed(signed(a, 32) >> b % 256, 6),
    "bfe.u64 d64, a64, 30, 5": lambda a, b, c: a >> 30 & 31,
    "mov.b64 d64, {a32, b32}": lambda a, b, c: unsigned(a) | b << 32,
    "add.cc.s64 d64, a64, b64; addc.s64 d64, c64, 0": lambda a, b, c: c + (a + b >> 64),
    "sub.cc.u64 d64, a64, b64; subc.u64 d64, c64, 0": lambda a, b, c: c - (a < b),
    "mad.lo.cc.u32 d32, a32, b32, c32; madc.hi.u32 d32, a32, b32, 0": lambda a, b, c: (
        unsigned(a) * unsigned(b) + unsigned(c) >> 32
    ),
    # Each warp has all of WORDS as c.
    "setp.eq.u64 %p1, c64, 5; vote.sync.any.pred %p0, %p1, -1": lambda a, b, c: True,
    "setp.eq.u64 %p1, c64, 6; vote.sync.any.pred %p0, %p1, -1": lambda a, b, c: False,
    "setp.lt.s64 %p0, a64, b64": lambda a, b, c: signed(a, 64) < signed(b, 64),
    "setp.eq.b64 %p1, a64, b64; not.pred %p0, %p1": lambda a, b, c: a != b,
}


@pytest.mark.parametrize("code", ON_INTEGERS)
def test_on_integers(code, monkeypatch):
    operands, bits = list(itertools.product(WORDS, repeat=3)), 32 if " d32" in code else 64
    expected = [unsigned(ON_INTEGERS[code](*each), bits) for each in operands]
    assert results(code, operands, monkeypatch).tolist() == expected


def clamped(value, bits):
    limit = 2 ** (bits - 1)
    return -limit if math.isnan(value) else int(min(max(value, -limit), limit - 1))


def exactly_rounded(a, b, c):
    if not all(map(math.isfinite, (a * b, c))):
        return a * b + c
    return float(Fraction(a) * Fraction(b) + Fraction(c))


REALS = [0.0, 0.1, -0.5, 1.0, 1.5, 2.5, -10.0, 3e9, -1e19, 5e-324, math.inf, math.nan]
ON_REALS = {
    "min.f64 d64, a64, b64": lambda a, b, c: np.fmin(a, b),
    "max.f64 d64, a64, b64": lambda a, b, c: np.fmax(a, b),
    "copysign.f64 d64, a64, b64": lambda a, b, c: math.copysign(b, a),
    "cvt.rmi.f64.f64 d64, a64": lambda a, b, c: np.floor(a),
    "cvt.rni.f64.f64 d64, a64": lambda a, b, c: np.rint(a),
    "cvt.rzi.s64.f64 d64, a64": lambda a, b, c: clamped(a, 64),
    "cvt.rzi.s32.f64 d32, a64; cvt.s64.s32 d64, d32": lambda a, b, c: clamped(a, 32),
    "setp.ne.f64 %p0, a64, b64": lambda a, b, c: a < b or a > b,
    "setp.neu.f64 %p0, a64, b64": lambda a, b, c: a != b,
    "setp.geu.f64 %p0, a64, b64": lambda a, b, c: not a < b,
    "setp.num.f64 %p0, a64, b64": lambda a, b, c: not math.isnan(a) and not math.isnan(b),
    "fma.rn.f64 d64, a64, b64, c64": exactly_rounded,
    "mul.rn.f64 %rd2, a64, b64; add.f64 d64, %rd2, c64": lambda a, b, c: a * b + c,
    # The assembler fuses these, as they name no rounding.
    "mul.f64 %rd2, a64, b64; add.f64 d64, c64, %rd2": exactly_rounded,
    "mul.f64 %rd2, a64, b64; sub.f64 d64, %rd2, c64": lambda a, b, c: exactly_rounded(a, b, -c),
    "mul.f64 %rd2, a64, b64; sub.f64 d64, c64, %rd2": lambda a, b, c: exactly_rounded(-a, b, c),
}


@pytest.mark.parametrize("code", ON_REALS)
def test_on_reals(code, monkeypatch):
    operands = list(itertools.product(REALS, repeat=3))
    expected = np.array([ON_REALS[code](*each) for each in operands])
    found = results(code, np.array(operands).view(np.uint64), monkeypatch)
    np.testing.assert_array_equal(found.view(float if expected.dtype == float else int), expected)


class Table(NamedTuple):
    values: Pointer[np.float64]


def library_functions(x):
    return (
        math.sin(x), math.cos(x), math.atan2(x, 0.7), math.tanh(x), math.exp(-x), math.log(x),
        math.erfc(x), x**0.37, math.hypot(x, 2.0),
    )  # fmt: skip


def tabulate(table: Table) -> None:
    first = 9 * thread_index()
    for k, value in enumerate(library_functions(table.values[first])):
        table.values[first + k] = value


def test_the_math_library_that_pair_functions_may_call():
    """Its code has calls, tables and local memory, which no kernel of vicinal's own has."""
    points = np.r_[np.linspace(0.01, 20, BLOCK), np.geomspace(1e-9, 1e22, BLOCK)]
    values = points.repeat(9).reshape(-1, 9)
    launch(tabulate, len(points), values=values)
    np.testing.assert_allclose(values, list(map(library_functions, points)), 2e-15, 1e-300)


def powers(table: Table) -> None:
    """Many values are live across each call, in registers that are named as the callee's are."""
    first, v = 9 * thread_index(), table.values
    a, b, c, d, e = v[first], v[first + 1], v[first + 2], v[first + 3], v[first + 4]
    for k in range(5, 9):
        v[first + k] = v[first + k] ** a + b + c * d + e * k


def test_a_call_leaves_the_registers_of_its_caller_alone():
    values = np.random.default_rng(0).uniform(0.5, 2, (BLOCK, 9))
    a, b, c, d, e = values.T[:5, :, None]
    expected = values[:, 5:] ** a + b + c * d + e * np.arange(5, 9)
    launch(powers, BLOCK, values=values)
    np.testing.assert_allclose(values[:, 5:], expected, 1e-14)

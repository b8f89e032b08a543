"""Each operation on wide sets, as NVVM compiles it, against Python's integers."""

from typing import NamedTuple

import numpy as np
import pytest

import vicinal
from tests.cuda.gpus import launch
from vicinal._runtime.cuda import compiler
from vicinal._runtime.cuda.intrinsics import Pointer, thread_index
from vicinal._runtime.cuda.spans import Region, spans_of
from vicinal._runtime.numba.bitsets import (
    contains,
    from_word,
    lowest,
    sets_of_width,
    singleton,
    size_of,
    without_lowest,
)

_words = spans_of(np.uint64)
SETS, NUMBERS = 6, 4  # for each thread; the first set is given


class Sets(NamedTuple):
    words: Region
    numbers: Pointer[np.int64]


def on_sets(kernel, given, width):
    """Returns each thread's sets and numbers. Thread k has the member k % width."""
    content = b"".join(each.to_bytes(SETS * width // 8, "little") for each in given)
    words, numbers = np.frombuffer(content, np.uint64).copy(), np.zeros(NUMBERS * len(given), int)
    launch(kernel, len(given), **{"words.start": words, "words.size": words.size}, numbers=numbers)
    sets = [int.from_bytes(row.tobytes(), "little") for row in words.reshape(-1, width // 64)]
    return np.array(sets, object).reshape(-1, SETS).tolist(), numbers.reshape(-1, NUMBERS).tolist()


@pytest.mark.parametrize("width", [64, 128, 256])
def test_every_operation_on_every_member(width):
    as_sets = sets_of_width(width, on_gpu=True)

    def operate(job: Sets) -> None:
        sets, member = as_sets(_words(job.words)), thread_index() % width
        first, numbers, k = SETS * thread_index(), job.numbers, NUMBERS * thread_index()
        bits = sets[first]
        sets[first + 1] = bits & ~singleton(bits, member)
        sets[first + 2] = bits | singleton(bits, member)
        sets[first + 3] = ~bits ^ singleton(bits, member)
        sets[first + 4] = without_lowest(bits)
        sets[first + 5] = from_word(bits, np.uint32(0x80000005), member & -32)
        numbers[k], numbers[k + 1] = contains(bits, member), size_of(bits)
        numbers[k + 2] = lowest(bits) if bits else -1
        for each in bits:
            numbers[k + 3] += each

    random, full = np.random.default_rng(0), 2**width - 1
    given = [0] * width + [full] * width + [1 << k for k in range(width)] * 2
    given += [int.from_bytes(random.bytes(32)) << k % width & full for k in range(4 * width)]
    for k, (sets, numbers) in enumerate(zip(*on_sets(operate, given, width), strict=True)):
        bits, one = given[k], 1 << k % width
        members = [member for member in range(width) if bits >> member & 1]
        word = 0x80000005 << (k % width & -32)
        assert sets == [bits, bits & ~one, bits | one, bits ^ full ^ one, bits & bits - 1, word]
        assert numbers == [bool(bits & one), len(members), min(members, default=-1), sum(members)]


_as_one_integer = sets_of_width(128)


def remove_a_member(job: Sets) -> None:
    sets, first = _as_one_integer(_words(job.words)), SETS * thread_index()
    sets[first + 1] = sets[first] & ~singleton(sets[first], thread_index())


def test_a_wide_integer_is_refused_before_nvvm():
    with pytest.raises(vicinal.VicinalError, match="remove_a_member uses 128-bit integers"):
        compiler.to_ptx(remove_a_member, (9, 0), "entry")


def test_what_nvvm_makes_of_a_wide_integer_is_caught(monkeypatch):
    """The fault that made `mcs.pairwise` wrong for molecules of more than 64 bonds, planted."""
    monkeypatch.setattr(compiler, "_refuse_wide_integers", lambda *_: None)
    if "%amt2" not in compiler.to_ptx(remove_a_member, (9, 0), "entry"):
        pytest.skip("this NVVM does not expand a rotation with an unmasked amount")
    full = 2**128 - 1
    sets, _ = on_sets(remove_a_member, [full] * 128, 128)
    assert [k for k in range(128) if sets[k][1] != full ^ 1 << k] == list(range(64, 128))

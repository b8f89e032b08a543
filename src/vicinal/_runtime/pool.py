"""A pool that recycles the memory of large arrays.

The page faults of freshly mapped memory take as long as a search. So the pool remembers the blocks
that it has lent, and lends one again when the last view of it is gone. It looks for such blocks
only when asked for memory: a finalizer would swallow any Ctrl-C that arrived while it ran.
"""

import itertools
import math
import weakref
from typing import NamedTuple

import numpy as np

SMALL_BYTES = 2**17  # malloc recycles smaller blocks by itself
_MAX_IDLE_BYTES = _LARGEST_BLOCK = 2**28
# A loop holds its last result while the next is made, so the pool remembers twice as much.
_MAX_BYTES, _MAX_BLOCKS = 2 * _MAX_IDLE_BYTES, 256
_ALIGNMENT = 64


class _Loan(NamedTuple):
    block: np.ndarray
    borrower: weakref.ref[np.ndarray]

    def is_over(self) -> bool:
        return self.borrower() is None


# Oldest first. There is no lock, which a fork could leave held. Each operation on this dict is
# atomic, no key is used twice, and the thread that pops a loan owns its block.
_loans: dict[int, _Loan] = {}
_keys = itertools.count()


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `numpy.empty`, but aligned to a cache line. No other live array shares the memory."""
    size = math.prod(shape) * dtype.itemsize
    if not SMALL_BYTES <= size <= _LARGEST_BLOCK:
        return _aligned_bytes(size).view(dtype).reshape(shape)
    recycled = _take_idle_block(size)
    # The margin lets a block serve the next frame of a trajectory, which may be a little larger.
    array = _lend(_aligned_bytes(size + size // 16) if recycled is None else recycled, shape, dtype)
    if recycled is None:
        _forget_old_loans()
    return array


def loan_of(array: np.ndarray) -> int | None:
    """The key of the loan that this array begins, if the pool remembers one."""
    size, address = array.nbytes, array.ctypes.data
    for key, loan in reversed(_loans.copy().items()):
        if size <= loan.block.size <= size + size // 4 and loan.block.ctypes.data == address:
            return key if array.flags.c_contiguous else None
    return None


def borrow_again(key: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
    """The array of a loan that is over, with the values that it had, unless it was lent since."""
    loan = _loans.get(key)
    if loan is None or not loan.is_over() or _loans.pop(key, None) is None:
        return None
    return _lend(loan.block, shape, dtype)


def _lend(block: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    # The memoryview hides the block from NumPy, so every later view keeps `borrower` alive.
    borrower = np.frombuffer(block.data, np.uint8, math.prod(shape) * dtype.itemsize)
    _loans[next(_keys)] = _Loan(block, weakref.ref(borrower))
    return borrower.view(dtype).reshape(shape)


def idle_bytes() -> int:
    return sum(loan.block.size for loan in _loans.copy().values() if loan.is_over())


def free_idle_blocks() -> None:
    for key, loan in _loans.copy().items():
        if loan.is_over():
            _loans.pop(key, None)


def _take_idle_block(size: int) -> np.ndarray | None:
    for key, loan in reversed(_loans.copy().items()):
        fits = size <= loan.block.size <= size + size // 4
        if fits and loan.is_over() and _loans.pop(key, None) is not None:
            return loan.block
    return None


def _forget_old_loans() -> None:
    """A forgotten block that is still in use is freed with its last view."""
    total = idle = 0
    for count, (key, loan) in enumerate(reversed(_loans.copy().items())):
        size = loan.block.size
        idle_size = size * loan.is_over()
        if (
            count < _MAX_BLOCKS
            and total + size <= _MAX_BYTES
            and idle + idle_size <= _MAX_IDLE_BYTES
        ):
            total, idle = total + size, idle + idle_size
        else:
            _loans.pop(key, None)


def _aligned_bytes(size: int) -> np.ndarray:
    try:
        block = np.empty(size + _ALIGNMENT, np.uint8)
    except MemoryError:
        free_idle_blocks()
        block = np.empty(size + _ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :][:size]

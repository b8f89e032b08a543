"""Reusing the shifts of the update before last, which is far faster than copying the last.

A loop that wraps its atoms needs new shifts in most steps, but changes few of them. By then it has
usually dropped the earlier array, whose memory still lies in the pool with its values.
"""

import numpy as np

from ...._runtime import pool

_MAX_NOTES = 8
# By the loan of some shifts: the loan of those that they were made from, and the jumps between.
_notes: dict[int, tuple[int, np.ndarray]] = {}


def take_earlier(shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The shifts that these were made from, if nothing uses them, and the jumps since."""
    loan = pool.loan_of(shifts)
    note = None if loan is None else _notes.pop(loan, None)
    earlier = None if note is None else pool.borrow_again(note[0], shifts.shape, shifts.dtype)
    return None if note is None or earlier is None else (earlier, note[1])


def note_origin(shifts: np.ndarray, earlier: np.ndarray, jumps: np.ndarray) -> None:
    """Neither array may change from now on."""
    loan, earlier_loan = pool.loan_of(shifts), pool.loan_of(earlier)
    if loan is not None and earlier_loan is not None:
        _notes[loan] = earlier_loan, jumps.copy()
        for oldest in list(_notes)[:-_MAX_NOTES]:
            _notes.pop(oldest, None)

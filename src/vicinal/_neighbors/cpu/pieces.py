"""A plain list of very many tiny systems, searched one piece of the batch at a time.

The records of such a system take several times the memory of its pairs. So all pieces share one
search. Each is scanned twice: to count its pairs, and, once the result is allocated, to write them.
"""

import numpy as np

from ..._arrays.host import INT32, INT64
from ..._runtime import pool
from ..core.search_cell import LARGEST_SHIFT
from ..inputs.request import Request
from ..results.lists import NeighborList
from . import faults
from .assemble import allocate, call_record, fill_rows
from .search import CpuSearch

_PIECE_SYSTEMS, _FEWEST_SYSTEMS = 2**11, 2**15
# Beyond these, the result outweighs the records.
_MOST_ATOMS_PER_SYSTEM, _MOST_PAIRS_PER_SYSTEM = 11, 256


def _scanned(search: CpuSearch, piece: Request, count_only: bool) -> bool:
    """False for a fault, which only the search of the whole batch can name, or for many pairs."""
    job = search.job
    if search.survey(piece, piece.cutoffs[0], None, piece.rows) >= 0:
        return False
    if job.largest_shift >= LARGEST_SHIFT:
        return False
    if job.expected_pairs > _MOST_PAIRS_PER_SYSTEM * _PIECE_SYSTEMS:
        return False
    search.build_index(False)
    search.scan(None, count_only)
    return True


def neighbor_list(request: Request) -> NeighborList | None:
    """The list, or `None` if the request is declined."""
    systems, offsets, cutoff = request.batch.num_systems, request.batch.offsets, request.cutoffs[0]
    if (
        offsets is None
        or systems < _FEWEST_SYSTEMS
        or request.rows > _MOST_ATOMS_PER_SYSTEM * systems
    ):
        return None
    pieces = {}  # by first atom
    for first in range(0, systems, _PIECE_SYSTEMS):
        piece = request.of_systems(first, min(first + _PIECE_SYSTEMS, systems))
        if piece.rows:
            pieces[int(offsets[first])] = piece

    search = CpuSearch.acquire()
    counts, ptr = pool.empty((request.rows,), INT32), pool.empty((request.rows + 1,), INT64)
    ptr[0] = 0
    for first, piece in pieces.items():
        if not _scanned(search, piece, True):
            return None
        rows, ends = slice(first, first + piece.rows), ptr[first + 1 : first + 1 + piece.rows]
        counts[rows] = search.hit_counts()[0]
        np.cumsum(counts[rows], out=ends)
        ends += ptr[first]
    faults.check_fits(request, int(ptr[-1]), int(ptr[-1]))

    arrays = allocate(request, (int(ptr[-1]),), False)
    for first, piece in pieces.items():
        if not _scanned(search, piece, False):
            return None
        end, search.job.output.first_atom = first + piece.rows, first
        pairs = int(ptr[end] - ptr[first])
        fill_rows(piece, [search], 0, cutoff, ptr[first:end], counts[first:end], pairs, arrays)
    search.job.output.first_atom = 0
    search.release()
    return NeighborList(**arrays, ptr=ptr, counts=counts, **call_record(request, cutoff))

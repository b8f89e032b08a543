"""The memory layout that both methods share, and the allocator that builds each layout.

A search keeps everything in the arrays of one thread, so that it can pause after any step:

    state     int64    single numbers
    sets      bitsets  a row of single sets | the other rows | some sets for each member
    numbers   int32    rows | some numbers for each member
    partners  int16    a row for each member; `best_partners` is a copy of it

A row has `width + ROW_MARGIN` entries, where `width` is the number of bits in a set. A layout
declares each region once, with its size, and the allocator places it after the previous one. So
regions cannot overlap, and the sizes of the arrays follow from the declarations. The offsets are
module constants, which Numba compiles into the kernels.

`mapping/layout.py` and `grow/layout.py` each extend `COMMON`. Their own regions use the same
memory, because only one method runs at a time.
"""

import copy
from typing import NamedTuple, Self

from ..molecules.tables import MAX_SIZE

WIDTHS = (64, 128, 256, MAX_SIZE)  # Each width of set has its own kernels.
# A row has an entry for each atom or bond, and two more: for a count, a flag or a stack's bottom.
ROW_MARGIN = 2


class SetRows(NamedTuple):
    """A region of `sets`, in rows."""

    first: int
    size: int


class NumberRows(NamedTuple):
    """A region of `numbers`, in rows."""

    first: int
    size: int


class MemoryLayout:
    """Hands out consecutive regions of a search's arrays, and counts what it has handed out."""

    def __init__(self) -> None:
        self.state_size = self.single_set_count = self.set_row_count = self.number_row_count = 0
        self.sets_per_member = self.numbers_per_member = 0
        self._is_closed = False

    def extended(self) -> Self:
        """A layout whose regions follow these. This one then takes no more."""
        layout = copy.copy(self)
        self._is_closed = True
        layout._is_closed = bool(self.sets_per_member or self.numbers_per_member)
        return layout

    def state(self, size: int = 1) -> int:
        """The index in `state` of `size` new entries."""
        return self._advance("state_size", size)

    def single_sets(self, size: int = 1) -> int:
        """The index in `sets` of `size` new sets, which lie in its first row."""
        if self.single_set_count + size > WIDTHS[0] + ROW_MARGIN:
            raise ValueError("the single sets do not fit in one row")
        return self._advance("single_set_count", size)

    def set_rows(self, size: int = 1) -> SetRows:
        return SetRows(self._advance("set_row_count", size), size)

    def number_rows(self, size: int = 1) -> NumberRows:
        return NumberRows(self._advance("number_row_count", size), size)

    def per_member(self, sets: int, numbers: int) -> tuple[int, int]:
        """The rows of `sets` and of `numbers` at which the members' entries begin.

        The number of members is known only at run time, so no region can follow these.
        """
        first_rows = self.set_rows(0).first, self.number_rows(0).first
        self.sets_per_member, self.numbers_per_member, self._is_closed = sets, numbers, True
        return first_rows

    def array_sizes(self, width: int, members: int) -> tuple[int, int, int]:
        """The number of entries in `state`, in `sets` and in `numbers`."""
        row = width + ROW_MARGIN
        return (
            self.state_size,
            self.set_row_count * row + self.sets_per_member * members,
            self.number_row_count * row + self.numbers_per_member * members,
        )

    def _advance(self, counter: str, size: int) -> int:
        if self._is_closed:
            raise ValueError("a new region would overlap those that follow this layout")
        first = getattr(self, counter)
        setattr(self, counter, first + size)
        return first


class GraphRows(NamedTuple):
    """Where the fields of a `BitGraph` lie."""

    incident: SetRows
    adjacent: SetRows
    atom_members: SetRows
    bond_members: SetRows
    end_xor: NumberRows
    atom_classes: NumberRows
    bond_classes: NumberRows


def _graph_rows(layout: MemoryLayout) -> GraphRows:
    sets, numbers = layout.set_rows, layout.number_rows
    return GraphRows(sets(), sets(), sets(), sets(), numbers(), numbers(), numbers())


COMMON = MemoryLayout()

TASK = COMMON.state()  # the task in progress
BEST_SCORE = COMMON.state()  # It starts at the task's floor.
BEST_COST = COMMON.state()  # which breaks ties; see `mapping/poses.py`
HAS_PROPOSAL = COMMON.state()  # whether the search has paused to propose its best answer
STEPS = COMMON.state()  # the steps spent on this task
FIRST_LAUNCH = COMMON.state()  # on a GPU, the launch that claimed the task
PAIR = COMMON.state(2)  # on a GPU, its members, since the search may outlast its chunk of tasks
BEST_QUERY = COMMON.state()  # the member that `BEST_BONDS` and `BEST_ATOMS` refer to
QUERY = COMMON.state()  # the member whose atoms and bonds the search decides on
DEPTH = COMMON.state()  # the top of the method's stack, or -1

SINGLE_SETS = COMMON.set_rows()  # This must be the first row.
BEST_BONDS = COMMON.single_sets()
BEST_ATOMS = COMMON.single_sets()

ATOM_CLASS_KEYS = COMMON.number_rows(2)  # Each key takes two entries.
BOND_CLASS_KEYS = COMMON.number_rows(2)
QUERY_GRAPH = _graph_rows(COMMON)
TARGET_GRAPH = _graph_rows(COMMON)

# The depth-first walk that writes out the answer. It runs when the method has finished.
WALK = COMMON.extended()
WALK_ORDER = WALK.number_rows()  # the query's atoms, in the order of the walk
WALK_BOND_BEGINS = WALK.number_rows()  # each bond's ends, as positions in that order
WALK_BOND_ENDS = WALK.number_rows()
WALK_POSITIONS = WALK.number_rows()  # each atom's position in that order
WALK_PARENTS = WALK.number_rows()  # the atom from which the walk reached it

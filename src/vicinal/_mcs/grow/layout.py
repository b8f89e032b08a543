"""The memory of `grow`. `core/layout.py` explains the arrays, and declares the common part."""

from ..core.layout import COMMON, MemoryLayout

LAYOUT = COMMON.extended()

# substructure_match.py. The rows are the fields of `MatchOrder` and of `MatchState`.
EXTENDS_PARENT = LAYOUT.state()  # whether this attempt only extends the parent's match
HAS_ORDER = LAYOUT.state()  # whether its `MatchOrder` has been made
NEXT_START, STEP, DEEPEST_STEP, PROGRESS_SIZE = range(4)  # the fields of `MatchState.progress`
MATCH_PROGRESS = LAYOUT.state(PROGRESS_SIZE)
ORDER_BONDS = LAYOUT.number_rows()
ORDER_ORIGINS = LAYOUT.number_rows()
ORDER_DEGREES = LAYOUT.number_rows()
ORDER_PLACED = LAYOUT.set_rows()
ORDER_ATOMS = LAYOUT.number_rows()
MATCH_CURSORS = LAYOUT.number_rows()
MATCH_USED = LAYOUT.set_rows()
MATCH_PARTNERS = LAYOUT.number_rows()

# containment.py. The ranking lists the members that have been the query, then the suspects, then
# the others. The first four of these entries are positions in it.
QUERIES_USED = LAYOUT.state()
SUSPECTS_END = LAYOUT.state()
NEXT_RANK = LAYOUT.state()  # the member that is being tested
END_RANK = LAYOUT.state()  # where this test stops
MISSES = LAYOUT.state()  # how many members lack the candidate so far
IS_MATCHING = LAYOUT.state()  # whether a substructure match has paused

# roots.py: sets of the query, and rows with an entry for each of its atoms or bonds.
SEEDS_TRIED = LAYOUT.state()  # matches of the seed in the query
USABLE_ATOMS = LAYOUT.single_sets()  # those that can still be part of a better answer
USABLE_BONDS = LAYOUT.single_sets()
RING_BONDS = LAYOUT.single_sets()  # those that must lie on a cycle of the fragment
ATOM_VOTES = LAYOUT.number_rows()
BOND_VOTES = LAYOUT.number_rows()
FARNESS = LAYOUT.number_rows()

# search.py
PHASE = LAYOUT.state()
IS_BEST = LAYOUT.state()  # whether the candidate is the new best answer if it is contained
# The sets of a frame on the stack:
#   ATOMS, BONDS   the fragment
#   FREE           the bonds that may still join it
#   NEW            the free bonds of the present layer
#   DEFERRED       the side chains that wait until the rings are decided
#   EXPANDED       the atoms whose bonds are, or have been, new or deferred
#   UNTRIED        the new bonds that have not yet been tried singly
ATOMS, BONDS, FREE, NEW, DEFERRED, EXPANDED, UNTRIED, FRAME_SETS = range(8)
# There is a frame for each bond, and three more: an empty one, the root and the candidate. That
# is one more than the entries of a row, so the stack takes an extra row.
STACK = LAYOUT.set_rows(FRAME_SETS + 1)
STAGES = LAYOUT.number_rows()  # of each frame

# containment.py: each member has a cache of sets, and an entry in the ranking.
CACHE_SETS = 16
CACHES_ROW, RANKING_ROW = LAYOUT.per_member(sets=CACHE_SETS, numbers=1)

# cuda/warp.py: on a GPU each lane of a warp has a `MatchState` of its own. The lanes' blocks
# follow everything else, and are counted back from the ends of `sets` and `numbers`.
LANE = MemoryLayout()
LANE_PROGRESS = LANE.number_rows()
LANE_CURSORS = LANE.number_rows()
LANE_PARTNERS = LANE.number_rows()
LANE_USED = LANE.set_rows()
LANE_SET_ROWS, LANE_NUMBER_ROWS = LANE.set_row_count, LANE.number_row_count

"""The memory of `mapping`. `core/layout.py` explains the arrays, and declares the common part."""

from ..core.layout import COMMON

LAYOUT = COMMON.extended()

# partial.py: each of these is a set of the query, followed by the same set of the target.
USABLE_SETS = 4  # The usable atoms and bonds are one region, which each round restores.
USABLE_ATOMS = LAYOUT.single_sets(USABLE_SETS)  # those that can still be part of a better answer
USABLE_BONDS = USABLE_ATOMS + 2
RING_BONDS = LAYOUT.single_sets(2)  # those that must lie on a matched cycle
LEAF_BONDS = LAYOUT.single_sets(2)  # those at an atom with at most one usable bond
LEAF_ATOMS = LAYOUT.single_sets(2)  # those atoms
FUSED_BONDS = LAYOUT.single_sets(2)  # with `ring_fusion`, those of rings that share a bond

# leaves.py
MAX_LEAVES = 4  # More of one class at one atom are left to the search.
LEAF_GAINS = LAYOUT.state(MAX_LEAVES * MAX_LEAVES)
ASSIGNMENT_TOTALS = LAYOUT.state(MAX_LEAVES + 1 << MAX_LEAVES)

# poses.py: a wide number for each query atom.
LEAST_COSTS = LAYOUT.number_rows(2)

# rounds.py
AIM = LAYOUT.state()  # the score that this round must beat, even if the best is lower
AIM_GAP = LAYOUT.state()  # how far below the bound it aims; -1 in the first round
STEPS_LEFT = LAYOUT.state()  # in this round
INITIAL_USABLE = LAYOUT.single_sets(USABLE_SETS)  # the usable sets that each round starts from

# roots.py
ROOT = LAYOUT.state()  # the query atom that the present mappings start from, or -1
SEEDS_TRIED = LAYOUT.state()  # pairs of matches of the seed
ROOT_PARTNERS = LAYOUT.single_sets()  # the target atoms that are still to try for the root

# pendants.py: the first half of each region is for the query, and the second for the target.
BEYOND = LAYOUT.set_rows(8)
PENDANTS = LAYOUT.set_rows(4)
RING_NEIGHBORS = LAYOUT.set_rows(2)

# bound.py: an entry for each cluster, and for each group.
CLUSTER_ATOMS = LAYOUT.set_rows()
CLUSTER_BONDS = LAYOUT.set_rows()
CLUSTER_BOUNDS = LAYOUT.number_rows()
GROUP_ATOMS = LAYOUT.set_rows(2)
GROUP_BONDS = LAYOUT.set_rows(2)
GROUP_ENDS = LAYOUT.set_rows(2)
GROUP_GAINS = LAYOUT.number_rows()

# focus.py: an entry for each focus.
FOCUS_ATOMS = LAYOUT.set_rows()
FOCUS_RECORDS = LAYOUT.number_rows()
FOCUS_COSTS = LAYOUT.number_rows(2)
FOCUS_PARENTS = LAYOUT.number_rows()

# search.py: the stack. Each frame decides on another bond, so a row for each field is enough.
SIDE_SETS = 5  # the fields of a `MappingSide`
# A frame's sets are the query's side, the target's side, and the target bonds still to try.
QUERY_SIDE, TARGET_SIDE, UNTRIED = 0, SIDE_SETS, 2 * SIDE_SETS
FRAME_SETS = UNTRIED + 1
# Its numbers are the query bond, the bounds on the score with it and without it, and a `Branch`.
BOND, BOUND, SKIP_BOUND, SKIP_COUNT, FOCUS, FOCUS_COUNT, FRAME_NUMBERS = range(7)
STACK_SETS = LAYOUT.set_rows(FRAME_SETS)
STACK_NUMBERS = LAYOUT.number_rows(FRAME_NUMBERS)

# search.py: an entry for each bond that was skipped on the way to the present mapping.
SKIP_ATOMS = LAYOUT.number_rows()
SKIP_PARTNERS = LAYOUT.set_rows()
SKIP_LEAF_PARTNERS = LAYOUT.set_rows()

"""For `tie_break="rmsd"`: of two mappings of equal score, the one with the lower *cost* is better.

The cost is the sum of the squared distances of the mapped atoms from their partners. Equal scores
mean equal numbers of atoms, so the lowest cost is the lowest RMSD.
"""

from ..._runtime.numba.bitsets import Bits, singleton, size_of
from ..._runtime.numba.compiler import helper
from ..core.constraints import separation
from ..core.layout import BEST_ATOMS, BEST_COST, BEST_SCORE
from ..core.search import McsSearch, load_wide, number_rows, store_wide
from ..rules import CLOSEST_POSE
from .layout import LEAST_COSTS, USABLE_ATOMS
from .partial import GraphPair, MappingSide, possible_partners

_ABOVE_ANY_COST = (1 << 62) - 1


@helper
def cost_of(pair: GraphPair, atoms: Bits) -> int:
    """The cost of these mapped atoms; 0 if ties are not broken."""
    query, target, cost = pair.query.molecule, pair.target.molecule, 0
    if pair.constraints.flags & CLOSEST_POSE:
        for atom in atoms:
            cost += separation(pair.constraints, query, atom, target, pair.partners[atom])
    return cost


@helper
def find_least_costs(search: McsSearch, pair: GraphPair) -> None:
    """Note the cost of each usable query atom with the closest partner that it could have."""
    query, target = pair.query.molecule, pair.target.molecule
    for atom in search.sets[USABLE_ATOMS]:
        least = _ABOVE_ANY_COST
        for partner in possible_partners(search, pair, atom):
            least = min(least, separation(pair.constraints, query, atom, target, partner))
        store_wide(number_rows(search, LEAST_COSTS), atom, least)


@helper
def loses_tie(search: McsSearch, pair: GraphPair, query_side: MappingSide, bound: int) -> bool:
    """Whether the mapping can at most tie with the best answer, and would then cost no less."""
    if not search.flags & CLOSEST_POSE or bound != search.state[BEST_SCORE]:
        return False
    least_costs, to_map = number_rows(search, LEAST_COSTS), query_side.open
    # Some open atoms may stay unmapped. At best, those are the most costly.
    for _ in range(size_of(query_side.mapped | to_map) - size_of(search.sets[BEST_ATOMS])):
        costliest, most = 0, -1
        for atom in to_map:
            if load_wide(least_costs, atom) > most:
                costliest, most = atom, load_wide(least_costs, atom)
        to_map &= ~singleton(to_map, costliest)
    cost = cost_of(pair, query_side.mapped)
    for atom in to_map:
        cost += load_wide(least_costs, atom)
    return cost >= search.state[BEST_COST]

"""Where mappings start: at a root atom of the query, or at a pair of matches of the seed.

The root is mapped to each possible partner in turn. All answers that contain it are then known, so
it is removed from the query, which often splits the query into smaller components.
"""

from typing import Any

from ..._runtime.numba.bitsets import (
    Bits,
    contains,
    empty_like,
    lowest,
    singleton,
    size_of,
    without_lowest,
)
from ..._runtime.numba.compiler import helper
from ..core.bitgraph import (
    BitGraph,
    bonds_at,
    class_keys,
    connect_atoms,
    farness,
    flood_fill,
    in_shared_classes,
    load_graph,
    score_bound,
)
from ..core.constraints import fused_bonds, squared_distance
from ..core.layout import QUERY
from ..core.search import McsSearch, score_of, seed_at, seed_count
from ..molecules.tables import ENVIRONMENT, KEY_COLUMNS, bond_between
from ..rules import CLOSEST_POSE, PAIR_TESTS, RING_FUSION
from .layout import (
    FUSED_BONDS,
    LEAF_ATOMS,
    LEAF_BONDS,
    RING_BONDS,
    ROOT,
    ROOT_PARTNERS,
    SEEDS_TRIED,
    USABLE_ATOMS,
    USABLE_BONDS,
)
from .leaves import match_leaves
from .partial import (
    GraphPair,
    MappingSide,
    closing_partner,
    map_atom,
    match_bond,
    possible_partners,
)
from .pendants import find_pendants
from .poses import find_least_costs
from .rounds import score_to_beat

EXHAUSTED, INVALID, VALID = range(3)  # what `next_start` found


@helper
def load_pair(search: McsSearch, pair: GraphPair) -> None:
    """Load both graphs, and find their usable atoms and bonds, their rings and their leaves."""
    sets, none = search.sets, empty_like(search.sets[0])
    graphs = pair.query, pair.target
    for k in range(2):
        load_graph(search, graphs[k], k == 0)
    atom_keys, bond_keys = class_keys(search)
    for k in range(2):
        own, other = graphs[k], graphs[1 - k]
        sets[USABLE_ATOMS + k] = in_shared_classes(own.atoms, other.atoms, atom_keys[0], none)
        sets[USABLE_BONDS + k] = in_shared_classes(own.bonds, other.bonds, bond_keys[0], none)
    if search.flags & PAIR_TESTS:
        _drop_atoms_without_partners(search, pair)
    if search.flags & CLOSEST_POSE:
        find_least_costs(search, pair)
    for k in range(2):
        own = graphs[k]
        sets[USABLE_BONDS + k], sets[RING_BONDS + k] = connect_atoms(
            search, own, sets[USABLE_BONDS + k]
        )
        if search.flags & RING_FUSION:
            sets[FUSED_BONDS + k] = fused_bonds(search.constraints, own.molecule, none)
        sets[LEAF_ATOMS + k] = sets[LEAF_BONDS + k] = none
        for atom in sets[USABLE_ATOMS + k]:
            if not without_lowest(own.adjacent[atom]):
                sets[LEAF_ATOMS + k] |= singleton(none, atom)
                sets[LEAF_BONDS + k] |= own.incident[atom]
        if k or search.seed.size:  # Otherwise those of the query change with each root.
            find_pendants(search, own, k, sets[USABLE_ATOMS + k])


@helper
def _drop_atoms_without_partners(search: McsSearch, pair: GraphPair) -> None:
    sets = search.sets
    query_atoms = target_atoms = empty_like(sets[0])
    for atom in sets[USABLE_ATOMS]:
        partners = possible_partners(search, pair, atom)
        if partners:
            query_atoms |= singleton(partners, atom)
            target_atoms |= partners
    sets[USABLE_BONDS] &= ~bonds_at(pair.query, sets[USABLE_ATOMS] ^ query_atoms)
    sets[USABLE_BONDS + 1] &= ~bonds_at(pair.target, sets[USABLE_ATOMS + 1] ^ target_atoms)
    sets[USABLE_ATOMS], sets[USABLE_ATOMS + 1] = query_atoms, target_atoms


@helper
def reset_starts(search: McsSearch) -> None:
    search.sets[ROOT_PARTNERS] = empty_like(search.sets[0])
    search.state[ROOT], search.state[SEEDS_TRIED] = -1, 0


@helper
def next_start(search: McsSearch, pair: GraphPair) -> tuple[int, MappingSide, MappingSide]:
    """The next mapping to start from: its status, and its two sides."""
    sets, state, query_member = search.sets, search.state, search.state[QUERY]
    if not search.seed.size and not sets[ROOT_PARTNERS]:
        _next_root(search, pair)
    none = empty_like(sets[0])
    query_side = MappingSide(none, sets[USABLE_ATOMS], none, sets[USABLE_BONDS], none)
    target_side = MappingSide(none, sets[USABLE_ATOMS + 1], none, sets[USABLE_BONDS + 1], none)
    if search.seed.size:
        tried, target_count = state[SEEDS_TRIED], seed_count(search, 1 - query_member)
        if tried == seed_count(search, query_member) * target_count:
            return EXHAUSTED, query_side, target_side
        state[SEEDS_TRIED] += 1
        query_seed = seed_at(search, query_member, tried // target_count)
        target_seed = seed_at(search, 1 - query_member, tried % target_count)
        return _map_seed(search, pair, query_side, target_side, query_seed, target_seed)
    if not sets[ROOT_PARTNERS]:
        return EXHAUSTED, query_side, target_side
    root = state[ROOT]
    partner, best_similarity = 0, -1000
    for atom in sets[ROOT_PARTNERS]:
        if similarity_of(pair, root, atom) > best_similarity:
            partner, best_similarity = atom, similarity_of(pair, root, atom)
    sets[ROOT_PARTNERS] ^= singleton(none, partner)
    query_side, target_side = map_atom(pair, query_side, target_side, root, partner)
    query_side, target_side = match_leaves(
        search, pair, query_side, target_side, root, pair.query.incident[root]
    )
    return VALID, query_side, target_side


@helper
def similarity_of(pair: GraphPair, atom: int, partner: int) -> int:
    """How alike the environments of a query atom and a target atom are."""
    query_bits = pair.query.molecule.keys[KEY_COLUMNS * atom + ENVIRONMENT]
    target_bits = pair.target.molecule.keys[KEY_COLUMNS * partner + ENVIRONMENT]
    similarity = 2 * size_of(query_bits & target_bits) - size_of(query_bits ^ target_bits)
    if pair.constraints.flags & CLOSEST_POSE:  # A close pose that is found early prunes the others.
        query, target = pair.query.molecule, pair.target.molecule
        squared = squared_distance(pair.constraints, query, atom, target, partner)
        return 4 * similarity - int(8 * min(squared, 25.0))
    return similarity


@helper
def _map_seed(
    search: McsSearch,
    pair: GraphPair,
    query_side: MappingSide,
    target_side: MappingSide,
    query_seed: Any,
    target_seed: Any,
) -> Any:
    """Map a match of the seed in the query onto one in the target, if the rules allow it."""
    for k in range(query_seed.size):
        if not contains(possible_partners(search, pair, query_seed[k]), target_seed[k]):
            return INVALID, query_side, target_side
        query_side, target_side = map_atom(
            pair, query_side, target_side, query_seed[k], target_seed[k]
        )
    for k in range(0, search.seed.bonds.size, 2):
        ends = query_seed[search.seed.bonds[k]], query_seed[search.seed.bonds[k + 1]]
        bond = bond_between(pair.query.molecule, ends[0], ends[1])
        if not contains(query_side.matched | query_side.free, bond):
            return INVALID, query_side, target_side
        partner = lowest(closing_partner(pair, bond, ends))
        is_valid, query_side, target_side = match_bond(pair, query_side, target_side, bond, partner)
        if not is_valid:
            return INVALID, query_side, target_side
    for k in range(query_seed.size):
        atom = query_seed[k]
        query_side, target_side = match_leaves(
            search, pair, query_side, target_side, atom, pair.query.incident[atom]
        )
    return VALID, query_side, target_side


@helper
def _next_root(search: McsSearch, pair: GraphPair) -> None:
    """Remove the last root, and choose a rare, central atom of the most promising component."""
    sets, root = search.sets, search.state[ROOT]
    if root >= 0:
        sets[USABLE_ATOMS] &= ~singleton(sets[0], root)
        sets[USABLE_BONDS] &= ~pair.query.incident[root]
    graphs, component = (pair.query, pair.target), sets[0]
    for k in range(1, -1, -1):  # The query comes last, so its component is kept.
        component = _prune_components(search, pair, graphs[k], graphs[1 - k], k)
    find_pendants(search, pair.query, 0, component)
    best_rarity = best_merit = 0.0
    for atom in component:
        best_rarity = max(best_rarity, _rarity(search, pair, atom))
    for atom in component:
        rarity = _rarity(search, pair, atom)
        # Farness is slow to compute, and seldom differs by more than a factor of two.
        if 2 * rarity > best_rarity:
            merit = rarity / farness(pair.query, atom, component)
            if merit > best_merit:
                best_merit, search.state[ROOT] = merit, atom
                sets[ROOT_PARTNERS] = possible_partners(search, pair, atom)


@helper
def _prune_components(
    search: McsSearch, pair: GraphPair, own: BitGraph, other: BitGraph, k: int
) -> Bits:
    """Drop the components that cannot beat the best answer, and return the most promising one.

    `k` is 0 if `own` is the query, and 1 if it is the target.
    """
    sets = search.sets
    unvisited, best_component, best_bound = sets[USABLE_ATOMS + k], empty_like(sets[0]), 0
    other_part = sets[USABLE_ATOMS + 1 - k], sets[USABLE_BONDS + 1 - k]
    while unvisited:
        atoms, bonds = flood_fill(own, singleton(unvisited, lowest(unvisited)), unvisited)
        unvisited &= ~atoms
        usable = bonds & sets[USABLE_BONDS + k]
        bound = score_of(search, size_of(usable), size_of(atoms))
        if bound > score_to_beat(search):  # Most components fail on their size alone.
            bound = score_bound(search, own, other, (atoms, usable), other_part)
        if bound <= score_to_beat(search) or (k == 0 and _has_lost_partners(search, pair, atoms)):
            sets[USABLE_ATOMS + k] &= ~atoms
            sets[USABLE_BONDS + k] &= ~bonds
        elif bound > best_bound:
            best_component, best_bound = atoms, bound
    return best_component


@helper
def _has_lost_partners(search: McsSearch, pair: GraphPair, atoms: Bits) -> bool:
    """The bound counts labels, but all partners that the constraints allow may be gone."""
    if not search.flags & PAIR_TESTS:
        return False
    for atom in atoms:  # noqa: SIM110  A kernel has no generators.
        if possible_partners(search, pair, atom):
            return False
    return True


@helper
def _rarity(search: McsSearch, pair: GraphPair, atom: int) -> float:
    """How good a root the atom is: it should have few possible partners, and many bonds."""
    query, target, sets = pair.query, pair.target, search.sets
    bonds = query.incident[atom] & sets[USABLE_BONDS]
    partners = size_of(possible_partners(search, pair, atom))
    degree, rivals = size_of(bonds), partners + 4
    while bonds:
        k = query.bonds.class_of[lowest(bonds)]
        rivals += size_of(target.bonds.members[k] & sets[USABLE_BONDS + 1])
        bonds &= ~query.bonds.members[k]
    return (degree + 0.01) / (rivals * rivals) if partners else 0.0

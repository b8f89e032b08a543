"""Where fragments start to grow: in which query, and at which root atom or match of the seed."""

from typing import Any

from ..._runtime.numba.bitsets import Bits, empty_like, lowest, singleton, size_of
from ..._runtime.numba.compiler import helper
from ..core.bitgraph import (
    BitGraph,
    LabelClasses,
    class_keys,
    connect_atoms,
    farness,
    flood_fill,
    graph_at,
    in_shared_classes,
    load_graph,
    score_bound,
)
from ..core.layout import BEST_SCORE, QUERY, QUERY_GRAPH, TARGET_GRAPH
from ..core.search import McsSearch, member_at, number_rows, seed_at, seed_count
from ..molecules.tables import Molecule, bond_between
from ..rules import PROPOSES
from .containment import ranking_of, reset_containment
from .layout import (
    ATOM_VOTES,
    BOND_VOTES,
    FARNESS,
    QUERIES_USED,
    RING_BONDS,
    SEEDS_TRIED,
    USABLE_ATOMS,
    USABLE_BONDS,
)


@helper
def query_graph(search: McsSearch) -> BitGraph:
    return graph_at(search, member_at(search, search.state[QUERY]), QUERY_GRAPH)


@helper
def _target_graph(search: McsSearch, molecule: Molecule) -> BitGraph:
    """The rows in which `_set_quotas` loads each target, and then leaves the quotas."""
    return graph_at(search, molecule, TARGET_GRAPH)


@helper
def farness_of(search: McsSearch) -> Any:
    """The farness of each query atom, within the component where fragments are growing."""
    return number_rows(search, FARNESS)


@helper
def fragment_bound(search: McsSearch, query: BitGraph, atoms: Bits, bonds: Bits) -> int:
    """An upper bound on the score of a fragment within these atoms and bonds, from the quotas."""
    everything = ~empty_like(atoms)
    quotas = _target_graph(search, query.molecule)
    return score_bound(search, query, quotas, (atoms, bonds), (everything, everything))


@helper
def next_query(search: McsSearch) -> bool:
    """Make the smallest unused member the query. Returns false if no more queries are needed.

    If `m` members may lack the answer, one of any `m + 1` members contains it. So that many members
    must be the query in turn, and small ones are the quickest. A search that proposes its answers
    has the smallest member first, and takes only that one.
    """
    state, ranking, used = search.state, ranking_of(search), search.state[QUERIES_USED]
    if used > (0 if search.flags & PROPOSES else ranking.size - search.required):
        return False
    for rank in range(used + 1, ranking.size):
        smallest = member_at(search, ranking[used])
        if member_at(search, ranking[rank]).bond_count < smallest.bond_count:
            ranking[rank], ranking[used] = ranking[used], ranking[rank]
    state[QUERY], state[QUERIES_USED], state[SEEDS_TRIED] = ranking[used], used + 1, 0
    reset_containment(search)
    _set_quotas(search, ranking)
    query, (atom_keys, bond_keys) = query_graph(search), class_keys(search)
    quotas, sets = _target_graph(search, query.molecule), search.sets
    none = empty_like(sets[0])
    sets[USABLE_ATOMS] = in_shared_classes(query.atoms, quotas.atoms, atom_keys[0], none)
    bonds = in_shared_classes(query.bonds, quotas.bonds, bond_keys[0], none)
    sets[USABLE_BONDS], sets[RING_BONDS] = connect_atoms(search, query, bonds)
    for atom in range(query.molecule.atom_count if search.seed.size else 0):
        part, _ = flood_fill(query, singleton(none, atom), ~none)
        farness_of(search)[atom] = farness(query, atom, part)
    return True


@helper
def _set_quotas(search: McsSearch, ranking: Any) -> None:
    """Find the *quota* of each class: how many of its atoms or bonds enough members have.

    The query's n-th atom or bond of a class gets a vote from each member that has at least n. Those
    with enough votes become the class in the target graph's rows.
    """
    query, used = query_graph(search), search.state[QUERIES_USED]
    votes = number_rows(search, ATOM_VOTES), number_rows(search, BOND_VOTES)
    for k in range(max(query.molecule.atom_count, query.molecule.bond_count)):
        votes[0][k] = votes[1][k] = 0
    keys, own = class_keys(search), (query.atoms, query.bonds)
    for rank in range(used - 1, ranking.size):
        is_query, molecule = rank < used, member_at(search, ranking[rank])
        graph = query if is_query else _target_graph(search, molecule)
        load_graph(search, graph, is_query)
        for kind in range(2):
            _vote(own[kind], (graph.atoms, graph.bonds)[kind], keys[kind][0], votes[kind])
    quota_graph = _target_graph(search, query.molecule)
    for kind in range(2):
        quotas = (quota_graph.atoms, quota_graph.bonds)[kind].members
        for k in range(keys[kind][0]):
            quotas[k] = own[kind].members[k]
            for each in own[kind].members[k]:
                if votes[kind][each] < search.required:
                    quotas[k] ^= singleton(quotas[k], each)


@helper
def _vote(in_query: LabelClasses, in_member: LabelClasses, class_count: int, votes: Any) -> None:
    for k in range(class_count):
        unclaimed = size_of(in_member.members[k])
        for each in in_query.members[k]:
            votes[each] += unclaimed > 0
            unclaimed -= 1


@helper
def current_seed(search: McsSearch) -> Any:
    """The query's atoms in the present match of the seed. It is empty if there is no seed."""
    return seed_at(search, search.state[QUERY], search.state[SEEDS_TRIED] - 1)


@helper
def next_root_fragment(search: McsSearch, query: BitGraph) -> tuple[Bits, Bits, Bits]:
    """The next fragment to grow from: its atoms, its bonds, and the bonds that may join it.

    It has no atoms if this query is finished.
    """
    sets, state = search.sets, search.state
    atoms = bonds = empty_like(sets[0])
    free = sets[USABLE_BONDS]
    if not search.seed.size:
        root = _best_root(search, query)
        if root >= 0:  # Fragments from later roots must not contain this one.
            atoms = singleton(atoms, root)
            sets[USABLE_ATOMS] ^= atoms
            sets[USABLE_BONDS] &= ~query.incident[root]
    elif state[SEEDS_TRIED] < seed_count(search, state[QUERY]):
        state[SEEDS_TRIED] += 1
        reset_containment(search)  # Its results were for another match of the seed.
        seed, pairs = current_seed(search), search.seed.bonds
        for k in range(seed.size):
            atoms |= singleton(atoms, seed[k])
        for k in range(0, pairs.size, 2):
            bonds |= singleton(
                bonds, bond_between(query.molecule, seed[pairs[k]], seed[pairs[k + 1]])
            )
    return atoms, bonds, free & ~bonds


@helper
def _best_root(search: McsSearch, query: BitGraph) -> int:
    """The most central atom of the most promising component, or -1 if none can beat the best."""
    unvisited, best_bound, root = search.sets[USABLE_ATOMS], search.state[BEST_SCORE], -1
    while unvisited:
        atoms, bonds = flood_fill(query, singleton(unvisited, lowest(unvisited)), unvisited)
        unvisited &= ~atoms
        bound = fragment_bound(search, query, atoms, bonds & search.sets[USABLE_BONDS])
        if bound > best_bound:
            best_bound, root = bound, lowest(atoms)
            for atom in atoms:
                farness_of(search)[atom] = farness(query, atom, atoms)
                if farness_of(search)[atom] < farness_of(search)[root]:
                    root = atom
    return root

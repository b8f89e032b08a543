"""What lies beyond each bridge, so that the bound need not walk there at every step.

A *bridge* is a usable bond on no cycle of usable bonds. A mapping is connected, so all that lies
beyond a bridge which it has not crossed is unmapped. A ring atom's *pendant* is that atom and all
beyond its bridges. Only the ring systems that a mapping has entered then have to be walked.
"""

from typing import Any, NamedTuple

from ..._runtime.numba.bitsets import Bits, empty_like, lowest, singleton, without_lowest
from ..._runtime.numba.compiler import helper
from ..core.bitgraph import BitGraph
from ..core.search import McsSearch, number_rows, rows_of, set_rows
from ..molecules.tables import ends_of
from .layout import (
    BEYOND,
    CLUSTER_ATOMS,
    CLUSTER_BONDS,
    CLUSTER_BOUNDS,
    GROUP_ATOMS,
    GROUP_GAINS,
    PENDANTS,
    RING_NEIGHBORS,
    USABLE_BONDS,
)


class Pendants(NamedTuple):
    """Of one molecule. The first two hold a set of atoms, and then the set of all their bonds."""

    beyond: (
        Any  # for each `direction` of a bond: all beyond a bridge, or else its far end's pendant
    )
    of_atom: Any
    ring_neighbors: Any  # of each atom


@helper
def pendants_of(search: McsSearch, k: int) -> Pendants:
    """`k` is 0 for the query, and 1 for the target."""
    return Pendants(
        rows_of(search, search.sets, BEYOND.first + 4 * k, 4),
        rows_of(search, search.sets, PENDANTS.first + 2 * k, 2),
        rows_of(search, search.sets, RING_NEIGHBORS.first + k, 1),
    )


@helper
def direction(bond: int, near: int, far: int) -> int:
    """The index in `beyond` of the atoms that a bond leads to."""
    return 4 * bond + 2 * (near < far)


@helper
def find_pendants(search: McsSearch, graph: BitGraph, k: int, atoms: Bits) -> None:
    """Fill the entries of some whole components of the usable atoms."""
    while atoms:
        atoms &= ~_find_in_component(search, graph, k, atoms)


@helper
def _find_in_component(search: McsSearch, graph: BitGraph, k: int, atoms: Bits) -> Bits:
    """The component is that of the lowest atom. It borrows the rows that the bound fills anew."""
    pendants, usable = pendants_of(search, k), search.sets[USABLE_BONDS + k]
    order, parents = number_rows(search, CLUSTER_BOUNDS), number_rows(search, GROUP_GAINS)
    subtrees, subtree_bonds = set_rows(search, CLUSTER_ATOMS), set_rows(search, CLUSTER_BONDS)
    cuts = set_rows(search, GROUP_ATOMS)  # the usable bonds that leave each subtree
    component = front = singleton(atoms, lowest(atoms))
    bonds, count = empty_like(atoms), 0
    while front:  # a spanning tree, with each atom after its parent
        atom = order[count] = lowest(front)
        neighbors = pendants.ring_neighbors[atom] = graph.adjacent[atom] & atoms
        subtrees[atom] = pendants.of_atom[2 * atom] = singleton(atoms, atom)
        subtree_bonds[atom] = pendants.of_atom[2 * atom + 1] = graph.incident[atom]
        cuts[atom], parents[atom] = graph.incident[atom] & usable, -1
        if count:
            parents[atom] = lowest(neighbors & component & ~front)
        front, component = without_lowest(front) | neighbors & ~component, component | neighbors
        bonds, count = bonds | graph.incident[atom], count + 1
    ring_bonds = bonds & usable
    for position in range(count - 1, 0, -1):
        atom = order[position]
        parent, cut = parents[atom], cuts[atom]
        subtrees[parent] |= subtrees[atom]
        subtree_bonds[parent] |= subtree_bonds[atom]
        cuts[parent] ^= cut
        if not without_lowest(cut):
            ring_bonds ^= cut
            _add_bridge(pendants, lowest(cut), parent, atom, subtrees[atom], subtree_bonds[atom])
            rest = component ^ subtrees[atom], bonds & ~subtree_bonds[atom] | cut
            _add_bridge(pendants, lowest(cut), atom, parent, rest[0], rest[1])
    for bond in ring_bonds:
        begin, end = ends_of(graph.molecule, bond)
        for near, far in ((begin, end), (end, begin)):
            pendants.beyond[direction(bond, near, far)] = pendants.of_atom[2 * far]
            pendants.beyond[direction(bond, near, far) + 1] = pendants.of_atom[2 * far + 1]
    return component


@helper
def _add_bridge(
    pendants: Pendants, bond: int, near: int, far: int, atoms: Bits, bonds: Bits
) -> None:
    entry = direction(bond, near, far)
    pendants.beyond[entry], pendants.beyond[entry + 1] = atoms, bonds
    pendants.of_atom[2 * near] |= atoms
    pendants.of_atom[2 * near + 1] |= bonds
    pendants.ring_neighbors[near] ^= singleton(atoms, far)

"""Running the kernels that sort a surveyed search's atoms, and that build its trees."""

from ..._runtime.numba.simd import LANES
from ..core.methods import CLUSTER_TILE, NAIVE
from .methods import tree
from .phases import index
from .workspace import Workspace

# Rough nanoseconds per item, which only decide whether a phase is worth more threads.
_KEY_ATOM, _SORT_ATOM, _PLACE_ATOM, _PLACE_IMAGE, _TREE_ATOM = 6, 5, 10, 3, 30
_SUBTREES, _LEAST_SUBTREE_ATOMS = 12, 1024  # the parts of a large tree that threads share


def index_atoms(space: Workspace) -> None:
    job, atoms = space.job, space.job.sorted_atoms
    if job.methods_used & ~(1 << NAIVE):
        space.reserve(job, job.atom_count, "keys", "order", "spare_order", "sorted_keys")
        space.reserve(job, job.table_total, "table")
        space.run(index.assign_keys, space.split_into_tasks(job.atom_count, _KEY_ATOM * atoms))
        space.run(index.sort_atoms, space.split_into_tasks(job.system_count, _SORT_ATOM * atoms))
    if not job.methods_used >> CLUSTER_TILE & 1:
        _place_sites(space)
        return

    space.reserve(job.points, job.atom_count + LANES, "x", "y", "z")
    space.reserve(job, job.atom_count, "leaf_ends", "split_values")
    # Only a tree whose leaves hold a few atoms each can need two nodes for every atom.
    if not _build_trees(space, atoms // 3 + 64):
        _build_trees(space, 2 * atoms)
    if job.stores_sorted_indices:
        tree.store_sorted_indices.run(space.address)


def _place_sites(space: Workspace) -> None:
    job = space.job
    cost = _PLACE_ATOM * job.searched_atoms + _PLACE_IMAGE * job.image_total
    space.run(index.place_sites, space.split_into_tasks(job.atom_count, cost))


def _build_trees(space: Workspace, nodes: int) -> bool:
    """Returns whether so many nodes below the roots were enough."""
    job, cost = space.job, _TREE_ATOM * space.job.sorted_atoms
    space.reserve(job, job.root_total + nodes, "nodes")
    _place_sites(space)
    job.node_count[0] = job.root_total
    job.subtree_atoms = max(job.sorted_atoms // _SUBTREES, _LEAST_SUBTREE_ATOMS)
    space.run(tree.build_roots, space.split_into_tasks(job.system_count, cost))
    if job.node_count[0] <= job.nodes.size:
        space.run(tree.grow_subtrees, space.split_into_tasks(job.node_count[0], cost))
    return job.node_count[0] <= job.nodes.size

"""Stands in for `nvalchemiops.jax.neighbors` and its submodules, which it does not need."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import _batches, _bins, _lists, _prepared, _queries, _rebuilds, _tiles
from . import _signatures as _names
from ._errors import NeighborOverflowError, TileBufferOverflow
from ._estimates import compute_batch_pair_centric_n_outer, estimate_max_neighbors
from ._framework import Call
from ._jax_adapter import JaxAdapter

__all__ = [
    "NeighborListState",
    "NeighborOverflowError",
    "TileBufferOverflow",
    "allocate_batch_cluster_tile_list",
    "allocate_cell_list",
    "allocate_cluster_tile_list",
    "batch_build_cell_list",
    "batch_build_cluster_tile_list",
    "batch_cell_list",
    "batch_cell_list_needs_rebuild",
    "batch_cluster_tile_neighbor_list",
    "batch_naive_neighbor_list",
    "batch_naive_neighbor_list_dual_cutoff",
    "batch_neighbor_list_needs_rebuild",
    "batch_query_cell_list",
    "batch_query_cluster_tile",
    "batch_query_cluster_tile_coo",
    "build_cell_list",
    "build_cluster_tile_list",
    "cell_list",
    "cell_list_needs_rebuild",
    "check_batch_cell_list_rebuild_needed",
    "check_batch_neighbor_list_rebuild_needed",
    "check_cell_list_rebuild_needed",
    "check_neighbor_list_rebuild_needed",
    "check_neighbor_list_state",
    "cluster_tile_neighbor_list",
    "compute_batch_pair_centric_n_outer",
    "compute_naive_num_shifts",
    "estimate_batch_cell_list_sizes",
    "estimate_batch_cluster_tile_list_sizes",
    "estimate_batch_cluster_tile_segments",
    "estimate_batch_max_tiles_per_group",
    "estimate_cell_list_sizes",
    "estimate_cluster_tile_list_sizes",
    "estimate_max_neighbors",
    "estimate_neighbor_list_costs",
    "get_fixed_capacity_neighbor_list_from_neighbor_matrix",
    "get_neighbor_list_from_neighbor_matrix",
    "naive_neighbor_list",
    "naive_neighbor_list_dual_cutoff",
    "neighbor_list",
    "neighbor_list_needs_rebuild",
    "prepare_batch_idx_ptr",
    "prepare_neighbor_list",
    "query_cell_list",
    "query_cluster_tile",
    "query_cluster_tile_coo",
    "suggest_neighbor_list_method",
]


class NeighborListState(_prepared.PreparedState):
    """The settings and the latest result of a repeated search, from `prepare_neighbor_list`.

    It is a pytree. A search returns its successor, which you pass to the next one. Its properties
    are the settings, such as `method` and `cutoff`, and the arrays of the latest result, such as
    `neighbor_matrix`. One that does not apply is `None`.

    Examples:
        >>> import jax.numpy as jnp
        >>> from vicinal.integrations.alchemi.jax import neighbor_list, prepare_neighbor_list
        >>> state = prepare_neighbor_list(jnp.eye(3), 2.0)
        >>> (matrix, counts), state = neighbor_list(jnp.eye(3), state=state)
        >>> state.num_neighbors.tolist(), state.valid.tolist()
        ([2, 2, 2], [True])
    """

    @property
    def valid(self) -> Any:
        """`(num_systems,)` bool: which systems have had no failure in any search so far."""
        return self._arrays["failure"] == 0


jax.tree_util.register_pytree_node(
    NeighborListState,
    lambda state: ((state._arrays,), tuple(state._settings.items())),
    lambda settings, children: NeighborListState._of(dict(settings), *children),
)


def _in_unit_cube(call: Call) -> Call:
    """Without a cell, the package's two cell list functions take one of side 1."""
    return {"cell": np.eye(3), **call}


_CELL_LIST_OPTIONS = "return_neighbor_list half_fill fill_value strategy atom_centric_path"
_NAIVE_OUTPUTS = f"strategy * coo_capacity {_names.GEOMETRY} target_indices {_names.PAIR_FN}"
_PREVIOUS_TILES = """previous_pair_counts previous_neighbor_list previous_neighbor_list_shifts
    previous_num_tiles previous_tile_row_group previous_tile_col_group"""
_PREVIOUS_MATRICES = """previous_neighbor_matrix previous_num_neighbors
    previous_neighbor_matrix_shifts previous_neighbor_matrix2 previous_num_neighbors2
    previous_neighbor_matrix_shifts2"""
_factory = _names.FunctionFactory(JaxAdapter, __name__)
_installed = _factory.installed

naive_neighbor_list = _factory.search_function(
    "naive_neighbor_list",
    "positions cutoff",
    f"""{_names.NAIVE} rebuild_flags wrap_positions inv_cell_buffer {_names.WRAPPED}
    {_NAIVE_OUTPUTS} inv_cell positions_wrapped per_atom_cell_offsets graph_mode""",
)
batch_naive_neighbor_list = _factory.search_function(
    "batch_naive_neighbor_list", "positions cutoff", f"{_names.BATCH_NAIVE} {_NAIVE_OUTPUTS}"
)
naive_neighbor_list_dual_cutoff = _factory.search_function(
    "naive_neighbor_list_dual_cutoff", "positions cutoff1 cutoff2", f"{_names.DUAL} coo_capacity"
)
batch_naive_neighbor_list_dual_cutoff = _factory.search_function(
    "batch_naive_neighbor_list_dual_cutoff",
    "positions cutoff1 cutoff2",
    f"{_names.BATCH_DUAL} coo_capacity",
)
cell_list = _factory.search_function(
    "cell_list",
    "positions cutoff",
    f"""cell pbc max_neighbors max_total_cells {_CELL_LIST_OPTIONS} {_names.GRID} {_names.BINS}
    sorted_positions sorted_atom_periodic_shifts {_names.MATRIX} graph_mode target_indices
    {_names.PAIR_OUTPUTS} coo_capacity pair_centric_n_outer * grid_policy""",
    _in_unit_cube,
)
batch_cell_list = _factory.search_function(
    "batch_cell_list",
    "positions cutoff",
    f"""cell pbc batch_idx batch_ptr max_neighbors max_total_cells neighbor_matrix_shifts
    {_CELL_LIST_OPTIONS} target_indices {_names.PAIR_OUTPUTS} coo_capacity pair_centric_total_cells
    pair_centric_n_outer pair_centric_r_max * grid_policy""",
    _in_unit_cube,
)
cluster_tile_neighbor_list = _factory.search_function(
    "cluster_tile_neighbor_list",
    "positions cutoff cell",
    f"""{_names.TILE_FORMAT} * max_tiles_per_group cutoff2 rebuild_flags pair_offsets
    {_PREVIOUS_TILES} {_PREVIOUS_MATRICES} {_names.PAIR_OUTPUTS}""",
)
batch_cluster_tile_neighbor_list = _factory.search_function(
    "batch_cluster_tile_neighbor_list",
    "positions cutoff cell_batch batch_ptr",
    f"""{_names.TILE_FORMAT} * cutoff2 rebuild_flags tile_offsets pair_offsets previous_tile_counts
    {_PREVIOUS_TILES} previous_tile_system {_PREVIOUS_MATRICES} {_names.PAIR_OUTPUTS}
    max_tiles_per_group""",
)
neighbor_list = _factory.neighbor_list()
estimate_neighbor_list_costs = _factory.estimate_neighbor_list_costs()
suggest_neighbor_list_method = _factory.suggest_neighbor_list_method()
prepare_neighbor_list = _factory.helper(
    "prepare_neighbor_list",
    "positions cutoff",
    f"""{_names.PREPARE} max_neighbors max_neighbors1 max_neighbors2 atomic_density coo_capacity
    max_tiles_per_group return_vectors return_distances selective pair_fn span_margin target_indices
    strategy atom_centric_path fixed_cell **kwargs""",
    _prepared.prepare,
    NeighborListState,
    more_keywords="""max_pairs max_total_cells max_atoms_per_system max_shifts_per_system graph_mode
    pair_centric_total_cells pair_centric_n_outer pair_centric_r_max""",
    format=None,
    span_margin=0.0,
)
check_neighbor_list_state = _factory.helper(
    "check_neighbor_list_state", "state", "", _prepared.check
)

estimate_cell_list_sizes = _factory.helper(
    "estimate_cell_list_sizes",
    "positions cell cutoff",
    "pbc buffer_factor",
    _bins.estimate_from_volume,
    False,
    buffer_factor=1.5,
)
estimate_batch_cell_list_sizes = _factory.helper(
    "estimate_batch_cell_list_sizes",
    "positions",
    "batch_ptr batch_idx cell cutoff pbc buffer_factor * capacity_strategy",
    _bins.estimate_from_volume,
    True,
    cutoff=5.0,
    buffer_factor=1.5,
    capacity_strategy="volume",
)
allocate_cell_list = _factory.helper(
    "allocate_cell_list",
    "total_atoms max_total_cells neighbor_search_radius",
    "",
    _bins.allocate_cell_list,
)
build_cell_list = _factory.helper(
    "build_cell_list",
    "positions cutoff cell pbc",
    f"{_names.GRID} {_names.BINS} max_total_cells graph_mode target_indices {_names.PAIR_OUTPUTS}",
    _bins.build_anew,
    False,
)
batch_build_cell_list = _factory.helper(
    "batch_build_cell_list",
    "positions",
    f"batch_idx batch_ptr cell pbc cutoff max_total_cells target_indices {_names.PAIR_OUTPUTS}",
    _bins.build_anew,
    True,
    cutoff=5.0,
)
query_cell_list = _factory.helper(
    "query_cell_list",
    f"positions cutoff cell pbc cells_per_dimension {_names.BINS} neighbor_search_radius",
    f"""max_neighbors {_names.MATRIX} rebuild_flags graph_mode half_fill strategy atom_centric_path
    sorted_positions sorted_atom_periodic_shifts target_indices {_names.PAIR_OUTPUTS}
    pair_centric_n_outer""",
    _queries.query_cell_list,
    False,
)
batch_query_cell_list = _factory.helper(
    "batch_query_cell_list",
    "positions",
    f"""batch_idx batch_ptr cutoff cell pbc cells_per_dimension atom_periodic_shifts
    atom_to_cell_mapping cell_atom_start_indices cell_atom_list atoms_per_cell_count
    neighbor_search_radius max_neighbors neighbor_matrix num_neighbors neighbor_matrix_shifts
    rebuild_flags half_fill strategy atom_centric_path target_indices {_names.PAIR_OUTPUTS}
    pair_centric_total_cells pair_centric_n_outer pair_centric_r_max""",
    _queries.query_cell_list,
    True,
    cutoff=5.0,
)

_MATRICES = f"neighbor_matrix num_neighbors neighbor_matrix_shifts {_names.SECOND_MATRIX}"
_SEGMENTS = "pair_offsets pair_counts neighbor_list neighbor_list_shifts"
_SELECTION = "rebuild_flags tile_offsets tile_counts"
allocate_cluster_tile_list = _factory.helper(
    "allocate_cluster_tile_list",
    "total_atoms",
    "dtype max_tiles_per_group",
    _tiles.allocate,
    dtype=jnp.float32,
    max_tiles_per_group=256,
)
allocate_batch_cluster_tile_list = _factory.helper(
    "allocate_batch_cluster_tile_list",
    "batch_ptr max_neighbors",
    "* max_tiles_per_group",
    _tiles.allocate_selective,
    max_tiles_per_group=256,
)
build_cluster_tile_list = _factory.helper(
    "build_cluster_tile_list",
    "positions cutoff cell",
    f"* max_tiles_per_group rebuild_flags {_names.TILES}",
    _tiles.build_anew,
)
batch_build_cluster_tile_list = _factory.helper(
    "batch_build_cluster_tile_list",
    "positions cutoff cell_batch batch_ptr",
    f"* max_tiles_per_group {_SELECTION} {_names.TILES} tile_system",
    _tiles.build_anew,
)
query_cluster_tile = _factory.helper(
    "query_cluster_tile",
    f"{_names.TILE_QUERY} max_neighbors",
    f"* fill_value cutoff2 {_MATRICES} rebuild_flags {_names.PAIR_OUTPUTS}",
    _queries.query_tiles,
    False,
)
batch_query_cluster_tile = _factory.helper(
    "batch_query_cluster_tile",
    f"{_names.BATCH_TILE_QUERY} max_neighbors",
    f"* fill_value cutoff2 {_SELECTION} batch_idx {_MATRICES} {_names.PAIR_OUTPUTS}",
    _queries.query_tiles,
    True,
)
query_cluster_tile_coo = _factory.helper(
    "query_cluster_tile_coo",
    f"{_names.TILE_QUERY} max_pairs",
    f"* rebuild_flags {_SEGMENTS}",
    _queries.query_tile_list,
    False,
)
batch_query_cluster_tile_coo = _factory.helper(
    "batch_query_cluster_tile_coo",
    f"{_names.BATCH_TILE_QUERY} max_pairs",
    f"* {_SELECTION} {_SEGMENTS}",
    _queries.query_tile_list,
    True,
)
estimate_cluster_tile_list_sizes = _factory.helper(
    "estimate_cluster_tile_list_sizes",
    "total_atoms",
    "max_tiles_per_group",
    _tiles.lone_sizes,
    max_tiles_per_group=256,
)
estimate_batch_cluster_tile_list_sizes = _factory.helper(
    "estimate_batch_cluster_tile_list_sizes",
    "batch_ptr",
    "max_tiles_per_group",
    _tiles.batch_sizes,
    max_tiles_per_group=256,
)
estimate_batch_cluster_tile_segments = _factory.helper(
    "estimate_batch_cluster_tile_segments",
    "batch_ptr max_neighbors",
    "max_tiles_per_group",
    _tiles.segments,
    max_tiles_per_group=256,
)
estimate_batch_max_tiles_per_group = _factory.helper(
    "estimate_batch_max_tiles_per_group",
    "batch_ptr cutoff cell_batch",
    "* safety floor",
    _tiles.tiles_per_group,
    safety=2.0,
    floor=256,
)

compute_naive_num_shifts = _factory.helper(
    "compute_naive_num_shifts", "cell cutoff pbc", "", _bins.compute_naive_num_shifts
)
get_neighbor_list_from_neighbor_matrix = _factory.helper(
    "get_neighbor_list_from_neighbor_matrix",
    "neighbor_matrix num_neighbors",
    "neighbor_shift_matrix fill_value",
    _lists.converted,
    fill_value=-1,
)
cell_list_needs_rebuild = _factory.helper(
    "cell_list_needs_rebuild", _names.CURRENT_BINS, "", _rebuilds.left_their_bins
)
batch_cell_list_needs_rebuild = _factory.helper(
    "batch_cell_list_needs_rebuild", _names.BATCH_CURRENT_BINS, "", _rebuilds.left_their_bins
)
check_cell_list_rebuild_needed = _factory.helper(
    "check_cell_list_rebuild_needed",
    _names.CURRENT_BINS,
    "",
    _rebuilds.as_python,
    _rebuilds.left_their_bins,
)
check_batch_cell_list_rebuild_needed = _factory.helper(
    "check_batch_cell_list_rebuild_needed",
    _names.BATCH_CURRENT_BINS,
    "",
    _rebuilds.as_python,
    _rebuilds.left_their_bins,
)
_MOVES = f"{_names.POSITIONS} skin_distance_threshold", "cell cell_inv pbc"
_BATCH_MOVES = f"{_names.POSITIONS} batch_idx skin_distance_threshold num_systems", _MOVES[1]
neighbor_list_needs_rebuild = _factory.helper(
    "neighbor_list_needs_rebuild", *_MOVES, _rebuilds.moved_too_far
)
batch_neighbor_list_needs_rebuild = _factory.helper(
    "batch_neighbor_list_needs_rebuild", *_BATCH_MOVES, _rebuilds.moved_too_far
)
check_neighbor_list_rebuild_needed = _factory.helper(
    "check_neighbor_list_rebuild_needed", *_MOVES, _rebuilds.as_python, _rebuilds.moved_too_far
)
check_batch_neighbor_list_rebuild_needed = _factory.helper(
    "check_batch_neighbor_list_rebuild_needed",
    *_BATCH_MOVES,
    _rebuilds.as_python,
    _rebuilds.moved_too_far,
)
prepare_batch_idx_ptr = _factory.helper(
    "prepare_batch_idx_ptr", "batch_idx batch_ptr num_atoms", "", _batches.prepare_batch_idx_ptr
)
get_fixed_capacity_neighbor_list_from_neighbor_matrix = _factory.helper(
    "get_fixed_capacity_neighbor_list_from_neighbor_matrix",
    "neighbor_matrix num_neighbors capacity",
    "neighbor_shift_matrix fill_value",
    _lists.converted,
    fill_value=-1,
)

"""Stands in for `nvalchemiops.torch.neighbors` and its submodules, which it does not need."""

import torch

from . import _batches, _bins, _lists, _prepared, _queries, _rebuilds, _tiles
from . import _signatures as _names
from ._errors import NeighborOverflowError, TileBufferOverflow
from ._estimates import DEFAULT_BATCH_MAX_NBINS, DEFAULT_SINGLE_MAX_NBINS, estimate_max_neighbors
from ._pair_functions import CompiledPairFn, compile_pair_fn
from ._torch_adapter import TorchAdapter

__all__ = [
    "CompiledPairFn",
    "NeighborListState",
    "NeighborOverflowError",
    "TileBufferOverflow",
    "allocate_batch_cluster_tile_list",
    "allocate_cell_list",
    "allocate_cluster_tile_list",
    "allocate_query_sort_scratch",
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
    "check_cell_list_rebuild_needed",
    "check_neighbor_list_rebuild_needed",
    "cluster_tile_neighbor_list",
    "compile_pair_fn",
    "compute_naive_num_shifts",
    "estimate_batch_cell_list_sizes",
    "estimate_batch_cluster_tile_list_sizes",
    "estimate_batch_cluster_tile_segments",
    "estimate_batch_max_tiles_per_group",
    "estimate_cell_list_sizes",
    "estimate_cluster_tile_list_sizes",
    "estimate_max_neighbors",
    "estimate_neighbor_list_costs",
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
    "synthesize_cell_for_batch",
    "synthesize_cell_for_ss",
]


class NeighborListState(_prepared.PreparedState):
    """The settings and the buffers of a repeated search, from `prepare_neighbor_list`.

    Its properties are the settings, such as `method` and `cutoff`, and the arrays of the latest
    result, such as `neighbor_matrix`. One that does not apply is `None`. The next search overwrites
    the arrays of a fixed size.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.alchemi.torch import neighbor_list, prepare_neighbor_list
        >>> state = prepare_neighbor_list(torch.eye(3), 2.0)
        >>> matrix, counts = neighbor_list(torch.eye(3), state=state)
        >>> state.num_neighbors.tolist(), state.initialized.tolist()
        ([2, 2, 2], [True])
    """


_TILE_OUTPUTS = f"""{_names.TILE_FORMAT} cutoff2 rebuild_flags return_state {_names.MATRIX}
    neighbor_matrix2 neighbor_matrix_shifts2 num_neighbors2 neighbor_list neighbor_list_shifts"""
_TILES = """group_ctr_x group_ctr_y group_ctr_z group_ext_x group_ext_y group_ext_z num_tiles
    tile_row_group tile_col_group"""
_factory = _names.FunctionFactory(TorchAdapter, __name__)
_installed = _factory.installed

naive_neighbor_list = _factory.search_function(
    "naive_neighbor_list",
    "positions cutoff",
    f"""{_names.NAIVE} {_names.WRAPPING} * {_names.GEOMETRY} {_names.PAIR_FN} strategy
    target_indices""",
)
batch_naive_neighbor_list = _factory.search_function(
    "batch_naive_neighbor_list",
    "positions cutoff",
    f"{_names.BATCH_NAIVE} * {_names.GEOMETRY} target_indices {_names.PAIR_FN} strategy",
)
naive_neighbor_list_dual_cutoff = _factory.search_function(
    "naive_neighbor_list_dual_cutoff", "positions cutoff1 cutoff2", _names.DUAL
)
batch_naive_neighbor_list_dual_cutoff = _factory.search_function(
    "batch_naive_neighbor_list_dual_cutoff", "positions cutoff1 cutoff2", _names.BATCH_DUAL
)
cell_list = _factory.search_function(
    "cell_list",
    "positions cutoff cell pbc",
    f"""max_neighbors {_names.FILL} {_names.MATRIX} {_names.GRID} {_names.BINS} rebuild_flags
    strategy atom_centric_path sorted_positions sorted_shifts target_indices {_names.PAIR_OUTPUTS}
    * grid_policy""",
)
batch_cell_list = _factory.search_function(
    "batch_cell_list",
    "positions cutoff cell pbc batch_idx",
    f"""max_neighbors {_names.FILL} {_names.MATRIX} {_names.GRID} cell_offsets {_names.BINS}
    rebuild_flags strategy atom_centric_path target_indices {_names.PAIR_OUTPUTS} batch_ptr
    * grid_policy""",
)
cluster_tile_neighbor_list = _factory.search_function(
    "cluster_tile_neighbor_list",
    "positions cutoff cell",
    f"""{_TILE_OUTPUTS} pair_offsets pair_counts pair_counter sorted_atom_index morton_codes
    {_names.SORTED} {_TILES} {_names.PAIR_OUTPUTS} * max_tiles_per_group""",
)
batch_cluster_tile_neighbor_list = _factory.search_function(
    "batch_cluster_tile_neighbor_list",
    "positions cutoff cell_batch batch_ptr",
    f"""{_TILE_OUTPUTS} pair_counter pair_offsets pair_counts inv_cell_batch sorted_atom_index
    sort_inv {_names.SORTED} batch_idx_sorted batch_ptr_padded group_system group_ptr {_TILES}
    tile_system tile_offsets tile_counts {_names.PAIR_OUTPUTS} max_tiles_per_group""",
)
neighbor_list = _factory.neighbor_list()
estimate_neighbor_list_costs = _factory.estimate_neighbor_list_costs()
suggest_neighbor_list_method = _factory.suggest_neighbor_list_method()
prepare_neighbor_list = _factory.helper(
    "prepare_neighbor_list",
    "positions cutoff",
    f"""{_names.PREPARE} max_neighbors max_neighbors2 max_pairs max_tiles_per_group return_vectors
    return_distances selective fixed_cell pair_fn span_margin atomic_density target_indices strategy
    atom_centric_path **kwargs""",
    _prepared.prepare,
    NeighborListState,
    format=None,
    span_margin=0.0,
)

_BIN_LIMITS = "max_nbins min_cells_per_dimension"
_BINS = f"{_names.GRID} {_names.BINS}"
_QUERY_OPTIONS = "half_fill rebuild_flags fill_value strategy atom_centric_path"
estimate_cell_list_sizes = _factory.helper(
    "estimate_cell_list_sizes",
    "cell pbc cutoff",
    _BIN_LIMITS,
    _bins.estimate_from_limit,
    False,
    max_nbins=DEFAULT_SINGLE_MAX_NBINS,
    min_cells_per_dimension=4,
)
estimate_batch_cell_list_sizes = _factory.helper(
    "estimate_batch_cell_list_sizes",
    "cell pbc cutoff",
    _BIN_LIMITS,
    _bins.estimate_from_limit,
    True,
    max_nbins=DEFAULT_BATCH_MAX_NBINS,
    min_cells_per_dimension=4,
)
allocate_cell_list = _factory.helper(
    "allocate_cell_list",
    "total_atoms max_total_cells neighbor_search_radius device",
    "",
    _bins.allocate_cell_list,
)
allocate_query_sort_scratch = _factory.helper(
    "allocate_query_sort_scratch",
    "total_atoms",
    "* dtype device",
    _bins.allocate_query_sort_scratch,
    dtype=torch.float32,
    device="cuda",
)
build_cell_list = _factory.helper(
    "build_cell_list",
    f"positions cutoff cell pbc {_BINS}",
    "min_cells_per_dimension",
    _bins.build_in_place,
    min_cells_per_dimension=4,
)
batch_build_cell_list = _factory.helper(
    "batch_build_cell_list",
    f"positions cutoff cell pbc batch_idx {_BINS}",
    "min_cells_per_dimension * cell_offsets",
    _bins.build_in_place,
    min_cells_per_dimension=4,
)
query_cell_list = _factory.helper(
    "query_cell_list",
    f"positions cutoff cell pbc {_BINS} {_names.MATRIX}",
    f"{_QUERY_OPTIONS} sorted_positions sorted_shifts target_indices {_names.PAIR_OUTPUTS}",
    _queries.query_cell_list,
    False,
)
batch_query_cell_list = _factory.helper(
    "batch_query_cell_list",
    f"positions cell pbc cutoff batch_idx {_BINS} {_names.MATRIX}",
    f"""{_QUERY_OPTIONS} target_indices {_names.PAIR_OUTPUTS} * cached_cell_offsets
    cached_cells_per_system""",
    _queries.query_cell_list,
    True,
)

_QUERY_MATRIX = "neighbor_matrix num_neighbors neighbor_matrix_shifts"
_QUERY_LIST = "max_pairs pair_counter coo_list coo_shifts"
_SELECTION = "rebuild_flags tile_offsets tile_counts"
allocate_cluster_tile_list = _factory.helper(
    "allocate_cluster_tile_list",
    "total_atoms device",
    "dtype max_tiles_per_group",
    _tiles.allocate,
    dtype=torch.float32,
    max_tiles_per_group=256,
)
allocate_batch_cluster_tile_list = _factory.helper(
    "allocate_batch_cluster_tile_list",
    "batch_ptr device",
    "dtype max_tiles_per_group",
    _tiles.allocate,
    dtype=torch.float32,
    max_tiles_per_group=256,
)
build_cluster_tile_list = _factory.helper(
    "build_cluster_tile_list",
    f"positions cutoff cell {' '.join(_tiles.LONE_STATE)}",
    "* rebuild_flags",
    _tiles.build_in_place,
)
batch_build_cluster_tile_list = _factory.helper(
    "batch_build_cluster_tile_list",
    f"positions cutoff cell_batch batch_ptr {' '.join(_tiles.BATCH_STATE)}",
    f"inv_cell_batch {_SELECTION}",
    _tiles.build_in_place,
)
query_cluster_tile = _factory.helper(
    "query_cluster_tile",
    f"{_names.TILE_QUERY} {_QUERY_MATRIX}",
    f"* cutoff2 {_names.SECOND_MATRIX} rebuild_flags {_names.PAIR_OUTPUTS}",
    _queries.query_tiles,
    False,
)
batch_query_cluster_tile = _factory.helper(
    "batch_query_cluster_tile",
    f"{_names.BATCH_TILE_QUERY} {_QUERY_MATRIX}",
    f"inv_cell_batch * cutoff2 {_names.SECOND_MATRIX} {_SELECTION} batch_idx {_names.PAIR_OUTPUTS}",
    _queries.query_tiles,
    True,
)
query_cluster_tile_coo = _factory.helper(
    "query_cluster_tile_coo",
    f"{_names.TILE_QUERY} {_QUERY_LIST}",
    f"* rebuild_flags pair_offsets pair_counts {_names.PAIR_OUTPUTS}",
    _queries.query_tile_list,
    False,
)
batch_query_cluster_tile_coo = _factory.helper(
    "batch_query_cluster_tile_coo",
    f"{_names.BATCH_TILE_QUERY} {_QUERY_LIST}",
    f"inv_cell_batch * {_SELECTION} pair_offsets pair_counts {_names.PAIR_OUTPUTS}",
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
    "check_cell_list_rebuild_needed", _names.CURRENT_BINS, "", _rebuilds.left_their_bins
)
_MOVES = (
    f"{_names.POSITIONS} skin_distance_threshold",
    "update_reference_positions cell cell_inv pbc",
)
neighbor_list_needs_rebuild = _factory.helper(
    "neighbor_list_needs_rebuild", *_MOVES, _rebuilds.moved_too_far
)
check_neighbor_list_rebuild_needed = _factory.helper(
    "check_neighbor_list_rebuild_needed", *_MOVES, _rebuilds.moved_too_far
)
batch_neighbor_list_needs_rebuild = _factory.helper(
    "batch_neighbor_list_needs_rebuild",
    f"{_names.POSITIONS} batch_idx skin_distance_threshold",
    f"{_MOVES[1]} * num_systems",
    _rebuilds.moved_too_far,
)
prepare_batch_idx_ptr = _factory.helper(
    "prepare_batch_idx_ptr",
    "batch_idx batch_ptr num_atoms device",
    "",
    _batches.prepare_batch_idx_ptr,
)
synthesize_cell_for_ss = _factory.helper(
    "synthesize_cell_for_ss",
    "positions cutoff",
    "padding_fraction",
    _bins.synthesize_cells,
    padding_fraction=0.1,
)
synthesize_cell_for_batch = _factory.helper(
    "synthesize_cell_for_batch",
    "positions batch_idx batch_ptr cutoff",
    "padding_fraction",
    _bins.synthesize_cells,
    padding_fraction=0.1,
)

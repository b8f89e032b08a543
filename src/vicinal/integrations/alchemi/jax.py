"""Stands in for `nvalchemiops.jax.neighbors`, which it does not need."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import _signatures as _names
from ._arguments import Call, FrameworkAdapter, estimated_width
from ._search import NeighborOverflowError

__all__ = [
    "NeighborOverflowError",
    "batch_cell_list",
    "batch_cluster_tile_neighbor_list",
    "batch_naive_neighbor_list",
    "batch_naive_neighbor_list_dual_cutoff",
    "cell_list",
    "cluster_tile_neighbor_list",
    "estimate_neighbor_list_costs",
    "naive_neighbor_list",
    "naive_neighbor_list_dual_cutoff",
    "neighbor_list",
    "suggest_neighbor_list_method",
]


class _Jax(FrameworkAdapter):
    xp, array_type, writes_to_buffers = jnp, "jax.Array", False

    def arange(self, size: int, like: Any) -> Any:
        return jnp.arange(size)

    def from_numpy(self, values: Any, like: Any) -> Any:
        return jnp.asarray(values, jnp.float32, device=like.device)

    def int32(self, array: Any) -> Any:
        return array.astype(jnp.int32)

    def is_traced(self, array: Any) -> bool:
        return isinstance(array, jax.core.Tracer)

    def store(self, buffer: Any, values: Any) -> Any:
        return values

    def default_width(self, call: Call, tiled: bool) -> int:
        if tiled and "max_neighbors" in call:
            return int(call["max_neighbors"])
        return estimated_width(call)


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
_factory = _names.FunctionFactory(_Jax(), __name__)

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

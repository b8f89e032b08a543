"""Stands in for `nvalchemiops.torch.neighbors`, which it does not need."""

from typing import Any

import torch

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


class _Torch(FrameworkAdapter):
    xp, array_type, writes_to_buffers = torch, "torch.Tensor", True

    def arange(self, size: int, like: Any) -> Any:
        return torch.arange(size, device=like.device)

    def from_numpy(self, values: Any, like: Any) -> Any:
        return torch.as_tensor(values, dtype=torch.float32, device=like.device)

    def int32(self, array: Any) -> Any:
        return array.to(torch.int32)

    def is_traced(self, array: Any) -> bool:
        return torch.compiler.is_compiling()

    def store(self, buffer: Any, values: Any) -> Any:
        # A buffer is used again, so it must stay out of the autograd graph.
        buffer.copy_(values.detach())
        return values if values.requires_grad else buffer

    def default_width(self, call: Call, tiled: bool) -> int:
        if "max_neighbors" in call:
            return int(call["max_neighbors"])
        return max(estimated_width(call), 32 if tiled else 0)


_TILE_OUTPUTS = f"""{_names.TILE_FORMAT} cutoff2 rebuild_flags return_state {_names.MATRIX}
    neighbor_matrix2 neighbor_matrix_shifts2 num_neighbors2 neighbor_list neighbor_list_shifts"""
_SORTED = "sorted_pos_x sorted_pos_y sorted_pos_z"
_TILES = """group_ctr_x group_ctr_y group_ctr_z group_ext_x group_ext_y group_ext_z num_tiles
    tile_row_group tile_col_group"""
_factory = _names.FunctionFactory(_Torch(), __name__)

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
    {_SORTED} {_TILES} {_names.PAIR_OUTPUTS} * max_tiles_per_group""",
)
batch_cluster_tile_neighbor_list = _factory.search_function(
    "batch_cluster_tile_neighbor_list",
    "positions cutoff cell_batch batch_ptr",
    f"""{_TILE_OUTPUTS} pair_counter pair_offsets pair_counts inv_cell_batch sorted_atom_index
    sort_inv {_SORTED} batch_idx_sorted batch_ptr_padded group_system group_ptr {_TILES}
    tile_system tile_offsets tile_counts {_names.PAIR_OUTPUTS} max_tiles_per_group""",
)
neighbor_list = _factory.neighbor_list()
estimate_neighbor_list_costs = _factory.estimate_neighbor_list_costs()
suggest_neighbor_list_method = _factory.suggest_neighbor_list_method()

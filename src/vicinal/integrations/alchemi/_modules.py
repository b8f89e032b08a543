"""The package's neighbor modules, and what each holds after `install`."""

import importlib
from typing import Any

import vicinal

from . import _estimates
from ._errors import NeighborOverflowError, TileBufferOverflow
from ._methods import NEIGHBOR_LIST_STRATEGIES, neighbor_list_strategy_run_args

PACKAGE, VERSION = "nvalchemiops", "0.6.0"
FRAMEWORK_PACKAGES = {f"{PACKAGE}.{name}.neighbors": name for name in ("torch", "jax")}
_SUBMODULES = """batch_cell_list batch_cluster_tile batch_naive batch_naive_dual_cutoff cell_list
    cluster_tile naive naive_dual_cutoff neighbor_utils prepared_neighbor_list rebuild_detection"""
SUBMODULES = _SUBMODULES.split()


def _from_estimates(names: str) -> dict[str, Any]:
    return {name: getattr(_estimates, name) for name in names.split()}


_UTILITIES = {
    "NeighborOverflowError": NeighborOverflowError,
    "TileBufferOverflow": TileBufferOverflow,
    "estimate_max_neighbors": _estimates.estimate_max_neighbors,
}
_DISPATCH = {
    "NEIGHBOR_LIST_STRATEGIES": NEIGHBOR_LIST_STRATEGIES,
    "neighbor_list_strategy_run_args": neighbor_list_strategy_run_args,
    **_from_estimates("DEFAULT_BATCH_MAX_NBINS DEFAULT_SINGLE_MAX_NBINS"),
}
# The helpers that both frameworks share. All else in these modules is for Warp's arrays.
SHARED = {
    f"{PACKAGE}.neighbors": _UTILITIES | _from_estimates("TILE_GROUP_SIZE"),
    f"{PACKAGE}.neighbors.neighbor_utils": _UTILITIES,
    f"{PACKAGE}.neighbors.base_dispatch": _DISPATCH,
    f"{PACKAGE}.neighbors.cell_list": _from_estimates("compute_batch_pair_centric_n_outer"),
    f"{PACKAGE}.neighbors.cluster_tile": _from_estimates(
        """TILE_GROUP_SIZE estimate_max_tiles_per_group estimate_batch_max_tiles_per_group
        estimate_batch_cluster_tile_segments"""
    ),
}
SHARED[f"{PACKAGE}.neighbors.batch_cell_list"] = SHARED[f"{PACKAGE}.neighbors.cell_list"]
for _name in (*SUBMODULES, "rebuild"):
    if _name not in ("batch_cluster_tile", "prepared_neighbor_list"):
        SHARED.setdefault(f"{PACKAGE}.neighbors.{_name}", {})
_WITH_BATCH_FORMS = """build_cell_list query_cell_list build_cluster_tile_list query_cluster_tile
    query_cluster_tile_coo naive_neighbor_matrix naive_neighbor_matrix_dual_cutoff
    naive_neighbor_matrix_pbc naive_neighbor_matrix_pbc_dual_cutoff"""
_OTHER_WARP_FUNCTIONS = """check_cell_list_rebuild check_batch_cell_list_rebuild zero_array
    check_neighbor_list_rebuild check_batch_neighbor_list_rebuild compute_naive_num_shifts
    estimate_neighbor_list_costs suggest_neighbor_list_method auto_base_constants fp64_naive_penalty
    finalize_neighbor_list_method optional_outputs_mask select_cell_list_strategy
    select_batch_cell_list_strategy is_pair_centric_launch_safe pair_centric_launch_size
    is_pair_centric_parallelism_sufficient query_cell_list_atom_centric_sorted
    query_cell_list_pair_centric_sorted batch_query_cell_list_pair_centric_sorted dtype_info
    empty_sentinel compute_inv_cells fill_neighbor_matrix_tail kernel_specialization_name
    require_supported_dtype resolve_buffer_alias selective_zero_num_neighbors set_fn_name
    selective_zero_num_neighbors_single update_ref_positions update_ref_positions_batch
    wrap_positions_single wrap_positions_batch wp_device_str"""
_WARP_FUNCTIONS = frozenset(
    [prefix + name for name in _WITH_BATCH_FORMS.split() for prefix in ("", "batch_")]
    + _OTHER_WARP_FUNCTIONS.split()
)


def framework_names(framework: str) -> dict[str, Any]:
    """What a framework's neighbor package holds. Each of its submodules holds the same."""
    public = importlib.import_module(f"{__package__}.{framework}")
    names: dict[str, Any] = {name: getattr(public, name) for name in public.__all__}
    names |= vars(public._installed)
    return names | _DISPATCH | _from_estimates("TILE_GROUP_SIZE")


def missing_shared_name(name: str) -> Any:
    """The `__getattr__` of the shared modules, if the package is not there to supply the rest."""
    if name == "neighbor_list":  # Its place before release 0.3.
        return importlib.import_module(f"{PACKAGE}.torch.neighbors").neighbor_list
    if f"{PACKAGE}.neighbors.{name}" in SHARED:
        return importlib.import_module(f"{PACKAGE}.neighbors.{name}")
    if name not in _WARP_FUNCTIONS and not (name.startswith("get_") and name.endswith("_kernel")):
        raise AttributeError(f"vicinal's {PACKAGE}.neighbors has no attribute {name!r}")

    def refuse(*_: Any, **__: Any) -> None:
        raise vicinal.InputError(
            f"{name} of {PACKAGE}.neighbors is for Warp's arrays and kernels, which vicinal lacks",
            f"pass tensors to {PACKAGE}.torch.neighbors, or JAX arrays to {PACKAGE}.jax.neighbors",
        )

    return refuse

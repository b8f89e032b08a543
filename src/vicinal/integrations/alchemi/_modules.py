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
    f"{PACKAGE}.neighbors.naive": {},
    f"{PACKAGE}.neighbors.rebuild": {},
}
_WITH_BATCH_FORMS = """build_cell_list query_cell_list build_cluster_tile_list query_cluster_tile
    query_cluster_tile_coo naive_neighbor_matrix naive_neighbor_matrix_dual_cutoff
    naive_neighbor_matrix_pbc naive_neighbor_matrix_pbc_dual_cutoff"""
_OTHER_WARP_FUNCTIONS = """check_cell_list_rebuild check_batch_cell_list_rebuild zero_array
    check_neighbor_list_rebuild check_batch_neighbor_list_rebuild compute_naive_num_shifts
    estimate_neighbor_list_costs suggest_neighbor_list_method"""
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
    if name not in _WARP_FUNCTIONS:
        raise AttributeError(f"vicinal's {PACKAGE}.neighbors has no attribute {name!r}")

    def refuse(*_: Any, **__: Any) -> None:
        raise vicinal.InputError(
            f"{name} of {PACKAGE}.neighbors takes Warp's arrays, which vicinal cannot search",
            f"pass tensors to {PACKAGE}.torch.neighbors, or JAX arrays to {PACKAGE}.jax.neighbors",
        )

    return refuse

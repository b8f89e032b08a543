"""The second halves of the package's build and query pairs. Each is a whole search."""

from typing import Any

from . import _tiles
from ._framework import Call, FrameworkAdapter
from ._lists import store_at_start
from ._outputs import PAIR_VALUES
from ._search import find, search


def _for_buffers(framework: FrameworkAdapter, call: Call) -> Call:
    """Without a `fill_value`, PyTorch's queries leave the padding that the caller has written."""
    if framework.writes_to_buffers and "fill_value" not in call:
        return {**call, "keeps_padding": True}
    return call


def _returned(framework: FrameworkAdapter, result: tuple[Any, ...]) -> tuple[Any, ...] | None:
    return None if framework.writes_to_buffers else result


def query_cell_list(framework: FrameworkAdapter, batched: bool, **call: Any) -> Any:
    call["method"] = "batch_cell_list" if batched else "cell_list"
    if "cell" not in call:  # as in JAX's `batch_cell_list`
        call["cell"] = framework.xp.eye(3)
    return _returned(framework, search(framework, _for_buffers(framework, call)))


def query_tiles(framework: FrameworkAdapter, batched: bool, **call: Any) -> Any:
    call = _for_buffers(framework, _tiles.as_search(framework, call, batched))
    has_values = call.get("return_vectors") or call.get("return_distances") or "pair_fn" in call
    if framework.writes_to_buffers or not has_values:
        return _returned(framework, search(framework, call))
    # JAX's query returns both measures if it returns any, and the vectors first.
    call.update(return_vectors=True, return_distances=True)
    matrix, counts, shifts, distances, vectors, *rest = search(framework, call)
    return matrix, counts, shifts, vectors, distances, *rest


def query_tile_list(framework: FrameworkAdapter, batched: bool, **call: Any) -> Any:
    call = {**_tiles.as_search(framework, call, batched), "format": "coo"}
    if not framework.writes_to_buffers:
        return search(framework, call)
    call.update(neighbor_list=call["coo_list"].T, neighbor_list_shifts=call["coo_shifts"])
    if "pair_offsets" in call or "rebuild_flags" in call:
        search(framework, call)
        framework.store(call["pair_counter"], framework.xp.zeros_like(call["pair_counter"]))
        return None
    call["coo_capacity"] = call["max_pairs"]
    arrays, _ = find(framework, call, framework.place(call["positions"]))
    by_slot = ("neighbor_list", "neighbor_list_shifts", *PAIR_VALUES)
    store_at_start(framework, call, {name: arrays[name] for name in by_slot if name in arrays})
    framework.store(call["pair_counter"], arrays["num_neighbors"].sum().reshape(1))
    return None

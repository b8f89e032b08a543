"""A search for a pair list without gaps, and the conversions of a matrix to one."""

from typing import Any

import vicinal

from ._errors import NeighborOverflowError
from ._framework import Arrays, Call, FrameworkAdapter, Place
from ._outputs import PAIR_VALUES, check_buffers, fill_value, pair_values, reported_counts


def search_list(
    framework: FrameworkAdapter, call: Call, options: Call, place: Place, tiled: bool
) -> Arrays:
    pairs = vicinal.neighbor_list(call["positions"], call["cutoff"], **options)
    if not framework.strict and place != "recorded":
        _enforce_limits(call, pairs, tiled)
    arrays = _list_arrays(framework, call, pairs)
    arrays.update(pair_values(framework, call, pairs, padded=False))
    if framework.writes_to_buffers:
        store_at_start(framework, call, arrays)
        if "pair_counter" in call:
            framework.store(call["pair_counter"], arrays["neighbor_ptr"][-1:])
    return arrays


def _enforce_limits(call: Call, pairs: Any, tiled: bool) -> None:
    """Raise where the package would run out of the slots that the caller has allowed."""
    limit, total = call.get("max_neighbors"), len(pairs.j)
    if tiled:
        limit = call.get("max_pairs", None if limit is None else limit * len(pairs.counts))
    if limit is not None and total > limit:
        required = total if tiled else int(pairs.counts.max())
        if required > limit:
            raise NeighborOverflowError(limit, required)


def search_fixed_list(
    framework: FrameworkAdapter, call: Call, options: Call, place: Place
) -> Arrays:
    positions, cutoff, capacity = call["positions"], call["cutoff"], call["coo_capacity"]
    pairs = None
    if framework.strict or place == "host":
        try:
            pairs = vicinal.neighbor_list(positions, cutoff, capacity=capacity, **options)
            counts, is_valid = pairs.counts, pairs.ok
        except vicinal.CapacityError as error:
            if framework.strict:
                raise NeighborOverflowError(capacity, int(error.required)) from None
    if pairs is None:
        pairs = vicinal.neighbor_list(positions, cutoff, capacity=capacity, check=False, **options)
        counts = reported_counts(framework, pairs, place)
        is_valid = (counts >= 0).all()
    arrays = _list_arrays(framework, call, pairs)
    indices = framework.xp.where(pairs.mask, arrays["neighbor_list"], fill_value(call))
    arrays.update(neighbor_list=indices, num_neighbors=counts, metadata_valid=is_valid)
    arrays.update(pair_values(framework, call, pairs, padded=True))
    return arrays


def _list_arrays(framework: FrameworkAdapter, call: Call, pairs: Any) -> Arrays:
    ptr, rows = framework.int32(pairs.ptr), pairs.i
    if "target_indices" in call:
        rows = _rows_of_slots(framework, ptr, rows.shape[0])
    indices = framework.xp.stack([rows, pairs.j])
    return {"neighbor_list": indices, "neighbor_ptr": ptr, "neighbor_list_shifts": pairs.shifts}


def _rows_of_slots(framework: FrameworkAdapter, ptr: Any, size: int) -> Any:
    slots = framework.arange(size, ptr)
    return framework.int32(framework.xp.searchsorted(ptr[1:], slots, side="right"))


def store_at_start(framework: FrameworkAdapter, call: Call, arrays: Arrays) -> None:
    """Write the pairs to the start of any flat buffers, which then take their place."""
    count, starts = arrays["neighbor_list"].shape[1], {}
    for name in [name for name in arrays if name in call]:
        buffer = call[name].T if name == "neighbor_list" else call[name]
        if buffer.shape[0] < count:
            raise NeighborOverflowError(buffer.shape[0], count)
        starts[name] = buffer[:count].T if name == "neighbor_list" else buffer[:count]
    if starts:
        check_buffers(framework, {**call, **starts}, list(starts), (count,))
    for name, start in starts.items():
        arrays[name] = framework.store(start, arrays[name])


def _by_slot(matrix: Arrays) -> Arrays:
    """A matrix's arrays with an entry for each slot, under the names that they have in a list."""
    names = [name for name in ("neighbor_matrix_shifts", *PAIR_VALUES) if name in matrix]
    return {name.replace("matrix", "list"): matrix[name] for name in names}


def to_list(framework: FrameworkAdapter, matrix: Arrays, padding: Any = None) -> Arrays:
    """The slots that the counts cover, or if `padding` is given, all that hold another index."""
    xp, indices, counts = framework.xp, matrix["neighbor_matrix"], matrix["num_neighbors"]
    width = indices.shape[1]
    if framework.place(counts) == "recorded":
        is_whole = ((counts >= 0) & (counts <= width)).all()
        framework.require(is_whole, "the neighbor matrix is too narrow, or a system is unusable")
    elif len(counts) and (longest := int(counts.max())) > width:
        raise NeighborOverflowError(width, longest)
    elif len(counts) and counts.min() < 0:
        raise vicinal.InputError(
            "num_neighbors is negative, which marks a system that could not be searched",
            "vicinal.validate finds the cause",
        )
    if padding is None:
        rows, columns = xp.where(framework.arange(width, counts) < counts[:, None])
    else:
        rows, columns = xp.where(indices != padding)
    arrays = {name: values[rows, columns] for name, values in _by_slot(matrix).items()}
    arrays["neighbor_list"] = xp.stack(
        [framework.cast(rows, indices.dtype), indices[rows, columns]]
    )
    arrays["neighbor_ptr"] = framework.offsets(counts)
    return arrays


def to_fixed_list(
    framework: FrameworkAdapter, matrix: Arrays, capacity: int, padding: Any
) -> Arrays:
    """The first `capacity` pairs, with the counts of the matrix."""
    xp, indices, counts = framework.xp, matrix["neighbor_matrix"], matrix["num_neighbors"]
    if capacity < 0:
        raise vicinal.InputError(f"capacity must be non-negative, got {capacity}")
    is_pair = (indices != padding) & (framework.arange(indices.shape[1], counts) < counts[:, None])
    pairs_so_far = framework.offsets(is_pair.reshape(-1))
    # A slot after the last pair gets the index one past the end, where `gather` puts the padding.
    sources = _rows_of_slots(framework, pairs_so_far, capacity)

    def gather(values: Any, beyond: Any) -> Any:
        flat = values.reshape((len(pairs_so_far) - 1, *values.shape[2:]))
        last = framework.full((1, *values.shape[2:]), beyond, values.dtype, values)
        return xp.concatenate([flat, last])[sources]

    rows = xp.broadcast_to(framework.arange(len(indices), counts)[:, None], indices.shape)
    arrays = {name: gather(values, 0) for name, values in _by_slot(matrix).items()}
    arrays["neighbor_list"] = xp.stack([gather(rows, padding), gather(indices, padding)])
    arrays["neighbor_ptr"] = xp.clip(framework.offsets(is_pair.sum(1)), 0, capacity)
    return {**arrays, "num_neighbors": counts, "metadata_valid": (counts >= 0).all()}


def converted(
    framework: FrameworkAdapter,
    neighbor_matrix: Any,
    num_neighbors: Any,
    fill_value: int,
    neighbor_shift_matrix: Any = None,
    capacity: int | None = None,
) -> tuple[Any, ...]:
    """The package's two `get_..._from_neighbor_matrix`."""
    matrix = {"neighbor_matrix": neighbor_matrix, "num_neighbors": num_neighbors}
    names = ["neighbor_list", "neighbor_ptr"]
    if neighbor_shift_matrix is not None:
        matrix["neighbor_matrix_shifts"] = neighbor_shift_matrix
        names.append("neighbor_list_shifts")
    if capacity is None:
        arrays = to_list(framework, matrix, fill_value)
    else:
        arrays = to_fixed_list(framework, matrix, capacity, fill_value)
        names += ["num_neighbors", "metadata_valid"]
    return tuple([arrays[name] for name in names])

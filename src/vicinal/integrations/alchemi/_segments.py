"""A search for a list in which each system owns a segment of the caller's buffers."""

from typing import Any

import vicinal

from ._batches import prepare_batch_idx_ptr, read_flags, require_earlier, systems_by_shape
from ._errors import NeighborOverflowError
from ._framework import Arrays, Call, FrameworkAdapter, Place
from ._methods import is_batched
from ._outputs import SEGMENTS, blank, check_buffers, computed_values, pair_values

_MAX_SLOTS = 2**31 - 1


def blank_segments(framework: FrameworkAdapter, call: Call, width: int) -> Arrays:
    """`width` slots for each atom, or for a lone system `max_pairs` slots."""
    positions = call["positions"]
    capacity = len(positions) * width
    if not is_batched(call):
        capacity = call.get("max_pairs", capacity)
    if capacity > _MAX_SLOTS:
        raise vicinal.InputError(f"{capacity} slots exceed int32", "lower max_neighbors")
    if is_batched(call):
        batch = call.get("batch_idx"), call.get("batch_ptr")
        offsets = (
            framework.int32(prepare_batch_idx_ptr(framework, len(positions), *batch)[1]) * width
        )
    else:
        offsets = framework.arange(2, positions) * capacity
    extents = (capacity,), 0, len(offsets) - 1
    arrays = {name: blank(framework, call, name, *extents) for name in SEGMENTS}
    return {**arrays, "pair_offsets": offsets}


def search_segments(
    framework: FrameworkAdapter, call: Call, options: Call, place: Place, default_width: int
) -> Arrays:
    """The result also has `required_pairs`, the slots that each rebuilt system needs."""
    systems, flags = systems_by_shape(call), None
    if "rebuild_flags" in call:
        flags = read_flags(framework, call)
        require_earlier(call, list(SEGMENTS), place)
    call = _with_buffers(framework, call, place, default_width)
    values = [name for name in computed_values(call) if name in call]
    slots = tuple(call["neighbor_list"].shape[-1:])
    check_buffers(framework, call, [*SEGMENTS, *values], slots, 0, systems)
    offsets, earlier_counts = call["pair_offsets"], call["pair_counts"]
    sizes = offsets[1:] - offsets[:-1]
    if place != "recorded":
        _check_segments(offsets.tolist(), earlier_counts.tolist(), slots[0], flags)

    indices = framework.lend(call["neighbor_list"])
    out = {"i": indices[0], "j": indices[1], "segment_ptr": offsets}
    out["shifts"] = framework.lend(call["neighbor_list_shifts"])
    checks = framework.strict or place != "recorded"
    try:
        pairs = vicinal.neighbor_list(
            call["positions"], call["cutoff"], out=out, rebuild=flags, check=checks, **options
        )
    except vicinal.CapacityError as error:
        raise _overflow(call, sizes.tolist(), error.required.tolist()) from None

    xp, counts = framework.xp, framework.int32(pairs.segment_counts)
    required = framework.int32(pairs.required)
    if not checks:
        is_in_bounds = (offsets[:-1] >= 0) & (sizes >= 0) & (offsets[1:] <= slots[0])
        counts = xp.where(~pairs.ok & (required == 0) & is_in_bounds & (sizes > 0), -1, counts)
        overflows = is_in_bounds & (required > sizes)
        if framework.asserts_tile_capacity:
            # For the package, a lone segment that is not the whole buffer is malformed instead.
            is_refused = overflows if is_batched(call) else overflows & (sizes == slots[0])
            framework.require(~is_refused.any(), "a segment of pairs is too small")
        counts = xp.where(overflows, 0 if framework.asserts_tile_capacity else required, counts)
    if flags is not None:
        is_intact = pairs.ok & (earlier_counts >= -1)
        if framework.asserts_tile_capacity:  # Otherwise a larger count shows an earlier overflow.
            is_intact = is_intact & (earlier_counts <= sizes)
        counts = xp.where(flags, counts, xp.where(is_intact, earlier_counts, 0))
    if not framework.writes_to_buffers:
        indices = xp.stack([pairs.i, pairs.j])
    arrays = pair_values(framework, call, pairs, padded=True)
    for name in values:
        arrays[name] = framework.store(call[name], arrays[name])
    return {
        **arrays,
        "neighbor_list": framework.take_back(call["neighbor_list"], indices),
        "neighbor_list_shifts": framework.take_back(call["neighbor_list_shifts"], pairs.shifts),
        "pair_counts": framework.store(earlier_counts, counts),
        "pair_offsets": offsets,
        "required_pairs": required,
    }


def _with_buffers(framework: FrameworkAdapter, call: Call, place: Place, width: int) -> Call:
    if "pair_offsets" not in call:
        return {**blank_segments(framework, call, call.get("max_neighbors", width)), **call}
    if "neighbor_list" in call:
        capacity = call["neighbor_list"].shape[-1]
    elif "max_pairs" in call or place != "recorded":
        capacity = call["max_pairs"] if "max_pairs" in call else int(call["pair_offsets"][-1])
    else:
        raise vicinal.InputError("in compiled code, pair_offsets needs neighbor_list or max_pairs")
    missing = [name for name in SEGMENTS if name not in call]
    return {**call, **{name: blank(framework, call, name, (capacity,)) for name in missing}}


def _check_segments(offsets: list[int], counts: list[int], capacity: int, flags: Any) -> None:
    rebuilt = [True] * len(counts) if flags is None else flags.tolist()
    for system, (count, is_rebuilt) in enumerate(zip(counts, rebuilt, strict=True)):
        begin, end = offsets[system : system + 2]
        if not 0 <= begin <= end <= capacity:
            raise vicinal.InputError(
                f"pair_offsets gives system {system} the slots {begin} to {end}",
                f"the offsets must be nondecreasing, from 0 to at most {capacity}",
            )
        if not (is_rebuilt or 0 <= count <= end - begin):
            raise vicinal.InputError(
                f"pair_counts keeps {count} pairs for system {system}, "
                f"whose segment has {end - begin} slots",
                "rebuild that system",
            )


def _overflow(call: Call, sizes: list[int], required: list[int]) -> NeighborOverflowError:
    system = next(index for index, size in enumerate(sizes) if required[index] > size)
    index = system if is_batched(call) else None
    return NeighborOverflowError(sizes[system], required[system], index)

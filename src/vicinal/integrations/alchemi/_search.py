"""One search behind all the package's functions."""

from typing import Any

import vicinal

from ._arguments import (
    PAIR_VALUES,
    Call,
    Framework,
    computed_values,
    read_method,
    refuse_unsupported,
    returned_values,
    search_options,
)

_Arrays = dict[str, Any]  # by the package's names
_MATRIX = ("neighbor_matrix", "num_neighbors", "neighbor_matrix_shifts")
_LIST = ("neighbor_list", "neighbor_ptr", "neighbor_list_shifts")
_PER_CUTOFF = ("cutoff", "max_neighbors", *_MATRIX)


class NeighborOverflowError(vicinal.CapacityError):
    """There are `num_neighbors` pairs for `max_neighbors` slots."""

    def __init__(
        self, max_neighbors: int, num_neighbors: int, system_index: int | None = None
    ) -> None:
        super().__init__(
            f"{num_neighbors} slots are required, but there are {max_neighbors}; "
            "raise max_neighbors or coo_capacity, or pass larger buffers",
            num_neighbors,
        )
        self.max_neighbors, self.num_neighbors = max_neighbors, num_neighbors
        self.system_index = system_index

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.max_neighbors, self.num_neighbors, self.system_index)


def search(framework: Framework, call: Call) -> tuple[Any, ...]:
    refuse_unsupported(call)
    options = search_options(call)
    options["method"] = read_method(call)
    if options["method"].startswith(("cell_list", "cluster_tile")):
        # These return shifts for open systems too, and take a bare cell as periodic.
        shifts = True
        if "cell" not in call:
            options["pbc"] = None
    elif (shifts := "pbc" in call) != ("cell" in call):
        raise vicinal.InputError("cell and pbc go together; pass both, or neither")
    parts: tuple[Any, ...] = ()
    for own in _by_cutoff(call):
        parts += _for_one_cutoff(framework, call, own, options, 3 if shifts else 2)
    return parts


def _by_cutoff(call: Call) -> list[Call]:
    """The call as each of its cutoffs sees it."""
    calls = [dict(call)]
    if "cutoff2" in call:
        calls.append({name: call[name] for name in call if name not in _PER_CUTOFF})
        calls[1].update({name: call[name + "2"] for name in _PER_CUTOFF if name + "2" in call})
    capacities = call.get("coo_capacity")
    if isinstance(capacities, (tuple, list)):
        if len(capacities) != len(calls):
            raise vicinal.InputError(f"coo_capacity is {capacities}; pass one size for each cutoff")
        for own, capacity in zip(calls, capacities, strict=True):
            own["coo_capacity"] = capacity
    return calls


def _for_one_cutoff(
    framework: Framework, call: Call, own: Call, options: Call, leading: int
) -> tuple[Any, ...]:
    tiled = options["method"] == "cluster_tile"
    as_list = own.get("return_neighbor_list") or own.get("format") == "coo"
    # For a list the package fills the matrix buffers first; only its tile functions have flat ones.
    names = [*_MATRIX[:leading], *computed_values(own)]
    fills_matrix = framework.overwrites and not tiled and any([name in own for name in names])  # noqa: C419
    if as_list and not (fills_matrix or "rebuild_flags" in own):
        arrays = _list(framework, own, options)
        if framework.overwrites:
            _store_list(framework, own, arrays)
    else:
        arrays = _matrix(framework, call, own, options, names)
        if as_list:
            arrays = _flattened(framework, arrays)
    names = list((_LIST if as_list else _MATRIX)[:leading])
    if "coo_capacity" in own:
        names += ["num_neighbors", "metadata_valid"]
    return tuple([arrays[name] for name in names + returned_values(own)])


def _list(framework: Framework, call: Call, options: Call) -> _Arrays:
    xp, capacity = framework.xp, call.get("coo_capacity")
    try:
        pairs = vicinal.neighbor_list(
            call["positions"], call["cutoff"], capacity=capacity, **options
        )
    except vicinal.CapacityError as error:
        raise NeighborOverflowError(call["coo_capacity"], int(error.required)) from None
    rows = pairs.i
    if "target_indices" in call:
        slots = framework.arange(rows.shape[0], rows)
        rows = framework.int32(xp.searchsorted(pairs.ptr[1:], slots, side="right"))
    arrays = {
        "neighbor_list": xp.stack([rows, pairs.j]),
        "neighbor_ptr": framework.int32(pairs.ptr),
        "neighbor_list_shifts": pairs.shifts,
    }
    if capacity is not None:
        fill_value = call.get("fill_value", call["positions"].shape[0])
        indices = framework.int32(xp.where(pairs.mask, arrays["neighbor_list"], fill_value))
        arrays.update(neighbor_list=indices, num_neighbors=pairs.counts, metadata_valid=pairs.ok)
    arrays.update(_pair_values(framework, call, pairs, padded=capacity is not None))
    return arrays


def _pair_values(framework: Framework, call: Call, found: Any, padded: bool) -> _Arrays:
    arrays = {name: getattr(found, PAIR_VALUES[name]) for name in computed_values(call)}
    for name in ("neighbor_distances", "neighbor_vectors"):
        if padded and name in arrays:  # vicinal pads with the cutoff, the package with zeros
            mask = found.mask if name == "neighbor_distances" else found.mask[..., None]
            arrays[name] = framework.xp.where(mask, arrays[name], 0.0)
    return arrays


def _store_list(framework: Framework, call: Call, arrays: _Arrays) -> None:
    """Write the pairs to the start of any flat buffers."""
    count, starts = arrays["neighbor_list"].shape[1], {}
    for name in [name for name in arrays if name in call]:
        buffer = call[name].T if name == "neighbor_list" else call[name]
        if buffer.shape[0] < count:
            raise NeighborOverflowError(buffer.shape[0], count)
        starts[name] = buffer[:count].T if name == "neighbor_list" else buffer[:count]
        _check_buffer(name, starts[name], arrays[name])
    for name, start in starts.items():
        arrays[name] = framework.store(start, arrays[name])
    if "pair_counter" in call:
        framework.store(call["pair_counter"], arrays["neighbor_ptr"][-1:])


def _matrix(
    framework: Framework, call: Call, own: Call, options: Call, names: list[str]
) -> _Arrays:
    cutoff, searched = own["cutoff"], None
    if "rebuild_flags" in own:
        if missing := [name for name in names if name not in own]:
            raise vicinal.InputError(
                f"rebuild_flags keeps rows of an earlier result; pass its {', '.join(missing)} too"
            )
        flagged = _flagged_atoms(framework, own, options)
        traced = framework.is_traced(flagged)
        if not (traced or flagged.any()):
            return {name: own[name] for name in names}
        if traced or not flagged.all():
            # The other systems get a cutoff of zero, which leaves every shape as it is.
            cutoff = vicinal.TypeCutoffs(framework.int32(flagged), {(1, 1): cutoff})
            searched = flagged

    def within(width: int) -> Any:
        return vicinal.neighbor_matrix(
            own["positions"], cutoff, width=width, fill_value=own.get("fill_value"), **options
        )

    widths = [own[name].shape[1] for name in names if name in own and own[name].ndim > 1]
    fixed = widths[0] if widths else own.get("max_neighbors")
    tiled = options["method"] == "cluster_tile"
    try:
        found = within(framework.usual_width(call, tiled) if fixed is None else fixed)
    except vicinal.CapacityError as error:
        if fixed is not None:
            raise NeighborOverflowError(fixed, int(error.required)) from None
        found = within(int(error.required))

    if searched is not None:
        searched = searched[found.row_atoms]
    arrays = dict(zip(_MATRIX, (found.indices, found.counts, found.shifts), strict=True))
    arrays.update(_pair_values(framework, own, found, padded=True))
    buffers = [name for name in names if name in own]
    for name in buffers:
        _check_buffer(name, own[name], arrays[name])
    for name in buffers:
        values = arrays[name]
        if searched is not None:
            rows = searched.reshape((values.shape[0],) + (1,) * (values.ndim - 1))
            values = framework.xp.where(rows, values, own[name])
        arrays[name] = framework.store(own[name], values)
    return {name: arrays[name] for name in names}


def _flagged_atoms(framework: Framework, call: Call, options: Call) -> Any:
    xp, positions = framework.xp, call["positions"]
    flags = call["rebuild_flags"].reshape(-1) != 0
    systems = len(call["batch_ptr"]) - 1 if "batch_ptr" in call else options.get("num_systems", 1)
    if flags.shape[0] != systems:
        raise vicinal.InputError(
            f"rebuild_flags has {flags.shape[0]} flags; pass one for each of {systems} systems"
        )
    # Labels and offsets that are out of range are for the search to refuse.
    if "batch_idx" in call:
        labels = call["batch_idx"]
    elif "batch_ptr" in call:
        atoms = framework.arange(positions.shape[0], positions)
        labels = xp.searchsorted(call["batch_ptr"][1:], atoms, side="right")
    else:
        return xp.broadcast_to(flags, positions.shape[:1])
    return flags[xp.clip(labels, 0, systems - 1)]


def _check_buffer(name: str, buffer: Any, values: Any) -> None:
    if buffer.shape != values.shape or buffer.dtype != values.dtype:
        raise vicinal.InputError(
            f"{name} is {tuple(buffer.shape)} {buffer.dtype}; "
            f"this call needs {tuple(values.shape)} {values.dtype}"
        )


def _flattened(framework: Framework, matrix: _Arrays) -> _Arrays:
    xp, indices, counts = framework.xp, matrix["neighbor_matrix"], matrix["num_neighbors"]
    rows, columns = xp.where(framework.arange(indices.shape[1], counts) < counts[:, None])
    arrays = {name: matrix[name][rows, columns] for name in matrix if name != "num_neighbors"}
    ptr = xp.concatenate([framework.arange(1, counts), xp.cumsum(counts, 0)])
    arrays["neighbor_list"] = xp.stack([framework.int32(rows), arrays["neighbor_matrix"]])
    arrays["neighbor_ptr"] = framework.int32(ptr)
    arrays["neighbor_list_shifts"] = arrays.get("neighbor_matrix_shifts")
    return arrays

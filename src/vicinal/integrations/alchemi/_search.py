"""One search behind all the package's functions."""

from typing import Any

import vicinal

from ._arguments import (
    PAIR_VALUES,
    Call,
    FrameworkAdapter,
    computed_values,
    read_method,
    refuse_unsupported,
    returned_values,
    search_options,
)

_Arrays = dict[str, Any]  # The keys are the package's names.
_MATRIX = ("neighbor_matrix", "num_neighbors", "neighbor_matrix_shifts")
_LIST = ("neighbor_list", "neighbor_ptr", "neighbor_list_shifts")
_PER_CUTOFF = ("cutoff", "max_neighbors", *_MATRIX)


class NeighborOverflowError(vicinal.CapacityError):
    """There are `num_neighbors` pairs, but only `max_neighbors` slots.

    Repeat the call with at least `num_neighbors` slots, plus a margin if the atoms move. It is a
    `vicinal.CapacityError`, and is the same class in the PyTorch and JAX modules.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.alchemi.torch import NeighborOverflowError, neighbor_list
        >>> try:
        ...     neighbor_list(torch.eye(3), 2.0, max_neighbors=1)
        ... except NeighborOverflowError as error:
        ...     print(error.num_neighbors)
        2
    """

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


def search(framework: FrameworkAdapter, call: Call) -> tuple[Any, ...]:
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
    for cutoff_call in _split_by_cutoff(call):
        parts += _search_one_cutoff(framework, call, cutoff_call, options, 3 if shifts else 2)
    return parts


def _split_by_cutoff(call: Call) -> list[Call]:
    """One call for each cutoff. In the second, `max_neighbors2` becomes `max_neighbors`, etc."""
    calls = [dict(call)]
    if "cutoff2" in call:
        calls.append({name: call[name] for name in call if name not in _PER_CUTOFF})
        calls[1].update({name: call[name + "2"] for name in _PER_CUTOFF if name + "2" in call})
    capacities = call.get("coo_capacity")
    if isinstance(capacities, (tuple, list)):
        if len(capacities) != len(calls):
            raise vicinal.InputError(f"coo_capacity is {capacities}; pass one size for each cutoff")
        for cutoff_call, capacity in zip(calls, capacities, strict=True):
            cutoff_call["coo_capacity"] = capacity
    return calls


def _search_one_cutoff(
    framework: FrameworkAdapter, call: Call, cutoff_call: Call, options: Call, num_arrays: int
) -> tuple[Any, ...]:
    tiled = options["method"] == "cluster_tile"
    as_list = cutoff_call.get("return_neighbor_list") or cutoff_call.get("format") == "coo"
    # For a list the package fills the matrix buffers first; only its tile functions have flat ones.
    names = [*_MATRIX[:num_arrays], *computed_values(cutoff_call)]
    has_buffers = any([name in cutoff_call for name in names])  # noqa: C419
    fills_matrix = framework.writes_to_buffers and not tiled and has_buffers
    if as_list and not (fills_matrix or "rebuild_flags" in cutoff_call):
        arrays = _search_list(framework, cutoff_call, options)
        if framework.writes_to_buffers:
            _store_list(framework, cutoff_call, arrays)
    else:
        arrays = _search_matrix(framework, call, cutoff_call, options, names)
        if as_list:
            arrays = _matrix_to_list(framework, arrays)
    names = list((_LIST if as_list else _MATRIX)[:num_arrays])
    if "coo_capacity" in cutoff_call:
        names += ["num_neighbors", "metadata_valid"]
    return tuple([arrays[name] for name in names + returned_values(cutoff_call)])


def _search_list(framework: FrameworkAdapter, call: Call, options: Call) -> _Arrays:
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


def _pair_values(framework: FrameworkAdapter, call: Call, found: Any, padded: bool) -> _Arrays:
    arrays = {name: getattr(found, PAIR_VALUES[name]) for name in computed_values(call)}
    for name in ("neighbor_distances", "neighbor_vectors"):
        if padded and name in arrays:  # vicinal pads with the cutoff, the package with 0.
            mask = found.mask if name == "neighbor_distances" else found.mask[..., None]
            arrays[name] = framework.xp.where(mask, arrays[name], 0.0)
    return arrays


def _store_list(framework: FrameworkAdapter, call: Call, arrays: _Arrays) -> None:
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


def _search_matrix(
    framework: FrameworkAdapter, call: Call, cutoff_call: Call, options: Call, names: list[str]
) -> _Arrays:
    cutoff, searched = cutoff_call["cutoff"], None
    if "rebuild_flags" in cutoff_call:
        if missing := [name for name in names if name not in cutoff_call]:
            raise vicinal.InputError(
                f"rebuild_flags keeps rows of an earlier result; pass its {', '.join(missing)} too"
            )
        flagged = _flagged_atoms(framework, cutoff_call, options)
        traced = framework.is_traced(flagged)
        if not (traced or flagged.any()):
            return {name: cutoff_call[name] for name in names}
        if traced or not flagged.all():
            # The other systems get a cutoff of zero, which leaves every shape as it is.
            cutoff = vicinal.TypeCutoffs(framework.int32(flagged), {(1, 1): cutoff})
            searched = flagged

    def within(width: int) -> Any:
        return vicinal.neighbor_matrix(
            cutoff_call["positions"],
            cutoff,
            width=width,
            fill_value=cutoff_call.get("fill_value"),
            **options,
        )

    widths = [
        cutoff_call[name].shape[1]
        for name in names
        if name in cutoff_call and cutoff_call[name].ndim > 1
    ]
    fixed = widths[0] if widths else cutoff_call.get("max_neighbors")
    tiled = options["method"] == "cluster_tile"
    try:
        found = within(framework.default_width(call, tiled) if fixed is None else fixed)
    except vicinal.CapacityError as error:
        if fixed is not None:
            raise NeighborOverflowError(fixed, int(error.required)) from None
        found = within(int(error.required))

    if searched is not None:
        searched = searched[found.row_atoms]
    arrays = dict(zip(_MATRIX, (found.indices, found.counts, found.shifts), strict=True))
    arrays.update(_pair_values(framework, cutoff_call, found, padded=True))
    buffers = [name for name in names if name in cutoff_call]
    for name in buffers:
        _check_buffer(name, cutoff_call[name], arrays[name])
    for name in buffers:
        values = arrays[name]
        if searched is not None:
            rows = searched.reshape((values.shape[0],) + (1,) * (values.ndim - 1))
            values = framework.xp.where(rows, values, cutoff_call[name])
        arrays[name] = framework.store(cutoff_call[name], values)
    return {name: arrays[name] for name in names}


def _flagged_atoms(framework: FrameworkAdapter, call: Call, options: Call) -> Any:
    xp, positions = framework.xp, call["positions"]
    flags = call["rebuild_flags"].reshape(-1) != 0
    systems = len(call["batch_ptr"]) - 1 if "batch_ptr" in call else options.get("num_systems", 1)
    if flags.shape[0] != systems:
        raise vicinal.InputError(
            f"rebuild_flags has {flags.shape[0]} flags; pass one for each of {systems} systems"
        )
    # The search rejects labels and offsets that are out of range, so clipping is safe here.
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


def _matrix_to_list(framework: FrameworkAdapter, matrix: _Arrays) -> _Arrays:
    xp, indices, counts = framework.xp, matrix["neighbor_matrix"], matrix["num_neighbors"]
    rows, columns = xp.where(framework.arange(indices.shape[1], counts) < counts[:, None])
    arrays = {name: matrix[name][rows, columns] for name in matrix if name != "num_neighbors"}
    ptr = xp.concatenate([framework.arange(1, counts), xp.cumsum(counts, 0)])
    arrays["neighbor_list"] = xp.stack([framework.int32(rows), arrays["neighbor_matrix"]])
    arrays["neighbor_ptr"] = framework.int32(ptr)
    arrays["neighbor_list_shifts"] = arrays.get("neighbor_matrix_shifts")
    return arrays

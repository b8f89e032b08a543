"""Which system each atom belongs to."""

from typing import Any

import vicinal

from ._framework import Call, FrameworkAdapter, Place


def labels_of(framework: FrameworkAdapter, batch_ptr: Any, atoms: int) -> Any:
    xp, ends = framework.xp, framework.int32(batch_ptr[1:]) + 0  # PyTorch wants no strides.
    return framework.int32(xp.searchsorted(ends, framework.arange(atoms, ends), side="right"))


def count_labelled_systems(framework: FrameworkAdapter, batch_idx: Any) -> int:
    if framework.place(batch_idx) == "recorded":
        raise vicinal.InputError(
            "compiled code cannot count the systems of batch_idx", "pass batch_ptr or num_systems"
        )
    return int(batch_idx.max()) + 1 if len(batch_idx) else 1


def prepare_batch_idx_ptr(
    framework: FrameworkAdapter,
    num_atoms: int,
    batch_idx: Any = None,
    batch_ptr: Any = None,
    **_: Any,
) -> tuple[Any, Any]:
    if batch_idx is None and batch_ptr is None:
        raise vicinal.InputError("a batch needs batch_idx or batch_ptr")
    if batch_ptr is not None and len(batch_ptr) < 2:
        raise vicinal.InputError("batch_ptr must have length at least 2")
    if batch_idx is None:
        return labels_of(framework, batch_ptr, num_atoms), batch_ptr
    if len(batch_idx) != num_atoms:
        raise vicinal.InputError(f"batch_idx has {len(batch_idx)} labels for {num_atoms} atoms")
    if batch_ptr is None:
        systems = count_labelled_systems(framework, batch_idx)
        ones = framework.full((num_atoms,), 1, framework.xp.int32, batch_idx)
        batch_ptr = framework.offsets(framework.by_label("sum", ones, batch_idx, systems, 0))
    return batch_idx, batch_ptr


def systems_by_shape(call: Call) -> Any:
    """The number of systems, or `None` if only the values of `batch_idx` tell it."""
    if "batch_ptr" in call:
        return len(call["batch_ptr"]) - 1
    if "batch_idx" not in call:
        return 1
    for name, rank in (("cell", 3), ("pbc", 2)):
        if getattr(call.get(name), "ndim", 0) == rank and call[name].shape[0] != 1:
            return call[name].shape[0]
    for name in ("rebuild_flags", "pair_counts"):
        if name in call:
            return call[name].reshape(-1).shape[0]
    return None


def systems_by_labels(framework: FrameworkAdapter, call: Call, place: Place) -> Any:
    """For a search that must know their number on the host. The package waits for it too."""
    if place != "host" and getattr(call.get("cell"), "ndim", 0) == 3:
        return 1
    if place == "recorded":
        return call["positions"].shape[0] + 1  # Enough, unless many systems are empty.
    return max(count_labelled_systems(framework, call["batch_idx"]), 1)


def row_systems(framework: FrameworkAdapter, call: Call, systems: Any) -> Any:
    """The search rejects labels, offsets and targets out of range, so clipping is safe here."""
    xp, positions = framework.xp, call["positions"]
    if "batch_idx" in call:
        labels = xp.clip(call["batch_idx"], 0, systems - 1)
    elif "batch_ptr" in call:
        labels = xp.clip(
            labels_of(framework, call["batch_ptr"], positions.shape[0]), 0, systems - 1
        )
    else:
        labels = framework.full((positions.shape[0],), 0, xp.int32, positions)
    if "target_indices" in call:
        return labels[xp.clip(call["target_indices"], 0, positions.shape[0] - 1)]
    return labels


def read_flags(framework: FrameworkAdapter, call: Call) -> Any:
    flags, systems = call["rebuild_flags"], systems_by_shape(call)
    flags = (
        flags if flags.ndim == 1 and flags.dtype == framework.boolean else flags.reshape(-1) != 0
    )
    if flags.shape[0] != systems:
        raise vicinal.InputError(
            f"rebuild_flags has {flags.shape[0]} flags; pass one for each of {systems} systems"
        )
    return flags


def require_earlier(call: Call, names: list[str], place: Place) -> bool:
    """Whether the call has all these arrays. It needs them unless it rebuilds every system."""
    missing = [name for name in names if name not in call]
    if missing and (place == "recorded" or not call["rebuild_flags"].all()):
        raise vicinal.InputError(
            f"rebuild_flags keeps pairs of an earlier result; pass its {', '.join(missing)} too"
        )
    return not missing

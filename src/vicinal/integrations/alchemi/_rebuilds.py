"""Whether a list is out of date, by the package's two tests."""

from collections.abc import Callable
from typing import Any

import vicinal

from ._batches import count_labelled_systems
from ._bins import Cells
from ._framework import FrameworkAdapter


def _any_by_system(framework: FrameworkAdapter, flags: Any, labels: Any, systems: int) -> Any:
    if labels is None:
        return flags.any().reshape(1)
    return framework.by_label("sum", framework.int32(flags), labels, systems, 0) > 0


def moved_too_far(
    framework: FrameworkAdapter,
    reference_positions: Any,
    current_positions: Any,
    skin_distance_threshold: float,
    update_reference_positions: bool = False,
    batch_idx: Any = None,
    num_systems: int | None = None,
    **periodicity: Any,
) -> Any:
    """A flag for each system. `periodicity` is `cell`, `cell_inv` and `pbc`, or nothing."""
    xp, current = framework.xp, framework.constant(current_positions)
    if num_systems is None:
        num_systems = 1 if batch_idx is None else count_labelled_systems(framework, batch_idx)
    if reference_positions.shape != current.shape:
        return framework.full((num_systems,), 1, xp.bool, current)
    if len(periodicity) not in (0, 3):
        raise vicinal.InputError("cell, cell_inv and pbc go together; pass all three, or none")

    reference, own = framework.constant(reference_positions), 0 if batch_idx is None else batch_idx
    steps = current - reference
    if periodicity:
        fractions = (steps[:, :, None] * periodicity["cell_inv"].reshape(-1, 3, 3)[own]).sum(1)
        crossings = xp.where(periodicity["pbc"].reshape(-1, 3)[own], xp.floor(fractions + 0.5), 0)
        steps = steps - (crossings[:, :, None] * periodicity["cell"].reshape(-1, 3, 3)[own]).sum(1)
    # A NaN counts as too far, so that the search gets to report it.
    is_near = xp.sqrt((steps * steps).sum(-1)) <= skin_distance_threshold
    flags = _any_by_system(framework, ~is_near, batch_idx, num_systems)
    if update_reference_positions:
        framework.store(reference, xp.where(flags[own].reshape(-1, 1), current, reference))
    return flags


def left_their_bins(
    framework: FrameworkAdapter,
    current_positions: Any,
    atom_to_cell_mapping: Any,
    cells_per_dimension: Any,
    cell: Any,
    pbc: Any,
    batch_idx: Any = None,
) -> Any:
    """A flag for each system. It is set too if the bins were never built."""
    xp, grid = framework.xp, cells_per_dimension.reshape(-1, 3)
    lone = framework.full((len(current_positions),), 0, xp.int32, current_positions)
    labels = lone if batch_idx is None else batch_idx
    cells = Cells(framework, cell, pbc, len(grid))
    bins, _ = cells.locate(current_positions, labels, xp.clip(grid, 1, None))
    has_left = ((bins != atom_to_cell_mapping) | (grid[labels] < 1)).any(-1)
    return _any_by_system(framework, has_left, batch_idx, len(grid))


def as_python(framework: FrameworkAdapter, test: Callable[..., Any], **call: Any) -> Any:
    """The flags of a test as a list, or for a lone system as a bool."""
    flags = test(framework, **call).tolist()
    return flags if "batch_idx" in call else flags[0]

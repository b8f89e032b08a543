"""JAX MD's `partition.neighbor_list`.

JAX MD stores no shifts, because its displacement function picks one image of each pair. So vicinal
finds candidates in the box, and the displacement function decides which of them are pairs.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax_md import dataclasses, partition

import vicinal

__all__ = ["neighbor_list_fn"]

_matmul = partial(jnp.matmul, precision="highest")  # By default a GPU keeps only 10 bits.
# The candidates reach this much farther, for the rounding of a float32 box and displacement.
_MARGIN = 1e-3


@dataclasses.dataclass
class _NeighborList(partition.NeighborList):  # type: ignore[misc]
    periodic: tuple[bool, ...] = dataclasses.static_field()
    candidate_slots: int = dataclasses.static_field()


def neighbor_list_fn(
    displacement_or_metric: Callable[..., Any],
    box: Any,
    r_cutoff: Any,
    dr_threshold: Any = 0.0,
    capacity_multiplier: float = 1.25,
    disable_cell_list: bool = False,
    mask_self: bool = True,
    custom_mask_function: Callable[[Any], Any] | None = None,
    fractional_coordinates: bool = False,
    format: partition.NeighborListFormat = partition.Dense,
    **static_kwargs: Any,
) -> partition.NeighborListFns:
    """Stands in for `jax_md.partition.neighbor_list`, and returns its `allocate` and `update`.

    Call `allocate` outside `jax.jit` and `update` inside. If a list's `did_buffer_overflow` is
    set, pairs are missing: allocate a new one and repeat those steps.

    Args:
        displacement_or_metric: it must measure the distance in open space or in `box`, as the
            functions of `jax_md.space` do.
        box: one side length, one for each axis, or a matrix with the box vectors as columns.
        r_cutoff: the cutoff.
        dr_threshold: the skin. `update` searches again when a particle has moved by half of it,
            and at every step if it is 0. About a tenth of the cutoff suits most liquids.
        capacity_multiplier: the size of the list, relative to the pairs at `allocate`. Raise it if
            the list overflows often.
        disable_cell_list: has no effect.
        mask_self: whether to leave out each particle's pair with itself.
        custom_mask_function: a function that masks entries of the dense matrix of candidates.
        fractional_coordinates: whether the positions are fractions of the box.
        format: `Dense`, `Sparse` or `OrderedSparse`, which lists each pair only once.
        **static_kwargs: have no effect.

    Examples:
        >>> import jax.numpy as jnp
        >>> from jax_md import space
        >>> from vicinal.integrations.jax_md import neighbor_list_fn
        >>> displacement, _ = space.periodic(10.0)
        >>> neighbor_fn = neighbor_list_fn(displacement, 10.0, r_cutoff=2.0, dr_threshold=0.2)
        >>> positions = jnp.array([[0.5, 0.0, 0.0], [9.5, 0.0, 0.0]])
        >>> neighbors = neighbor_fn.allocate(positions).update(positions + 0.3)
        >>> neighbors.idx.tolist(), bool(neighbors.did_buffer_overflow)
        ([[1], [0]], False)
    """
    if not isinstance(format, partition.NeighborListFormat):
        raise vicinal.InputError(f"format is {format!r}; use a partition.NeighborListFormat")
    box, r_cutoff, dr_threshold = jax.lax.stop_gradient((box, r_cutoff, dr_threshold))
    list_cutoff = r_cutoff + dr_threshold
    by_rows = format is partition.Dense or custom_mask_function is not None
    half = format is partition.OrderedSparse and not by_rows

    def squared_distances(first: Any, second: Any, kwargs: dict[str, Any]) -> Any:
        separation = jax.vmap(partial(displacement_or_metric, **kwargs))(first, second)
        return separation**2 if separation.ndim == 1 else jnp.sum(separation**2, axis=1)

    def cell_for(position: Any, kwargs: dict[str, Any]) -> Any:
        if "new_box" in kwargs:
            raise vicinal.InputError("new_box is not supported; pass box= and positions in it")
        return _cell(kwargs.get("box", box), position)

    def search(
        position: Any, kwargs: dict[str, Any], periodic: tuple[bool, ...], slots: int | None
    ) -> Any:
        cell = cell_for(position, kwargs)
        points = jnp.pad(jax.lax.stop_gradient(position), ((0, 0), (0, 3 - position.shape[1])))
        if fractional_coordinates:
            points = _matmul(points, cell)
        if kwargs.get("perturbation") is not None:
            strain = _cell(kwargs["perturbation"], position)
            points, cell = _matmul(points, strain), _matmul(cell, strain)
        options: dict[str, Any] = {"half": half, "self_pairs": not mask_self, "sort": True}
        options |= {"width" if by_rows else "capacity": slots, "check": slots is None}
        find: Any = vicinal.neighbor_matrix if by_rows else vicinal.neighbor_list
        return find(points, list_cutoff * (1 + _MARGIN), cell, periodic, **options)

    @jax.jit
    def pairs_among(found: Any, position: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
        """Senders, receivers and a mask of the pairs. Only `Dense` has more than one row."""
        atoms = len(position)
        senders, receivers = _drop_repeated_images(found, atoms, mask_self)
        if half:
            senders, receivers = receivers, senders
        if custom_mask_function is not None:
            receivers = custom_mask_function(receivers)
        senders = jnp.broadcast_to(senders, receivers.shape)
        separation = squared_distances(
            position[senders.ravel()], position[receivers.ravel()], kwargs
        )
        is_pair = (separation.reshape(senders.shape) < list_cutoff**2) & (
            jnp.maximum(senders, receivers) < atoms
        )
        if format is partition.OrderedSparse:
            is_pair &= receivers < senders
        shape = is_pair.shape if format is partition.Dense else (1, is_pair.size)
        return senders.reshape(shape), receivers.reshape(shape), is_pair.reshape(shape)

    def allocate(position: Any, extra_capacity: int = 0, **kwargs: Any) -> Any:
        position = jnp.asarray(position)
        cell = cell_for(position, kwargs)
        unstrained = partial(
            squared_distances, kwargs={k: kwargs[k] for k in kwargs if k != "perturbation"}
        )
        periodic = _periodic_axes(
            unstrained, cell, position, float(list_cutoff), fractional_coordinates
        )
        found = search(position, kwargs, periodic, None)
        pairs = pairs_among(found, position, kwargs)

        def with_margin(count: Any, per_row: bool) -> int:
            extra = extra_capacity * (1 if per_row else len(position))
            return int(int(count) * capacity_multiplier + extra)

        occupancy = np.asarray(pairs[2]).sum(axis=1).max(initial=0)
        size = min(
            with_margin(occupancy, format is partition.Dense),
            _max_slots(format, len(position), mask_self),
        )
        # The candidates are a few more than the pairs, and should not be the first to overflow.
        slots = with_margin(found.shifts.shape[-2], by_rows)
        return _NeighborList(
            idx=_pack_indices(*pairs, len(position), size, format),
            reference_position=position,
            error=_with_overflow(partition.PartitionError(jnp.uint8(0)), occupancy > size),
            cell_list_capacity=None,
            max_occupancy=size,
            format=format,
            cell_size=None,
            cell_list_fn=None,
            update_fn=update,
            periodic=periodic,
            candidate_slots=slots + slots // 8 + 2,
        )

    @jax.jit
    def update(position: Any, neighbors: Any, **kwargs: Any) -> Any:
        if not isinstance(neighbors, _NeighborList) or neighbors.format is not format:
            raise vicinal.InputError("update needs a list from this function's allocate")
        if position.shape != neighbors.reference_position.shape:
            raise vicinal.InputError(
                f"position is {position.shape}, but the list was made for "
                f"{neighbors.reference_position.shape}; allocate a new one"
            )
        size = neighbors.max_occupancy

        def rebuilt() -> Any:
            found = search(position, kwargs, neighbors.periodic, neighbors.candidate_slots)
            pairs = pairs_among(found, position, kwargs)
            overflow = ~found.ok | jnp.any(pairs[2].sum(axis=1) > size)
            return neighbors.set(
                idx=_pack_indices(*pairs, len(position), size, format),
                reference_position=position,
                error=_with_overflow(neighbors.error, overflow),
            )

        moved = squared_distances(position, neighbors.reference_position, kwargs)
        is_valid = jnp.all(moved <= (dr_threshold / 2) ** 2) & (dr_threshold != 0)
        return jax.lax.cond(is_valid, lambda: neighbors, rebuilt)

    return partition.NeighborListFns(allocate, update)


@jax.jit
def _cell(box: Any, position: Any) -> Any:
    """The `(3, 3)` cell, with vectors as rows. A JAX MD box is a side, sides, or columns."""
    if position.ndim != 2 or not 1 <= position.shape[1] <= 3:
        raise vicinal.InputError(f"position is {position.shape}; vicinal has 1 to 3 dimensions")
    box = jax.lax.stop_gradient(jnp.asarray(0.0 if box is None else box, position.dtype))
    size = position.shape[1]
    if box.size != 1 and box.shape not in ((size,), (size, size)):
        raise vicinal.InputError(f"box is {box.shape}, which does not fit {size} dimensions")
    return jnp.pad(box.T if box.shape == (size, size) else box * jnp.eye(size), (0, 3 - size))


def _periodic_axes(
    squared_distances: Callable[..., Any],
    cell: Any,
    position: Any,
    list_cutoff: float,
    fractional: bool,
) -> tuple[bool, ...]:
    """Find the periodic axes by probing the displacement function. Open space has a box too."""
    size = position.shape[1]
    vectors = np.asarray(cell, float)[:size, :size]
    measure = jax.jit(lambda ends: jnp.sqrt(squared_distances(ends, jnp.zeros_like(ends))))

    def lengths(steps: np.ndarray, axes: np.ndarray) -> np.ndarray:
        ends = steps @ axes @ np.linalg.pinv(vectors) if fractional else steps @ axes
        return np.asarray(measure(ends.astype(position.dtype)))

    unit = np.eye(size)
    periodic = vectors.any(axis=1) & (lengths(unit, vectors) < 0.5 * _MARGIN * list_cutoff)
    # Test steps along each axis, and between axes to check the angles. On an open axis the step is
    # long enough to reveal any other period. On a periodic axis it also crosses the box.
    axes = np.where(periodic[:, None], vectors, 1e6 * list_cutoff * unit)
    steps = np.concatenate([0.4 * unit, 0.1 * (unit + np.roll(unit, 1, axis=0))])
    expected = np.linalg.norm(steps @ axes, axis=1)
    if not np.allclose(lengths(steps + periodic, axes), expected, rtol=0.5 * _MARGIN, atol=0):
        raise vicinal.InputError(
            "displacement_or_metric measures the distance neither in open space nor in the box "
            f"{vectors.T.tolist()} with fractional_coordinates={fractional}; pass the box and the "
            "kind of coordinates that it was made with"
        )
    return (*periodic.tolist(), *[False] * (3 - size))


def _drop_repeated_images(found: Any, atoms: int, mask_self: bool) -> tuple[Any, Any]:
    """A sorted result's `i` and `j`. For padding and for repeated images, `j` is `atoms`."""
    if isinstance(found, vicinal.NeighborMatrix):
        i, j = jnp.broadcast_to(found.row_atoms[:, None], found.indices.shape), found.indices
    else:
        i, j = found.i, found.j
    repeats = (i[..., 1:] == i[..., :-1]) & (j[..., 1:] == j[..., :-1])
    is_pair = found.mask & ~jnp.zeros(j.shape, bool).at[..., 1:].set(repeats)
    return i, jnp.where(is_pair & (i != j) if mask_self else is_pair, j, atoms)


def _max_slots(format: Any, atoms: int, mask_self: bool) -> int:
    if format is partition.OrderedSparse:
        return atoms * (atoms - 1) // 2
    partners = max(atoms - 1, 0) if mask_self else atoms
    return partners if format is partition.Dense else atoms * partners


@partial(jax.jit, static_argnums=(3, 4, 5))
def _pack_indices(
    senders: Any, receivers: Any, is_pair: Any, atoms: int, size: int, format: Any
) -> Any:
    rows, columns = (
        jnp.arange(len(is_pair))[:, None],
        jnp.where(is_pair, is_pair.cumsum(axis=1) - 1, size),
    )
    empty = jnp.full((len(is_pair), size), atoms, jnp.int32)
    sides = [receivers] if format is partition.Dense else [receivers, senders]
    return jnp.concatenate(
        [empty.at[rows, columns].set(side.astype(jnp.int32), mode="drop") for side in sides]
    )


def _with_overflow(error: Any, overflow: Any) -> Any:
    return error.update(partition.PartitionErrorCode.NEIGHBOR_LIST_OVERFLOW, overflow)

"""JAX MD's `partition.neighbor_list`.

JAX MD stores no shifts: its displacement function picks the one image of a pair. So vicinal finds
candidates in the box, and that function has the last word on each.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax_md import dataclasses, partition

import vicinal

__all__ = ["neighbor_list_fn"]

_product = partial(jnp.matmul, precision="highest")  # a GPU's default has 10 bits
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
    format: Any = partition.Dense,
    **static_kwargs: Any,
) -> Any:
    """Stands in for `jax_md.partition.neighbor_list`, and returns its `allocate` and `update`.

    `displacement_or_metric` must measure the distance in open space or in `box`, as those of
    `jax_md.space` do. `disable_cell_list` and `static_kwargs` have no effect.
    """
    if not isinstance(format, partition.NeighborListFormat):
        raise vicinal.InputError(f"format is {format!r}; use a partition.NeighborListFormat")
    box, r_cutoff, dr_threshold = jax.lax.stop_gradient((box, r_cutoff, dr_threshold))
    reach = r_cutoff + dr_threshold
    by_rows = format is partition.Dense or custom_mask_function is not None
    half = format is partition.OrderedSparse and not by_rows

    def squares(first: Any, second: Any, kwargs: dict[str, Any]) -> Any:
        apart = jax.vmap(partial(displacement_or_metric, **kwargs))(first, second)
        return apart**2 if apart.ndim == 1 else jnp.sum(apart**2, axis=1)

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
            points = _product(points, cell)
        if kwargs.get("perturbation") is not None:
            strain = _cell(kwargs["perturbation"], position)
            points, cell = _product(points, strain), _product(cell, strain)
        options: dict[str, Any] = {"half": half, "self_pairs": not mask_self, "sort": True}
        options |= {"width" if by_rows else "capacity": slots, "check": slots is None}
        find: Any = vicinal.neighbor_matrix if by_rows else vicinal.neighbor_list
        return find(points, reach * (1 + _MARGIN), cell, periodic, **options)

    @jax.jit
    def pairs_among(found: Any, position: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
        """Senders, receivers and which of them are pairs: in rows if `Dense`, else in one row."""
        atoms = len(position)
        senders, receivers = _without_images(found, atoms, mask_self)
        if half:
            senders, receivers = receivers, senders
        if custom_mask_function is not None:
            receivers = custom_mask_function(receivers)
        senders = jnp.broadcast_to(senders, receivers.shape)
        apart = squares(position[senders.ravel()], position[receivers.ravel()], kwargs)
        kept = (apart.reshape(senders.shape) < reach**2) & (jnp.maximum(senders, receivers) < atoms)
        if format is partition.OrderedSparse:
            kept &= receivers < senders
        shape = kept.shape if format is partition.Dense else (1, kept.size)
        return senders.reshape(shape), receivers.reshape(shape), kept.reshape(shape)

    def allocate(position: Any, extra_capacity: int = 0, **kwargs: Any) -> Any:
        position = jnp.asarray(position)
        cell = cell_for(position, kwargs)
        unstrained = partial(squares, kwargs={k: kwargs[k] for k in kwargs if k != "perturbation"})
        periodic = _periodic_axes(unstrained, cell, position, float(reach), fractional_coordinates)
        found = search(position, kwargs, periodic, None)
        pairs = pairs_among(found, position, kwargs)

        def with_room(count: Any, per_row: bool) -> int:
            extra = extra_capacity * (1 if per_row else len(position))
            return int(int(count) * capacity_multiplier + extra)

        occupancy = np.asarray(pairs[2]).sum(axis=1).max(initial=0)
        size = min(
            with_room(occupancy, format is partition.Dense),
            _most_slots(format, len(position), mask_self),
        )
        # The candidates are a few more than the pairs, and should not be the first to overflow.
        slots = with_room(found.shifts.shape[-2], by_rows)
        return _NeighborList(
            idx=_packed(*pairs, len(position), size, format),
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
                idx=_packed(*pairs, len(position), size, format),
                reference_position=position,
                error=_with_overflow(neighbors.error, overflow),
            )

        moved = squares(position, neighbors.reference_position, kwargs)
        holds = jnp.all(moved <= (dr_threshold / 2) ** 2) & (dr_threshold != 0)
        return jax.lax.cond(holds, lambda: neighbors, rebuilt)

    return partition.NeighborListFns(allocate, update)


@jax.jit
def _cell(box: Any, position: Any) -> Any:
    """`(3, 3)` with the vectors as rows. A JAX MD box is a side, sides, or vectors as columns."""
    if position.ndim != 2 or not 1 <= position.shape[1] <= 3:
        raise vicinal.InputError(f"position is {position.shape}; vicinal has 1 to 3 dimensions")
    box = jax.lax.stop_gradient(jnp.asarray(0.0 if box is None else box, position.dtype))
    size = position.shape[1]
    if box.size != 1 and box.shape not in ((size,), (size, size)):
        raise vicinal.InputError(f"box is {box.shape}, which does not fit {size} dimensions")
    return jnp.pad(box.T if box.shape == (size, size) else box * jnp.eye(size), (0, 3 - size))


def _periodic_axes(
    squares: Callable[..., Any], cell: Any, position: Any, reach: float, fractional: bool
) -> tuple[bool, ...]:
    """Only the displacement function knows, as open space has a box too. So try it."""
    size = position.shape[1]
    vectors = np.asarray(cell, float)[:size, :size]
    measure = jax.jit(lambda ends: jnp.sqrt(squares(ends, jnp.zeros_like(ends))))

    def lengths(steps: np.ndarray, axes: np.ndarray) -> np.ndarray:
        ends = steps @ axes @ np.linalg.pinv(vectors) if fractional else steps @ axes
        return np.asarray(measure(ends.astype(position.dtype)))

    unit = np.eye(size)
    periodic = vectors.any(axis=1) & (lengths(unit, vectors) < 0.5 * _MARGIN * reach)
    # Steps along each axis, and between axes for the angles. On an open one they go so far that
    # any other period shows; on a periodic one they also cross the box.
    axes = np.where(periodic[:, None], vectors, 1e6 * reach * unit)
    steps = np.concatenate([0.4 * unit, 0.1 * (unit + np.roll(unit, 1, axis=0))])
    expected = np.linalg.norm(steps @ axes, axis=1)
    if not np.allclose(lengths(steps + periodic, axes), expected, rtol=0.5 * _MARGIN, atol=0):
        raise vicinal.InputError(
            "displacement_or_metric measures the distance neither in open space nor in the box "
            f"{vectors.T.tolist()} with fractional_coordinates={fractional}; pass the box and the "
            "kind of coordinates that it was made with"
        )
    return (*periodic.tolist(), *[False] * (3 - size))


def _without_images(found: Any, atoms: int, mask_self: bool) -> tuple[Any, Any]:
    """A sorted result's `i` and `j`, with `atoms` for the `j` of padding and of further images."""
    if isinstance(found, vicinal.NeighborMatrix):
        i, j = jnp.broadcast_to(found.row_atoms[:, None], found.indices.shape), found.indices
    else:
        i, j = found.i, found.j
    repeats = (i[..., 1:] == i[..., :-1]) & (j[..., 1:] == j[..., :-1])
    kept = found.mask & ~jnp.zeros(j.shape, bool).at[..., 1:].set(repeats)
    return i, jnp.where(kept & (i != j) if mask_self else kept, j, atoms)


def _most_slots(format: Any, atoms: int, mask_self: bool) -> int:
    if format is partition.OrderedSparse:
        return atoms * (atoms - 1) // 2
    partners = max(atoms - 1, 0) if mask_self else atoms
    return partners if format is partition.Dense else atoms * partners


@partial(jax.jit, static_argnums=(3, 4, 5))
def _packed(senders: Any, receivers: Any, kept: Any, atoms: int, size: int, format: Any) -> Any:
    rows, columns = jnp.arange(len(kept))[:, None], jnp.where(kept, kept.cumsum(axis=1) - 1, size)
    empty = jnp.full((len(kept), size), atoms, jnp.int32)
    sides = [receivers] if format is partition.Dense else [receivers, senders]
    return jnp.concatenate(
        [empty.at[rows, columns].set(side.astype(jnp.int32), mode="drop") for side in sides]
    )


def _with_overflow(error: Any, overflow: Any) -> Any:
    return error.update(partition.PartitionErrorCode.NEIGHBOR_LIST_OVERFLOW, overflow)

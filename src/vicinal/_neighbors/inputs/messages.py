"""The error messages about an argument's values, worded once for the CPU and the GPU."""

import functools
from typing import Any, NamedTuple, cast

import numpy as np

from ..._arrays.framework import Function
from ...errors import CapacityError, InputError, _MemoryLimitError

CODE_BITS = 32  # of the number that names an atom and its image
UNITS = "check the units of the positions, the cell and the cutoff"


class PointSet(NamedTuple):
    """The words for one of a call's two sets of points, and for the arguments that divide it."""

    one: str
    many: str
    ptr: str
    idx: str


ATOMS = PointSet("atom", "atoms", "batch_ptr", "batch_idx")
QUERIES = PointSet("query", "queries", "query_ptr", "query_idx")


def atom_name(atom: int, system: int | None, within: int, points: PointSet = ATOMS) -> str:
    place = "" if system is None else f" (system {system}, its {points.one} {within})"
    return f"{points.one} {atom}{place}"


def of_system(system: int | None) -> str:
    return "" if system is None else f" of system {system}"


def points_shape(name: str, shape: tuple[int, ...]) -> InputError:
    remedy = None
    if len(shape) in (2, 3) and shape[-1] == 2:
        remedy = (
            f"for points in a plane, add a column of zeros, as in numpy.insert({name}, 2, 0, "
            "axis=-1), and with a cell pass pbc=[True, True, False]"
        )
    elif shape == (3,):
        remedy = f"for one point, pass {name}[None]"
    count = "M" if name == "queries" else "N"
    return InputError(f"{name} must have shape ({count}, 3), got {shape}", remedy)


def pbc_without_cell() -> InputError:
    return InputError("pbc asks for periodic axes, but no cell is given", "pass one, or pbc=False")


def batch_ptr_ends(first: int, last: int, atoms: int, points: PointSet = ATOMS) -> InputError:
    return InputError(
        f"{points.ptr} must run from 0 to the number of {points.many}, {atoms}, but runs from "
        f"{first} to {last}",
        "it holds offsets, as in [0, *numpy.cumsum(sizes)]",
    )


def batch_ptr_falls(system: int, begin: int, end: int, points: PointSet = ATOMS) -> InputError:
    return InputError(
        f"{points.ptr} must not decrease, but system {system} runs from {begin} to {end}"
    )


def batch_idx_range(
    atom: int, label: int, systems: int | None, points: PointSet = ATOMS
) -> InputError:
    if points is QUERIES:
        return InputError(
            f"query_idx puts query {atom} in system {label}, but the positions hold {systems} "
            "systems, numbered from 0",
            "pass num_systems if the last systems of batch_idx have no atoms",
        )
    hint = " (pass num_systems if most are empty)" * (systems is None)
    return InputError(batch_idx_range_cause(atom, label, systems) + hint)


def batch_idx_range_cause(atom: int, label: int, systems: int | None) -> str:
    """The message without its hint about `num_systems`, which a `System` does not take."""
    rule = (
        "labels must number the systems from 0"
        if systems is None
        else f"num_systems, cell or pbc says that there are {systems} systems, numbered from 0"
    )
    return f"batch_idx puts atom {atom} in system {label}, but {rule}"


def atom_range(
    name: str, place: list[int], atom: int, atoms: int, points: PointSet = ATOMS
) -> InputError:
    return InputError(
        f"{name}{place} is {atom}, which is out of range: "
        f"there are {atoms} {points.many}, numbered from 0 through the whole batch"
    )


def unusable_system_cutoff(system: int, cutoff: float) -> InputError:
    return InputError(
        f"SystemCutoffs must be finite and above zero, but system {system} has {cutoff}"
    )


def unusable_radius(atom: str, radius: float) -> InputError:
    name = "query_radii" if atom.startswith(QUERIES.one) else "radii"
    return InputError(f"{name} must be finite and not negative, but {atom} has {radius}")


def negative_segment(system: int, size: int) -> InputError:
    return InputError(f"segments must not be negative, but system {system} has {size}")


def other_segments() -> InputError:
    return InputError("segments differs from the segments of out", "pass only one of them")


def other_rows(what: str) -> InputError:
    return InputError(
        f"rebuild keeps pairs of out, whose {what} was not this call's", "leave rebuild out"
    )


def malformed_segment(system: int, begin: int, end: int, slots: int) -> InputError:
    return InputError(
        f"out.segment_ptr gives system {system} the slots {begin} to {end}, "
        f"but segments must not be negative, be reversed, overlap or pass the {slots} slots"
    )


def lost_pairs(system: int) -> InputError:
    return InputError(
        f"out cannot keep the pairs of system {system}: its counts, ptr or segment were changed",
        "rebuild that system too",
    )


def incomplete(
    layout: Any, sizes: Any, needed: Any, first_broken: int, cutoff: float | None, required: Any
) -> Exception:
    """Why a result is not ok. `sizes` and `needed` are per system if there are segments."""
    name = what = layout.size_name
    if np.ndim(sizes):
        system = (needed - sizes).argmax()
        what, sizes, needed = f"the segment of system {system}", sizes[system], needed[system]
    if needed <= sizes:
        return InputError(
            f"out is not ok for system {first_broken}, so its pairs cannot be kept",
            "rebuild that system too",
        )
    where = "" if cutoff is None else f" for cutoff {cutoff:g}"
    return CapacityError(
        f"{what} is {sizes}, but {needed} slots are required{where}; pass {name}=error.required "
        f"or more{'' if layout.out is None else ', without out'}",
        required,
    )


def cell_not_finite(system: int | None, cell: np.ndarray) -> InputError:
    axis = np.isfinite(cell).all(axis=1).argmin()
    # Under a trace or on a GPU, those become a cell of NaN.
    hint = "lengths and angles that no cell can have, or angles in radians, also give this"
    return InputError(
        f"cell{of_system(system)} is not finite (NaN or inf): "
        f"its periodic vector {axis} is {cell[axis].tolist()}",
        hint if np.isnan(cell[axis]).all() else None,
    )


def position_not_finite(atom: str, point: list[float], others: str = "") -> InputError:
    name = "queries" if atom.startswith(QUERIES.one) else "positions"
    return InputError(f"{name} must be finite (no NaN or inf), but {atom} is at {point}{others}")


def dependent_cell(system: int | None, vectors: np.ndarray) -> InputError:
    return InputError(
        f"the periodic cell vectors{of_system(system)} are zero or linearly dependent: "
        f"{vectors.tolist()}",
        "give each periodic axis a vector of its own, or set pbc to False on it",
    )


def thin_cell(system: int | None, vectors: np.ndarray, thickness: float) -> str:
    directions = vectors / np.abs(vectors).max(axis=1, keepdims=True)
    flat = np.linalg.svd(directions, compute_uv=False).prod() < 1e-5
    cause = ", as its vectors are nearly linearly dependent" if flat else ""
    return f"the cell{of_system(system)} is {thickness:.3g} thick{cause}"


def too_many_images(atoms: int, cutoff: float, cause: str) -> InputError:
    return InputError(
        f"{atoms} atoms times their periodic images within cutoff {cutoff:g} "
        f"exceed the limit of 2**{CODE_BITS} per system ({cause})",
        UNITS,
    )


def too_many_pairs(
    cutoff: float, pairs: float, cause: str, bytes_per_pair: int, available: int
) -> InputError:
    amount = f"about {pairs:.2g} pairs" if pairs < 1e300 else "more than 1e+300 pairs"
    return _MemoryLimitError(
        f"cutoff {cutoff:g} gives {amount}{cause}, which do not fit in memory "
        f"({bytes_per_pair} bytes each, {available / 1e9:.3g} GB available)",
        UNITS,
    )


def explains_memory_errors(function: Function) -> Function:
    """For an allocation that fails although no limit was in sight."""

    @functools.wraps(function)
    def explained(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except _MemoryLimitError:
            raise
        except MemoryError as error:
            raise _MemoryLimitError(
                f"the search ran out of memory ({str(error) or 'an allocation failed'})",
                f"{UNITS}, or use iter_neighbor_list with a max_pairs that fits",
            ) from None

    return cast(Function, explained)


def too_far(atom: str, point: list[float]) -> InputError:
    return InputError(
        f"{atom} at {point} is too many cells from the origin: shifts must fit int32",
        f"wrap the positions into the cell, and {UNITS}",
    )


def too_many_neighbors(cutoff: float, neighbors: float) -> InputError:
    return InputError(f"cutoff {cutoff:g} gives each atom about {neighbors:.2g} neighbors", UNITS)

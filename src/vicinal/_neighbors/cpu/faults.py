"""Explaining what the survey found wrong, and refusing results that cannot fit in memory."""

from collections.abc import Iterator

import numpy as np

from ..._runtime.memory import available_bytes
from ...errors import InputError
from ..request import Request
from .frame import CODE_BITS
from .sampling import sampled_pairs, sampled_pairs_of_one
from .state import DEPENDENT_CELL, SKIPPED, TOO_MANY_IMAGES

LARGEST_SHIFT = 2**31 - 1
SURELY_FITS = 2**22  # pairs; below this nobody asks how much memory is left
_SCRATCH_BYTES_PER_PAIR = 4
_UNITS = "check the units of the positions, the cell and the cutoff"


def fault_error(request: Request, systems: np.ndarray, index: int) -> InputError:
    batch, system = request.batch, systems[index]
    where = "" if batch.offsets is None else f" of system {index}"
    cell = system["cell"]
    if not np.isfinite(cell).all():
        axis = np.isfinite(cell).all(axis=1).argmin()
        return InputError(
            f"cell{where} is not finite (NaN or inf): "
            f"its periodic vector {axis} is {cell[axis].tolist()}"
        )
    positions = batch.positions[system["begin"] : system["end"]]
    broken = np.flatnonzero(~np.isfinite(positions).all(axis=1))
    if broken.size:
        others = f", and so are {broken.size - 1} more atoms{where}" * (broken.size > 1)
        return InputError(
            f"positions must be finite (no NaN or inf), but "
            f"{batch.atom_name(system['begin'] + broken[0])} "
            f"is at {positions[broken[0]].tolist()}{others}"
        )
    if system["fault"] == DEPENDENT_CELL:
        return InputError(
            f"the periodic cell vectors{where} are zero or linearly dependent: "
            f"{_periodic_vectors(request, system, index).tolist()}; "
            "give each periodic axis a vector of its own, or set pbc to False on it"
        )
    if system["fault"] == TOO_MANY_IMAGES:
        pairs = sampled_pairs_of_one(request, systems, index)
        thinnest = system["unit"] / system["axes"]["per_unit"][: system["periodic"]].max()
        cause = f"the cell{where} is {thinnest:.3g} thick"
        if _squareness(_periodic_vectors(request, system, index)) < 1e-5:
            cause += ", as its vectors are nearly linearly dependent"
        if pairs > _most_pairs(request):
            return too_many_pairs(request, pairs, f" ({cause})")
        return InputError(
            f"{len(positions)} atoms times their periodic images within "
            f"cutoff {max(request.cutoffs):g} "
            f"exceed the limit of 2**{CODE_BITS} per system ({cause}); {_UNITS}"
        )
    atom = np.abs(positions).max(axis=1).argmax()
    return InputError(
        f"{batch.atom_name(system['begin'] + atom)} at {positions[atom].tolist()} is too many "
        "cells from the origin: shifts must fit int32; "
        f"wrap the positions into the cell, and {_UNITS}"
    )


def _periodic_vectors(request: Request, system: np.void, index: int) -> np.ndarray:
    pbc = request.batch.pbc
    vectors: np.ndarray = system["cell"][pbc[index] if pbc.ndim == 2 else pbc]
    return vectors


def _squareness(vectors: np.ndarray) -> float:
    directions = vectors / np.abs(vectors).max(axis=1, keepdims=True)
    return float(np.linalg.svd(directions, compute_uv=False).prod())


def shift_errors(
    request: Request, systems: np.ndarray, cutoff: float
) -> Iterator[tuple[int, InputError]]:
    """The survey only bounds shifts by the distance from the origin; this looks at the spread."""
    batch = request.batch
    suspects = (systems["method"] != SKIPPED) & (systems["largest_shift"] >= LARGEST_SHIFT)
    for index in np.flatnonzero(suspects).tolist():
        system = systems[index]
        dual = system["dual"].T @ system["to_given"]
        cells = batch.positions[system["begin"] : system["end"]] @ dual
        largest = np.ptp(cells, axis=0) + np.linalg.norm(cutoff * dual, axis=0)
        # The table of images has to hold their shifts too, even where no pair uses them.
        largest = np.maximum(largest, system["axes"]["images"] @ np.abs(system["to_given"]))
        axis = largest.argmax()
        if largest[axis] > LARGEST_SHIFT:
            first = batch.atom_name(system["begin"] + cells[:, axis].argmin())
            last = batch.atom_name(system["begin"] + cells[:, axis].argmax())
            message = (
                f"shifts must fit int32, but {first} and {last} need up to "
                f"{largest[axis]:.3g} cells along cell vector {axis}; "
                f"wrap the positions into the cell, and {_UNITS}"
            )
            yield index, InputError(message)


def _most_pairs(request: Request) -> int:
    """How many pairs fit in the memory that is left."""
    return available_bytes() // (request.bytes_per_pair + _SCRATCH_BYTES_PER_PAIR)


def too_many_pairs(request: Request, pairs: float, cause: str = "") -> InputError:
    amount = f"about {pairs:.2g} pairs" if pairs < 1e300 else "more than 1e+300 pairs"
    return InputError(
        f"cutoff {max(request.cutoffs):g} gives {amount}{cause}, which do not fit in memory "
        f"({request.bytes_per_pair} bytes each, {available_bytes() / 1e9:.3g} GB available); "
        f"{_UNITS}"
    )


def out_of_memory(request: Request, pairs: float) -> InputError:
    """For an allocation that failed though the memory seemed to be there, as under `ulimit -v`."""
    return InputError(
        f"the search ran out of memory: cutoff {max(request.cutoffs):g} gives about {pairs:.2g} "
        f"pairs; {_UNITS}, or use iter_neighbor_list"
    )


def fits(request: Request, pairs: int) -> bool:
    return pairs <= SURELY_FITS or pairs <= _most_pairs(request)


def check_fits(request: Request, pairs: int, expected: float) -> None:
    if not fits(request, pairs):
        raise too_many_pairs(request, expected)


def refuse_if_too_large(request: Request, systems: np.ndarray, expected: float) -> None:
    """Raise before any work is done if sampling leaves no doubt that the result cannot fit."""
    limit = _most_pairs(request)
    if 4 * expected > limit:
        pairs, error = sampled_pairs(request, systems, expected)
        if pairs - 4 * error > limit:
            raise too_many_pairs(request, pairs)

"""Explaining what the survey found wrong, and refusing results that cannot fit in memory."""

from collections.abc import Iterator

import numpy as np

from ..._runtime.memory import available_bytes, fits_easily
from ...errors import InputError
from .. import refusals
from ..frame import DEPENDENT_CELL, LARGEST_SHIFT, TOO_MANY_IMAGES
from ..refusals import UNITS
from ..request import Request
from .sampling import sampled_pairs, sampled_pairs_of_one
from .state import SKIPPED

SURELY_FITS = 2**22  # pairs; below this nobody asks how much memory is left
_SCRATCH_BYTES_PER_PAIR = 4
_MOST_SUMMED_NEIGHBORS = 2**23


def fault_error(request: Request, systems: np.ndarray, index: int) -> InputError:
    batch, system = request.batch, systems[index]
    which = None if batch.offsets is None else index
    if not np.isfinite(system["cell"]).all():
        return refusals.cell_not_finite(which, system["cell"])
    positions = batch.positions[system["begin"] : system["end"]]
    broken = np.flatnonzero(~np.isfinite(positions).all(axis=1))
    if broken.size:
        others = f", and so are {broken.size - 1} more atoms{refusals.of_system(which)}"
        atom, point = batch.atom_name(system["begin"] + broken[0]), positions[broken[0]].tolist()
        return refusals.position_not_finite(atom, point, others * (broken.size > 1))
    if system["fault"] == DEPENDENT_CELL:
        return refusals.dependent_cell(which, _periodic_vectors(request, system, index))
    if system["fault"] == TOO_MANY_IMAGES:
        pairs = sampled_pairs_of_one(request, systems, index)
        thinnest = system["unit"] / system["axes"]["per_unit"][: system["periodic"]].max()
        cause = refusals.thin_cell(which, _periodic_vectors(request, system, index), thinnest)
        if pairs > _most_pairs(request):
            return too_many_pairs(request, pairs, f" ({cause})")
        return refusals.too_many_images(len(positions), max(request.cutoffs), cause)
    farthest = np.abs(positions).max(axis=1).argmax()
    return refusals.too_far(
        batch.atom_name(system["begin"] + farthest), positions[farthest].tolist()
    )


def _periodic_vectors(request: Request, system: np.void, index: int) -> np.ndarray:
    pbc = request.batch.pbc
    vectors: np.ndarray = system["cell"][pbc[index] if pbc.ndim == 2 else pbc]
    return vectors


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
                f"wrap the positions into the cell, and {UNITS}"
            )
            yield index, InputError(message)


def _most_pairs(request: Request) -> int:
    """How many pairs fit in the memory that is left."""
    return available_bytes() // (request.bytes_per_pair + _SCRATCH_BYTES_PER_PAIR)


def _fits_easily(request: Request, pairs: float) -> bool:
    return fits_easily(pairs * (request.bytes_per_pair + _SCRATCH_BYTES_PER_PAIR))


def too_many_pairs(request: Request, pairs: float, cause: str = "") -> InputError:
    cutoff, size = max(request.cutoffs), request.bytes_per_pair
    return refusals.too_many_pairs(cutoff, pairs, cause, size, available_bytes())


def out_of_memory(request: Request, pairs: float) -> InputError:
    """For an allocation that failed though the memory seemed to be there, as under `ulimit -v`."""
    return InputError(
        f"the search ran out of memory: cutoff {max(request.cutoffs):g} gives about {pairs:.2g} "
        f"pairs; {UNITS}, or use iter_neighbor_list"
    )


def fits(request: Request, pairs: int) -> bool:
    return pairs <= SURELY_FITS or _fits_easily(request, pairs) or pairs <= _most_pairs(request)


def check_fits(request: Request, pairs: int, expected: float) -> None:
    if not fits(request, pairs):
        raise too_many_pairs(request, expected)


def refuse_if_too_large(request: Request, systems: np.ndarray, expected: float) -> None:
    """Raise before any work is done if sampling leaves no doubt that the result cannot fit."""
    if not _fits_easily(request, expected) and 4 * expected > (limit := _most_pairs(request)):
        pairs, error = sampled_pairs(request, systems, expected)
        if pairs - 4 * error > limit:
            raise too_many_pairs(request, pairs)


def refuse_if_endless(request: Request, expected: float) -> None:
    """A potential stores no pairs, so only this stands between wrong units and days of work."""
    if expected > _MOST_SUMMED_NEIGHBORS * len(request.batch.positions):
        raise refusals.too_many_neighbors(max(request.cutoffs), expected / request.rows)

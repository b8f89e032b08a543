"""The errors for faults that the survey found, and for results that cannot fit in memory."""

from collections.abc import Iterator

import numpy as np

from ..._runtime.memory import available_bytes, fits_easily
from ...errors import InputError
from ..core.search_cell import DEPENDENT_CELL, LARGEST_SHIFT, TOO_MANY_IMAGES
from ..inputs import messages
from ..inputs.messages import UNITS
from ..inputs.request import Request
from .records import SKIPPED
from .sampling import sampled_pairs, sampled_pairs_of_one

SURELY_FITS = 2**22  # pairs; up to this number the free memory is not looked up
_SCRATCH_BYTES_PER_PAIR = 4
# Neighbors per atom. A liquid has the lower number within about 35 Å, so it is only suspicious.
_MAX_SUMMED_NEIGHBORS, _SUSPICIOUS_NEIGHBORS = 2**23, 2**14
_SLOW_PAIRS = 2**36  # summing them takes minutes


def fault_error(request: Request, systems: np.ndarray, index: int) -> InputError:
    batch, system = request.batch, systems[index]
    which = None if batch.offsets is None else index
    if not np.isfinite(system["cell"]).all():
        return messages.cell_not_finite(which, system["cell"])
    positions = batch.positions[system["begin"] : system["end"]]
    broken = np.flatnonzero(~np.isfinite(positions).all(axis=1))
    if broken.size:
        others = f", and so are {broken.size - 1} more atoms{messages.of_system(which)}"
        atom, point = batch.atom_name(system["begin"] + broken[0]), positions[broken[0]].tolist()
        return messages.position_not_finite(atom, point, others * (broken.size > 1))
    if system["fault"] == DEPENDENT_CELL:
        return messages.dependent_cell(which, _periodic_vectors(request, system, index))
    if system["fault"] == TOO_MANY_IMAGES:
        pairs = sampled_pairs_of_one(request, systems, index)
        thinnest = system["unit"] / system["axes"]["per_unit"][: system["periodic"]].max()
        cause = messages.thin_cell(which, _periodic_vectors(request, system, index), thinnest)
        if pairs > _most_pairs(request):
            return too_many_pairs(request, pairs, f" ({cause})")
        return messages.too_many_images(len(positions), max(request.cutoffs), cause)
    farthest = np.abs(positions).max(axis=1).argmax()
    return messages.too_far(
        batch.atom_name(system["begin"] + farthest), positions[farthest].tolist()
    )


def _periodic_vectors(request: Request, system: np.void, index: int) -> np.ndarray:
    pbc = request.batch.pbc
    vectors: np.ndarray = system["cell"][pbc[index] if pbc.ndim == 2 else pbc]
    return vectors


def shift_errors(
    request: Request, systems: np.ndarray, cutoff: float
) -> Iterator[tuple[int, InputError]]:
    """The systems whose shifts do not fit int32, each with its error.

    The survey's bound uses the distance from the origin. This tighter one uses the distances
    between the atoms.
    """
    batch = request.batch
    suspects = (systems["method"] != SKIPPED) & (systems["largest_shift"] >= LARGEST_SHIFT)
    for index in np.flatnonzero(suspects).tolist():
        system = systems[index]
        inverse_cell = system["inverse_cell"].T @ system["basis_to_cell"]
        cells = batch.positions[system["begin"] : system["end"]] @ inverse_cell
        largest = np.ptp(cells, axis=0) + np.linalg.norm(cutoff * inverse_cell, axis=0)
        # The shifts of all images are stored, so they must fit even if no pair uses them.
        largest = np.maximum(largest, system["axes"]["images"] @ np.abs(system["basis_to_cell"]))
        axis = largest.argmax()
        if largest[axis] > LARGEST_SHIFT:
            first = batch.atom_name(system["begin"] + cells[:, axis].argmin())
            last = batch.atom_name(system["begin"] + cells[:, axis].argmax())
            cause = (
                f"shifts must fit int32, but {first} and {last} need up to "
                f"{largest[axis]:.3g} cells along cell vector {axis}"
            )
            yield index, InputError(cause, f"wrap the positions into the cell, and {UNITS}")


def _most_pairs(request: Request) -> int:
    """How many pairs fit in the memory that is left."""
    return available_bytes() // (request.bytes_per_pair + _SCRATCH_BYTES_PER_PAIR)


def _fits_easily(request: Request, pairs: float) -> bool:
    return fits_easily(pairs * (request.bytes_per_pair + _SCRATCH_BYTES_PER_PAIR))


def too_many_pairs(request: Request, pairs: float, cause: str = "") -> InputError:
    cutoff, size = max(request.cutoffs), request.bytes_per_pair
    return messages.too_many_pairs(cutoff, pairs, cause, size, available_bytes())


def fits(request: Request, pairs: int) -> bool:
    return pairs <= SURELY_FITS or _fits_easily(request, pairs) or pairs <= _most_pairs(request)


def check_fits(request: Request, pairs: int, expected: float) -> None:
    if not fits(request, pairs):
        raise too_many_pairs(request, expected)


def refuse_if_too_large(request: Request, systems: np.ndarray, expected: float) -> None:
    """Raise before the search if sampling shows clearly that the result cannot fit."""
    if not _fits_easily(request, expected) and 4 * expected > (limit := _most_pairs(request)):
        pairs, error = sampled_pairs(request, systems, expected)
        if pairs - 4 * error > limit:
            raise too_many_pairs(request, pairs)


def refuse_if_too_slow(request: Request, expected: float) -> None:
    """Catch wrong units. A sum or a count stores no pairs, so it would just run for days."""
    neighbors = expected / max(request.rows, 1)
    if neighbors > _MAX_SUMMED_NEIGHBORS:
        raise messages.too_many_neighbors(max(request.cutoffs), neighbors)
    is_slow = neighbors > _SUSPICIOUS_NEIGHBORS and expected > _SLOW_PAIRS
    if is_slow and request.check and not _sums_a_whole_cluster(request):
        error = messages.too_many_neighbors(max(request.cutoffs), neighbors)
        raise InputError(
            f"{error.cause}, {expected:.2g} pairs in all",
            f"{UNITS}, or pass check=False if so many are meant",
        )


def _sums_a_whole_cluster(request: Request) -> bool:
    """Whether the cutoff looks chosen to span open systems, as for plain Coulomb forces."""
    batch = request.batch
    return not batch.pbc.any() and max(request.cutoffs) < 1000 * float(np.ptp(batch.positions))

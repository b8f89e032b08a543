"""Explaining what the survey found wrong, and refusing results that cannot fit in memory."""

import math

import numpy as np

from ..._runtime.memory import available_bytes
from ...errors import InputError
from ..request import Request
from .frame import CODE_BITS
from .state import DEPENDENT_CELL, TOO_MANY_IMAGES

_INT32_MAX = 2**31 - 1
_SCRATCH_BYTES_PER_PAIR = 4
_UNITS = "check the units of the positions, the cell and the cutoff"


def fault_error(request: Request, systems: np.ndarray, index: int) -> InputError:
    batch, system = request.batch, systems[index]
    where = "" if batch.offsets is None else f" of system {index}"
    cell = system["cell"]
    if not np.isfinite(cell).all():
        axis = np.isfinite(cell).all(axis=1).argmin()
        return InputError(
            f"cell{where} is not finite (NaN or inf): its periodic vector {axis} is {cell[axis].tolist()}"
        )
    positions = batch.positions[system["begin"] : system["end"]]
    broken = np.flatnonzero(~np.isfinite(positions).all(axis=1))
    if broken.size:
        others = f", and so are {broken.size - 1} more atoms{where}" * (broken.size > 1)
        return InputError(
            f"positions must be finite (no NaN or inf), but {batch.atom_name(system['begin'] + broken[0])} "
            f"is at {positions[broken[0]].tolist()}{others}"
        )
    if system["fault"] == DEPENDENT_CELL:
        return InputError(
            f"the periodic cell vectors{where} are zero or linearly dependent: "
            f"{_periodic_vectors(request, system, index).tolist()}; "
            "give each periodic axis a vector of its own, or set pbc to False on it"
        )
    if system["fault"] == TOO_MANY_IMAGES:
        pairs, _ = _sample_pairs(request, systems[[index]], np.ones(1), 2**14)
        thinnest = system["unit"] / system["axes"]["per_unit"][: system["periodic"]].max()
        cause = f"the cell{where} is {thinnest:.3g} thick"
        if _squareness(_periodic_vectors(request, system, index)) < 1e-5:
            cause += ", as its vectors are nearly linearly dependent"
        if pairs > most_pairs(request):
            return too_many_pairs(request, pairs, f" ({cause})")
        return InputError(
            f"{len(positions)} atoms times their periodic images within cutoff {request.cutoff:g} "
            f"exceed the limit of 2**{CODE_BITS} per system ({cause}); {_UNITS}"
        )
    atom = np.abs(positions).max(axis=1).argmax()
    return InputError(
        f"{batch.atom_name(system['begin'] + atom)} at {positions[atom].tolist()} is too many cells "
        f"from the origin: shifts must fit int32; wrap the positions into the cell, and {_UNITS}"
    )


def _periodic_vectors(request: Request, system: np.void, index: int) -> np.ndarray:
    pbc = request.batch.pbc
    vectors: np.ndarray = system["cell"][pbc[index] if pbc.ndim == 2 else pbc]
    return vectors


def _squareness(vectors: np.ndarray) -> float:
    directions = vectors / np.abs(vectors).max(axis=1, keepdims=True)
    return float(np.linalg.svd(directions, compute_uv=False).prod())


def check_shift_range(request: Request, systems: np.ndarray) -> None:
    """The survey only bounds shifts by the distance from the origin; this looks at the spread."""
    batch = request.batch
    for system in systems[(systems["largest_shift"] > _INT32_MAX) & (systems["end"] > systems["begin"])]:
        dual = system["dual"].T @ system["to_given"]
        cells = batch.positions[system["begin"] : system["end"]] @ dual
        largest = np.ptp(cells, axis=0) + np.linalg.norm(request.cutoff * dual, axis=0)
        axis = largest.argmax()
        if largest[axis] > _INT32_MAX:
            first, last = system["begin"] + cells[:, axis].argmin(), system["begin"] + cells[:, axis].argmax()
            raise InputError(
                f"shifts must fit int32, but {batch.atom_name(first)} and {batch.atom_name(last)} need up to "
                f"{largest[axis]:.3g} cells along cell vector {axis}; wrap the positions into the cell, and {_UNITS}"
            )


def most_pairs(request: Request) -> int:
    """How many pairs fit in the memory that is left."""
    return available_bytes() // (request.bytes_per_pair + _SCRATCH_BYTES_PER_PAIR)


def too_many_pairs(request: Request, pairs: float, cause: str = "") -> InputError:
    amount = f"about {pairs:.2g} pairs" if pairs < 1e300 else "more than 1e+300 pairs"
    return InputError(
        f"cutoff {request.cutoff:g} gives {amount}{cause}, which do not fit in memory "
        f"({request.bytes_per_pair} bytes each, {available_bytes() / 1e9:.3g} GB available); {_UNITS}"
    )


def refuse_if_too_large(request: Request, systems: np.ndarray, expected: float) -> None:
    """Raise before any work is done if sampling leaves no doubt that the result cannot fit."""
    limit = most_pairs(request)
    if 4 * expected < limit:
        return
    systems = systems[systems["end"] > systems["begin"]]
    atoms = systems["end"] - systems["begin"]
    shares = atoms * systems["neighbors"]
    trials = (atoms**2.0 * _windows(systems).prod(axis=1)).sum()
    samples = int(np.clip(400 * trials / expected, 2**12, 2**19))
    pairs, error = _sample_pairs(request, systems, shares / shares.sum(), samples)
    if pairs - 4 * error > limit:
        raise too_many_pairs(request, pairs)


def _windows(systems: np.ndarray) -> np.ndarray:
    """How many images along each axis can be within the cutoff of one point."""
    periodic = np.arange(3) < systems["periodic"][:, None]
    windows: np.ndarray = np.floor(2 * np.minimum(systems["axes"]["per_unit"], 1e307) * periodic) + 1
    return windows


def _sample_pairs(
    request: Request, systems: np.ndarray, chances: np.ndarray, samples: int
) -> tuple[float, float]:
    """The number of pairs and its standard error, from random (i, j, image) trials."""
    random = np.random.default_rng(0)
    chosen = random.choice(len(systems), samples, p=chances)
    begin, end = systems["begin"][chosen], systems["end"][chosen]
    i, j = random.integers(begin, end, (2, samples))
    positions, windows = request.batch.positions, _windows(systems)[chosen]
    with np.errstate(all="ignore"):
        apart = np.einsum("nkc,nc->nk", systems["dual"][chosen], positions[j] - positions[i])
        lowest = np.ceil(-0.5 * windows - apart)
        images = lowest + np.floor(random.random((samples, 3)) * windows)
        apart += images * (np.arange(3) < systems["periodic"][chosen, None])
        vectors = np.einsum("nk,nkc->nc", apart, systems["upright"][chosen])
        within = np.linalg.norm(vectors, axis=1) < request.cutoff / systems["unit"][chosen]
        weights = (end - begin) ** 2.0 * windows.prod(axis=1) / chances[chosen] / (1 + request.half)
        trials = np.where(within, weights, 0.0)
        return float(trials.mean()), float(trials.std()) / math.sqrt(samples)

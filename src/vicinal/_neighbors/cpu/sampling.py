"""Monte Carlo estimates of the number of pairs. Their time is bounded for any size of result."""

import math

import numpy as np

from ..inputs.request import Request
from .records import SKIPPED


def sampled_pairs_of_one(request: Request, systems: np.ndarray, index: int) -> float:
    """The pairs of one system, even if it has too many images to be searched."""
    samples = 2**14
    return _estimate(request, systems[[index]], np.zeros(samples, int), None, np.ones(samples))[0]


def sampled_pairs(request: Request, systems: np.ndarray, expected: float) -> tuple[float, float]:
    """The number of pairs and its standard error. `expected` only sets the sample size."""
    random, searched = np.random.default_rng(1), systems["method"] != SKIPPED
    points = (systems["end"] - systems["begin"])[searched]
    atoms = (systems["queries_begin"] - systems["begin"])[searched]
    row_fraction = request.rows / len(request.batch.positions)
    trials = (_images_in_reach(systems[searched]).prod(axis=1) * points) @ atoms * row_fraction
    samples = int(np.clip(400 * trials / expected, 2**12, 2**19))
    if request.targets is not None:
        i = random.choice(request.batch.grouped(request.targets), samples)
        chosen = np.searchsorted(systems["end"], i, side="right")
        return _estimate(request, systems, chosen, i, float(request.rows) * searched[chosen])
    probabilities = np.where(searched, systems["pairs"], 0.0)
    probabilities /= probabilities.sum()
    chosen = random.choice(len(systems), samples, p=probabilities)
    return _estimate(request, systems, chosen, None, 1 / probabilities[chosen])


def _images_in_reach(systems: np.ndarray) -> np.ndarray:
    """How many images along each axis can be within the cutoff of one point."""
    periodic = np.arange(3) < systems["periodic"][:, None]
    image_counts: np.ndarray = (
        np.floor(2 * np.minimum(systems["axes"]["per_unit"], 1e307) * periodic) + 1
    )
    return image_counts


def _estimate(
    request: Request,
    systems: np.ndarray,
    chosen: np.ndarray,
    i: np.ndarray | None,
    weights: np.ndarray,
) -> tuple[float, float]:
    """Test one random `j` and image in each chosen system, from atom `i` or a random atom.

    Returns the weighted mean and its standard error.
    """
    random, samples = np.random.default_rng(0), len(chosen)
    begin, end = systems["begin"][chosen], systems["end"][chosen]
    if i is None:
        i, weights = random.integers(begin, end), weights * (end - begin)
    atoms, positions = systems["queries_begin"][chosen] - begin, request.batch.positions
    j = begin + random.integers(np.maximum(atoms, 1))
    cutoffs = request.pair_cutoffs.cutoffs(i, j) if request.pair_cutoffs else max(request.cutoffs)
    with np.errstate(all="ignore"):
        image_counts = _images_in_reach(systems)[chosen]
        separations = np.einsum(
            "nkc,nc->nk", systems["inverse_cell"][chosen], positions[j] - positions[i]
        )
        lowest = np.ceil(-0.5 * image_counts - separations)
        images = lowest + np.floor(random.random((samples, 3)) * image_counts)
        separations += images * (np.arange(3) < systems["periodic"][chosen, None])
        vectors = np.einsum("nk,nkc->nc", separations, systems["rotated_cell"][chosen])
        # The first round of `nearest` is surveyed at less than the cutoff.
        within = np.linalg.norm(vectors, axis=1) < np.minimum(cutoffs / systems["unit"][chosen], 1)
        weights = weights * atoms * image_counts.prod(axis=1) / (1 + request.half)
        trials = np.where(within & (weights > 0), weights, 0.0)
        return float(trials.mean()), float(trials.std()) / math.sqrt(samples)

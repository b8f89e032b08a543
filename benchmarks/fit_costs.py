"""Fits the planner's weights to this machine: `python -m benchmarks.fit_costs`."""

import numpy as np
from scipy.optimize import nnls

import vicinal
from vicinal._neighbors.core.methods import TERM_NAMES, WEIGHTS_VARIABLE
from vicinal._neighbors.cpu.search import CpuSearch
from vicinal._neighbors.inputs.request import Request

from . import contenders, shapes
from .shapes import METHODS
from .timing import time_side_by_side

SHAPES = 260
SHARED_TERMS = (
    "row",
    "site",
    "candidate",
    "sorted",
    "exact",
    "byte",
)  # the same code runs for every method


def amounts(structures, cutoff, options) -> np.ndarray:
    """`(methods, terms)`: the planner's estimates when one term at a time has weight 1."""
    request = Request({"cutoff": cutoff, **contenders.batch_arguments(structures), **options})
    search, columns = CpuSearch(), []
    search.job.wants_all_costs = True
    for unit in np.eye(len(TERM_NAMES) + 1, len(TERM_NAMES)):  # the last has no weight at all
        search.job.weights[:] = np.tile(unit, len(METHODS)).tolist()
        search.survey(request, cutoff, None, request.rows)
        columns.append(search.systems()["costs"].sum(axis=0))
    return np.transpose(columns[:-1] - columns[-1])


def random_call(rng):
    """A call of a few milliseconds, so that Python's share is small. None is in the sweep."""
    while True:
        atoms, cutoff = int(8 * 2500 ** rng.random()), float(3 * 7 ** rng.random() ** 2)
        systems = max(1, int(1.5e6 / (atoms * (150 + cutoff**3))))
        structures = shapes.build(
            rng.choice(list(shapes.BUILDERS)), atoms, systems, rng.integers(1, 2**31)
        )
        some = np.flatnonzero(rng.random(sum(len(s.positions) for s in structures)) < 0.05)
        extras = [{"sort": True}, {"half": True}, {"targets": some}, {"distances": True}]
        options = [*extras, {"exclude": [[0, 1]]}, *[{}] * 5][rng.integers(10)]
        if (
            vicinal.plan(cutoff=cutoff, **contenders.batch_arguments(structures)).expected_pairs
            < 3e6
        ):
            return structures, cutoff, options


def main() -> None:
    vicinal.set_num_threads(1)
    shapes.load_kernels()
    rng = np.random.default_rng(1)
    names = [[t if t in SHARED_TERMS else f"{m}.{t}" for t in TERM_NAMES] for m in METHODS]
    unknowns = list(dict.fromkeys(["call", *np.ravel(names)]))
    # A fixed call, timed beside each shape, cancels the drift of a shared machine.
    yardstick = {"": contenders.with_vicinal(shapes.build("liquid", 3000, 1), 5.0)}
    equations, paces = [], []
    for _ in range(SHAPES):
        structures, cutoff, options = random_call(rng)
        seconds = shapes.time_methods(structures, cutoff, METHODS, 2, **options)
        paces += [time_side_by_side(yardstick, 1, 0.01)[""]] * len(METHODS)
        for method, row, counted in zip(
            METHODS, names, amounts(structures, cutoff, options), strict=True
        ):
            equation = dict(zip(row, counted, strict=True)) | {"call": 1.0}
            equations.append(
                [equation.get(name, 0.0) / (1e9 * seconds[method]) for name in unknowns]
            )

    # Each equation is divided by its time, so that relative errors are what is minimised.
    matrix = np.array(equations) * (np.array(paces) / np.percentile(paces, 10))[:, None]
    scale = np.linalg.norm(matrix, axis=0)
    solution = nnls(matrix / scale, np.ones(len(matrix)))[0] / scale
    weights = dict(zip(unknowns, solution, strict=True))
    print(
        "estimate over time, 5th, 50th and 95th percentile:",
        np.percentile(matrix @ solution, [5, 50, 95]).round(2),
    )
    for method, row in zip(METHODS, names, strict=True):
        print(f'"{method}": ({", ".join(f"{weights[name]:.3g}" for name in row)}),')
    settings = [
        f"{method}.{term}={weights[name]:.3g}"
        for method, row in zip(METHODS, names, strict=True)
        for term, name in zip(TERM_NAMES, row, strict=True)
    ]
    print(f"{WEIGHTS_VARIABLE}={','.join(settings)}")


if __name__ == "__main__":
    main()

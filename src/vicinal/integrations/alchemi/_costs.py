"""`vicinal.plan` under the package's names, on a sample whose size does not grow with the atoms."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import vicinal

from ._arguments import search_options
from ._estimates import on_host, system_sizes
from ._framework import Call, FrameworkAdapter
from ._methods import USUAL_STRATEGIES

# The switch that each name in `optional_outputs` sets. The others do not change the estimate.
_OPTIONAL_OUTPUTS = {
    "return_vectors": "return_vectors compute_vectors neighbor_vectors vectors",
    "return_distances": "return_distances compute_distances neighbor_distances distances",
    "use_pair_fn": "use_pair_fn pair_fn pair_params pair_energies pair_forces",
    "half_fill": "half_fill",
    "": """cutoff2 return_neighbor_list target_indices rebuild_flags wrap_positions
        wrap_positions_false""",
}
_SWITCH_OF = {name: switch for switch, names in _OPTIONAL_OUTPUTS.items() for name in names.split()}
_SAMPLE_ATOMS, _LARGEST_SYSTEM = 2**14, 2**12
_OPEN_DENSITY = 0.1  # Of an open system whose cell has no volume.


def costs(framework: FrameworkAdapter, call: Call) -> list[tuple[str, float]]:
    if ("cell" in call) != ("pbc" in call) or not ("cell" in call or "positions" in call):
        raise vicinal.InputError("an estimate needs both cell and pbc, or neither and positions")
    if call.get("max_nbins", 1) <= 0:
        raise vicinal.InputError(f"max_nbins must be positive, got {call['max_nbins']}")
    like = call["cell"] if "cell" in call else call["positions"]
    place = framework.place(like)
    if place == "recorded":
        raise vicinal.InputError(
            "an estimate needs the values of the cells",
            "call it before compiling, and pass the name as method",
        )
    sizes, switches = system_sizes(call["batch_ptr"]), _switches(call)
    cutoff = max(call.get("cutoff", 0.0), call.get("cutoff2", 0.0))

    # Only a pass over the positions can measure a system that its cell does not enclose.
    if "positions" in call and (
        sizes.sum() <= _SAMPLE_ATOMS or "pbc" not in call or not call["pbc"].all()
    ):
        options = search_options(call, "auto") | switches
        seconds = vicinal.plan(call["positions"], cutoff, **options).costs
    else:
        seconds = _extrapolated(framework, call, sizes, cutoff, switches)
    if not framework.strict:
        # A matrix of tiles raises on an overflow, but these callers may only read the counts.
        seconds = {name: cost for name, cost in seconds.items() if name != "cluster_tile"}
    prefix = "batch_" if len(sizes) > 1 else ""
    ranked = sorted(seconds.items(), key=lambda entry: entry[1])
    return [(prefix + USUAL_STRATEGIES.get(name, name), cost) for name, cost in ranked]


def _switches(call: Call) -> Call:
    """vicinal's options, from the keywords and from `optional_outputs`."""
    wanted = {switch for switch in _OPTIONAL_OUTPUTS if call.get(switch)}
    for name in call.get("optional_outputs", ()):
        if name not in _SWITCH_OF:
            raise vicinal.InputError(
                f"optional_outputs has the unknown option {name!r}",
                f"use some of {', '.join(_SWITCH_OF)}",
            )
        if name == "target_indices" and name not in call:
            raise vicinal.InputError("to estimate for target_indices, pass them as that keyword")
        wanted.add(_SWITCH_OF[name])
    # An energy and a force take as much memory as a distance and a vector.
    return {
        "half": "half_fill" in wanted,
        "vectors": bool(wanted & {"return_vectors", "use_pair_fn"}),
        "distances": bool(wanted & {"return_distances", "use_pair_fn"}),
    }


def _extrapolated(
    framework: FrameworkAdapter, call: Call, sizes: np.ndarray, cutoff: float, switches: Call
) -> dict[str, float]:
    """Plans for a few systems of random atoms, scaled up to the whole batch."""
    xp, like, (cells, pbc) = framework.xp, call["cell"], _read_cells(call, sizes)
    is_single = "32" in str(call.get("positions_dtype", like.dtype))
    atoms, totals = max(int(sizes.sum()), 1), dict[str, float]()
    row_share = len(call["target_indices"]) / atoms if "target_indices" in call else None
    for chosen, stands_for in _samples(sizes):
        counts = np.minimum(sizes[chosen], _LARGEST_SYSTEM if atoms > _SAMPLE_ATOMS else atoms)
        shrinking = np.maximum(sizes[chosen], 1) / np.maximum(counts, 1)
        shrunk = cells[chosen] / np.cbrt(shrinking)[:, None, None]  # at the same density
        fractions = np.random.default_rng(0).random((counts.sum(), 1, 3))
        points = (fractions @ shrunk.repeat(counts, axis=0))[:, 0]
        positions = framework.from_host(points, xp.float32 if is_single else like.dtype, like)
        options = {"batch_ptr": np.r_[0, counts.cumsum()], **switches}
        if row_share is not None:
            rows = int(np.ceil(row_share * len(points)))
            options["targets"] = np.arange(rows) * len(points) // max(rows, 1)
        plan = vicinal.plan(positions, cutoff, shrunk, pbc[chosen], **options)
        for name, seconds in plan.costs.items():
            # A naive row tests all atoms of its system, so its own cost grows with them too.
            growth = shrinking.mean() if name.startswith("naive") else 1.0
            scale = growth * stands_for / max(len(points), 1)
            totals[name] = totals.get(name, 0.0) + float(seconds * scale)
    return totals


def _read_cells(call: Call, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    systems, cells, pbc = len(sizes), on_host(call["cell"]).astype(float), on_host(call["pbc"])
    for name, array, one in (("cell", cells, (3, 3)), ("pbc", pbc, (3,))):
        if array.shape not in (one, (1, *one), (systems, *one)):
            raise vicinal.InputError(
                f"{name} must be {one} or {(systems, *one)}, got {array.shape}"
            )
    if not np.isfinite(cells).all():
        raise vicinal.InputError("cell must be finite (no NaN or inf)")
    cells, pbc = np.broadcast_to(cells, (systems, 3, 3)), np.broadcast_to(pbc, (systems, 3))
    is_unbounded = (np.linalg.det(cells) == 0) & ~pbc.any(axis=1)
    cubes = np.cbrt(sizes / _OPEN_DENSITY)[:, None, None] * np.eye(3)
    return np.where(is_unbounded[:, None, None], cubes, cells), pbc


def _samples(sizes: np.ndarray) -> Iterator[tuple[Any, int]]:
    """Some systems of each octave of sizes, and the number of atoms that they stand for."""
    if sizes.sum() <= _SAMPLE_ATOMS:
        yield np.arange(len(sizes)), max(int(sizes.sum()), 1)
        return
    octaves = np.frexp(sizes)[1]
    for octave in np.unique(octaves[sizes > 0]).tolist():
        members = np.flatnonzero(octaves == octave)
        count = min(len(members), _SAMPLE_ATOMS // min(2**octave, _LARGEST_SYSTEM))
        yield members[np.arange(count) * len(members) // count], int(sizes[members].sum())

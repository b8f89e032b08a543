"""`vicinal.plan` under the package's names."""

import numpy as np

import vicinal

from ._arguments import Call, FrameworkAdapter, search_options

# A CPU has one kernel for each method, but the package reports only the names of strategies.
_STRATEGY_NAMES = {"naive": "naive_scalar", "cell_list": "cell_list_atom_centric"}


def costs(framework: FrameworkAdapter, call: Call) -> list[tuple[str, float]]:
    if ("cell" in call) != ("pbc" in call) or not ("cell" in call or "positions" in call):
        raise vicinal.InputError("an estimate needs both cell and pbc, or neither and positions")
    options, systems = search_options(call), len(call["batch_ptr"]) - 1
    positions = call.get("positions")
    if positions is None:
        positions = framework.from_numpy(_random_positions(call, systems), call["cell"])
    cutoff = max(call.get("cutoff", 0.0), call.get("cutoff2", 0.0))
    plan = vicinal.plan(positions, cutoff, **options)
    prefix = "batch_" if systems > 1 else ""
    return [(prefix + _STRATEGY_NAMES.get(name, name), cost) for name, cost in plan.costs.items()]


def _random_positions(call: Call, systems: int) -> np.ndarray:
    """Random positions in the cells, as the planner samples the density."""
    cells, sizes = np.array(call["cell"].tolist()), np.diff(call["batch_ptr"].tolist())
    if cells.shape not in ((3, 3), (1, 3, 3), (systems, 3, 3)) or (sizes < 0).any():
        raise vicinal.InputError(
            f"batch_ptr must not decrease, and cell must be (3, 3) or ({systems}, 3, 3); "
            f"got {call['batch_ptr']} and {cells.shape}"
        )
    labels = np.repeat(np.arange(systems), sizes)
    if "batch_idx" in call:
        labels = np.clip(call["batch_idx"].tolist(), 0, systems - 1).astype(int)
    fractions = np.random.default_rng(0).random((len(labels), 1, 3))
    positions: np.ndarray = (fractions @ np.broadcast_to(cells, (systems, 3, 3))[labels])[:, 0]
    return positions

"""The search methods, and the weights by which `auto` chooses among them."""

import math
import os

from ...errors import InputError

METHODS = ("naive", "cell_list", "cluster_tile")
NAIVE, CELL_LIST, CLUSTER_TILE = range(len(METHODS))
AUTO = -1
# Each GPU strategy, and the method that a CPU runs in its place.
FAMILIES = {
    "naive_scalar": "naive",
    "naive_tile": "naive",
    "cell_list_atom_centric": "cell_list",
    "cell_list_pair_centric": "cell_list",
}

# A method's cost is a weighted sum of how many of each of these it handles. The weights are
# nanoseconds on one thread, from `python -m benchmarks.fit_costs`.
TERM_NAMES = ("system", "atom", "row", "run", "site", "candidate", "sorted", "exact", "byte")
TERMS = len(TERM_NAMES)
_WEIGHTS = {
    "naive": (139, 19.8, 37.4, 19.7, 0.23, 0.229, 7.95, 4.2, 0.0709),
    "cell_list": (555, 32.2, 37.4, 5.95, 0.23, 0.229, 7.95, 4.2, 0.0709),
    "cluster_tile": (307, 62, 37.4, 24, 0.23, 0.229, 7.95, 4.2, 0.0709),
}
WEIGHTS_VARIABLE = "VICINAL_COST_WEIGHTS"


def cost_weights() -> list[float]:
    """The weights, method by method, after overrides such as `naive.site=0.5,cell_list.atom=40`."""
    weights = {
        f"{method}.{term}": float(weight)
        for method in METHODS
        for term, weight in zip(TERM_NAMES, _WEIGHTS[method], strict=True)
    }
    for override in filter(str.strip, os.environ.get(WEIGHTS_VARIABLE, "").split(",")):
        name, _, text = map(str.strip, override.partition("="))
        try:
            weight = float(text)
        except ValueError:
            weight = math.nan
        if name not in weights or not 0.0 <= weight < math.inf:
            raise InputError(
                f"{WEIGHTS_VARIABLE} holds {override!r}",
                "write METHOD.TERM=NANOSECONDS, with one "
                f"of {', '.join(METHODS)} and one of {', '.join(TERM_NAMES)}",
            )
        weights[name] = weight
    return list(weights.values())

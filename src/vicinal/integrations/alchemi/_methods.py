"""The package's names for methods and their strategies."""

import vicinal

from ._framework import Call

# For each name: the method, its naive strategy, its cell list strategy, and the path of that.
_RUN_ARGUMENTS = {
    "naive_scalar": ("naive", "scalar", "auto", "auto"),
    "naive_tile": ("naive", "tile", "auto", "auto"),
    "cell_list_atom_centric": ("cell_list", "auto", "atom_centric", "direct"),
    "cell_list_pair_centric": ("cell_list", "auto", "pair_centric", "sorted"),
    "cluster_tile": ("cluster_tile", "auto", "auto", "auto"),
}
NEIGHBOR_LIST_STRATEGIES = tuple(_RUN_ARGUMENTS)
# A CPU has one kernel for each method, but the package reports only the names of strategies.
USUAL_STRATEGIES = {"naive": "naive_scalar", "cell_list": "cell_list_atom_centric"}
_METHODS = ("auto", *USUAL_STRATEGIES, *NEIGHBOR_LIST_STRATEGIES)


def neighbor_list_strategy_run_args(strategy: str) -> tuple[str, str, str, str]:
    """The method of a suggested name, its naive and cell list strategies, and the latter's path.

    Examples:
        >>> from vicinal.integrations.alchemi import neighbor_list_strategy_run_args
        >>> neighbor_list_strategy_run_args("batch_naive_tile")
        ('batch_naive', 'tile', 'auto', 'auto')
    """
    name = strategy.removeprefix("batch_")
    if name not in _RUN_ARGUMENTS:
        raise vicinal.InputError(
            f"unknown neighbor-list strategy {strategy!r}",
            f"use one of {', '.join(NEIGHBOR_LIST_STRATEGIES)}",
        )
    method, *choices = _RUN_ARGUMENTS[name]
    return strategy.removesuffix(name) + method, choices[0], choices[1], choices[2]


def is_batched(call: Call) -> bool:
    return "batch_idx" in call or "batch_ptr" in call


def read_method(call: Call) -> str:
    """The `method` to pass to vicinal."""
    name = call.get("method", "auto")
    method = str(name).removeprefix("batch_")
    if method == "naive_dual_cutoff":
        if "cutoff2" not in call:
            raise vicinal.InputError(f"method {name!r} needs cutoff2")
        method = "naive"
    if method not in _METHODS:
        raise vicinal.InputError(
            f"method is {name!r}; use one of {', '.join(_METHODS[1:])}, naive_dual_cutoff, "
            "with or without batch_ before it"
        )
    if name.startswith("batch_") and not is_batched(call):
        raise vicinal.InputError("a batched search needs batch_idx or batch_ptr")
    strategy = call.get("strategy", "auto")
    if strategy == "auto" or method == "auto" or method.endswith(f"_{strategy}"):
        return method
    if f"{method}_{strategy}" not in _METHODS:
        raise vicinal.InputError(f"{name} has no strategy {strategy!r}; pass 'auto'")
    return f"{method}_{strategy}"

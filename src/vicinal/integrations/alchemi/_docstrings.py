"""The docstrings of the generated functions, which are the same for PyTorch and JAX."""

import re
import textwrap

from ._helper_docstrings import helper_text

_SEARCH_NAME = re.compile(
    r"(batch_)?(cell_list|(naive_|cluster_tile_)?neighbor_list(_dual_cutoff)?)"
)
_MATRIX_RESULT = """\
It returns the neighbor matrix, the number of neighbors of each atom and, for a periodic system,
the cell shifts. Most optional arguments are scratch buffers or tuning options of the package.
They are accepted so that existing calls work, and you can leave them out. Leave `max_neighbors`
out too, unless the shape must be fixed: outside compiled code the matrix then grows as needed.
After `install`, the package's own name never grows it, and a full matrix shows in the counts."""
_ANY_METHOD = "It chooses the method, so prefer it to the functions that name one."
_ONE_METHOD = "It uses one method, except for few atoms. `neighbor_list` chooses the fastest."
_TWO_CUTOFFS = "It returns the arrays described below for `cutoff1`, and then those for `cutoff2`."
_ESTIMATE_ADVICE = """\
Pass `positions` if you have them. Without them, the atoms are assumed to fill their cells evenly,
which misjudges a slab or a cluster."""

# The imports, and the function that makes an array.
_FRAMEWORKS = {
    "torch": ("import torch", "torch.tensor"),
    "jax": ("import jax.numpy as jnp", "jnp.array"),
}
_SETUP = """\
>>> {imports}
>>> from {module} import {name}
>>> positions = {array}([[0.5, 0.0, 0.0], [7.5, 0.0, 0.0]])
>>> cell = {array}([[[8.0, 0.0, 0.0], [0.0, 8.0, 0.0], [0.0, 0.0, 8.0]]])
>>> pbc = {array}([[True, True, True]])"""


def docstring(module: str, name: str) -> str:
    framework = module.rpartition(".")[2]
    imports, array = _FRAMEWORKS[framework]
    if name in ("estimate_neighbor_list_costs", "suggest_neighbor_list_method"):
        advice, call = _estimate(name, array)
    elif _SEARCH_NAME.fullmatch(name):
        advice, call = _search(name, array)
    else:
        advice, call = helper_text(framework, name)
        call = call.replace("array(", f"{array}(")
    setup = _SETUP.format(imports=imports, module=module, name=name, array=array)
    if "neighbors." in call:
        setup = setup.replace(f"from {module} import {name}", f"import {module} as neighbors")
    example = textwrap.indent(f"{setup}\n{call}", "    ")
    summary = f"Stands in for `{name}` of `nvalchemiops.{framework}.neighbors`."
    return f"{summary}\n\n{advice}\n\nExamples:\n{example}\n"


def _search(name: str, array: str) -> tuple[str, str]:
    """The advice and the end of the example for a function that searches."""
    advice = _ANY_METHOD if name == "neighbor_list" else _ONE_METHOD
    cutoffs, system = "2.0", "cell=cell, pbc=pbc"
    if name.endswith("dual_cutoff"):
        advice, cutoffs = _TWO_CUTOFFS, "2.0, 3.0"
    if name == "batch_cluster_tile_neighbor_list":
        system = f"cell, {array}([0, 2])"
    elif name == "cluster_tile_neighbor_list":
        system = "cell"
    elif name.startswith("batch_"):
        system += f", batch_idx={array}([0, 0])"
    call = (
        f">>> matrix, counts, *rest = {name}(\n...     positions, {cutoffs}, {system}\n... )\n"
        ">>> matrix[:, 0].tolist(), counts.tolist()\n([1, 0], [1, 1])"
    )
    return f"{advice}\n\n{_MATRIX_RESULT}", call


def _estimate(name: str, array: str) -> tuple[str, str]:
    """The advice and the end of the example for a function that compares the methods."""
    call = f"{name}(\n...     {array}([0, 2]), cell, pbc, 2.0, positions=positions\n... )"
    if name.startswith("suggest_"):
        result = "It returns the name of the cheapest method, which `neighbor_list` takes."
        return f"{result}\n{_ESTIMATE_ADVICE}", f">>> {call}\n'naive_scalar'"
    result = "It returns each method with its estimated time in seconds, the cheapest first."
    cheapest = ">>> method, seconds = costs[0]\n>>> method\n'naive_scalar'"
    return f"{result}\n{_ESTIMATE_ADVICE}", f">>> costs = {call}\n{cheapest}"

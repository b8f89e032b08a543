"""The docstrings of the functions around a search. Those that work together share an example.

An example continues the setup of `_docstrings.py`, which also completes each `array(`.
"""

import re

_PTR = ">>> labels, ptr = array([0, 0]), array([0, 2])\n"
_BUFFERS = """\
>>> shapes = (2, 8), (2, 8, 3), (2,)
>>> matrix, shifts, counts = (torch.zeros(shape, dtype=torch.int32) for shape in shapes)
"""
_COUNTS = ">>> counts.tolist()\n[1, 1]"
_TORCH_LISTS = """
>>> pairs, shifts = torch.zeros(8, 2).int(), torch.zeros(8, 3).int()
>>> total = torch.zeros(1).int()
>>> neighbors.{0}query_cluster_tile_coo(*tiles, 2.0, 2, 8, total, pairs, shifts)
>>> total.tolist()
[2]"""
_JAX_QUERIES = f"""\
>>> matrix, counts, shifts = neighbors.{{0}}query_cluster_tile(*tiles, 2.0, 2, 8)
{_COUNTS}
>>> neighbors.{{0}}query_cluster_tile_coo(*tiles, 2.0, 2, 8)[0].tolist()
[[0, 1], [1, 0]]"""

# For each kind of function, the example in PyTorch and the one in JAX.
_CELL_LIST = (
    f"""\
>>> size, reach = neighbors.estimate_cell_list_sizes(cell, pbc, 2.0)
>>> bins = neighbors.allocate_cell_list(2, size, reach, "cpu")
>>> neighbors.build_cell_list(positions, 2.0, cell, pbc, *bins)
{_BUFFERS}>>> neighbors.query_cell_list(positions, 2.0, cell, pbc, *bins, matrix, shifts, counts)
{_COUNTS}""",
    f"""\
>>> size, _, reach = neighbors.estimate_cell_list_sizes(positions, cell, 2.0, pbc)
>>> bins = neighbors.allocate_cell_list(2, size, reach)
>>> bins = neighbors.build_cell_list(positions, 2.0, cell, pbc, *bins)
>>> matrix, counts, shifts = neighbors.query_cell_list(positions, 2.0, cell, pbc, *bins)
{_COUNTS}""",
)
_BATCH_CELL_LIST = (
    f"""\
{_PTR}>>> size, reach = neighbors.estimate_batch_cell_list_sizes(cell, pbc, 2.0)
>>> bins = neighbors.allocate_cell_list(2, size, reach, "cpu")
>>> neighbors.batch_build_cell_list(positions, 2.0, cell, pbc, labels, *bins)
{_BUFFERS}>>> neighbors.batch_query_cell_list(
...     positions, cell, pbc, 2.0, labels, *bins, matrix, shifts, counts
... )
{_COUNTS}""",
    f"""\
{_PTR}>>> size, *_ = neighbors.estimate_batch_cell_list_sizes(positions, ptr, labels, cell, 2.0)
>>> bins = neighbors.batch_build_cell_list(positions, labels, ptr, cell, pbc, 2.0, size)
>>> _, counts, _ = neighbors.batch_query_cell_list(positions, labels, ptr, 2.0, cell, pbc)
{_COUNTS}""",
)
_TILES = (
    f"""\
>>> state = neighbors.allocate_cluster_tile_list(2, "cpu")
>>> neighbors.build_cluster_tile_list(positions, 2.0, cell, *state)
>>> tiles = state[0], *state[2:5], *state[-3:], cell
{_BUFFERS}>>> neighbors.query_cluster_tile(*tiles, 2.0, 2, matrix, counts, shifts)
{_COUNTS}{_TORCH_LISTS.format("")}""",
    f"""\
>>> state = neighbors.build_cluster_tile_list(positions, 2.0, cell)
>>> len(state) == len(neighbors.allocate_cluster_tile_list(2))
True
>>> tiles = state[0], *state[2:5], *state[-3:], cell
{_JAX_QUERIES.format("")}""",
)
_BATCH_TILES = (
    f"""\
{_PTR}>>> state = neighbors.allocate_batch_cluster_tile_list(ptr, "cpu")
>>> neighbors.batch_build_cluster_tile_list(positions, 2.0, cell, ptr, *state)
>>> tiles = state[0], *state[2:5], cell, *state[-4:]
{_BUFFERS}>>> neighbors.batch_query_cluster_tile(*tiles, 2.0, 2, matrix, counts, shifts)
{_COUNTS}{_TORCH_LISTS.format("batch_")}""",
    f"""\
{_PTR}>>> num_tiles, *_ = neighbors.allocate_batch_cluster_tile_list(ptr, 8)
>>> state = neighbors.batch_build_cluster_tile_list(
...     positions, 2.0, cell, ptr, num_tiles=num_tiles
... )
>>> tiles = state[0], *state[2:5], cell, *state[-4:]
{_JAX_QUERIES.format("batch_")}""",
)
_PREPARED = (
    f"""\
>>> state = neighbors.prepare_neighbor_list(positions, 2.0, cell, pbc)
>>> matrix, counts, shifts = neighbors.neighbor_list(positions, state=state)
{_COUNTS}""",
    f"""\
>>> state = neighbors.prepare_neighbor_list(positions, 2.0, cell, pbc)
>>> (matrix, counts, shifts), state = neighbors.neighbor_list(positions, state=state)
>>> neighbors.check_neighbor_list_state(state)
{_COUNTS}""",
)
_IS_TRUE = ">>> bool({})\nTrue"
_MATRIX = ">>> matrix, counts = array([[1, -1], [0, -1]]), array([1, 1])\n"
_IN_BIN_0 = "positions, array([[0, 0, 0]] * 2), {}array([{}]), cell, pbc"

_BINS_TEXT = """\
The functions of a cell list size it, allocate it, sort the atoms into its bins, and query it. The
bins are the package's, but a query is a whole search that reads none of them. So unless you read
the bins yourself, call `neighbor_list` alone."""
_TILES_TEXT = """\
The functions of tiles allocate their state, store the positions in it, and query it. The state has
the package's shapes, but its contents are private. A query is a whole search, so `neighbor_list`
alone is no slower."""
_TILE_SIZES_TEXT = "It returns the package's sizes for the state of tiles. vicinal never fills it."
_MOVES_TEXT = """\
It tells for each system whether an atom has moved further than the threshold, which is usually half
the skin. With `cell`, `cell_inv` and `pbc`, wrapping an atom into its cell is no move."""
_LEFT_TEXT = "It tells for each system whether an atom has left the bin that a build gave it."

# The first pattern that matches the whole name gives its text, and its example or examples.
_HELPERS: dict[str, tuple[str, str | tuple[str, str]]] = {
    "prepare_neighbor_list": (
        "It fixes the settings of a repeated search. Pass the result to `neighbor_list` as\n"
        "`state`. With `selective=True`, each such call takes `rebuild_flags`.",
        _PREPARED,
    ),
    "check_neighbor_list_state": (
        "It raises if any search of this state has failed. Call it outside `jit`.",
        _PREPARED,
    ),
    ".*batch_cell_list_.*rebuild.*": (
        _LEFT_TEXT,
        _IS_TRUE.format(f"NAME({_IN_BIN_0.format('array([0, 0]), ', '[4, 4, 4]')})[0]"),
    ),
    ".*cell_list_.*rebuild.*": (
        _LEFT_TEXT,
        _IS_TRUE.format(f"NAME({_IN_BIN_0.format('', '4, 4, 4')})"),
    ),
    ".*batch_neighbor_list_.*rebuild.*": (
        _MOVES_TEXT,
        _IS_TRUE.format("NAME(positions, positions + 1, array([0, 0]), 0.5, num_systems=1)[0]"),
    ),
    ".*rebuild.*": (_MOVES_TEXT, _IS_TRUE.format("NAME(positions, positions + 1, 0.5)")),
    ".*batch.*cell_list.*": (_BINS_TEXT, _BATCH_CELL_LIST),
    ".*cell_list.*": (_BINS_TEXT, _CELL_LIST),
    "estimate_cluster_tile_list_sizes": (_TILE_SIZES_TEXT, ">>> NAME(100)\n(128, 4, 32, 16)"),
    "estimate_batch_cluster_tile_list_sizes": (
        _TILE_SIZES_TEXT,
        ">>> NAME(array([0, 100]))\n(128, 4, 64, 16, 1)",
    ),
    "estimate_batch_max_tiles_per_group": (
        _TILE_SIZES_TEXT,
        ">>> NAME(array([0, 2]), 2.0, cell)\n256",
    ),
    "estimate_batch_cluster_tile_segments": (
        "It returns the sizes and the offsets of each system's tiles, and then those of its\n"
        "pairs. The last array is a `pair_offsets` with `max_neighbors` slots for each atom.",
        ">>> NAME(array([0, 2, 5]), 10)[3].tolist()\n[0, 20, 50]",
    ),
    ".*batch.*cluster_tile.*": (_TILES_TEXT, _BATCH_TILES),
    ".*cluster_tile.*": (_TILES_TEXT, _TILES),
    "allocate_query_sort_scratch": (
        "It returns two scratch arrays that `query_cell_list` accepts. You can leave them out.",
        '>>> [tuple(each.shape) for each in NAME(2, device="cpu")]\n[(2, 3), (2, 3)]',
    ),
    "compute_naive_num_shifts": (
        "It returns how far the cutoff reaches in images along each axis, half the images of\n"
        "each system, and the largest of those. A search accepts all three, and needs none.",
        ">>> reach, _, most = NAME(cell, 2.0, pbc)\n>>> reach.tolist(), most\n([[1, 1, 1]], 14)",
    ),
    "get_neighbor_list_.*": (
        "It lists the slots that do not hold `fill_value`, and raises `NeighborOverflowError` if\n"
        "a count exceeds the width. A search with `return_neighbor_list=True` is faster.",
        f"{_MATRIX}>>> pairs, ptr = NAME(matrix, counts)\n>>> pairs.tolist()\n[[0, 1], [1, 0]]",
    ),
    "get_fixed_capacity_.*": (
        "It lists the first `capacity` pairs, so it works under `jit`. The list is complete if\n"
        "each returned count equals the length of its row in `ptr`.",
        f"{_MATRIX}>>> pairs, ptr, counts, valid = NAME(matrix, counts, 3)\n"
        ">>> pairs.tolist()\n[[0, 1, -1], [1, 0, -1]]",
    ),
    "prepare_batch_idx_ptr": (
        "It returns both descriptions of a batch, given either.",
        (
            '>>> NAME(None, array([0, 1, 3]), 3, "cpu")[0].tolist()\n[0, 1, 1]',
            ">>> NAME(None, array([0, 1, 3]), 3)[0].tolist()\n[0, 1, 1]",
        ),
    ),
    "synthesize_cell_for_ss": (
        "It returns the atoms moved to the origin, a box around them, and a `pbc` that is false.",
        ">>> NAME(positions, 10.0)[1][0].diag().tolist()\n[8.0, 1.0, 1.0]",
    ),
    "synthesize_cell_for_batch": (
        "It returns each system moved to the origin, a box around it, and a `pbc` that is false.",
        f"{_PTR}>>> NAME(positions, labels, ptr, 10.0)[1][0].diag().tolist()\n[8.0, 1.0, 1.0]",
    ),
}


def helper_text(framework: str, name: str) -> tuple[str, str]:
    """The advice and the end of the example."""
    text, example = next(entry for key, entry in _HELPERS.items() if re.fullmatch(key, name))
    return text, (example if isinstance(example, str) else example[framework == "jax"]).replace(
        "NAME", name
    )

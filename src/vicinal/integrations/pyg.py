"""Neighbor searches for PyTorch Geometric, open or periodic, with no limit on the neighbors."""

from __future__ import annotations

import math
from typing import Any, Literal, overload

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

import vicinal

__all__ = ["RadiusGraph", "RadiusInteractionGraph", "knn", "radius", "radius_graph"]

_FLOWS = ("source_to_target", "target_to_source")


@overload
def radius_graph(
    x: Tensor, r: float, batch: Tensor | None = ..., loop: bool = ...,
    max_num_neighbors: int | None = ..., flow: str = ..., num_workers: int = ...,
    batch_size: int | None = ..., *, cell: Any = ..., pbc: Any = ...,
    return_shifts: Literal[False] = ...,
) -> Tensor: ...  # fmt: skip
@overload
def radius_graph(
    x: Tensor, r: float, batch: Tensor | None = ..., loop: bool = ...,
    max_num_neighbors: int | None = ..., flow: str = ..., num_workers: int = ...,
    batch_size: int | None = ..., *, cell: Any = ..., pbc: Any = ...,
    return_shifts: Literal[True],
) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = None,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    cell: Any = None,
    pbc: Any = None,
    return_shifts: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The edges shorter than `r`, in place of `torch_geometric.nn.radius_graph`.

    Leave `max_num_neighbors` at `None` for a potential, because dropping edges makes the energy
    discontinuous. With a `cell`, pass `return_shifts=True`: the edge vectors need the shifts.

    Args:
        x: `(N, 3)` positions. Without a cell, points in one or two dimensions will do too.
        r: the cutoff.
        batch: `(N,)`, the graph of each node.
        loop: also join each node to itself, unshifted.
        max_num_neighbors: keep only this many neighbors of each node, the nearest ones.
        flow: `"source_to_target"` gives edges `(j, i)` from a neighbor `j` to its node `i`, and
            `"target_to_source"` gives `(i, j)`.
        num_workers: unused; see `vicinal.set_num_threads`.
        batch_size: the number of graphs.
        cell: cell vectors as rows: `(3, 3)`, `(B, 3, 3)`, or `(3B, 3)` as a `Batch` holds them.
        pbc: a bool, `(3,)`, `(B, 3)` or `(3B,)`. By default all axes of a cell are periodic.
        return_shifts: also return the cell shifts `S`, `(E, 3)` in the dtype of `x`. In either
            flow the vector from the node to its neighbor is `x[j] - x[i] + S @ cell`.

    Returns:
        The `(2, E)` int64 `edge_index`, with one edge for each image of a neighbor.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.pyg import radius_graph
        >>> x = torch.tensor([[0.5, 0.0, 0.0], [3.5, 0.0, 0.0]])
        >>> radius_graph(x, 1.5).shape
        torch.Size([2, 0])
        >>> (j, i), shifts = radius_graph(x, 1.5, cell=4 * torch.eye(3), return_shifts=True)
        >>> (x[j] - x[i] + shifts @ (4 * torch.eye(3)))[:, 0].tolist()
        [-1.0, 1.0]
    """
    if flow not in _FLOWS:
        raise vicinal.InputError(f"flow must be one of {_FLOWS}, not {flow!r}")
    pairs = _search(
        x, r, batch, cell, pbc, max_num_neighbors, self_pairs=loop, num_systems=batch_size
    )
    edge_index = _edge_index(pairs, flow)
    return (edge_index, pairs.shifts.to(x.dtype)) if return_shifts else edge_index


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int | None = None,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
    *,
    cell: Any = None,
    pbc: Any = None,
    return_shifts: bool = False,
) -> Any:
    """For each point of `y`, those of `x` closer than `r`, in place of `torch_cluster.radius`.

    The arguments that are not listed here are those of `radius_graph`.

    Args:
        x: `(N, 3)` points among which to search.
        y: `(M, 3)` points whose neighbors are wanted.
        batch_x: `(N,)`, the graph of each point of `x`.
        batch_y: `(M,)`, the graph of each point of `y`.
        ignore_same_index: leave out the unshifted pair of `y[k]` and `x[k]`.
        return_shifts: also return the cell shifts `S`. The vector from a point to its neighbor is
            `x[j] - y[i] + S @ cell`.

    Returns:
        A `(2, E)` int64 tensor. Its first row `i` indexes `y`, and its second row `j` indexes `x`.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.pyg import radius
        >>> x, y = torch.tensor([0.0, 1.0, 5.0]), torch.tensor([4.5, 9.0])
        >>> radius(x, y, 1.0).tolist()
        [[0], [2]]
    """
    options = _query_options(x, y, batch_x, batch_y, batch_size, cell)
    if ignore_same_index:
        same = torch.arange(min(len(x), len(y)), device=x.device)
        options["exclude"] = torch.nn.functional.pad(torch.stack([same, same], 1), (0, 3))
    pairs = _search(x, r, batch_x, cell, pbc, max_num_neighbors, **options)
    return (pairs.edge_index, pairs.shifts.to(x.dtype)) if return_shifts else pairs.edge_index


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    cell: Any = None,
    pbc: Any = None,
    return_shifts: bool = False,
) -> Any:
    """For each point of `y`, the `k` nearest of `x`, in place of `torch_cluster.knn`.

    The nearest comes first, and of two that are equally near, the one with the lower index. The
    result, and the arguments that are not listed here, are those of `radius`.

    Args:
        k: the number of neighbors. Without a cell, a graph with fewer points gives them all.
        cosine: compare the points' directions from the origin. This takes no cell.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.pyg import knn
        >>> x, y = torch.tensor([0.0, 1.0, 5.0]), torch.tensor([4.5])
        >>> knn(x, y, 2).tolist()
        [[0, 0], [2, 1]]
    """
    if cosine:
        if cell is not None:
            raise vicinal.InputError("cosine compares directions, which a cell does not repeat")
        x, y = _directions(x, "x"), _directions(y, "y")
    options = _query_options(x, y, batch_x, batch_y, batch_size, cell)
    pairs = _search(x, math.inf, batch_x, cell, pbc, None, nearest=k, sort="distance", **options)
    return (pairs.edge_index, pairs.shifts.to(x.dtype)) if return_shifts else pairs.edge_index


class RadiusGraph(BaseTransform):  # type: ignore[misc]
    """In place of `torch_geometric.transforms.RadiusGraph`: sets `edge_index`, clears `edge_attr`.

    As a dataset's `pre_transform`, it builds each graph once. It also takes a `Batch`.

    The other arguments are those of `radius_graph`.

    Args:
        periodic: use `data.cell`, and `data.pbc` (three flags for each cell) if there is one.
            The shifts are stored as `data.edge_shift`.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from vicinal.integrations.pyg import RadiusGraph
        >>> crystal = Data(pos=torch.zeros(1, 3), cell=3.35 * torch.eye(3))
        >>> RadiusGraph(4.0, periodic=True)(crystal).edge_shift.shape
        torch.Size([6, 3])
    """

    def __init__(
        self,
        r: float,
        loop: bool = False,
        max_num_neighbors: int | None = None,
        flow: str = "source_to_target",
        num_workers: int = 1,
        *,
        periodic: bool = False,
    ) -> None:
        self.r = r
        self.loop = loop
        self.max_num_neighbors = max_num_neighbors
        self.flow = flow
        self.num_workers = num_workers
        self.periodic = periodic

    def forward(self, data: Data) -> Data:
        if data.pos is None:
            raise vicinal.InputError("RadiusGraph needs the positions in data.pos")
        cell, pbc = _cell_and_pbc_of(data) if self.periodic else (None, None)
        data.edge_index, shifts = radius_graph(
            data.pos, self.r, data.batch, self.loop, self.max_num_neighbors, self.flow,
            cell=cell, pbc=pbc, return_shifts=True,
        )  # fmt: skip
        data.edge_shift = shifts if self.periodic else None
        data.edge_attr = None
        return data

    def __repr__(self) -> str:
        # A dataset compares this text to tell whether its processed files are out of date.
        return (
            f"{type(self).__name__}(r={self.r}, loop={self.loop}, "
            f"max_num_neighbors={self.max_num_neighbors}, flow={self.flow!r}, "
            f"periodic={self.periodic})"
        )


class RadiusInteractionGraph(torch.nn.Module):
    """SchNet's `interaction_graph`. The arguments are those of `radius_graph`.

    Give it the same `cutoff` as the model.

    SchNet passes no cell, so a periodic batch needs an instance with its own `cell` and `pbc`.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.pyg import RadiusInteractionGraph
        >>> pos = torch.tensor([[0.0, 0.0, 0.0], [0.0, 0.0, 1.5]])
        >>> edge_index, lengths = RadiusInteractionGraph(cutoff=2.0)(pos, None)
        >>> edge_index.tolist(), lengths.tolist()
        ([[1, 0], [0, 1]], [1.5, 1.5])
    """

    def __init__(
        self,
        cutoff: float = 10.0,
        max_num_neighbors: int | None = None,
        *,
        cell: Any = None,
        pbc: Any = None,
    ) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.max_num_neighbors = max_num_neighbors
        self.cell = cell
        self.pbc = pbc

    def forward(self, pos: Tensor, batch: Tensor | None) -> tuple[Tensor, Tensor]:
        """The edges `(j, i)`, and their lengths, differentiable in the positions and the cell."""
        pairs = _search(
            pos, self.cutoff, batch, self.cell, self.pbc, self.max_num_neighbors, distances=True
        )
        return _edge_index(pairs, "source_to_target"), pairs.distances


def _search(
    x: Tensor,
    r: float,
    batch: Tensor | None,
    cell: Any,
    pbc: Any,
    limit: int | None,
    **options: Any,
) -> Any:
    if limit is not None:
        if limit < 1:
            raise vicinal.InputError(
                f"max_num_neighbors must be at least 1, or None for no limit, not {limit}"
            )
        # A huge number is PyG's way to say that there is no limit.
        options["nearest"] = limit if limit < 2**31 else None
    if cell is None:
        x = _in_three_dimensions(x)
    elif (cell := _as_array(cell)).ndim == 2 and len(cell) > 3 and cell.shape[1] == 3:
        cell = _split_by_graph(cell)
    if pbc is not None and (pbc := _as_array(pbc)).ndim == 1 and len(pbc) > 3:
        pbc = _split_by_graph(pbc)
    batch = None if batch is None else batch.to(x.device)
    return vicinal.neighbor_list(x, r, cell, pbc, batch_idx=batch, index_dtype="int64", **options)


def _query_options(
    x: Tensor,
    y: Tensor,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    batch_size: int | None,
    cell: Any,
) -> dict[str, Any]:
    if math.prod(x.shape[1:]) != math.prod(y.shape[1:]):
        raise vicinal.InputError(
            f"x and y must have the same dimensions, but have shapes {tuple(x.shape)} and "
            f"{tuple(y.shape)}"
        )
    options: dict[str, Any] = {"queries": _in_three_dimensions(y, "y")}
    if batch_y is not None:
        options["query_idx"] = batch_y.to(x.device)
    has_many_cells = cell is not None and math.prod(_as_array(cell).shape) > 9
    if batch_size is None and batch_x is not None and batch_y is not None and not has_many_cells:
        # The last graphs may have points only in `y`.
        batch_size = 1 + max(int(each.max()) if len(each) else 0 for each in (batch_x, batch_y))
    return options | {"num_systems": None if batch_x is None else batch_size}


def _directions(points: Tensor, name: str) -> Tensor:
    """Distances between unit vectors are in the order of the angles between them."""
    points = _in_three_dimensions(points, name).detach().double()
    return torch.nn.functional.normalize(points, eps=1e-300)


def _edge_index(pairs: Any, flow: str) -> Tensor:
    return torch.stack([pairs.j, pairs.i]) if flow == "source_to_target" else pairs.edge_index


def _in_three_dimensions(x: Tensor, name: str = "x") -> Tensor:
    if x.ndim not in (1, 2) or (x.ndim == 2 and x.shape[1] > 3):
        raise vicinal.InputError(
            f"{name} must hold points in at most 3 dimensions, but has shape {tuple(x.shape)}; "
            "use torch_geometric.nn for a graph in feature space"
        )
    x = x[:, None] if x.ndim == 1 else x
    return x if x.shape[1] == 3 else torch.nn.functional.pad(x, (0, 3 - x.shape[1]))


def _as_array(value: Any) -> Any:
    return value if isinstance(value, Tensor) else np.asarray(value)


def _split_by_graph(joined: Any) -> Any:
    """A `Batch` concatenates the three rows of each graph. Undo that, if the shape allows."""
    return joined if len(joined) % 3 else joined.reshape(-1, 3, *joined.shape[1:])


def _cell_and_pbc_of(data: Data) -> tuple[Any, Any]:
    cell, pbc = getattr(data, "cell", None), getattr(data, "pbc", None)
    if cell is None:
        raise vicinal.InputError("RadiusGraph(periodic=True) needs the cell in data.cell")
    # One flag for each of three graphs would be mistaken for one flag for each axis.
    if pbc is not None and 3 * len(_as_array(pbc).reshape(-1)) != len(_as_array(cell).reshape(-1)):
        raise vicinal.InputError(
            f"data.pbc must hold three flags for each cell, but has shape "
            f"{tuple(_as_array(pbc).shape)} while data.cell has {tuple(_as_array(cell).shape)}"
        )
    return cell, pbc

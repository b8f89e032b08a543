"""The package's two exceptions."""

from typing import Any

import vicinal


class NeighborOverflowError(vicinal.CapacityError):
    """There are `num_neighbors` pairs, but only `max_neighbors` slots.

    Repeat the call with at least `num_neighbors` slots, plus a margin if the atoms move. If a
    segment is too small, `system_index` names its system. It is a `vicinal.CapacityError`, and is
    the same class in every module of the adapter.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.alchemi.torch import NeighborOverflowError, neighbor_list
        >>> try:
        ...     neighbor_list(torch.eye(3), 2.0, max_neighbors=1)
        ... except NeighborOverflowError as error:
        ...     print(error.num_neighbors)
        2
    """

    def __init__(
        self, max_neighbors: int, num_neighbors: int, system_index: int | None = None
    ) -> None:
        owner = "" if system_index is None else f" for system {system_index}"
        super().__init__(
            f"{num_neighbors} slots are required{owner}, but there are {max_neighbors}; "
            "raise max_neighbors or coo_capacity, or pass larger buffers",
            num_neighbors,
        )
        self.max_neighbors, self.num_neighbors = max_neighbors, num_neighbors
        self.system_index = system_index

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.max_neighbors, self.num_neighbors, self.system_index)


class TileBufferOverflow(vicinal.CapacityError):
    """The package raises this when its buffer of tiles is full.

    vicinal keeps no tiles there, so it never does. The class exists for `except` clauses.

    Examples:
        >>> from vicinal.integrations.alchemi import TileBufferOverflow
        >>> TileBufferOverflow(max_tiles=4, num_tiles=9).num_tiles
        9
    """

    def __init__(self, max_tiles: int, num_tiles: int, system_index: int | None = None) -> None:
        super().__init__(f"{num_tiles} tiles are required, but there are {max_tiles}", num_tiles)
        self.max_tiles, self.num_tiles, self.system_index = max_tiles, num_tiles, system_index

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.max_tiles, self.num_tiles, self.system_index)


# Stored pickles name this module, which imports the class.
NeighborOverflowError.__module__ = "vicinal.integrations.alchemi._search"
TileBufferOverflow.__module__ = "vicinal.integrations.alchemi"

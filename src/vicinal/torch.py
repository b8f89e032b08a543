"""Import this before `torch.export.load`, to define the operators that a saved program calls."""

from ._neighbors.bindings.torch import compiled_zeros, operators, vector_operators  # noqa: F401

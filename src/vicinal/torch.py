"""Import this before `torch.export.load`, to define the operators that a saved program calls."""

from ._neighbors.bindings import torch_compiled_zeros, torch_operators  # noqa: F401

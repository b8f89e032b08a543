"""Arrays on the GPU, real or simulated."""

import os

import torch
from support import converted

import vicinal

ON_HARDWARE = os.environ.get("VICINAL_TEST_GPU") == "1"
STRATEGIES = (
    "naive_scalar",
    "naive_tile",
    "cell_list_atom_centric",
    "cell_list_pair_centric",
    "cluster_tile",
)


def tensor(values, **options):
    return torch.tensor(values, device="cuda" if ON_HARDWARE else "cpu", **options)


def on_gpu(function=vicinal.neighbor_list, keep=(), **arguments):
    """Calls it with NumPy's arrays moved to the GPU."""
    return function(**converted(arguments, tensor, keep))

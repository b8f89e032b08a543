"""Pair functions. The package's are written in Warp, which vicinal cannot run."""

from dataclasses import dataclass
from typing import Any

import vicinal


@dataclass(frozen=True)
class CompiledPairFn:
    """What `compile_pair_fn` returns. Pass it as `pair_fn`.

    Examples:
        >>> from vicinal.integrations.alchemi.torch import CompiledPairFn, compile_pair_fn
        >>> from vicinal.potentials import lennard_jones
        >>> isinstance(compile_pair_fn(lennard_jones), CompiledPairFn)
        True
    """

    pair_fn: vicinal.PairFunction
    op_prefix: str = ""


def compile_pair_fn(pair_fn: vicinal.PairFunction, *, name: str | None = None) -> CompiledPairFn:
    """Wraps a `@vicinal.pair_function`, which also works under `torch.compile` as it is.

    Examples:
        >>> import torch
        >>> from vicinal.integrations.alchemi.torch import compile_pair_fn, neighbor_list
        >>> from vicinal.potentials import lennard_jones
        >>> *_, energies, forces = neighbor_list(
        ...     torch.eye(3), 2.0, pair_fn=compile_pair_fn(lennard_jones),
        ...     pair_params=torch.ones(1, 2), return_neighbor_list=True,
        ... )
        >>> energies.shape, forces.shape
        (torch.Size([6]), torch.Size([6, 3]))
    """
    return CompiledPairFn(read_pair_fn(pair_fn), name or "")


def read_pair_fn(pair_fn: Any) -> vicinal.PairFunction:
    if isinstance(pair_fn, CompiledPairFn):
        return pair_fn.pair_fn
    if not isinstance(pair_fn, vicinal.PairFunction):
        raise vicinal.InputError(
            "vicinal cannot run a Warp pair_fn; write it as f(vector, r, params_i, params_j) "
            "under @vicinal.pair_function, and pass that"
        )
    return pair_fn

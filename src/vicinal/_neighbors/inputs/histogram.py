"""The arguments that a histogram adds to those of a search."""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays.framework import Array, Framework
from ..._arrays.host import as_integers, is_foreign
from ..._arrays.scalars import as_count
from ...errors import InputError
from .cutoffs import INFINITE_CUTOFF, per_atom
from .request import Request


class Binning(NamedTuple):
    bins: int
    type_count: int  # 1 if the pairs are not told apart by type
    types: np.ndarray | None  # numbered from 0, for the atoms and queries of `Request.batch`
    max_count: int  # that the caller's integers can hold


def in_framework_of(framework: Framework, positions: Array, numbers: Any) -> Any:
    """Numbered types beside the positions, where a GPU's kernels can read them."""
    if numbers is None or is_foreign(numbers):
        return numbers
    checked = numbers if framework.is_recording() else as_integers("types", numbers)
    return framework.asarray(checked, positions)


def read_binning(
    request: Request, bins: Any, num_types: Any, types: Any, query_types: Any, max_count: int
) -> Binning:
    if request.cutoffs[0] == INFINITE_CUTOFF:
        raise InputError("the bins of a histogram end at the cutoff, so it must be finite")
    bins = as_count("bins", bins, least=1)
    if types is None:
        return Binning(bins, 1, None, max_count)
    batch, count = request.batch, as_count("num_types", num_types)
    of_queries = None if query_types is None else as_integers("query_types", query_types)
    numbers = per_atom("types", as_integers("types", types), of_queries, batch)
    unknown = (numbers < 0) | (numbers >= count)
    if unknown.any():
        atom = int(unknown.argmax())
        raise unknown_type(batch.atom_name(atom), numbers[atom], count)
    return Binning(bins, count, numbers, max_count)


def unknown_type(atom: str, number: int, count: int) -> InputError:
    return InputError(
        f"with num_types={count}, types must be numbered from 0 to {count - 1}, "
        f"but {atom} has {number}"
    )


def count_overflow() -> InputError:
    return InputError(
        "a bin has too many pairs to count in int32", "set jax_enable_x64, or use more bins"
    )

"""Looking up the cutoff of two types, for the kernels of every device."""

from typing import Any

from ..._runtime.numba.compiler import helper
from .bisection import lower_bound


@helper
def type_cutoff(lengths: Any, keys: Any, key_count: int, key: int) -> float:
    """One entry of a `TypeTable`, which describes the arguments."""
    if key_count == 0:
        return lengths[key]  # type: ignore[no-any-return]
    place = lower_bound(keys, 0, key_count, key)
    is_named = place < key_count and keys[place] == key
    return lengths[place if is_named else key_count]  # type: ignore[no-any-return]

"""What `triplets` returns."""

from dataclasses import dataclass
from typing import Any, Self

from ..._arrays.detection import framework_or_numpy, register_pytrees
from ..._arrays.framework import PYTREES, Array
from ..._runtime.pickles import PickleFormat

_PICKLE_FORMAT = PickleFormat("result", 1)
_ARRAYS = ("ij", "ik", "ptr", "_required", "_intact")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Triplets:
    """Two pairs `(i, j, S)` and `(i, k, S')` of one row, named by their slots. It is a pytree.

    The triplets are ordered by row, then by `ij`, then by `ik`. A slot that holds no triplet has
    `ij = ik = 0`. The slots of a matrix are counted row after row, as in `indices.reshape(-1)`.

    Attributes:
        ij, ik: `(T,)` slots of the pairs, in the dtype of the pairs' indices.
        ptr: `(rows + 1,)` int64; the triplets of row `r` occupy `ptr[r] : ptr[r + 1]`.

    Examples:
        >>> import vicinal
        >>> pairs = vicinal.neighbor_list([[0, 0, 0], [1, 0, 0], [2, 0, 0]], 1.5, sort=True)
        >>> angles = vicinal.triplets(pairs, capacity=3)
        >>> angles.ij.tolist(), angles.ik.tolist(), angles.mask.tolist()
        ([1, 2, 0], [2, 1, 0], [True, True, False])
        >>> angles.ptr.tolist(), angles.num_triplets
        ([0, 0, 2, 2], 2)
    """

    ij: Array
    ik: Array
    ptr: Array
    _required: Array  # `(1,)`
    _intact: Array  # `(1,)`: whether the pairs were `ok`

    @property
    def mask(self) -> Array:
        """`(T,)` bool: which slots hold a triplet."""
        return framework_or_numpy(self.ptr).leading_flags(self.ij.shape[-1], self.ptr[..., -1])

    @property
    def num_triplets(self) -> Any:
        """How many slots hold a triplet."""
        return framework_or_numpy(self.ptr).total(self.ptr[..., -1])

    @property
    def required(self) -> Any:
        """The `capacity` that would hold every triplet of the pairs."""
        return framework_or_numpy(self.ptr).total(self._required[..., 0])

    @property
    def ok(self) -> Any:
        """Whether every triplet is here: the pairs were all `ok`, and the capacity was enough."""
        fits = self.ptr[..., -1] == self._required[..., 0]
        return framework_or_numpy(self.ptr).total(self._intact[..., 0] & fits)

    def __repr__(self) -> str:
        try:
            sizes = f"rows={self.ptr.shape[-1] - 1}, slots={self.ij.shape[-1]}"
            if not framework_or_numpy(self.ptr).is_traced(self.ptr) and self.ptr.ndim == 1:
                sizes += f", num_triplets={int(self.num_triplets)}, ok={bool(self.ok)}"
        except (AttributeError, IndexError, TypeError):  # a pytree's leaves may be anything
            sizes = f"ptr={self.ptr}"
        return f"Triplets({sizes})"

    def _arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in _ARRAYS}

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Array], _constants: tuple[Any, ...] = ()) -> Self:
        result = object.__new__(cls)
        for name in _ARRAYS:
            object.__setattr__(result, name, arrays.get(name))
        return result

    def __getstate__(self) -> dict[str, Any]:
        return _PICKLE_FORMAT.stamp(self._arrays())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_PICKLE_FORMAT.read(state)[1])
        register_pytrees()


PYTREES.append((Triplets, lambda result: (result._arrays(), ()), Triplets._from_arrays))

"""What `pair_histogram` returns."""

import math
from dataclasses import dataclass
from typing import Any, Self

from ..._arrays.detection import framework_or_numpy, register_pytrees
from ..._arrays.framework import PYTREES, Array
from ..._runtime.pickles import PickleFormat

_PICKLE_FORMAT = PickleFormat("histogram", 1)
ARRAYS = ("edges", "counts", "_ideal", "_intact")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PairHistogram:
    """The pairs of a full list by their length, summed over all systems. It is a pytree.

    Attributes:
        edges: `(bins + 1,)`, evenly spaced from 0 to the longest cutoff.
        counts: `(bins,)` int64; `counts[k]` pairs have `edges[k] <= distance < edges[k + 1]`. With
            `K` types it is `(K, K, bins)`, by the type of `i` and then of `j`.
        types: the `K` types in their order along those axes, or `None`.

    Examples:
        >>> import vicinal
        >>> water = [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]]
        >>> histogram = vicinal.pair_histogram(water, 2.0, bins=2, types=["O", "H", "H"])
        >>> histogram.types, histogram.edges.tolist()
        (('H', 'O'), [0.0, 1.0, 2.0])
        >>> histogram.counts.tolist()
        [[[0, 2], [2, 0]], [[2, 0], [0, 0]]]
    """

    edges: Array
    counts: Array
    types: tuple[Any, ...] | None
    _ideal: Array  # `(1,)` or `(K, K, 1)`: the pairs per volume in an ideal gas of these densities
    _intact: Array  # `(1,)`

    @property
    def rdf(self) -> Array:
        """g(r): the counts divided by those of an ideal gas, in which each system has its density.

        A density needs a volume, so this is NaN unless all systems are periodic on all axes. It is
        also NaN for a type that no atom has, and if the histogram is not `ok`.
        """
        framework = framework_or_numpy(self.edges)
        xp, real, bins = framework.xp, self.edges.dtype, self.counts.shape[-1]
        # Differences of the cubes of the edges would lose digits in float32.
        k = xp.astype(framework.arange(bins, self.edges), real)
        k = xp.reshape(k, (*[1] * (self.edges.ndim - 1), bins))
        shells = (4 / 3 * math.pi) * self.edges[..., 1:2] ** 3 * (3 * k * (k + 1) + 1)
        if self.types is not None:
            shells = shells[..., None, None, :]
        ideal = xp.where(self._ideal > 0, self._ideal, xp.full_like(self._ideal, math.nan))
        return xp.astype(self.counts, real) / (ideal * shells)

    @property
    def ok(self) -> Any:
        """Whether every system could be searched. It can be false only with `check=False`."""
        return framework_or_numpy(self.edges).total(self._intact[..., 0])

    def __repr__(self) -> str:
        return f"PairHistogram(shape={getattr(self.counts, 'shape', None)}, types={self.types})"

    def _arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in ARRAYS}

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Array], constants: tuple[Any, ...]) -> Self:
        result = object.__new__(cls)
        for name in ARRAYS:
            object.__setattr__(result, name, arrays.get(name))
        object.__setattr__(result, "types", constants[0])
        return result

    def __getstate__(self) -> dict[str, Any]:
        return _PICKLE_FORMAT.stamp(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_PICKLE_FORMAT.read(state)[1])
        register_pytrees()


PYTREES.append(
    (PairHistogram, lambda result: (result._arrays(), (result.types,)), PairHistogram._from_arrays)
)

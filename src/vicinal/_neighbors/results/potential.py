"""What a potential returns."""

from dataclasses import dataclass
from typing import Any, Self

from ..._arrays.detection import register_pytrees
from ..._arrays.framework import PYTREES, Array
from ..._runtime.pickles import PickleFormat
from .lazy_fields import LazyField, evaluate_lazy_fields

_PICKLE_FORMAT = PickleFormat("result", 1)
_ARRAYS = ("energy", "atom_energies", "forces", "virial", "ok")


@dataclass(frozen=True, eq=False, kw_only=True)
class PotentialResult:
    """What a potential returns, as arrays like the positions. It is a pytree.

    Attributes:
        energy: `(B,)`. It has a first derivative in the positions and the cell.
        atom_energies: `(N,)`, with half of each pair's energy.
        forces: `(N, 3)`.
        virial: `(B, 3, 3)`, `-d(energy)/d(strain)`; the stress is `-virial / volume`.
        ok: `(B,)` bool. With `check=False`, it is false for a system that could not be used.
            That system's values are NaN.

    Examples:
        >>> from vicinal.potentials import lennard_jones
        >>> result = lennard_jones([[0, 0, 0], [1.5, 0, 0]], 5.0, params=[[1.0, 1.0]])
        >>> result.energy.shape, result.forces.shape, result.virial.shape
        ((1,), (2, 3), (1, 3, 3))
    """

    energy: Array
    atom_energies: Array = LazyField()
    forces: Array = LazyField()
    virial: Array = LazyField()
    ok: Array

    def _set(self, name: str, value: Array) -> None:
        object.__setattr__(self, name, value)

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Array], _constants: tuple[Any, ...] = ()) -> Self:
        result = object.__new__(cls)
        for name in _ARRAYS:
            result._set(name, arrays.get(name))
        return result

    def __getstate__(self) -> dict[str, Any]:
        evaluate_lazy_fields(self)
        return _PICKLE_FORMAT.stamp(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, arrays = _PICKLE_FORMAT.read(state)
        vars(self).update(vars(self._from_arrays(arrays)))
        register_pytrees()


PYTREES.append(
    (
        PotentialResult,
        lambda result: ({name: getattr(result, name) for name in _ARRAYS}, ()),
        PotentialResult._from_arrays,
    )
)

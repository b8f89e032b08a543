"""vesin's `NeighborList` and `ase_neighbor_list`. `install()` makes other packages use them."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import array_api_compat
import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike

import vicinal

from ._install import replace_everywhere
from ._quantities import FIELDS, check_quantities

__all__ = ["NeighborList", "ase_neighbor_list", "install"]

_Arrays = dict[str, Any]  # by letter
_PADDING = {"i": -1, "j": -1, "S": 0, "d": 0, "D": 0}
_ALGORITHMS = ("auto", "brute_force", "cell_list")


# Callers of vesin catch a `RuntimeError` when a search fails.
class _SearchError(vicinal.InputError, RuntimeError):
    pass


class _CapacityError(vicinal.CapacityError, RuntimeError):
    pass


def install() -> ExitStack:
    """Make every package that imports `NeighborList` or `ase_neighbor_list` from vesin use ours.

    It holds for the whole process, also in the modules that have imported them already, but not
    for calculators that exist already. Used in a `with` statement, it ends with the block.

    Examples:
        >>> import vesin
        >>> from vicinal.integrations.vesin import NeighborList, install
        >>> with install():
        ...     vesin.NeighborList is NeighborList
        True
    """
    ours = {"NeighborList": NeighborList, "ase_neighbor_list": ase_neighbor_list}
    return replace_everywhere("vesin", ours)


class NeighborList:
    """Stands in for `vesin.NeighborList`.

    Args:
        cutoff: a length, in the unit of the points.
        full_list: list each pair in both directions. Otherwise `i <= j`.
        sorted: has no effect, as the pairs are always ordered by `i`.
        padded_to: give each point this many slots. The spare ones hold `(i, -1)` and zeros.
        fixed_n_pairs: or give the list this many slots. The spare ones hold `(-1, -1)` and zeros.
        skin: has no effect. Each call runs a new search.
        algorithm: has no effect. vicinal chooses the method.
        n_threads: has no effect; see `vicinal.set_num_threads`.

    Examples:
        >>> import numpy as np
        >>> from vicinal.integrations.vesin import NeighborList
        >>> calculator = NeighborList(cutoff=3.0, full_list=False)
        >>> points = [[0.5, 0.0, 0.0], [9.5, 0.0, 0.0]]
        >>> calculator.compute(points, 10 * np.eye(3), periodic=True, quantities="PSd")
        (array([[0, 1]]), array([[-1,  0,  0]], dtype=int32), array([1.]))
    """

    def __init__(
        self,
        *,
        cutoff: float,
        full_list: bool,
        sorted: bool = False,
        padded_to: int | None = None,
        fixed_n_pairs: int | None = None,
        skin: float = 0.0,
        algorithm: str = "auto",
        n_threads: int = 0,
    ) -> None:
        self.cutoff, self.full_list, self.sorted = float(cutoff), bool(full_list), bool(sorted)
        self.skin, self.algorithm, self.n_threads = float(skin), algorithm.lower(), int(n_threads)
        self.padded_to = _read_size("padded_to", padded_to)
        self.fixed_n_pairs = _read_size("fixed_n_pairs", fixed_n_pairs)
        if padded_to is not None and fixed_n_pairs is not None:
            raise vicinal.InputError(
                "padded_to and fixed_n_pairs both set the size", "pass only one"
            )
        if padded_to is not None and not full_list:
            raise vicinal.InputError("padded_to needs full_list=True")
        if self.algorithm not in _ALGORITHMS:
            raise vicinal.InputError(f"algorithm must be one of {_ALGORITHMS}, got {algorithm!r}")
        if self.n_threads < 0:
            raise vicinal.InputError(f"n_threads must be zero or positive, got {n_threads}")

    def compute(
        self,
        points: ArrayLike,
        box: ArrayLike,
        periodic: ArrayLike,
        quantities: str = "ij",
        copy: bool = True,
    ) -> tuple[Any, ...]:
        """A tuple with an array for each letter, of the kind of `points` and on their device.

        Args:
            points: `(N, 3)`, from NumPy, PyTorch or CuPy.
            box: `(3, 3)`, with the cell vectors as rows.
            periodic: a bool, or one for each axis.
            quantities: `i` and `j`, or both as the columns of `P`, in int64; the shifts `S` in
                int32; the distances `d` and the vectors `D` in the dtype of the points; and the
                number of pairs `n`.
            copy: has no effect. A later call never overwrites the arrays.

        Raises:
            CapacityError: `padded_to` or `fixed_n_pairs` is too small. But if `n` is asked for,
                every slot is padding instead, and `n` is the number of slots that would do.
        """
        check_quantities(quantities, "ijPSdDn")
        points, box = _read_array("points", points, None), _read_array("box", box, 3)
        try:
            pairs = vicinal.neighbor_list(
                points,
                float(self.cutoff),
                box,
                _read_periodic(periodic),
                half=not self.full_list,
                vectors="D" in quantities,
                distances="d" in quantities,
                index_dtype="int64",
            )
        except vicinal.InputError as error:
            if isinstance(error, MemoryError):
                raise
            raise _SearchError(error.cause, error.remedy) from None
        letters = {*quantities, "i", "j"} & FIELDS.keys()
        arrays = {letter: getattr(pairs, FIELDS[letter]) for letter in letters}
        count = pairs.i.shape[0]
        if self.fixed_n_pairs is not None:
            arrays = _padded_at_the_end(arrays, self.fixed_n_pairs, "n" in quantities)
        elif self.padded_to is not None:
            arrays, count = _padded_by_row(arrays, pairs, self.padded_to, "n" in quantities)
        if "P" in quantities:
            arrays["P"] = _namespace(pairs.i).stack((arrays["i"], arrays["j"]), axis=1)
        if "n" in quantities:
            arrays["n"] = _namespace(pairs.i).full((), count, **_like(pairs.i))
        return tuple([arrays[letter] for letter in quantities])


def ase_neighbor_list(
    quantities: str, a: Atoms, cutoff: float, self_interaction: bool = False, max_nbins: int = 0
) -> tuple[Any, ...]:
    """Stands in for `vesin.ase_neighbor_list`: `NeighborList.compute` for the full list of `Atoms`.

    As in vesin, it always returns a tuple, and takes one length and no `self_interaction`.
    `vicinal.integrations.ase.neighbor_list` takes all of ASE's arguments.

    Examples:
        >>> import ase.build
        >>> from vicinal.integrations.vesin import ase_neighbor_list
        >>> ase_neighbor_list("i", ase.build.bulk("Si"), 3.0)
        (array([0, 0, 0, 0, 1, 1, 1, 1]),)
    """
    if self_interaction or not isinstance(cutoff, float | int | np.floating | np.integer):
        raise vicinal.InputError(
            "ase_neighbor_list takes one length as its cutoff, and no self_interaction",
            "use vicinal.integrations.ase.neighbor_list",
        )
    if not isinstance(a, Atoms):
        raise TypeError(f"a must be an ase.Atoms, not {type(a).__name__}")
    calculator = NeighborList(cutoff=cutoff, full_list=True)
    return calculator.compute(a.positions, a.cell.array, a.pbc, quantities)


def _padded_at_the_end(arrays: _Arrays, size: int, may_overflow: bool) -> _Arrays:
    count = arrays["i"].shape[0]
    _check_size("fixed_n_pairs", size, count, may_overflow)
    padded = _only_padding(arrays, size)
    if count <= size:
        for letter, values in arrays.items():
            padded[letter][:count] = values
    return padded


def _padded_by_row(
    arrays: _Arrays, pairs: vicinal.NeighborList, width: int, may_overflow: bool
) -> tuple[_Arrays, int]:
    """Also returns the number of slots that the pairs need with this padding."""
    xp, like, atoms = _namespace(pairs.i), _like(pairs.i), pairs.counts.shape[0]
    longest = int(pairs.counts.max()) if atoms > 0 else 0
    _check_size("padded_to", width, longest, may_overflow)
    if longest > width:
        return _only_padding(arrays, atoms * width), atoms * longest
    del arrays["i"]
    if longest == 0:
        padded = _only_padding(arrays, atoms * width)
    else:
        columns = xp.arange(width, **like)
        (spare,) = xp.nonzero((columns >= pairs.counts[:, None]).reshape(-1))
        sources = (pairs.ptr[:-1, None] + columns).reshape(-1)
        sources[spare] = 0
        padded = {letter: xp.take(values, sources, axis=0) for letter, values in arrays.items()}
        for letter, values in padded.items():
            values[spare] = _PADDING[letter]
    return padded | {"i": xp.repeat(xp.arange(atoms, **like), width)}, atoms * width


def _only_padding(arrays: _Arrays, size: int) -> _Arrays:
    return {
        letter: _namespace(values).full(
            (size, *values.shape[1:]), _PADDING[letter], **_like(values)
        )
        for letter, values in arrays.items()
    }


def _check_size(name: str, size: int, required: int, may_overflow: bool) -> None:
    if required > size and not may_overflow:
        raise _CapacityError(f"{name} is {size}, but must be at least {required}", required)


def _read_size(name: str, size: int | None) -> int | None:
    if size is not None and int(size) <= 0:
        raise vicinal.InputError(f"{name} must be positive or None, got {size}")
    return None if size is None else int(size)


def _read_array(name: str, values: Any, rows: int | None) -> Any:
    """vicinal itself would take other shapes for frames, or for the lengths of a cell."""
    if type(values) is not np.ndarray and not array_api_compat.is_array_api_obj(values):
        values = np.asarray(values)
    shape = values.shape
    if len(shape) != 2 or shape[1] != 3 or rows not in (None, shape[0]):
        raise vicinal.InputError(f"{name} must have shape ({rows or 'N'}, 3), got {tuple(shape)}")
    return values


def _read_periodic(periodic: Any) -> Any:
    """In vesin, the flags may be of any dtype, and on another device than the points."""
    if type(periodic) is bool or (type(periodic) is np.ndarray and periodic.dtype == bool):
        return periodic
    flags = np.asarray(periodic.tolist() if hasattr(periodic, "tolist") else periodic, bool)
    return bool(flags) if flags.ndim == 0 else flags


def _namespace(array: Any) -> Any:
    return np if type(array) is np.ndarray else array_api_compat.array_namespace(array)


def _like(array: Any) -> dict[str, Any]:
    """The keywords that make an array of this dtype and device. NumPy 1 takes no device."""
    if type(array) is np.ndarray:
        return {"dtype": array.dtype}
    return {"dtype": array.dtype, "device": array_api_compat.device(array)}

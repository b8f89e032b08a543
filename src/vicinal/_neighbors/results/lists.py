"""What a search returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..._arrays.detection import framework_or_numpy, register_pytrees
from ..._arrays.framework import PYTREES, Array, Framework
from ..._arrays.scalars import as_count
from ..._runtime.pickles import PickleFormat
from . import conversion, slots
from .fields import FIELDS, SEGMENT_FIELDS
from .lazy_fields import LazyField, evaluate_lazy_fields

_PICKLE_FORMAT = PickleFormat("result", 2)
_ONE_INTACT = np.array([True])
_CONSTANTS = ("_num_atoms", "_fill_value")
_UNSEGMENTED_FIELDS = tuple(name for name in FIELDS if name not in SEGMENT_FIELDS)
# The properties that need a kernel. `graphs.py` supplies them, as this layer cannot run one.
COMPUTED: dict[str, Callable[[Any], Array]] = {}


@dataclass(frozen=True, eq=False, repr=False, init=False, kw_only=True)
class _Result:
    """`fields.py` describes the arrays. A NumPy result leaves out those that others imply."""

    shifts: Array
    counts: Array
    vectors: Array = None
    distances: Array = None
    pair_energies: Array = None
    pair_forces: Array = LazyField()
    _num_atoms: Any = None  # not counting queries; None if there is a row for each atom
    _fill_value: Any = None  # None for the number of atoms
    _padding: Any = None
    _targets: Array = None
    _offsets: Array = None
    _labels: Array = None
    _needed: Array = None
    _segments_needed: Array = None
    _intact: Array = None
    _written_counts: Array = None
    _written_ptr: Array = None
    _written_segment_ptr: Array = None
    _written_segment_counts: Array = None

    def __init__(self, **fields: Any) -> None:
        # A frozen dataclass's own __init__ would take a tenth of a small call.
        object.__setattr__(self, "__dict__", fields)

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def __getstate__(self) -> dict[str, Any]:
        evaluate_lazy_fields(self)
        return _PICKLE_FORMAT.stamp(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        version, fields = _PICKLE_FORMAT.read(state)
        vars(self).update(_from_format_1(fields) if version == 1 else fields)
        register_pytrees()

    @classmethod
    def _from_arrays(
        cls, arrays: dict[str, Array], constants: tuple[Any, ...], traced: bool = True
    ) -> Self:
        result = object.__new__(cls)
        if not traced:  # this is faster, but `torch.compile` cannot follow `vars` in all versions
            vars(result).update(arrays, _num_atoms=constants[0], _fill_value=constants[1])
            return result
        for name, value in (*arrays.items(), *zip(_CONSTANTS, constants, strict=True)):
            if value is not None:
                object.__setattr__(result, name, value)
        return result

    def _replace_arrays(self, arrays: dict[str, Array], constants: tuple[Any, ...]) -> None:
        vars(self).clear()
        vars(self).update(vars(self._from_arrays(arrays, constants)))

    def _constants(self) -> tuple[Any, ...]:
        return self._num_atoms, self._fill_value

    def _arrays(self) -> dict[str, Array]:
        """Every array that `field_names` lists for this result. Others may be there as `None`."""
        names = _UNSEGMENTED_FIELDS if self._segments_needed is None else FIELDS
        arrays = {name: getattr(self, name, None) for name in names}
        if type(self._padding) is float and type(self.counts) is np.ndarray:
            arrays["_padding"] = None
            self._complete(arrays)
        return arrays

    def _complete(self, arrays: dict[str, Array]) -> None:
        measure = self.distances if self.vectors is None else self.vectors
        measure = self.pair_energies if measure is None else measure
        if measure is not None:
            arrays["_padding"] = np.array([self._padding], measure.dtype)
        if self._needed is None:
            arrays["_needed"] = self.counts.copy()
        if self._intact is None:
            arrays["_intact"] = (
                _ONE_INTACT.copy() if self._offsets is None else np.ones(self._system_count(), bool)
            )

    def _atom_count(self) -> Any:
        return self.counts.shape[-1] if self._num_atoms is None else self._num_atoms

    def _system_count(self) -> Any:
        return 1 if self._offsets is None else self._offsets.shape[-1] - 1

    def _needed_by_row(self) -> Array:
        return self.counts if self._needed is None else self._needed

    def _intact_systems(self, framework: Framework) -> Array:
        if self._intact is None:
            return framework.arange(self._system_count(), self.counts) >= 0
        return self._intact

    def _sum(self, by_row: Array) -> Any:
        framework = framework_or_numpy(by_row)
        return framework.total(framework.xp.sum(by_row, axis=-1, dtype=framework.index_dtype()))

    @property
    def num_pairs(self) -> Any:
        """How many slots hold a pair."""
        return self._sum(self.counts)

    @property
    def required_counts(self) -> Array:
        """`(rows,)` int32: the pairs of each row, including those that did not fit.

        Examples:
            >>> import vicinal
            >>> chain = [[0, 0, 0], [1, 0, 0], [2, 0, 0]]
            >>> matrix = vicinal.neighbor_matrix(chain, 1.5, width=1, check=False)
            >>> matrix.counts.tolist(), matrix.required_counts.tolist()
            ([1, 1, 1], [1, 2, 1])
        """
        return framework_or_numpy(self.counts).copy(self._needed_by_row())

    @property
    def row_atoms(self) -> Array:
        """`(rows,)` int32: the atom or the query that each row belongs to."""
        framework, counts = framework_or_numpy(self.counts), self.counts
        xp, atoms = framework.xp, self._targets
        if atoms is None:
            atoms = xp.broadcast_to(framework.arange(counts.shape[-1], counts), counts.shape)
        else:
            atoms = xp.where(atoms < self._atom_count(), atoms, atoms - self._atom_count())
        return xp.astype(atoms, xp.int32)

    @property
    def ok(self) -> Any:
        """Whether every pair is here; with segments, `(B,)` for each system.

        Only `check=False` returns a result where it is not.
        """
        if self._intact is None:
            return True
        framework = framework_or_numpy(self._intact)
        if self._segments_needed is None:
            return framework.total(framework.xp.all(self._intact, axis=-1))
        return framework.copy(self._intact)

    @property
    def reverse(self) -> Array:
        """For each pair `(i, j, S)`, the slot of `(j, i, -S)`. It is computed at each access.

        It has the shape and the dtype of a list's `j`, or of a matrix's `indices`, whose slots are
        counted row after row. A slot of padding maps to itself.

        Raises:
            InputError: a pair has no reverse, as with `half`, `nearest` or `targets`. In a result
                that is not `ok`, such a pair maps to itself instead.

        Examples:
            >>> import vicinal
            >>> pairs = vicinal.neighbor_list([[0, 0, 0], [1, 0, 0], [2, 0, 0]], 1.5, sort=True)
            >>> pairs.reverse.tolist()
            [1, 0, 3, 2]
            >>> (pairs.i[pairs.reverse] == pairs.j).all().item()
            True
        """
        return COMPUTED["reverse"](self)

    def _describe(self, **sizes: Any) -> str:
        try:
            framework = framework_or_numpy(self.counts)
            sizes = {"rows": self.counts.shape[-1]} | {n: a.shape[-1] for n, a in sizes.items()}
            if not framework.is_traced(self.counts) and self.counts.ndim == 1:
                intact = bool(framework.xp.all(self._intact_systems(framework)))
                sizes |= {"num_pairs": int(self.num_pairs), "ok": intact}
        except (AttributeError, TypeError):  # a pytree's leaves may be anything
            sizes = {"counts": self.counts}
        return f"{type(self).__name__}({', '.join(f'{n}={size}' for n, size in sizes.items())})"


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    origin, written = state.pop("_origin"), state.pop("_bookkeeping", None) or [None] * 4
    state |= {f"_{name}": origin[name] for name in ("targets", "offsets", "labels")}
    state["_padding"] = origin["cutoff"]
    if "indices" in state:
        state["_written_counts"] = state["counts"].copy() if written[0] is None else written[0]
    if origin["targets"] is not None:
        state["_num_atoms"] = origin["num_atoms"]
    if state.get("_segments_needed") is not None:
        names = "counts", "ptr", "segment_ptr", "segment_counts"
        state |= {f"_written_{name}": copy for name, copy in zip(names, written, strict=True)}
    if (fill_value := state.pop("fill_value", origin["num_atoms"])) != origin["num_atoms"]:
        state["_fill_value"] = fill_value
    return state


class _ComputedField:
    """A dataclass field that is computed for the instances that were not given a value."""

    def __init__(self, compute: Any) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: Any) -> Any:
        if instance is None:
            return None
        array = self._compute(instance)
        framework_or_numpy(instance.counts).note_computed_field(instance, self, array)
        return array


def _packed_segment_counts(pairs: "NeighborList") -> Array:
    framework = framework_or_numpy(pairs.counts)
    return framework.xp.diff(slots.packed_segments(framework, pairs)[0])


def _packed_segment_ptr(pairs: "NeighborList") -> Array:
    framework = framework_or_numpy(pairs.counts)
    bounds, ordered = slots.packed_segments(framework, pairs)
    if framework.is_traced(ordered):
        return framework.xp.where(ordered, bounds, -1)
    return bounds if ordered else None


def read_fill_value(fill_value: object) -> int | None:
    return None if fill_value is None else as_count("fill_value", fill_value, least=-(2**31))


@dataclass(frozen=True, eq=False, repr=False, init=False, kw_only=True)
class NeighborList(_Result):
    """Pairs `(i, j, S)`, with `D = positions[j] - positions[i] + S @ cell`, row after row.

    A slot that holds no pair has `i = j = 0`, no shift, and the vector `(cutoff, 0, 0)`.
    The arrays are of the positions' framework; JAX without x64 has int32 for int64.

    Attributes:
        i, j: `(P,)` atom indices of `index_dtype`, counted through the whole batch.
        shifts: `(P, 3)` int32 cell shifts `S`, for the positions as they were given.
        ptr: `(rows + 1,)` int64; row `r` occupies `ptr[r] : ptr[r] + counts[r]`.
        counts: `(rows,)` int32 pairs of each row.
        vectors: `(P, 3)` vectors `D` in the dtype of the positions, or `None`.
        distances: `(P,)` their lengths, or `None`.
        pair_energies, pair_forces: `(P,)` and `(P, 3)` values of `pair_fn`, or `None`.
        segment_ptr: `(B + 1,)` int64 first slot of each system. If systems interleave it is
            `None`, or all -1 under a trace.
        segment_counts: `(B,)` int64 pairs of each system.

    Examples:
        >>> import vicinal
        >>> pairs = vicinal.neighbor_list([[0, 0, 0], [1, 0, 0], [2, 0, 0]], 1.5, sort=True)
        >>> pairs.edge_index.tolist()
        [[0, 1, 1, 2], [1, 0, 2, 1]]
        >>> pairs.j[pairs.ptr[1] : pairs.ptr[2]].tolist()  # the neighbors of atom 1
        [0, 2]
    """

    i: Array
    j: Array
    ptr: Array
    segment_ptr: Any = _ComputedField(_packed_segment_ptr)
    segment_counts: Any = _ComputedField(_packed_segment_counts)

    @property
    def edge_index(self) -> Array:
        """A `(2, P)` int64 array with rows `i` and `j`.

        It is new, unless `index_dtype="int64"` has made those the rows of one array already.
        """
        return framework_or_numpy(self.i).index_rows(self.i, self.j)

    @property
    def mask(self) -> Array:
        """`(P,)` bool: which slots hold a pair."""
        framework, size = framework_or_numpy(self.i), self.i.shape[-1]
        if self._segments_needed is None:
            return framework.leading_flags(size, self.ptr[..., -1])
        return slots.in_segments(framework, self.segment_ptr[..., :-1], self.segment_counts, size)

    @property
    def required(self) -> Any:
        """The `capacity` that would hold every pair; with segments, the `(B,)` `segments`."""
        if self._segments_needed is None:
            return self._sum(self._needed_by_row())
        return framework_or_numpy(self.i).copy(self._segments_needed)

    def to_matrix(
        self, width: int | None = None, fill_value: int | None = None, *, check: bool = True
    ) -> "NeighborMatrix":
        """The same rows as a padded matrix, by default as wide as the longest.

        Too small a width raises; with `check=False` it clears `ok` and makes the floats NaN.

        Examples:
            >>> import vicinal
            >>> pairs = vicinal.neighbor_list([[0, 0, 0], [1, 0, 0]], 1.5)
            >>> pairs.to_matrix(width=2, fill_value=-1).indices.tolist()
            [[1, -1], [0, -1]]
        """
        fill_value = read_fill_value(fill_value)
        arrays = conversion.matrix_arrays(self, width, fill_value, check)
        return NeighborMatrix._from_arrays(arrays, (self._num_atoms, fill_value))

    def __repr__(self) -> str:
        return self._describe(slots=self.i)


@dataclass(frozen=True, eq=False, repr=False, init=False, kw_only=True)
class NeighborMatrix(_Result):
    """Neighbors as rows of equal width: row `r` holds its `counts[r]` pairs, then padding.

    Attributes:
        indices: `(rows, width)` neighbors `j`, of `index_dtype`; `fill_value` in the padding.
        shifts: `(rows, width, 3)` int32; zero in the padding.
        counts: `(rows,)` int32 pairs of each row.
        vectors: `(rows, width, 3)` or `None`; `(cutoff, 0, 0)` in the padding.
        distances: `(rows, width)` or `None`; the cutoff in the padding.
        pair_energies, pair_forces: the values of `pair_fn`, or `None`; zero in the padding.

    Examples:
        >>> import vicinal
        >>> matrix = vicinal.neighbor_matrix([[0, 0, 0], [1, 0, 0]], 1.5, width=2)
        >>> matrix.indices.tolist(), matrix.mask.tolist(), matrix.required
        ([[1, 2], [0, 2]], [[True, False], [True, False]], 1)
    """

    indices: Array

    @property
    def fill_value(self) -> Any:
        """The index in slots that hold no pair."""
        return self._atom_count() if self._fill_value is None else self._fill_value

    @property
    def mask(self) -> Array:
        """`(rows, width)` bool: which slots hold a pair."""
        return framework_or_numpy(self.counts).leading_flags(self.indices.shape[-1], self.counts)

    @property
    def required(self) -> Any:
        """The `width` that would hold every pair."""
        framework = framework_or_numpy(self.counts)
        return framework.total(slots.largest(framework, self._needed_by_row()))

    def to_pairs(self, capacity: int | None = None, *, check: bool = True) -> NeighborList:
        """The same rows as a pair list, by default with no padding.

        Too small a capacity raises; with `check=False` it clears `ok` and makes the floats NaN.

        Examples:
            >>> import vicinal
            >>> matrix = vicinal.neighbor_matrix([[0, 0, 0], [1, 0, 0]], 1.5, width=8)
            >>> matrix.to_pairs().j.tolist()
            [1, 0]
        """
        arrays = conversion.list_arrays(self, capacity, check)
        return NeighborList._from_arrays(arrays, (self._num_atoms, None))

    def __repr__(self) -> str:
        return self._describe(width=self.indices)


for _kind in (NeighborList, NeighborMatrix):
    PYTREES.append((_kind, lambda r: (r._arrays(), r._constants()), _kind._from_arrays))

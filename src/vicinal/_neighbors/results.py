"""What a search returns, and the conversions between its two layouts."""

from dataclasses import dataclass
from dataclasses import fields as fields_of
from typing import Any

import numpy as np

from .._arrays.scalars import as_count
from .._runtime import memory
from ..errors import CapacityError, VicinalError

_PICKLE_VERSION = 1


@dataclass(slots=True)
class Origin:
    """What a result remembers of its call, for conversions and for reuse."""

    num_atoms: int
    cutoff: float  # the length of padding vectors
    targets: np.ndarray | None
    offsets: np.ndarray | None
    labels: np.ndarray | None


@dataclass(frozen=True, eq=False, repr=False, init=False, kw_only=True)
class _Result:
    shifts: np.ndarray
    counts: np.ndarray
    vectors: np.ndarray | None
    distances: np.ndarray | None
    _origin: Origin
    _needed: np.ndarray | None = None  # by row, what would hold all; None if `counts` does
    _bookkeeping: Any = None  # copies of counts, ptr, segment_ptr and segment_counts as written
    _intact: np.ndarray | None = None  # by system; None if all are

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)  # a frozen dataclass's own __init__ is a tenth of a small call

    def __getstate__(self) -> dict[str, Any]:
        """Arrays and built-in types only, so that a pickle outlives changes to private names."""
        origin = {field.name: getattr(self._origin, field.name) for field in fields_of(Origin)}
        return vars(self) | {"_origin": origin, "format_version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format_version"] > _PICKLE_VERSION:
            raise VicinalError("this result was pickled by a later release; upgrade vicinal")
        vars(self).update(state, _origin=Origin(**state["_origin"]))
        del vars(self)["format_version"]

    @property
    def num_pairs(self) -> int:
        """How many slots hold a pair."""
        return int(self.counts.sum(dtype=np.int64))

    @property
    def row_atoms(self) -> np.ndarray:
        """`(rows,)` int32: the atom that each row belongs to."""
        targets = self._origin.targets
        return (
            np.arange(len(self.counts), dtype=np.int32)
            if targets is None
            else targets.astype(np.int32)
        )

    @property
    def ok(self) -> Any:
        """Whether every pair is here. Only `check=False` returns a result where it is not."""
        return self._intact is None or bool(self._intact.all())

    def _needed_by_row(self) -> np.ndarray:
        return self.counts if self._needed is None else self._needed

    def _bytes_per_slot(self) -> int:
        measures = ((self.vectors, 3), (self.distances, 1))
        return 20 + sum(array.itemsize * width for array, width in measures if array is not None)

    def _moved(self, source: Any, target: Any, shape: tuple[int, ...]) -> dict[str, Any]:
        """The fields that both layouts have, with flat slots `source` moved to `target`."""
        fields: dict[str, Any] = {"_origin": self._origin}
        for name, padding in padding_values(self._origin.cutoff).items():
            array = fields[name] = getattr(self, name)
            if array is not None:
                tail = np.shape(padding)
                moved = np.full((*shape, *tail), padding, array.dtype)
                moved.reshape(-1, *tail)[target] = array.reshape(-1, *tail)[source]
                fields[name] = moved
        if not np.all(self.ok):
            assert self._intact is not None
            fields |= {"_needed": self._needed_by_row().copy(), "_intact": self._intact.copy()}
            spoil_all(fields, fields["_intact"])
        return fields | {"counts": self.counts.copy()}


def spoil_all(arrays: dict[str, Any], intact: np.ndarray) -> None:
    """Turn the floats of an incomplete result into NaN, so that its use cannot go unseen."""
    for name in ("vectors", "distances"):
        if arrays[name] is not None:
            arrays[name][...] = np.nan
            intact[:] = False  # no system can be kept by a later rebuild


class _UnlessSet:
    """A dataclass field that is computed for the instances that were not given a value."""

    def __init__(self, compute: Any) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: Any) -> Any:
        return None if instance is None else self._compute(instance)


def _row_systems(pairs: "NeighborList") -> np.ndarray:
    origin = pairs._origin
    sizes = [origin.num_atoms] if origin.offsets is None else np.diff(origin.offsets)
    systems = np.arange(len(sizes)).repeat(sizes)
    if origin.labels is not None:
        systems[origin.labels] = systems.copy()
    return np.asarray(systems[pairs.row_atoms])


def _packed_segment_counts(pairs: "NeighborList") -> np.ndarray:
    offsets = pairs._origin.offsets
    systems = 1 if offsets is None else len(offsets) - 1
    return np.bincount(_row_systems(pairs), pairs.counts, systems).astype(np.int64)


def _packed_segment_ptr(pairs: "NeighborList") -> np.ndarray | None:
    if (np.diff(_row_systems(pairs)) < 0).any():
        return None
    return np.concatenate([[0], _packed_segment_counts(pairs).cumsum()])


def padding_values(cutoff: float) -> dict[str, Any]:
    return {"shifts": (0, 0, 0), "vectors": (cutoff, 0.0, 0.0), "distances": cutoff}


def slots_of(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The slots of these rows, one row after the other."""
    packed_starts = counts.cumsum(dtype=np.int64) - counts
    slots: np.ndarray = np.repeat(starts - packed_starts, counts)
    slots += np.arange(len(slots))
    return slots


def read_fill_value(fill_value: object, default: int) -> int:
    return default if fill_value is None else as_count("fill_value", fill_value, least=-(2**31))


@dataclass(frozen=True, eq=False, repr=False, init=False, kw_only=True)
class NeighborList(_Result):
    """Pairs `(i, j, S)`, with `D = positions[j] - positions[i] + S @ cell`, row after row.

    A slot that holds no pair has `i = j = 0`, no shift, and the vector `(cutoff, 0, 0)`.

    Attributes:
        i, j: `(P,)` int32 atom indices, counted through the whole batch.
        shifts: `(P, 3)` int32 cell shifts `S`, for the positions as they were given.
        ptr: `(rows + 1,)` int64; row `r` occupies `ptr[r] : ptr[r] + counts[r]`.
        counts: `(rows,)` int32 pairs of each row.
        vectors: `(P, 3)` vectors `D` in the dtype of the positions, or `None`.
        distances: `(P,)` their lengths, or `None`.
        segment_ptr: `(B + 1,)` int64 first slot of each system; `None` if systems interleave.
        segment_counts: `(B,)` int64 pairs of each system.
    """

    i: np.ndarray
    j: np.ndarray
    ptr: np.ndarray
    segment_ptr: Any = _UnlessSet(_packed_segment_ptr)
    segment_counts: Any = _UnlessSet(_packed_segment_counts)
    _segments_needed: np.ndarray | None = None  # None unless the list was made with `segments`

    @property
    def edge_index(self) -> np.ndarray:
        """A new `(2, P)` int64 array with rows `i` and `j`."""
        return np.stack([self.i, self.j], dtype=np.int64)

    @property
    def mask(self) -> np.ndarray:
        """`(P,)` bool: which slots hold a pair."""
        mask = np.zeros(len(self.i), bool)
        if self._segments_needed is None:
            mask[: self.num_pairs] = True
        else:
            mask[slots_of(self.segment_ptr[:-1], self.segment_counts)] = True
        return mask

    @property
    def required(self) -> Any:
        """The `capacity` that would hold every pair; with segments, the `(B,)` `segments`."""
        if self._segments_needed is not None:
            return self._segments_needed.copy()
        return int(self._needed_by_row().sum(dtype=np.int64))

    @property
    def ok(self) -> Any:
        """Whether every pair is here; with segments, `(B,)` for each system."""
        if self._segments_needed is None or self._intact is None:
            return super().ok
        return self._intact.copy()

    def to_matrix(
        self, width: int | None = None, fill_value: int | None = None
    ) -> "NeighborMatrix":
        """The same rows as a padded matrix, by default as wide as the longest."""
        rows, longest = len(self.counts), int(self.counts.max(initial=0))
        width = longest if width is None else as_count("width", width)
        if width < longest:
            raise CapacityError(f"width is {width}, but a row has {longest} pairs", longest)
        memory.require(rows * width * self._bytes_per_slot(), f"width of {width} slots")
        fill_value = read_fill_value(fill_value, self._origin.num_atoms)
        source = slots_of(self.ptr[:-1], self.counts)
        target = slots_of(np.arange(rows) * width, self.counts)
        indices = np.full((rows, width), fill_value, np.int32)
        indices.reshape(-1)[target] = self.j[source]
        return NeighborMatrix(
            indices=indices, fill_value=fill_value, **self._moved(source, target, (rows, width))
        )

    def __repr__(self) -> str:
        return (
            f"NeighborList(rows={len(self.counts)}, num_pairs={self.num_pairs}, "
            f"slots={len(self.i)}, ok={bool(np.all(self.ok))})"
        )


@dataclass(frozen=True, eq=False, repr=False, init=False, kw_only=True)
class NeighborMatrix(_Result):
    """Neighbors as rows of equal width: row `r` holds its `counts[r]` pairs, then padding.

    Attributes:
        indices: `(rows, width)` int32 neighbors `j`; `fill_value` in the padding.
        shifts: `(rows, width, 3)` int32; zero in the padding.
        counts: `(rows,)` int32 pairs of each row.
        vectors: `(rows, width, 3)` or `None`; `(cutoff, 0, 0)` in the padding.
        distances: `(rows, width)` or `None`; the cutoff in the padding.
    """

    indices: np.ndarray
    fill_value: int

    @property
    def mask(self) -> np.ndarray:
        """`(rows, width)` bool: which slots hold a pair."""
        mask: np.ndarray = np.arange(self.indices.shape[1]) < self.counts[:, None]
        return mask

    @property
    def required(self) -> int:
        """The `width` that would hold every pair."""
        return int(self._needed_by_row().max(initial=0))

    def to_pairs(self, capacity: int | None = None) -> NeighborList:
        """The same rows as a pair list, by default with no padding."""
        pairs = self.num_pairs
        capacity = pairs if capacity is None else as_count("capacity", capacity, most=2**62)
        if capacity < pairs:
            raise CapacityError(f"capacity is {capacity}, but there are {pairs} pairs", pairs)
        memory.require(capacity * self._bytes_per_slot(), f"capacity of {capacity} slots")
        source, target = np.flatnonzero(self.mask), slice(pairs)
        i, j = np.zeros(capacity, np.int32), np.zeros(capacity, np.int32)
        i[target], j[target] = self.row_atoms.repeat(self.counts), self.indices.reshape(-1)[source]
        ptr = np.concatenate([[0], self.counts.cumsum(dtype=np.int64)])
        return NeighborList(i=i, j=j, ptr=ptr, **self._moved(source, target, (capacity,)))

    def __repr__(self) -> str:
        rows, width = self.indices.shape
        return (
            f"NeighborMatrix(rows={rows}, width={width}, num_pairs={self.num_pairs}, ok={self.ok})"
        )

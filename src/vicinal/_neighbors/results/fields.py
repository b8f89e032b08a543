"""The arrays that make up a result: their names, shapes and kinds of number."""

import operator
from typing import Any, NamedTuple

# Each array's axes and kind. "pair" stands for a list's slots, or a matrix's rows and width.
# An "index" is an int64 where the framework has that; a "real" is like the positions.
FIELDS = {
    "i": ("pair", "int32"),
    "j": ("pair", "int32"),
    "indices": ("pair", "int32"),
    "shifts": ("pair, xyz", "int32"),
    "vectors": ("pair, xyz", "real"),
    "distances": ("pair", "real"),
    "pair_energies": ("pair", "real"),
    "pair_forces": ("pair, xyz", "real"),
    "counts": ("row", "int32"),
    "ptr": ("row bound", "index"),
    "segment_ptr": ("system bound", "index"),
    "segment_counts": ("system", "index"),
    # What the call was, for conversions, gradients and selective rebuilds.
    # `torch.compile` would take a 0-d length of the padding vector for a Python float.
    # In these arrays, queries count as further atoms: query `q` has the number `N + q`.
    "_padding": ("one", "real"),
    "_targets": ("row", "index"),
    "_offsets": ("system bound", "index"),
    "_labels": ("atom", "index"),  # the caller's atom indices, grouped by system
    # The outcome of the search.
    "_needed": ("row", "int32"),  # the slots that would hold all
    "_segments_needed": ("system", "index"),
    "_intact": ("system", "bool"),  # whether all its pairs are present; `ok` reads this
    # Copies, from which a selective rebuild learns whether the caller has changed the originals.
    # A list without segments needs none, since its `ptr` can be checked against its `counts`.
    "_written_counts": ("row", "int32"),
    "_written_ptr": ("row bound", "index"),
    "_written_segment_ptr": ("system bound", "index"),
    "_written_segment_counts": ("system", "index"),
}
INDICES = ("i", "j", "indices")  # these are of the kind "index" with `index_dtype="int64"`
MEASURES = ("vectors", "distances")
PAIR_VALUES = ("pair_energies", "pair_forces")
FLOATS = (*MEASURES, *PAIR_VALUES)
SEGMENT_FIELDS = (
    *("segment_ptr", "segment_counts", "_segments_needed"),
    *("_written_ptr", "_written_segment_ptr", "_written_segment_counts"),
)


# The shape and the kind of number of each array, by its name.
Shapes = dict[str, tuple[tuple[Any, ...], str]]


class Extents(NamedTuple):
    """The sizes behind a result's axes. Under a trace they may be symbols."""

    size: Any  # a list's slots or a matrix's width
    rows: Any
    atoms: Any
    systems: Any


def field_names(
    matrix: bool,
    segmented: bool,
    vectors: bool,
    distances: bool,
    evaluated: bool,
    targeted: bool = False,
    batched: bool = False,
    labelled: bool = False,
) -> list[str]:
    """The arrays that such a result has, in the order of `FIELDS`."""
    present = dict.fromkeys(("i", "j", "ptr"), not matrix)
    present.update(dict.fromkeys(SEGMENT_FIELDS, segmented))
    present.update(
        indices=matrix,
        vectors=vectors,
        distances=distances,
        pair_energies=evaluated,
        pair_forces=evaluated,
        _written_counts=matrix or segmented,
        _padding=vectors or distances or evaluated,
        _targets=targeted,
        _offsets=batched,
        _labels=labelled,
    )
    return [name for name in FIELDS if present.get(name, True)]


def field_shapes(names: list[str], extents: Extents) -> dict[str, tuple[Any, ...]]:
    return {name: shape for name, (shape, _) in shapes_and_kinds(names, extents).items()}


def kind_of(name: str, wide: bool) -> str:
    return "index" if wide and name in INDICES else FIELDS[name][1]


def shapes_and_kinds(names: list[str], extents: Extents, wide: bool = False) -> Shapes:
    by_axes, shapes = _shapes_by_axes("indices" in names, *extents), {}
    for name in names:
        shapes[name] = by_axes[FIELDS[name][0]], kind_of(name, wide)
    return shapes


class FieldList:
    """`shapes_and_kinds` by column, for a loop that asks for the same arrays in many sizes."""

    def __init__(self, names: list[str], wide: bool) -> None:
        self.names, self._matrix = tuple(names), "indices" in names
        self.kinds = tuple(kind_of(name, wide) for name in names)
        self._pick = operator.itemgetter(*[FIELDS[name][0] for name in names])

    def shapes(self, size: int, rows: int, atoms: int, systems: int) -> Any:
        return self._pick(_shapes_by_axes(self._matrix, size, rows, atoms, systems))


def _shapes_by_axes(
    matrix: bool, size: Any, rows: Any, atoms: Any, systems: Any
) -> dict[str, tuple[Any, ...]]:
    return {
        "pair": (rows, size) if matrix else (size,),
        "pair, xyz": (rows, size, 3) if matrix else (size, 3),
        "one": (1,),
        "row": (rows,),
        "row bound": (rows + 1,),
        "atom": (atoms,),
        "system": (systems,),
        "system bound": (systems + 1,),
    }

"""The arguments that say where pairs go: sizes, `out` and `rebuild`."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from ..._arrays.host import BOOL, INT32, INT64, as_flags, as_integers
from ..._arrays.scalars import as_count, as_switch
from ...errors import InputError
from ..results.fields import Extents, field_names, shapes_and_kinds
from ..results.lists import NeighborList, NeighborMatrix, read_fill_value
from . import messages
from .options import Arguments
from .request import Request

_MAX_SLOTS = 2**56
_DTYPES: dict[str, np.dtype] = {"int32": INT32, "index": INT64, "bool": BOOL}


class Layout(NamedTuple):
    """Where the pairs of one cutoff go."""

    matrix: bool = False
    size: int | None = None  # a list's slots or a matrix's width; None for just what is needed
    segment_ptr: np.ndarray | None = None
    usable_segments: np.ndarray | None = None  # None if all are
    fill_value: int | None = None  # None for the number of atoms
    out: Any = None
    buffers: dict[str, np.ndarray] | None = None  # without `out`: memory to use for these arrays

    def padding_index(self, atoms: int) -> int:
        return 0 if not self.matrix else atoms if self.fill_value is None else self.fill_value

    def with_buffers(self, buffers: dict[str, np.ndarray]) -> "Layout":
        return Layout(*self[:-1], buffers)  # `_replace` takes three times as long

    @property
    def size_name(self) -> str:
        """The argument that fixes this layout's size."""
        return "width" if self.matrix else "capacity" if self.segment_ptr is None else "segments"


EXACT_LIST = Layout()


def read_layouts(
    request: Request, matrix: bool, arguments: Arguments, writes: bool
) -> list[Layout]:
    """One layout per cutoff. Also tells the request what to search and what to compute."""
    get = arguments.get
    size, segments = get("width" if matrix else "capacity"), get("segments")
    fill_value, out, rebuild = get("fill_value"), get("out"), get("rebuild")
    request.check = as_switch("check", get("check", True))
    if rebuild is not None:
        request.search_only(read_rebuild(rebuild, out, request))
    count = len(request.cutoffs) if request.has_many_cutoffs else None
    choices, layouts = by_cutoff(count, matrix, size, segments, out), []
    for _, _, earlier in choices:
        request.vectors |= getattr(earlier, "vectors", None) is not None
        request.distances |= getattr(earlier, "distances", None) is not None
    if out is not None:
        request.index_dtype = INT64 if has_wide_indices(arguments) else INT32
    for slots, sizes, earlier in choices:
        layout = Layout(matrix)
        if slots is not None:
            most = 2**31 - 1 if matrix else _MAX_SLOTS
            layout = Layout(matrix, as_count(layout.size_name, slots, most=most))
        elif sizes is not None:
            segment_ptr = _segment_ptr(sizes, request)
            layout = Layout(matrix, int(segment_ptr[-1]), segment_ptr)
        if matrix:
            inherited = getattr(earlier, "_fill_value", None)
            chosen = inherited if fill_value is None else read_fill_value(fill_value)
            layout = layout._replace(fill_value=chosen)
        layouts.append(layout if earlier is None else _reuse(earlier, layout, request))
    if out is not None and writes:
        check_memory([layout.out for layout in layouts], request)
    return layouts


def has_wide_indices(arguments: Arguments) -> bool:
    """Whether they are int64: because the call asks for that, or because those of `out` are."""
    out: Any = arguments.get("out")
    if "index_dtype" in arguments or out is None:
        return bool(arguments.get("index_dtype") == "int64")
    first = out[0] if isinstance(out, (tuple, list)) and out else out
    indices = getattr(first, "indices" if isinstance(first, NeighborMatrix) else "j", None)
    return getattr(getattr(indices, "dtype", None), "itemsize", 4) == 8


def chunk_end(ptr: np.ndarray, begin: int, max_pairs: int) -> int:
    """One past the last row of the chunk that starts at `begin`. A chunk has at least one row."""
    return max(begin + 1, int(np.searchsorted(ptr, ptr[begin] + max_pairs, "right")) - 1)


def read_rebuild(rebuild: Any, out: Any, request: Request) -> np.ndarray:
    if out is None:
        raise InputError("rebuild keeps the pairs of an earlier result", "pass that as out")
    return per_system("rebuild", as_flags("rebuild", rebuild), request)


def by_cutoff(
    count: int | None, matrix: bool, size: Any, segments: Any, out: Any
) -> list[tuple[Any, Any, Any]]:
    """The size, segments and `out` of each cutoff. `count` is `None` for a single cutoff."""
    if size is not None and segments is not None:
        raise InputError("capacity and segments both set the number of slots", "pass only one")
    choices = [(size, segments, out)]
    if count is not None:
        if segments is not None and not _is_nested(segments):
            segments = [segments] * count
        if out is not None and not isinstance(out, (tuple, list)):
            raise InputError("with a tuple of cutoffs, out must be a tuple of results too")
        sizes = _per_cutoff("width" if matrix else "capacity", size, count)
        segments, outs = _per_cutoff("segments", segments, count), _per_cutoff("out", out, count)
        choices = list(zip(sizes, segments, outs, strict=True))
    kind = NeighborMatrix if matrix else NeighborList
    for _, _, earlier in choices:
        if out is not None and not isinstance(earlier, kind):
            every = "" if count is None else " for every cutoff"
            raise InputError(
                f"out must be a {kind.__name__}{every}, got a {type(earlier).__name__}"
            )
    return choices


def _is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) > 0


def _is_nested(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return any(_is_sequence(each) for each in value)
    return getattr(value, "ndim", 0) == 2


def _per_cutoff(name: str, value: Any, count: int) -> list[Any]:
    if not _is_sequence(value):
        return [value] * count
    if len(value) != count:
        raise InputError(
            f"{name} needs one entry for each of the {count} cutoffs, got {len(value)}"
        )
    return list(value)


def per_system(name: str, values: np.ndarray, request: Request) -> np.ndarray:
    systems = request.batch.num_systems
    if values.shape not in ((), (systems,)):
        raise InputError(f"{name} must have shape ({systems},), one per system; got {values.shape}")
    return values if values.ndim else np.full(systems, values)


def _segment_ptr(value: object, request: Request) -> np.ndarray:
    sizes = per_system("segments", as_integers("segments", value), request)
    if sizes.size and sizes.min() < 0:
        raise messages.negative_segment(int(sizes.argmin()), sizes.min())
    if sizes.sum(dtype=float) > _MAX_SLOTS:
        raise InputError(
            f"segments add up to {sizes.sum(dtype=float):.3g} slots, which cannot fit in memory"
        )
    return np.concatenate([[0], sizes.cumsum()])


def _reuse(out: Any, asked: Layout, request: Request) -> Layout:
    """The layout of an earlier result, once it is known to be safe to write to."""
    first = out.indices if isinstance(out, NeighborMatrix) else out.i
    size = (getattr(first, "shape", ()) or (0,))[-1]
    if asked.size not in (None, size):
        raise InputError(
            f"out has room for {size}, but the call asks for {asked.size}", "pass only one of them"
        )
    evaluated = request.pair_fn is not None
    if out.pair_energies is not None and not evaluated:
        raise InputError("out holds the values of a pair function", "pass that as pair_fn again")
    kind = asked.matrix, _is_segmented(out), request.vectors, request.distances, evaluated
    real, wide = request.batch.positions.dtype, request.index_dtype is INT64
    for name, shape, dtype in _public_arrays(extents_of(request, size), real, wide, *kind):
        array = getattr(out, name)
        if not isinstance(array, np.ndarray):
            raise InputError(f"out has no {name} array", "make it with the options of this call")
        if array.shape != shape or array.dtype != dtype:
            raise InputError(
                f"out.{name} has shape {array.shape} and dtype {array.dtype}, "
                f"but this call needs shape {shape} and dtype {dtype}"
            )
    if request.searched_systems is not None:
        _check_same_rows(out, asked, request)

    segment_ptr = vars(out)["segment_ptr"] if _is_segmented(out) else None
    if asked.segment_ptr is not None and not _same(asked.segment_ptr, segment_ptr):
        raise messages.other_segments()
    usable = None if segment_ptr is None else _usable_segments(segment_ptr, size, request.check)
    return Layout(asked.matrix, size, segment_ptr, usable, asked.fill_value, out)


def _is_segmented(out: Any) -> bool:
    return out._segments_needed is not None


def extents_of(request: Request, size: Any) -> Extents:
    return Extents(size, request.rows, len(request.batch.positions), request.batch.num_systems)


def dtype_of(kind: str, real: np.dtype) -> np.dtype:
    return _DTYPES.get(kind, real)


@functools.lru_cache(64)
def _public_arrays(
    extents: Extents, real: np.dtype, wide: bool, *kind: bool
) -> list[tuple[str, tuple[int, ...], np.dtype]]:
    names = [name for name in field_names(*kind) if name[0] != "_"]
    described = shapes_and_kinds(names, extents, wide).items()
    return [(name, shape, dtype_of(number, real)) for name, (shape, number) in described]


def check_memory(outs: list[Any], request: Request) -> None:
    """Refuse arrays that share memory. A kernel would overwrite the indices that it relies on."""
    arrays = [("positions", request.batch.positions)]
    for out in outs:
        fields = vars(out).items()
        arrays += [(f"out.{n}", a) for n, a in fields if n[0] != "_" and isinstance(a, np.ndarray)]
    for name, array in arrays[1:]:
        if not array.flags.carray:
            raise InputError(f"{name} must be writable and contiguous")
    for (name, array), (other_name, other) in itertools.combinations(arrays, 2):
        if np.may_share_memory(array, other):
            raise InputError(f"{name} and {other_name} share memory", "each needs its own")


def _same(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    return first is second or (
        first is not None and second is not None and np.array_equal(first, second)
    )


def _check_same_rows(out: Any, asked: Layout, request: Request) -> None:
    batch, atoms = request.batch, request.batch.num_atoms
    labels = out._labels
    if batch.original_indices is None and labels is not None and (labels[1:] > labels[:-1]).all():
        labels = None  # a pytree keeps them even if no atom was moved
    alike = {
        "number of atoms": out._atom_count() == atoms,
        "batch": _same(out._offsets, batch.offsets) and _same(labels, batch.original_indices),
        "targets": _same(out._targets, request.targets),
        "fill_value": not asked.matrix or out.fill_value == asked.padding_index(atoms),
    }
    for what, same in alike.items():
        if not same:
            raise messages.other_rows(what)


def _usable_segments(segment_ptr: np.ndarray, slots: int, check: bool) -> np.ndarray | None:
    """Which segments lie within the buffers and clear of the others, or `None` if all do."""
    begins, ends = segment_ptr[:-1], segment_ptr[1:]
    usable = (begins >= 0) & (begins <= ends) & (ends <= slots)
    if usable.all():
        return None
    if check:
        system = int(usable.argmin())
        raise messages.malformed_segment(system, begins[system], ends[system], slots)
    filled = np.flatnonzero(usable & (begins < ends))
    first, last = np.sort(begins[filled]), np.sort(ends[filled])
    touching = np.searchsorted(first, ends[filled]) - np.searchsorted(last, begins[filled], "right")
    usable[filled] = touching == 1
    return np.asarray(usable)

"""The arguments that say where pairs go: sizes, `out` and `rebuild`."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from .._arrays.host import INT32, INT64, as_flags, as_integers
from .._arrays.scalars import as_count, as_switch
from ..errors import InputError
from .request import Request
from .results import NeighborList, NeighborMatrix, read_fill_value

_MOST_SLOTS = 2**56


class Layout(NamedTuple):
    """Of one cutoff's result."""

    matrix: bool = False
    size: int | None = None  # a list's slots or a matrix's width; None for just what is needed
    segment_ptr: np.ndarray | None = None
    usable_segments: np.ndarray | None = None  # None if all are
    fill_value: int = 0
    out: Any = None

    @property
    def size_name(self) -> str:
        """The argument that fixes this layout's size."""
        return "width" if self.matrix else "capacity" if self.segment_ptr is None else "segments"


EXACT_LIST = Layout()


def read_layouts(
    request: Request,
    matrix: bool,
    size: Any = None,
    segments: Any = None,
    fill_value: Any = None,
    out: Any = None,
    rebuild: Any = None,
    check: Any = True,
) -> list[Layout]:
    """One layout per cutoff. Also tells the request what to search and what to compute."""
    request.check = as_switch("check", check)
    if size is not None and segments is not None:
        raise InputError("capacity and segments both set the number of slots; pass only one")
    if rebuild is not None:
        if out is None:
            raise InputError("rebuild keeps the pairs of an earlier result; pass that as out")
        request.search_only(_per_system("rebuild", as_flags("rebuild", rebuild), request))
    if segments is not None and request.several and not _is_nested(segments):
        segments = [segments] * len(request.cutoffs)
    if request.several and out is not None and not isinstance(out, tuple | list):
        raise InputError("with a tuple of cutoffs, out must be a tuple of results too")

    size_name, layouts = Layout(matrix).size_name, []
    outs = _per_cutoff("out", out, request)
    for earlier in outs:
        request.vectors |= getattr(earlier, "vectors", None) is not None
        request.distances |= getattr(earlier, "distances", None) is not None
    for slots, sizes, earlier in zip(
        _per_cutoff(size_name, size, request),
        _per_cutoff("segments", segments, request),
        outs,
        strict=True,
    ):
        layout = Layout(matrix)
        if slots is not None:
            layout = Layout(
                matrix, as_count(size_name, slots, most=2**31 - 1 if matrix else _MOST_SLOTS)
            )
        elif sizes is not None:
            segment_ptr = _segment_ptr(sizes, request)
            layout = Layout(matrix, int(segment_ptr[-1]), segment_ptr)
        if matrix:
            default = len(request.batch.positions)
            if (
                isinstance(earlier, NeighborMatrix)
                and earlier.fill_value != earlier._origin.num_atoms
            ):
                default = earlier.fill_value
            layout = layout._replace(fill_value=read_fill_value(fill_value, default))
        layouts.append(layout if earlier is None else _reuse(earlier, layout, request))
    if out is not None:
        _refuse_shared_memory(outs, request)
    return layouts


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or getattr(value, "shape", ()) != ()


def _is_nested(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_is_sequence, value))
    return getattr(value, "ndim", 0) == 2


def _per_cutoff(name: str, value: Any, request: Request) -> list[Any]:
    count = len(request.cutoffs)
    if not request.several or not _is_sequence(value):
        return [value] * count
    if len(value) != count:
        raise InputError(
            f"{name} needs one entry for each of the {count} cutoffs, got {len(value)}"
        )
    return list(value)


def _per_system(name: str, values: np.ndarray, request: Request) -> np.ndarray:
    systems = request.batch.num_systems
    if values.shape not in ((), (systems,)):
        raise InputError(f"{name} must have shape ({systems},), one per system; got {values.shape}")
    return values if values.ndim else np.full(systems, values)


def _segment_ptr(value: object, request: Request) -> np.ndarray:
    sizes = _per_system("segments", as_integers("segments", value), request)
    if sizes.size and sizes.min() < 0:
        raise InputError(
            f"segments must not be negative, but system {sizes.argmin()} has {sizes.min()}"
        )
    if sizes.sum(dtype=float) > _MOST_SLOTS:
        raise InputError(
            f"segments add up to {sizes.sum(dtype=float):.3g} slots, which cannot fit in memory"
        )
    return np.concatenate([[0], sizes.cumsum()])


def _reuse(out: Any, asked: Layout, request: Request) -> Layout:
    """The layout of an earlier result, once it is known to be safe to write to."""
    kind = NeighborMatrix if asked.matrix else NeighborList
    if not isinstance(out, kind):
        raise InputError(f"out must be a {kind.__name__}, got a {type(out).__name__}")
    first = out.indices if isinstance(out, NeighborMatrix) else out.i
    size = (getattr(first, "shape", ()) or (0,))[-1]
    if asked.size not in (None, size):
        raise InputError(
            f"out has room for {size}, but the call asks for {asked.size}; pass only one of them"
        )
    for name, (shape, dtype) in _expected_arrays(out, size, request).items():
        array = getattr(out, name)
        if not isinstance(array, np.ndarray):
            raise InputError(f"out has no {name} array; make it with the options of this call")
        if array.shape != shape or array.dtype != dtype:
            raise InputError(
                f"out.{name} has shape {array.shape} and dtype {array.dtype}, "
                f"but this call needs shape {shape} and dtype {dtype}"
            )
        if not array.flags.carray:
            raise InputError(f"out.{name} must be writable and contiguous")
    if request.searched_systems is not None:
        _check_same_rows(out, asked, request)

    segment_ptr = vars(out)["segment_ptr"] if _is_segmented(out) else None
    if asked.segment_ptr is not None and not _same(asked.segment_ptr, segment_ptr):
        raise InputError("segments differs from the segments of out; pass only one of them")
    usable = None if segment_ptr is None else _usable_segments(segment_ptr, size, request.check)
    return Layout(asked.matrix, size, segment_ptr, usable, asked.fill_value, out)


def _is_segmented(out: Any) -> bool:
    return getattr(out, "_segments_needed", None) is not None


def _expected_arrays(out: Any, size: int, request: Request) -> dict[str, tuple[Any, np.dtype]]:
    rows, systems, real = request.rows, request.batch.num_systems, request.batch.positions.dtype
    arrays: dict[str, tuple[Any, np.dtype]] = {"counts": ((rows,), INT32)}
    if isinstance(out, NeighborMatrix):
        slots: tuple[int, ...] = (rows, size)
        arrays["indices"] = (slots, INT32)
    else:
        slots = (size,)
        arrays |= {"i": (slots, INT32), "j": (slots, INT32), "ptr": ((rows + 1,), INT64)}
        if _is_segmented(out):
            arrays |= {
                "segment_ptr": ((systems + 1,), INT64),
                "segment_counts": ((systems,), INT64),
            }
    arrays["shifts"] = ((*slots, 3), INT32)
    if request.vectors:
        arrays["vectors"] = ((*slots, 3), real)
    if request.distances:
        arrays["distances"] = (slots, real)
    return arrays


def _refuse_shared_memory(outs: list[Any], request: Request) -> None:
    """Kernels trust what they read, so nothing that they read or write may be written twice."""
    arrays = [("positions", request.batch.positions)]
    for out in outs:
        if out is None:
            raise InputError("out must hold a result for every cutoff")
        fields = vars(out).items()
        arrays += [(f"out.{n}", a) for n, a in fields if n[0] != "_" and isinstance(a, np.ndarray)]
    for (name, array), (other_name, other) in itertools.combinations(arrays, 2):
        if np.may_share_memory(array, other):
            raise InputError(f"{name} and {other_name} share memory; each needs its own")


def _same(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    return first is second or (
        first is not None and second is not None and np.array_equal(first, second)
    )


def _check_same_rows(out: Any, asked: Layout, request: Request) -> None:
    origin, batch = out._origin, request.batch
    alike = {
        "number of atoms": origin.num_atoms == len(batch.positions),
        "batch": _same(origin.offsets, batch.offsets) and _same(origin.labels, batch.labels),
        "targets": _same(origin.targets, request.targets),
        "fill_value": getattr(out, "fill_value", 0) == asked.fill_value,
    }
    for what, same in alike.items():
        if not same:
            raise InputError(
                f"rebuild keeps pairs of out, whose {what} was not this call's; leave rebuild out"
            )


def _usable_segments(segment_ptr: np.ndarray, slots: int, check: bool) -> np.ndarray | None:
    """Which segments lie within the buffers and clear of the others, or `None` if all do."""
    begins, ends = segment_ptr[:-1], segment_ptr[1:]
    usable = (begins >= 0) & (begins <= ends) & (ends <= slots)
    if usable.all():
        return None
    if check:
        system = usable.argmin()
        raise InputError(
            f"out.segment_ptr gives system {system} the slots {begins[system]} to {ends[system]}, "
            f"but segments must not be negative, be reversed, overlap or pass the {slots} slots"
        )
    filled = np.flatnonzero(usable & (begins < ends))
    first, last = np.sort(begins[filled]), np.sort(ends[filled])
    touching = np.searchsorted(first, ends[filled]) - np.searchsorted(last, begins[filled], "right")
    usable[filled] = touching == 1
    return np.asarray(usable)

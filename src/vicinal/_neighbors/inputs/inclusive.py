"""The inputs of an inclusive Verlet list: its wider cutoff, and the arrays of its pairs."""

from typing import Any, NamedTuple

from ..._arrays.detection import framework_or_numpy
from ..._arrays.framework import Array
from ..._arrays.host import BOOL, FLOAT32, FLOAT64, INT32, INT64
from .batch import length, rank
from .cutoffs import Radii, SystemCutoffs, TypeCutoffs
from .graphs import GraphRows, check_array, check_rows

_ABOVE_SINGLE_ROUNDING = 1 + 2.0**-22


def may_be_inclusive(options: dict[str, Any]) -> bool:
    """False if an option depends on the present distances or shifts, so needs the exact pairs."""
    exclude = options.get("exclude")
    names_shifts = rank(exclude) == 2 and length(exclude) > 0 and _columns(exclude) == 5
    by_distance = "nearest" in options or "pair_fn" in options or options.get("sort") == "distance"
    return options["layout"] is not None and not (names_shifts or by_distance)


def _columns(table: Any) -> Any:
    return length(table[0]) if isinstance(table, tuple) else table.shape[1]


def widened_cutoff(cutoff: Any, skin: float) -> Any:
    """A length that is not valid stays as it is, and so do types that have no pairs."""
    if isinstance(cutoff, Radii):
        return Radii(_widened(cutoff.radii, 0.5 * skin, True))
    if isinstance(cutoff, SystemCutoffs):
        return SystemCutoffs(_widened(cutoff.cutoffs, skin, False))
    if isinstance(cutoff, TypeCutoffs):
        lengths = {key: _widened(each, skin, False) for key, each in cutoff.cutoffs.items()}
        return TypeCutoffs(cutoff.types, lengths, _widened(cutoff.default, skin, False))
    return _widened(cutoff, skin, False)


def _widened(lengths: Any, margin: float, widens_zero: bool) -> Any:
    if isinstance(lengths, tuple):
        return tuple([_widened(each, margin, widens_zero) for each in lengths])
    is_widened = lengths >= 0 if widens_zero else lengths > 0
    if isinstance(lengths, (int, float)):
        return lengths + margin if is_widened else lengths
    framework = framework_or_numpy(lengths)
    xp = framework.xp
    if lengths.dtype != xp.float32:
        lengths = xp.astype(lengths, framework.real_dtype(), copy=False)
    wider = lengths + margin
    if lengths.dtype == xp.float32:
        wider = wider * _ABOVE_SINGLE_ROUNDING
    return xp.where(is_widened, wider, lengths)


class RefreshRequest(NamedTuple):
    """NumPy's arrays or `DeviceArray`s, as `fields.py` and `inclusive_state.py` describe them."""

    rows: GraphRows
    shifts: Array
    targets: Array
    intact: Array
    positions: Array
    cells: Array  # float64
    atom_systems: Array
    jumps: Array
    jumped: Array
    is_symmetric: bool  # whether each pair's reverse is there too


def check_refresh(request: RefreshRequest, changed: dict[str, Array]) -> None:
    """The kernels check the values of the indices, but rely on the shapes and the dtypes."""
    rows, slots = request.rows, request.rows.neighbors.shape
    atoms, systems = len(request.positions), len(request.cells)
    check_rows(rows)
    check_array(request.shifts, [(*slots, 3)], INT32)
    check_array(request.targets, [rows.counts.shape], INT32, INT64)
    check_array(request.intact, [(systems,)], BOOL)
    check_array(request.atom_systems, [(atoms,)], INT32)
    check_array(request.jumps, [(atoms, 3)], INT32)
    check_array(changed.get("vectors"), [(*slots, 3)], FLOAT32, FLOAT64)
    check_array(changed.get("distances"), [slots], FLOAT32, FLOAT64)

"""The checked blueprints of recent kinds of GPU call, which a loop need not make again."""

import collections
import contextlib
from typing import Any

from ..._arrays.device import DeviceArray
from ..._arrays.host import as_array
from ...errors import InputError
from .. import refusals
from ..calls import Arguments
from ..cuda.arguments import as_search
from ..cuda.blueprint import Blueprint
from ..layout import Layout
from ..pair_functions import PairFunction
from ..planning import Plan
from ..request import Request
from .arguments import is_result, map_leaves, present_arrays
from .stand_ins import outs_fit, read_stand_ins

_KEPT_BLUEPRINTS, _LONGEST_KEY = 64, 2**16
_blueprints: collections.OrderedDict[str, tuple[Blueprint, bool]] = collections.OrderedDict()


def _described(value: Any) -> Any:
    if is_result(value):
        return type(value).__name__, present_arrays(value), value._constants()
    if isinstance(value, (DeviceArray, PairFunction)):
        return value
    if isinstance(value, Plan):
        return value.method
    array = as_array("an argument", value) if not hasattr(value, "items") else None
    if array is None or array.dtype.kind in "OT" or array.nbytes > _LONGEST_KEY:
        return "?" * _LONGEST_KEY  # such a call is not remembered
    return array.shape, array.dtype.str, array.tobytes()


def blueprint_of(kind: bool | str, arguments: Arguments) -> tuple[Blueprint, bool]:
    """For arguments that hold `DeviceArray`s; also whether `out` has the shapes of this call.

    `kind` names a procedure, or tells whether a search is for a matrix.
    """
    key = repr((kind, map_leaves(arguments, _described)))
    found = _blueprints.get(key)
    if found is None:
        procedure = kind if isinstance(kind, str) else None
        if procedure is not None:
            read_stand_ins(False, arguments)
            arguments = as_search(procedure, arguments)
        request, layouts = read_stand_ins(bool(kind), arguments)
        fits = outs_fit(arguments, request, layouts)
        found = Blueprint(request, layouts, arguments, procedure), fits
        _check_fixed(found[0], arguments)
        if "rebuild" in arguments:
            _check_kept(found[1], request, layouts)
        if len(key) < _LONGEST_KEY:
            _blueprints[key] = found
            if len(_blueprints) > _KEPT_BLUEPRINTS:
                with contextlib.suppress(KeyError):
                    _blueprints.popitem(last=False)
    return found


def _check_fixed(blueprint: Blueprint, arguments: Arguments) -> None:
    for layout in blueprint.layouts:
        if layout.size is None and not blueprint.check:
            size = "a list or a NumPy array as segments" if "segments" in arguments else None
            raise InputError(
                "check=False never reads from the GPU, so the result needs a fixed shape; "
                f"pass {size or layout.size_name + '='}"
            )


def _check_kept(fits: bool, request: Request, layouts: list[Layout]) -> None:
    """As far as shapes tell. Kernels compare the values."""
    atoms = len(request.batch.positions)
    for layout in layouts:
        if layout.out._atom_count() != atoms:
            raise refusals.other_rows("number of atoms")
        if layout.matrix and layout.out.fill_value != layout.padding_index(atoms):
            raise refusals.other_rows("fill_value")
        if (layout.out._targets is None) != (request.targets is None):
            raise refusals.other_rows("targets")
    if not fits:
        raise refusals.other_rows("batch")

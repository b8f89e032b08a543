"""The launch plans of recent kinds of GPU call, so that a loop checks and plans only once."""

import collections
import contextlib
from typing import Any

from ..._arrays.device import DeviceArray
from ..._arrays.host import as_array
from ..cuda.launch_plan import LaunchPlan
from ..inputs.leaves import is_result, map_leaves, present_arrays
from ..inputs.pair_functions import PairFunction
from ..operations.operation import Operation
from ..results.plan import Plan

_MAX_PLANS, _LONGEST_KEY = 64, 2**16
_plans: collections.OrderedDict[str, LaunchPlan] = collections.OrderedDict()


def launch_plan_of(operation: Operation) -> LaunchPlan:
    """For an operation whose arrays are `DeviceArray`s."""
    key = repr((operation.name, map_leaves(operation.inputs(), _key_of)))
    plan = _plans.get(key)
    if plan is None:
        plan = operation.plan_launches()
        if len(key) < _LONGEST_KEY:
            _plans[key] = plan
            if len(_plans) > _MAX_PLANS:
                with contextlib.suppress(KeyError):  # another thread has emptied it
                    _plans.popitem(last=False)
    return plan


def _key_of(value: Any) -> Any:
    """Something whose `repr` has all that a plan takes from this value."""
    if is_result(value):
        return type(value).__name__, present_arrays(value), value._constants()
    if isinstance(value, DeviceArray):
        return value
    if isinstance(value, PairFunction):
        return value, id(value._current())
    if isinstance(value, Plan):
        return value.method
    array = as_array("an argument", value) if not hasattr(value, "items") else None
    if array is None or array.dtype.kind in "OT" or array.nbytes > _LONGEST_KEY:
        return "?" * _LONGEST_KEY  # such a call is not remembered
    return array.shape, array.dtype.str, array.tobytes()

"""The launch plans of recent kinds of GPU call, so that a loop checks and plans only once."""

import collections
import contextlib
from typing import Any

from ..cuda.launch_plan import LaunchPlan
from ..operations.operation import Operation
from .call_kinds import kind_of_call

_MAX_PLANS = 64
# The latest plan of each kind, and the sizes that it is for.
_plans: collections.OrderedDict[Any, list[tuple[LaunchPlan, Any]]] = collections.OrderedDict()


def launch_plan_of(operation: Operation) -> LaunchPlan:
    """For an operation whose arrays are `DeviceArray`s."""
    described = kind_of_call(operation)
    if described is None:
        return operation.plan_launches()
    kind, sizes, host_values = described
    latest = _plans.get(kind)
    if latest is None:
        plan = operation.plan_launches()
        # The host's arrays may be large, and every later call brings its own.
        emptied = {field: array[:0] for field, array in host_values.items()}
        _plans[kind] = [(plan.adapted(sizes, emptied), sizes)]
        if len(_plans) > _MAX_PLANS:
            with contextlib.suppress(KeyError):  # another thread has emptied it
                _plans.popitem(last=False)
        return plan
    with contextlib.suppress(KeyError):  # another thread has dropped it
        _plans.move_to_end(kind)
    plan, planned_sizes = latest[0]
    if host_values or sizes != planned_sizes:
        plan = plan.adapted(sizes, host_values)
        if not host_values:
            latest[0] = plan, sizes
    return plan

"""Checking that the arrays of a call belong to one framework and one device."""

from typing import Any

from ..._arrays.detection import check_together
from ..._arrays.framework import Array, Framework
from ..._arrays.host import is_foreign
from ..._arrays.quantities import is_quantity, refuse_quantity
from ...errors import InputError
from ..inputs.call import Call
from ..inputs.leaves import CONTAINERS, PLAIN_TYPES, is_result, map_leaves, present_arrays
from ..inputs.options import STATIC_NAMES
from ..results.fields import SEGMENT_FIELDS


def check_arrays(framework: Framework, call: Call) -> bool:
    """Returns whether any array is abstract. Static options that are arrays become numbers."""
    positions, arguments = call.positions, call.arguments
    abstract = [positions] if framework.is_abstract(positions) else []
    for name, value in tuple(call.inputs().items())[1:]:
        if type(value) not in PLAIN_TYPES:
            checked = _checked(framework, name, value, positions, abstract)
            if name in arguments:
                arguments[name] = checked  # type: ignore[literal-required]
    if "index_dtype" in arguments and framework.index_dtype() != framework.xp.int64:
        arguments["index_dtype"] = "int32"  # as for every other int64 array of such a framework
    return len(abstract) > 0


def _checked(
    framework: Framework, name: str, value: Any, positions: Array, abstract: list[Array]
) -> Any:
    if type(value) is not type(positions) and is_quantity(value):
        refuse_quantity(name, value)
    if type(value) is type(positions) or is_foreign(value):
        check_together(framework, name, value, positions)
        if name in STATIC_NAMES:
            return framework.read(name, value)
        if framework.is_abstract(value):
            abstract.append(value)
        return value
    if is_result(value):
        for field in SEGMENT_FIELDS if value._segments_needed is not None else ():
            if getattr(value, field) is None:
                raise InputError(
                    f"{name} has no {field} array", "make it with a call like this one"
                )
        for field, array in present_arrays(value).items():
            if not is_foreign(array):
                raise InputError(
                    f"{name}.{field} does not come from {framework.name} as positions does",
                    "pass the result of a call with such positions",
                )
            _checked(framework, name, array, positions, abstract)
        return value
    if not isinstance(value, CONTAINERS):
        return value

    def visit(leaf: Any) -> Any:
        if name == "cell" and is_foreign(leaf):
            raise InputError("cell is a list of arrays, whose gradients would be lost", "stack it")
        return _checked(framework, name, leaf, positions, abstract)

    return map_leaves(value, visit)

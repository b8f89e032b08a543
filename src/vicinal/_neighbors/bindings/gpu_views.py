"""An operation on a framework's CUDA arrays, as the same operation on `DeviceArray`s."""

import functools
import itertools
from typing import Any, TypeVar

import numpy as np

from ..._arrays.device import DeviceArray
from ..._arrays.framework import Array, Framework
from ..._arrays.host import BOOL, FLOAT32, FLOAT64, INT32, INT64, is_foreign
from ...errors import InputError
from ..inputs.batch import MAX_EMPTY_SYSTEMS_WITHOUT_COUNT, stacked_count
from ..inputs.leaves import PLAIN_TYPES, as_list, is_result, map_leaves, present_arrays
from ..inputs.options import REAL_NAMES, STATIC_NAMES, Arguments
from ..inputs.pair_functions import PairFunction
from ..inputs.terms import TermParams
from ..operations.operation import Operation
from ..results.fields import SEGMENT_FIELDS

AnyOperation = TypeVar("AnyOperation", bound=Operation)
_CONSTANTS = frozenset((*PLAIN_TYPES, np.ndarray, np.int32, np.int64, np.float32, np.float64))
_KERNEL_DTYPES = frozenset((FLOAT32, FLOAT64, INT32, INT64, BOOL))
# The inputs for which fewer dtypes need no conversion. A static option must become a number.
_FEWER_DTYPES = dict.fromkeys(REAL_NAMES, frozenset((FLOAT32, FLOAT64))) | dict.fromkeys(
    STATIC_NAMES, frozenset[np.dtype]()
)


def on_device(framework: Framework, operation: AnyOperation) -> AnyOperation:
    """The operation with a `DeviceArray` for each array. It must have passed `check_arrays`."""
    may_be_plain = framework.is_eager_on_gpu(operation.positions)
    viewed = plain_on_device(framework, operation) if may_be_plain else None
    return viewed or _converted(framework, operation)


def plain_on_device(framework: Framework, operation: AnyOperation) -> AnyOperation | None:
    """A short cut past `check_arrays` and all conversions, or `None` if the call needs them."""
    inputs = operation.inputs()
    device, view_of = inputs["positions"].device, framework.plain_gpu_view
    for name, value in inputs.items():
        if type(value) not in _CONSTANTS:
            view = view_of(value, device)
            if view is None:
                view = _plain_nested(framework, name, value, device)
                if view is None:
                    return None
            elif view.dtype not in _FEWER_DTYPES.get(name, _KERNEL_DTYPES):
                return None
            inputs[name] = view
    return _completed(framework, operation.from_inputs(inputs))


def _plain_nested(framework: Framework, name: str, value: Any, device: Any) -> Any:
    if name in ("verlet_state", "changed") and type(value) is dict:
        return _plain_arrays(framework, value, device)
    if name == "out" and is_result(value):
        arrays = _plain_arrays(framework, present_arrays(value), device)
        if arrays is None or ("_segments_needed" in arrays and SEGMENT_FIELDS - arrays.keys()):
            return None
        return value._from_arrays(arrays, value._constants(), False)
    return value if isinstance(value, PairFunction) or _holds_constants(value) else None


def _plain_arrays(framework: Framework, arrays: dict[str, Array], device: Any) -> Any:
    views = {}
    for name, array in arrays.items():
        view = views[name] = framework.plain_gpu_view(array, device)
        if view is None or view.dtype not in _KERNEL_DTYPES:
            return None
    return views


def _holds_constants(value: Any) -> bool:
    return type(value) in (list, tuple) and (
        _CONSTANTS.issuperset(map(type, value)) or all(map(_holds_constants, value))
    )


def with_kernel_dtype(framework: Framework, name: str, value: Any) -> Any:
    """An input with its integers as reals where those are meant, and else as int32 or int64."""
    if type(value) in PLAIN_TYPES or name in ("out", "pbc", "rebuild"):
        return value
    if isinstance(value, TermParams):
        convert_term = functools.partial(with_kernel_dtype, framework, name)
        return value.mapped(convert_term, convert_term)
    xp, is_real = framework.xp, name in REAL_NAMES and not hasattr(value, "types")

    def convert(array: Any) -> Any:
        if not is_foreign(array) or array.dtype in (xp.float32, xp.float64):
            return array
        usable = not is_real and array.dtype in (xp.int32, xp.int64)
        if usable or not xp.isdtype(array.dtype, "integral"):  # the checks refuse other dtypes
            return array
        return xp.astype(array, framework.real_dtype() if is_real else framework.index_dtype())

    return map_leaves(value, convert)


def _converted(framework: Framework, operation: AnyOperation) -> AnyOperation:
    like = operation.positions

    def moved(leaf: Any) -> Any:
        return framework.to_device(leaf, like) if is_foreign(leaf) else leaf

    def writable_views(arrays: dict[str, Array], message: str) -> dict[str, DeviceArray]:
        views = {}
        for field, array in arrays.items():
            own = array if framework.writes_in_place else framework.copy(moved(array))
            views[field] = framework.gpu_view(own)
            if views[field].owner is not own:
                raise InputError(message.format(field))
        return views

    def view(leaf: Any) -> Any:
        if is_result(leaf):
            views = writable_views(present_arrays(leaf), "out.{} must be writable and contiguous")
            return leaf._from_arrays(views, leaf._constants())
        return framework.gpu_view(leaf) if is_foreign(leaf) else leaf

    def view_input(name: str, value: Any) -> Any:
        if type(value) in PLAIN_TYPES:
            return value
        if name == operation.replaced_input and type(value) is dict and operation.overwrites():
            return writable_views(value, "a Verlet list must be contiguous to be updated in place")
        return map_leaves(with_kernel_dtype(framework, name, map_leaves(value, moved)), view)

    return _completed(framework, operation.map_inputs(view_input))


def _completed(framework: Framework, viewed: AnyOperation) -> AnyOperation:
    if "batch_idx" in viewed.arguments:
        count_systems(framework, viewed.arguments)
    if "out" in viewed.arguments:
        _refuse_shared_memory(viewed.arguments)
    return viewed


def count_systems(framework: Framework, arguments: Arguments) -> None:
    """Fill in `num_systems` where only the values of `batch_idx` tell it."""
    labels: Any = arguments.get("batch_idx")
    labels = labels.owner if isinstance(labels, DeviceArray) else labels
    if "num_systems" in arguments or not is_foreign(labels):
        return
    if stacked_count(arguments.get("cell"), arguments.get("pbc")) is not None:
        return
    if arguments.get("check") is False:
        raise InputError("check=False never reads from the GPU, so batch_idx needs num_systems=")
    if labels.ndim == 1 and labels.shape[0] and framework.xp.isdtype(labels.dtype, "integral"):
        most = labels.shape[0] + MAX_EMPTY_SYSTEMS_WITHOUT_COUNT
        arguments["num_systems"] = min(max(int(framework.xp.max(labels)) + 1, 1), most)


def _refuse_shared_memory(arguments: Arguments) -> None:
    arrays = [("positions", arguments["positions"])]
    for out in filter(is_result, as_list(arguments["out"])):
        arrays += [(f"out.{name}", array) for name, array in present_arrays(out).items()]
    spans = sorted((a.address, a.address + a.nbytes, name) for name, a in arrays if a.nbytes)
    for (_, end, name), (begin, _, other) in itertools.pairwise(spans):
        if begin < end:
            raise InputError(f"{name} and {other} share memory", "each needs its own")

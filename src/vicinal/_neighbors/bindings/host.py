"""Running an operation on the host from inside compiled code, which hands over NumPy views."""

from collections.abc import Container
from typing import Any

import numpy as np

from ..._arrays.device import DeviceArray
from ...errors import InputError
from ..inputs.leaves import map_leaves
from ..operations.operation import Operation, Outputs

HostArrays = dict[str, np.ndarray]


def store(arrays: HostArrays, buffers: HostArrays) -> None:
    for name, buffer in buffers.items():
        if arrays[name] is not buffer:
            buffer[...] = arrays[name]


def run_compiled(
    operation: Operation, traced: Container[str], buffers: Outputs | None = None
) -> Outputs:
    """`traced` names the inputs whose values were unknown when the code was compiled.

    With `check=False`, unusable values in those give outputs that are not `ok`, as on a GPU.
    """

    def without_values(name: str, value: Any) -> Any:
        if name not in traced or name in ("out", "segments"):  # these two decide shapes
            return value
        return map_leaves(value, lambda array: DeviceArray(0, array.shape, array.dtype))

    try:
        return operation.compiled_outputs(buffers)
    except InputError as error:
        if operation.check:
            raise
        try:
            return operation.failed_outputs(operation.map_inputs(without_values))
        except InputError:  # the call is wrong whatever the values are
            raise error from None

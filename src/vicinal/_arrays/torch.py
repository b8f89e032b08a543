"""PyTorch tensors."""

import json
import weakref
from collections.abc import Container, Sequence
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch.compiler import is_dynamo_compiling

from .._runtime.threads import LentTeam
from ..errors import InputError
from . import torch_compat
from .device import ArrayGroup, DeviceArray, Strided
from .framework import (
    PYTREES,
    STORED_CONSTANTS,
    Array,
    Flatten,
    Framework,
    Function,
    Unflatten,
    require_version,
)
from .host import joined_rows

require_version("PyTorch", torch.__version__, (2, 11))
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_CONSTANT_TYPES = (float, bool, int, str, np.ndarray)
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TORCH_DTYPES = {
    np.dtype(name): getattr(torch, name)
    for name in ("bool", *_INTEGERS, "float16", "float32", "float64")
}
_NUMPY_DTYPES = {theirs: ours for ours, theirs in _TORCH_DTYPES.items()}
_GUARDS_READ_ALL_FIELDS = torch.__version__ < "2.13"  # it compares as a version
_computed_fields: weakref.WeakKeyDictionary[object, dict[object, Array]] = (
    weakref.WeakKeyDictionary()
)


class _Torch(Framework):
    writes_in_place = True
    differentiates = True

    def is_real_array(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.is_floating_point()

    def asarray(self, value: Any, like: Array) -> Array:
        if isinstance(value, torch.Tensor) or not is_dynamo_compiling():
            return super().asarray(value, like)
        return torch.as_tensor(value, device=like.device)

    def sum_by_label(self, values: Array, labels: Array, count: int) -> Array:
        return values.new_zeros(count).index_add(0, labels, values)

    def is_recording(self) -> bool:
        return torch_compat.is_recording()

    def may_be_recording(self) -> bool:
        return torch_compat.may_be_recording()

    def same_device(self, array: Array, other: Array) -> bool:
        return bool((array.is_cpu and other.is_cpu) or array.device == other.device)

    def is_abstract(self, array: Array) -> bool:
        return type(array) not in _PLAIN_TYPES or array.is_meta

    def may_differentiate(self, positions: Array, cell: Any, traced: bool) -> bool:
        if torch_compat.may_be_in_forward_mode():
            return True
        # Of the tracers, only `torch.compile` starts again when an input comes to need a gradient.
        restarts = is_dynamo_compiling() and not torch.compiler.is_exporting()
        if traced and (not restarts or torch_compat.may_be_in_transform()):
            return True
        wanted = positions.requires_grad or (isinstance(cell, torch.Tensor) and cell.requires_grad)
        return wanted and torch.is_grad_enabled()

    def untraced(self, function: Function, like: Array) -> Function:
        hides = self.may_be_recording() or self.is_abstract(like)
        return torch.compiler.disable(function) if hides else function

    def note_computed_field(self, result: object, field: object, array: Array) -> None:
        # Before 2.13, the compiler's guards read every field of a dataclass, and compare the
        # tensors by address. If one were freed at once, the next could seem to be the same.
        if _GUARDS_READ_ALL_FIELDS and not is_dynamo_compiling():
            _computed_fields.setdefault(result, {})[field] = array

    def to_host(self, name: str, array: Array) -> np.ndarray:
        try:
            view: np.ndarray = array.numpy(force=True)
        except (TypeError, RuntimeError) as error:
            self.check_precision(name, array)
            raise InputError(f"{name} is a tensor whose values cannot be read: {error}") from None
        return view

    def plain_views(self, values: Any, wanted: Container[str]) -> dict[str, Any] | None:
        if torch_compat.may_be_recording() or self.on_gpu(values["positions"]):
            return None
        views: dict[str, Any] = values.copy()
        try:
            for name, value in values.items():
                if type(value) is torch.Tensor and value.is_cpu and name in wanted:
                    views[name] = value.numpy(force=True)
                elif type(value) not in _CONSTANT_TYPES:
                    return None
        except (TypeError, RuntimeError):
            return None
        return views

    def check_precision(self, name: str, array: Array) -> None:
        if array.dtype.is_floating_point and array.dtype not in (torch.float32, torch.float64):
            raise InputError(
                f"{name} must hold float32, float64 or integer values, got dtype {array.dtype}"
            ) from None

    def written(self, arrays: dict[Any, Array], views: Any = None) -> dict[Any, Array]:
        # Their old derivatives no longer hold, and a graph that saved them must not go backward.
        arrays = {name: a.detach() if a.is_floating_point() else a for name, a in arrays.items()}
        for name, array in arrays.items():
            if views is not None and not array.is_cpu:
                array.copy_(torch.from_numpy(views[name]))
        torch.autograd.graph.increment_version(list(arrays.values()))
        return arrays

    def on_host(self, array: Array) -> bool:
        return bool(array.is_cpu)

    def on_gpu(self, array: Array) -> bool:
        return bool(array.is_cuda and torch.version.hip is None)

    def is_eager_on_gpu(self, array: Array) -> bool:
        return self.on_gpu(array) and not torch_compat.may_be_recording()

    def plain_gpu_view(self, array: Any, device: Any) -> DeviceArray | None:
        try:
            is_here = type(array) in _PLAIN_TYPES and array.device == device
            if is_here and array.is_contiguous() and not array.is_neg():
                dtype = _NUMPY_DTYPES[array.dtype]
                return DeviceArray(array.data_ptr(), (*array.shape,), dtype, array)
        except (KeyError, RuntimeError):  # an unusual dtype or layout
            pass
        return None

    def gpu_stream(self, array: Array) -> tuple[int, int]:
        ordinal = array.get_device()
        return ordinal, torch_compat.current_stream(ordinal)

    def gpu_view(self, array: Array) -> DeviceArray:
        if array.dtype not in _NUMPY_DTYPES or array.layout != torch.strided:
            self.check_precision("an array", array)
            raise InputError(f"a {array.layout} tensor of {array.dtype} cannot be searched")
        if not array.is_contiguous() or array.is_neg():
            array = array.detach().resolve_neg().contiguous()
        return DeviceArray(array.data_ptr(), tuple(array.shape), _NUMPY_DTYPES[array.dtype], array)

    def gpu_strided(self, array: Array) -> Strided:
        if array.layout != torch.strided:
            return super().gpu_strided(array)  # which refuses it
        layout = tuple(array.shape), array.stride(), _NUMPY_DTYPES[array.dtype]
        return DeviceArray.strided(array.data_ptr(), *layout, array)

    def gpu_empty(self, shape: tuple[int, ...], dtype: np.dtype, like: Array) -> DeviceArray:
        # With the keyword, PyTorch finds the right overload in two thirds of the time.
        array = torch.empty(size=shape, dtype=_TORCH_DTYPES[dtype], device=like.device)
        return DeviceArray(array.data_ptr(), shape, dtype, array)

    def gpu_empty_group(
        self,
        names: tuple[str, ...],
        shapes: Sequence[tuple[int, ...]],
        dtypes: tuple[np.dtype, ...],
        like: Array,
    ) -> ArrayGroup:
        empty, device, arrays = torch.empty, like.device, []
        for k, shape in enumerate(shapes):
            arrays.append(empty(size=shape, dtype=_TORCH_DTYPES[dtypes[k]], device=device))
        return ArrayGroup(names, list(map(torch.Tensor.data_ptr, arrays)), shapes, dtypes, arrays)

    def from_host(
        self, arrays: dict[str, np.ndarray], like: Array, apart: bool = False
    ) -> dict[str, Array]:
        """Unless they must be `apart`, as an operator's outputs, `i` and `j` keep their array."""
        tensors = dict(zip(arrays, map(torch.from_numpy, arrays.values())))  # noqa: B905
        if apart:  # NumPy gives an empty array strides of 0, on which PyTorch would compile again.
            tensors |= {k: t.new_empty(t.shape) for k, t in tensors.items() if not t.numel()}
        both = None if apart or "i" not in arrays else joined_rows(arrays["i"], arrays["j"])
        if both is not None:
            edge_index = torch.from_numpy(both)
            tensors["i"], tensors["j"] = edge_index[0], edge_index[1]
        if like.is_cpu:
            return tensors
        return {name: tensor.to(like.device) for name, tensor in tensors.items()}

    def team(self) -> LentTeam:
        return LentTeam(torch_compat.LIBRARY, torch.get_num_threads())

    def team_for(self, positions: Array) -> Any:
        """Only in training, where they have just worked and are still spinning."""
        return self.team() if positions.requires_grad else super().team_for(positions)

    def index_rows(self, first: Array, second: Array) -> Array:
        is_plain = not (self.is_traced(first) or self.is_traced(second))
        if is_plain and first.dtype == second.dtype == torch.int64 and first.shape == second.shape:
            size, memory = len(first), first.untyped_storage().data_ptr()
            follows = second.storage_offset() == first.storage_offset() + size
            is_dense = first.stride() == second.stride() == (1,)
            if follows and is_dense and second.untyped_storage().data_ptr() == memory:
                return first.as_strided((2, size), (size, 1))
        return super().index_rows(first, second)

    def read(self, name: str, scalar: Array) -> Any:
        return scalar.item() if scalar.ndim == 0 else super().read(name, scalar)

    def require(self, condition: Array, message: str, guarded: Array) -> Array:
        torch_compat.assert_async(condition, message)
        return guarded

    def stop_gradient(self, array: Array) -> Array:
        if array.is_floating_point() and torch.compiler.is_exporting():
            # `run_decompositions` drops `detach`, but no derivative passes through integers.
            bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[array.element_size()]
            return array.detach().view(bits).view(array.dtype)
        return array.detach()

    def copy(self, array: Array) -> Array:
        return array.clone()

    # `torch.compile` cannot follow what `xp` does for these two.
    def arange(self, size: int, like: Array) -> Array:
        return torch.arange(size, device=like.device)

    def cumsum(self, counts: Array) -> Array:
        return torch.nn.functional.pad(counts, (1, 0)).cumsum(0)

    def searchsorted(self, sorted_values: Array, size: int) -> Array:
        # Under vmap both must be mapped and dense, or PyTorch warns.
        numbers = self.arange(size, sorted_values) + sorted_values[:0].sum()
        return torch.searchsorted(sorted_values + 0, numbers, right=True)


TORCH = _Torch("PyTorch", array_api_compat.torch)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _register(pytree: Any, kind: type, flatten: Flatten, unflatten: Unflatten) -> None:
    # PyTorch takes None for a leaf, so absent arrays are left out.
    def with_keys(value: Any) -> tuple[list[Any], Any]:
        arrays, constants = flatten(value)
        names = tuple(name for name, array in arrays.items() if array is not None)
        return [(pytree.GetAttrKey(name), arrays[name]) for name in names], (names, constants)

    def without_keys(value: Any) -> tuple[list[Any], Any]:
        leaves, context = with_keys(value)
        return [array for _, array in leaves], context

    def stored_context(text: str) -> Any:
        names, constants = _tuples(json.loads(text))
        return names, STORED_CONSTANTS[kind](constants) if kind in STORED_CONSTANTS else constants

    pytree.register_pytree_node(
        kind,
        without_keys,
        lambda leaves, context: unflatten(dict(zip(context[0], leaves, strict=True)), context[1]),
        serialized_type_name=f"vicinal.{kind.__name__}",
        to_dumpable_context=json.dumps,
        from_dumpable_context=stored_context,
        flatten_with_keys_fn=with_keys,
    )


if torch_compat.pytree is not None:
    for _entry in PYTREES:
        _register(torch_compat.pytree, *_entry)

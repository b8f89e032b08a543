"""Pointer-based types for kernels: `Span` (a flat buffer) and `@struct` (a named record).

Numba's arrays and tuples are passed by value and reference-counted, which makes a kernel with
dozens of buffers slow to compile and to call. These two are plain C data that Python can read
and write as well.

Kernels compute in int64 and float64 only: narrower values widen on load and narrow on store.
With `NUMBA_BOUNDSCHECK=1` every access, vector or scalar, is checked, and a negative index is
an error rather than a wrap-around.
"""

import ctypes
import functools
import operator
from typing import Annotated, Any, Generic, TypeVar, cast, get_args, get_origin, overload

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils, config
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
    unbox,
)

T = TypeVar("T")
Element = TypeVar("Element", covariant=True)
INT64 = ir.IntType(64)
_BYTES = ir.IntType(8).as_pointer()
_MAX_DIMENSIONS = 64


class _SpanData(ctypes.Structure):
    _fields_ = (("address", ctypes.c_int64), ("size", ctypes.c_int64))


class Span(Generic[Element]):
    """A flat buffer that the kernel does not own. The class serves only in annotations."""

    address: int
    size: int

    @overload
    def __getitem__(self: "Span[np.integer[Any]]", index: int) -> int: ...
    @overload
    def __getitem__(self, index: int) -> Any: ...
    def __getitem__(self, index: int) -> Any: ...
    def __setitem__(self, index: int, value: float) -> None: ...


class SpanType(types.Type):
    """Numba's type for a `Span`."""

    stride = 1  # in elements, from one index to the next

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"{type(self).__name__}[{element}]")


class StructType(types.Type):
    """Numba's type for a reference to a struct. Python passes it to a kernel as an address."""

    def __init__(self, layout: Any) -> None:
        self.layout = layout
        super().__init__(layout.__name__)


def struct(declaration: type[T]) -> type[T]:
    """Turn a class of annotated fields into a C struct that both Python and kernels can use.

    A field is a number, a tuple of fields of one type, another struct, a span, or
    `Annotated[Span[T], n]` for `n` elements stored in place.
    """
    fields = declaration.__annotations__
    namespace = {
        "_fields_": [(name, _c_type(annotation)) for name, annotation in fields.items()],
        "__annotations__": fields,
        "__doc__": declaration.__doc__,
        "__module__": declaration.__module__,
    }
    return cast(type[T], type(declaration.__name__, (ctypes.Structure,), namespace))


def point_at(owner: Any, field: str, array: np.ndarray) -> None:
    """Point a struct's span at a contiguous array, which the caller must keep alive."""
    span = getattr(owner, field)
    span.address, span.size = array.ctypes.data, array.size


def address_of(record: Any) -> int:
    return ctypes.addressof(record)


@functools.cache
def element_dtype(layout: Any, field: str) -> Any:
    """The NumPy dtype of the elements of a struct's span."""
    return np.dtype(_c_type(get_args(layout.__annotations__[field])[0]))


def numba_type(annotation: Any) -> Any:
    """The Numba type that an annotation of a field or a kernel parameter stands for."""
    if get_origin(annotation) is Annotated:
        return numba_type(get_args(annotation)[0])
    if get_origin(annotation) is Span:
        return SpanType(numba_type(get_args(annotation)[0]))
    if get_origin(annotation) is tuple:
        return types.UniTuple(numba_type(get_args(annotation)[0]), len(get_args(annotation)))
    if annotation is None:
        return types.none
    if issubclass(annotation, ctypes.Structure):
        return StructType(annotation)
    return from_dtype(np.dtype(annotation))


def _c_type(annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        span, size = get_args(annotation)
        return _c_type(get_args(span)[0]) * size
    if get_origin(annotation) is Span:
        return _SpanData
    if get_origin(annotation) is tuple:
        return _c_type(get_args(annotation)[0]) * len(get_args(annotation))
    if issubclass(annotation, ctypes.Structure):
        return annotation
    return np.ctypeslib.as_ctypes_type(np.dtype(annotation))


@register_model(SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: SpanType) -> None:
        super().__init__(manager, span, [("data", types.voidptr), ("size", types.int64)])


register_model(StructType)(models.OpaqueModel)


def _widened(stored: Any) -> Any:
    """The type in which kernels compute with a value that is stored as `stored`."""
    if isinstance(stored, types.Integer):
        return types.int64
    return types.float64 if isinstance(stored, types.Float) else stored


def _size_in_bytes(stored: Any) -> int:
    if isinstance(stored, StructType):
        return ctypes.sizeof(stored.layout)
    return 1 if stored == types.boolean else int(stored.bitwidth) // 8


def _load(context: Any, builder: Any, stored: Any, address: Any) -> Any:
    if isinstance(stored, StructType):
        return address
    pointer = builder.bitcast(address, context.get_data_type(stored).as_pointer())
    return context.cast(
        builder, context.unpack_value(builder, stored, pointer), stored, _widened(stored)
    )


def _store(context: Any, builder: Any, stored: Any, address: Any, value: Any, given: Any) -> None:
    pointer = builder.bitcast(address, context.get_data_type(stored).as_pointer())
    context.pack_value(builder, stored, context.cast(builder, value, given, stored), pointer)


def _emit_bounds_error(context: Any, builder: Any, span_type: SpanType) -> None:
    if "nvptx" in builder.module.triple:
        # On a GPU an exception would silently end one thread, whereas a trap fails the launch.
        trap = ir.FunctionType(ir.VoidType(), [])
        builder.call(cgutils.get_or_insert_function(builder.module, trap, "llvm.trap"), [])
        builder.unreachable()
    else:
        message = f"out of bounds in a {span_type} in {builder.function.name}"
        context.call_conv.return_user_exc(builder, IndexError, (message,))


def element_address(
    context: Any, builder: Any, span_type: SpanType, span: Any, index: Any, count: Any = None
) -> Any:
    """Emit the address of `span[index]`, for an access of `count` elements (default one)."""
    if config.BOUNDSCHECK:
        count = INT64(1) if count is None else count
        spare = builder.sub(builder.extract_value(span, 1), builder.add(index, count))
        margin = builder.or_(builder.or_(index, count), spare)  # negative if out of bounds
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", margin, INT64(0))):
            _emit_bounds_error(context, builder, span_type)
    offset = builder.mul(index, INT64(span_type.stride * _size_in_bytes(span_type.element)))
    return builder.gep(builder.extract_value(span, 0), [offset], inbounds=True)


@type_callable(operator.getitem)
def _type_getitem(_context: Any) -> Any:
    def typer(span: Any, index: Any) -> Any:
        if isinstance(span, SpanType) and index == types.int64:
            return _widened(span.element)
        return None

    return typer


@lower_builtin(operator.getitem, SpanType, types.int64)
def _lower_getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span = signature.args[0]
    return _load(context, builder, span.element, element_address(context, builder, span, *args))


@type_callable(operator.setitem)
def _type_setitem(_context: Any) -> Any:
    def typer(span: Any, index: Any, value: Any) -> Any:
        return types.none if isinstance(span, SpanType) and index == types.int64 else None

    return typer


@lower_builtin(operator.setitem, SpanType, types.int64, types.Any)
def emit_store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span, _, given = signature.args
    address = element_address(context, builder, span, args[0], args[1])
    _store(context, builder, span.element, address, args[2], given)
    return context.get_dummy_value()


@infer_getattr
class _SpanAttributes(AttributeTemplate):
    key = SpanType

    def generic_resolve(self, span: SpanType, name: str) -> Any:
        return types.int64 if name in ("address", "size") else None


@lower_getattr_generic(SpanType)
def _lower_span_attribute(context: Any, builder: Any, _type: Any, span: Any, name: str) -> Any:
    if name == "size":
        return builder.extract_value(span, 1)
    return builder.ptrtoint(builder.extract_value(span, 0), INT64)


def _field(record: StructType, name: str) -> tuple[Any, Any]:
    """The stored type of a struct's field, and its offset in bytes."""
    stored = numba_type(record.layout.__annotations__[name])
    return stored, INT64(getattr(record.layout, name).offset)


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, record: StructType, name: str) -> Any:
        return _widened(_field(record, name)[0]) if name in record.layout.__annotations__ else None


@lower_getattr_generic(StructType)
def _lower_getattr(context: Any, builder: Any, record: Any, base: Any, name: str) -> Any:
    stored, offset = _field(record, name)
    address = builder.gep(base, [offset], inbounds=True)
    annotation = record.layout.__annotations__[name]
    if get_origin(annotation) is Annotated:
        return make_span(context, builder, stored, address, INT64(get_args(annotation)[1]))
    return _load(context, builder, stored, address)


@lower_setattr_generic(StructType)
def _lower_setattr(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    stored, offset = _field(signature.args[0], name)
    address = builder.gep(args[0], [offset], inbounds=True)
    _store(context, builder, stored, address, args[1], signature.args[1])


def make_span(context: Any, builder: Any, span_type: SpanType, data: Any, size: Any) -> Any:
    span = context.get_value_type(span_type)(ir.Undefined)
    return builder.insert_value(builder.insert_value(span, data, 0), size, 1)


@intrinsic
def window(_context: Any, span: Any, begin: Any, size: Any) -> Any:
    """The `size` elements of `span` from `begin` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = element_address(context, builder, span, *args)
        return make_span(context, builder, span, data, args[2])

    return span(span, types.int64, types.int64), emit


@intrinsic
def span_at(_context: Any, like: Any, address: Any, size: Any) -> Any:
    """The span of `size` elements at `address`, with the element type of `like`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return make_span(context, builder, like, builder.inttoptr(args[1], _BYTES), args[2])

    return like(like, types.int64, types.int64), emit


@intrinsic
def struct_at(_context: Any, like: Any, address: Any) -> Any:
    """The struct at `address`, with the type of `like`."""
    return like(like, types.int64), lambda _c, builder, _s, args: builder.inttoptr(args[1], _BYTES)


@intrinsic
def as_bytes(_context: Any, span: Any) -> Any:
    """The same memory as a span of uint8."""
    result = SpanType(types.uint8)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data, size = cgutils.unpack_tuple(builder, args[0], 2)
        size = builder.mul(size, INT64(_size_in_bytes(span.element)))
        return make_span(context, builder, result, data, size)

    return result(span), emit


@unbox(StructType)
def _unbox_struct(_record: StructType, address: Any, unboxing: Any) -> Any:
    return NativeValue(
        unboxing.pyapi.long_as_voidptr(address), is_error=unboxing.pyapi.c_api_error()
    )


@unbox(SpanType)
def _unbox_span(span: SpanType, array: Any, unboxing: Any) -> Any:
    """Convert an argument: a C-contiguous NumPy array of any shape, or `None` for an empty span."""
    builder, python = unboxing.builder, unboxing.pyapi
    # Numba's array header: meminfo, parent, items, item size, data, then shape and strides.
    header = cgutils.alloca_once(builder, INT64, size=5 + 2 * _MAX_DIMENSIONS)
    items, item_size, data = (builder.gep(header, [INT64(k)]) for k in (2, 3, 4))
    expected = INT64(_size_in_bytes(span.element))
    for slot, value in ((items, INT64(0)), (item_size, expected), (data, INT64(0))):
        builder.store(value, slot)
    status = python.numba_array_adaptor(array, builder.bitcast(header, _BYTES))
    given = builder.icmp_unsigned("!=", array, python.borrow_none())
    refused = builder.or_(
        builder.and_(given, cgutils.is_not_null(builder, status)),
        builder.icmp_signed("!=", builder.load(item_size), expected),
    )
    with cgutils.if_unlikely(builder, refused):
        python.err_set_string("PyExc_TypeError", f"a kernel expected an array for a {span}")
    pointer = builder.inttoptr(builder.load(data), _BYTES)
    value = make_span(unboxing.context, builder, span, pointer, builder.load(items))
    return NativeValue(value, is_error=refused)

"""The intrinsics that Numba has no function for, written in LLVM IR."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model

from .intrinsics import SharedArray

_SHARED_MEMORY = 3  # its address space
_QUAD = types.UniTuple(types.int32, 4)


def _quad_pointer(builder: Any, words: Any, index: Any) -> Any:
    return builder.gep(
        builder.bitcast(words, llvm.VectorType(llvm.IntType(32), 4).as_pointer()), [index]
    )


@intrinsic
def _load_quad(_context: Any, words: Any, _index: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        quad = builder.load(_quad_pointer(builder, *args), align=16)
        parts = [builder.extract_element(quad, llvm.IntType(32)(k)) for k in range(4)]
        return context.make_tuple(builder, _QUAD, parts)

    return _QUAD(words, types.int64), emit


@intrinsic
def _reload_quad(_context: Any, words: Any, _index: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        word = llvm.IntType(32)
        pointer = _quad_pointer(builder, *args)
        address = builder.addrspacecast(pointer, pointer.type.pointee.as_pointer(_SHARED_MEMORY))
        kind = llvm.FunctionType(llvm.LiteralStructType([word] * 4), [address.type])
        text = "ld.volatile.shared.v4.b32 {$0, $1, $2, $3}, [$4];"
        quad = builder.asm(kind, text, "=r,=r,=r,=r,l,~{memory}", [address], side_effect=True)
        return context.make_tuple(builder, _QUAD, cgutils.unpack_tuple(builder, quad, 4))

    return _QUAD(words, types.int64), emit


@intrinsic
def _store_quad(_context: Any, words: Any, _index: Any, _values: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointer = _quad_pointer(builder, *args[:2])
        quad = pointer.type.pointee(None)
        for k, part in enumerate(cgutils.unpack_tuple(builder, args[2])):
            quad = builder.insert_element(quad, part, llvm.IntType(32)(k))
        builder.store(quad, pointer, align=16)
        return context.get_dummy_value()

    return types.none(words, types.int64, _QUAD), emit


@intrinsic
def _divide(_context: Any, _dividend: Any, _divisor: Any) -> Any:
    result = types.UniTuple(types.int32, 2)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        quotient = builder.udiv(*args)
        remainder = builder.sub(args[0], builder.mul(quotient, args[1]))
        return context.make_tuple(builder, result, (quotient, remainder))

    return result(types.int32, types.int32), emit


@functools.cache
def shared_array(array: SharedArray) -> Any:
    element = from_dtype(np.dtype(array.dtype))

    def emit(context: Any, builder: Any, signature: Any, _args: Any) -> Any:
        memory = builder.module.globals.get(array.name)
        if memory is None:
            kind = llvm.ArrayType(context.get_data_type(element), array.size)
            memory = llvm.GlobalVariable(builder.module, kind, array.name, _SHARED_MEMORY)
            # Each function is a module of its own. This linkage gives them all the same array.
            memory.linkage, memory.align = "linkonce_odr", 16
            memory.initializer = kind(llvm.Undefined)
        return builder.addrspacecast(memory, context.get_value_type(signature.return_type))

    return intrinsic(lambda _context: (types.CPointer(element)(), emit))


def _atomic(signed: str, unsigned: str) -> Any:
    @intrinsic
    def update(_context: Any, pointer: Any, _index: Any, _value: Any) -> Any:
        element = pointer.dtype

        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            operation, address = (
                signed if element.signed else unsigned,
                builder.gep(args[0], [args[1]]),
            )
            return builder.atomic_rmw(operation, address, args[2], "monotonic")

        return element(pointer, types.int64, element), emit

    return update


class _StridedType(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("strided", types.int64)


@register_model(_StridedType)
class _StridedModel(models.StructModel):
    def __init__(self, manager: Any, loop: _StridedType) -> None:
        bounds = [("end", types.int64), ("step", types.int64)]
        super().__init__(manager, loop, [("index", types.EphemeralPointer(types.int64)), *bounds])


@lower_builtin("iternext", _StridedType)
def _lower_next(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    loop = context.make_helper(builder, signature.args[0], args[0])
    index = builder.load(loop.index)
    builder.store(builder.add(index, loop.step), loop.index)
    step = context.make_helper(builder, signature.return_type)
    step.first, step.second = index, builder.icmp_signed("<", index, loop.end)
    return step._getvalue()


@intrinsic
def _strided(_context: Any, _begin: Any, _end: Any, _step: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        loop = context.make_helper(builder, signature.return_type)
        begin, loop.end, loop.step = args
        loop.index = cgutils.alloca_once_value(builder, begin)
        return loop._getvalue()

    return _StridedType()(types.int64, types.int64, types.int64), emit


INTRINSICS = {
    "load_quad": _load_quad,
    "store_quad": _store_quad,
    "divide": _divide,
    "reload_quad": _reload_quad,
    "strided": _strided,
    "atomic_add": _atomic("add", "add"),
    "atomic_max": _atomic("max", "umax"),
    "atomic_exchange": _atomic("xchg", "xchg"),
}

"""Eight-lane vectors of float32 or int32, as portable LLVM IR.

The filter's inner loop uses the `widest` vectors. Vectors support `+`, `-`, `*`, `&`, `|`, `<<`
and `>>` (logical). A mask is an ordinary integer with one bit per lane. Code for AVX2 or AVX-512
always has a portable counterpart, for which LLVM falls back to narrower vectors or to scalars.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .native import INT64, element_address

LANES = 8
Lanes = Any  # the annotation for a vector
# `(first, low, mask)` stands for `number >> low & mask`, for eight numbers from index `first` on.
Field = tuple[int, int, int]
FIELD = types.UniTuple(types.int64, 3)
_INT32 = ir.IntType(32)
_INTS = ir.VectorType(_INT32, LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):
    def __init__(self, floating: bool, count: int = LANES) -> None:
        self.floating, self.count = floating, count
        super().__init__(f"{'float' if floating else 'int'}32x{count}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        element = ir.FloatType() if lanes.floating else _INT32
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


FLOAT_LANES, _int_lanes = _LanesType(True), _LanesType(False)
_quads = _LanesType(False, 4 * LANES)  # four integers for each lane


def _lanes_of(scalar: Any) -> _LanesType:
    return FLOAT_LANES if isinstance(scalar, types.Float) else _int_lanes


def _define_operator(symbol: Callable[..., Any], on_ints: str, on_floats: str = "") -> None:
    @type_callable(symbol)
    def _type(_context: Any) -> Any:
        return lambda left, right: left if isinstance(left, _LanesType) and left == right else None

    @lower_builtin(symbol, _LanesType, _LanesType)
    def _lower(_context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, on_floats if signature.args[0].floating else on_ints)(*args)


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "lshr")


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """Emit a vector of the given lanes. Those of `second` are numbered after those of `first`."""
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(lanes))


def vector_pointer(context: Any, builder: Any, span: Any, args: Any, vector: Any) -> Any:
    """Emit a pointer to a vector in a span. `args` begins with the span's value and the index."""
    address = element_address(context, builder, span, args[0], args[1], INT64(vector.count))
    return builder.bitcast(address, vector.as_pointer())


def store_shuffled(
    context: Any, builder: Any, span: Any, args: Any, vectors: tuple[Any, Any], lanes: list[int]
) -> None:
    """Emit a store of a `shuffle`, in parts of eight. LLVM may take a vector of 24 lanes apart."""
    for first in range(0, len(lanes), LANES):
        part = shuffle(builder, *vectors, lanes[first : first + LANES])
        where = args[0], builder.add(args[1], INT64(first))
        builder.store(part, vector_pointer(context, builder, span, where, part.type), align=4)


def joined(builder: Any, vectors: list[Any]) -> Any:
    """Emit one vector of all their lanes. Their number must be a power of two."""
    while len(vectors) > 1:
        lanes = list(range(2 * vectors[0].type.count))
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffle(builder, left, right, lanes) for left, right in pairs]
    return vectors[0]


def bit_fields(context: Any, builder: Any, numbers: Any, args: Any) -> list[Any]:
    """Emit `number >> low & mask` for each of eight numbers. `args` has the span and a `Field`."""
    first, low, mask = cgutils.unpack_tuple(builder, args[1])
    fields = []
    for lane in range(LANES):  # to take them out of a vector would be slower
        address = element_address(
            context, builder, numbers, args[0], builder.add(first, INT64(lane))
        )
        number = builder.zext(builder.load(builder.bitcast(address, _INT32.as_pointer())), INT64)
        fields.append(builder.and_(builder.lshr(number, low), mask))
    return fields


@intrinsic
def splat(_context: Any, value: Any) -> Any:
    """`value` in every lane: a float as float32, an integer as its low 32 bits."""
    lanes = _lanes_of(value)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        narrow = context.cast(
            builder, args[0], value, types.float32 if lanes.floating else types.int32
        )
        vector = builder.insert_element(context.get_value_type(lanes)(None), narrow, _INT32(0))
        return shuffle(builder, vector, vector, [0] * LANES)

    return lanes(value), emit


@intrinsic
def lane_numbers(_context: Any) -> Any:
    """The integer lanes 0 to 7."""
    return _int_lanes(), lambda *_: _INTS(list(range(LANES)))


@intrinsic
def load(_context: Any, span: Any, index: Any) -> Any:
    """The eight 32-bit elements of `span` from `index` on."""
    lanes = _lanes_of(span.element)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector = context.get_value_type(lanes)
        return builder.load(vector_pointer(context, builder, span, args, vector), align=4)

    return lanes(span, types.int64), emit


@intrinsic
def store(_context: Any, span: Any, index: Any, lanes: Any) -> Any:
    """Write all lanes to `span` from `index` on. They are widened for a span of int64."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        vector = args[2]
        if span.element == types.int64:
            vector = builder.sext(vector, ir.VectorType(INT64, lanes.count))
        builder.store(vector, vector_pointer(context, builder, span, args, vector.type), align=4)

    return types.none(
        span, types.int64, _LanesType(_lanes_of(span.element).floating, lanes.count)
    ), emit


def cpu_has(feature: str) -> bool:
    """Whether kernels are compiled for it. The cache of kernels is keyed by the same features."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


@intrinsic
def widest(_context: Any, lanes: Any) -> Any:
    """These eight lanes, twice if the CPU has registers for sixteen."""
    copies = 2 if cpu_has("avx512vl") else 1
    signature = _LanesType(lanes.floating, copies * LANES)(lanes)
    return signature, lambda _c, builder, _s, args: joined(builder, [args[0]] * copies)


@intrinsic
def width_of(_context: Any, lanes: Any) -> Any:
    return types.int64(lanes), lambda *_: INT64(lanes.count)


@intrinsic
def load_like(_context: Any, span: Any, index: Any, like: Any) -> Any:
    """As many 32-bit elements of `span`, from `index` on, as `like` has lanes."""
    lanes = _LanesType(_lanes_of(span.element).floating, like.count)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector = context.get_value_type(lanes)
        return builder.load(vector_pointer(context, builder, span, args, vector), align=4)

    return lanes(span, types.int64, like), emit


@intrinsic
def add_square(_context: Any, total: Any, value: Any) -> Any:
    """`total + value * value`, as a fused multiply-add if the CPU has one."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        name = f"llvm.fmuladd.v{total.count}f32"
        return call_llvm(builder, name, args[0].type, args[1], args[1], args[0])

    return total(total, total), emit


def _define_extremum(comparison: str) -> Any:
    @intrinsic
    def extremum(_context: Any, left: Any, right: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            compare = builder.fcmp_ordered if left.floating else builder.icmp_signed
            return builder.select(compare(comparison, *args), *args)

        return left(left, left), emit

    return extremum


minimum, maximum = _define_extremum("<"), _define_extremum(">")


@intrinsic
def bits(_context: Any, lanes: Any) -> Any:
    """The bit patterns of float lanes, as integer lanes."""
    integers = ir.VectorType(_INT32, lanes.count)
    signature = _LanesType(False, lanes.count)(lanes)
    return signature, lambda _c, builder, _s, args: builder.bitcast(args[0], integers)


@intrinsic
def whole_roots(_context: Any, _lanes: Any) -> Any:
    """The square roots of float lanes from 0 to 2**60, rounded down to integer lanes."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fptosi(call_llvm(builder, "llvm.sqrt.v8f32", args[0].type, args[0]), _INTS)

    return _int_lanes(FLOAT_LANES), emit


@intrinsic
def lowest_as_float(_context: Any, _lanes: Any) -> Any:
    """The lowest of the integer lanes, read as the bit pattern of a float32."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        lowest = call_llvm(builder, "llvm.vector.reduce.smin.v8i32", _INT32, args[0])
        return builder.fpext(builder.bitcast(lowest, ir.FloatType()), ir.DoubleType())

    return types.float64(_int_lanes), emit


@intrinsic
def less(_context: Any, left: Any, right: Any) -> Any:
    """Integer lanes that are -1 where `left < right` (signed) and 0 elsewhere."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.sext(builder.icmp_signed("<", *args), args[0].type)

    return left(left, left), emit


@intrinsic
def negative(_context: Any, lanes: Any) -> Any:
    """The mask of the integer lanes whose sign bit is set."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        flags = builder.icmp_signed("<", args[0], args[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(lanes.count)), INT64)

    return types.int64(lanes), emit


@intrinsic
def count_lanes(_context: Any, mask: Any) -> Any:
    """How many lanes a mask selects."""
    return types.int64(types.int64), lambda _c, builder, _s, args: builder.ctpop(args[0])


@intrinsic
def first_lane(_context: Any, mask: Any) -> Any:
    """The number of the lowest lane that a mask selects; it must select one."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def leading_zeros(_context: Any, value: Any) -> Any:
    """How many of an integer's 64 bits lie above its highest set bit."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctlz(args[0], cgutils.false_bit)

    return types.int64(types.int64), emit


def _selected_lanes_table(module: Any) -> Any:
    """A table with one row for each mask: the numbers of its selected lanes, in ascending order."""
    name = "vicinal_selected_lanes"
    if name not in module.globals:
        numbers = bytearray()
        for mask in range(2**LANES):
            numbers += bytes(k for k in range(LANES) if mask >> k & 1).ljust(LANES, b"\0")
        cgutils.global_constant(module, name, cgutils.make_bytearray(numbers))
    return module.globals[name]


def _compressed(builder: Any, vector: Any, mask: Any) -> Any:
    """Emit the lanes of eight that `mask` selects, moved to the front."""
    row = ir.VectorType(ir.IntType(8), LANES)
    table = builder.bitcast(_selected_lanes_table(builder.module), row.as_pointer())
    return permuted(builder, vector, builder.load(builder.gep(table, [mask]), align=1))


def permuted(builder: Any, vector: Any, places: Any) -> Any:
    """Emit the eight lanes that a vector of eight bytes names."""
    sources = builder.zext(places, _INTS)
    if cpu_has("avx2"):  # LLVM does not always see that the loop below is this instruction
        name = "llvm.x86.avx2.permd" if vector.type == _INTS else "llvm.x86.avx2.permps"
        return call_llvm(builder, name, vector.type, vector, sources)
    packed = vector.type(None)
    for lane in map(_INT32, range(LANES)):
        value = builder.extract_element(vector, builder.extract_element(sources, lane))
        packed = builder.insert_element(packed, value, lane)
    return packed


@intrinsic
def append(_context: Any, span: Any, used: Any, lanes: Any, mask: Any) -> Any:
    """Store the lanes that `mask` selects at `span[used]`, and return the new end.

    A whole vector is written, so the span must have room for that.
    """

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector, flags = args[2:]
        if cpu_has("avx512vl"):  # elsewhere LLVM would move the lanes one by one
            chosen = builder.trunc(flags, ir.IntType(lanes.count))
            chosen = builder.bitcast(chosen, ir.VectorType(ir.IntType(1), lanes.count))
            kind = f"v{lanes.count}{vector.type.element.intrinsic_name}"
            name = f"llvm.experimental.vector.compress.{kind}"
            packed = call_llvm(builder, name, vector.type, vector, chosen, vector)
        else:
            packed = _compressed(builder, vector, flags)
        builder.store(packed, vector_pointer(context, builder, span, args, packed.type), align=4)
        return builder.add(args[1], builder.ctpop(flags))

    return types.int64(span, types.int64, lanes, types.int64), emit


@intrinsic
def load_quad(_context: Any, span: Any, index: Any) -> Any:
    """Four integers of `span`, from `index` on, in the first four lanes."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointer = vector_pointer(context, builder, span, args, ir.VectorType(_INT32, 4))
        quad = builder.load(pointer, align=4)
        return shuffle(builder, quad, quad.type(ir.Undefined), list(range(LANES)))

    return _int_lanes(span, types.int64), emit


@intrinsic
def gather_quads(_context: Any, span: Any, numbers: Any, _field: Any) -> Any:
    """The eight quads of `span` that a `Field` of `numbers` names. They support `+` and `-`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        quads, quad = [], ir.VectorType(_INT32, 4)
        for index in bit_fields(context, builder, numbers, args[1:]):
            where = args[0], builder.mul(index, INT64(4))
            quads.append(builder.load(vector_pointer(context, builder, span, where, quad), align=4))
        return joined(builder, quads)

    return _quads(span, numbers, FIELD), emit


@intrinsic
def repeat_quad(_context: Any, _lanes: Any) -> Any:
    """Eight quads that all hold the first four lanes."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[0], [0, 1, 2, 3] * LANES)

    return _quads(_int_lanes), emit


@intrinsic
def store_triples(_context: Any, span: Any, index: Any, _values: Any) -> Any:
    """Write the first three numbers of each of eight quads to `span` from `index` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        if cpu_has("avx512vl"):  # only there are the shuffles faster than eight stores
            kept = [k for k in range(4 * LANES) if k % 4 < 3]
            store_shuffled(context, builder, span, args, (args[2], args[2]), kept)
            return
        for lane in range(LANES):  # each store but the last writes four, and the next overlaps it
            count = 4 if lane < LANES - 1 else 3
            part = shuffle(builder, args[2], args[2], [4 * lane + k for k in range(count)])
            where = args[0], builder.add(args[1], INT64(3 * lane))
            builder.store(part, vector_pointer(context, builder, span, where, part.type), align=4)

    return types.none(span, types.int64, _quads), emit


@intrinsic(prefer_literal=True)
def store_first(_context: Any, span: Any, index: Any, lanes: Any, count: Any) -> Any:
    """Write the first `count` lanes, a constant number, to `span` from `index` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        part = shuffle(builder, args[2], args[2], list(range(count.literal_value)))
        builder.store(part, vector_pointer(context, builder, span, args, part.type), align=4)

    return types.none(span, types.int64, _lanes_of(span.element), count), emit


@intrinsic
def prefetch(_context: Any, address: Any) -> Any:
    """Hint that the cache line at `address` is needed soon. Any address is safe."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], ir.IntType(8).as_pointer())
        read, keep_in_all_levels, data_cache = _INT32(0), _INT32(3), _INT32(1)
        call_llvm(
            builder,
            "llvm.prefetch.p0",
            ir.VoidType(),
            pointer,
            read,
            keep_in_all_levels,
            data_cache,
        )

    return types.none(types.int64), emit

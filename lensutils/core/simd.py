"""A short vector held in registers, for Numba kernels that its auto-vectoriser cannot tile.

LLVM lowers these to whatever vector instructions the CPU has. Arrays are indexed flat, and the
indices are not checked. The operators in `_OPERATIONS` take two vectors, or a vector and a scalar.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

Indices = NDArray[np.intp]

# The most float32 values for which eight accumulators stay in registers.
LANES = 16 if "+avx512f" in get_host_cpu_features() else 8

# Numba's annotations keep the typing context as a first argument, which callers never pass.
intrinsic: Any = extending.intrinsic


def allocate_aligned(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return flat zeros that start on a cache line, so that no vector straddles two."""
    buffer = np.zeros(size + 16, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + size]


class Vector(types.Type):
    """The Numba type of `LANES` values of one dtype."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype}, {LANES})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _get_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    vector = context.get_value_type(Vector(signature.args[0].dtype))
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), vector.as_pointer())


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), LANES)(None))


def _register_operation(function: Any, float_name: str, integer_name: str) -> None:
    @type_callable(function)
    def make_typer(_: Any) -> Any:
        return lambda a, b: next((x for x in (a, b) if isinstance(x, Vector)), None)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        dtype = signature.return_type.dtype
        a, b = (
            value
            if isinstance(kind, Vector)
            else _emit_broadcast(builder, context.cast(builder, value, kind, dtype))
            for value, kind in zip(arguments, signature.args, strict=True)
        )
        is_float = isinstance(dtype, types.Float)
        if function in (min, max):  # a NaN in either argument gives the second
            compare = builder.fcmp_ordered if is_float else builder.icmp_signed
            return builder.select(compare(float_name, a, b), a, b)
        if is_float:
            return getattr(builder, float_name)(a, b, flags=["contract"])
        return getattr(builder, integer_name)(a, b)

    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *operands)(build)


# Each operator, with LLVM's instruction for floats and for integers.
_OPERATIONS = (
    (operator.add, "fadd", "add"),
    (operator.iadd, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.truediv, "fdiv", ""),
    (operator.and_, "", "and_"),
    (operator.or_, "", "or_"),
    (operator.lshift, "", "shl"),
    (operator.rshift, "", "ashr"),
    (min, "<", "<"),
    (max, ">", ">"),
)
for _operation in _OPERATIONS:
    _register_operation(*_operation)


@intrinsic
def convert(_: Any, vector: Any, scalar_type: Any) -> Any:
    """Return `vector.astype(scalar_type)`, to or from float32."""
    result = Vector(scalar_type.instance_type)
    to_float32 = {types.float64: "fptrunc", types.int32: "sitofp"}
    name = (
        to_float32.get(vector.dtype)
        or {types.float64: "fpext", types.int32: "fptosi"}[result.dtype]
    )

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, name)(arguments[0], context.get_value_type(result))

    return result(vector, scalar_type), build


@intrinsic
def view(_: Any, value: Any, scalar_type: Any) -> Any:
    """Reinterpret the bits of a vector or a scalar as `scalar_type`, of the same width."""
    dtype = scalar_type.instance_type
    result = Vector(dtype) if isinstance(value, Vector) else dtype

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value, scalar_type), build


@intrinsic
def gather_pairs(_: Any, array: Any, offset: Any, indices: Any) -> Any:
    """Return the float32 `array` at `offset + indices`, and at the next index; all are >= 0."""
    result = types.UniTuple(Vector(types.float32), 2)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        index = ir.IntType(32)
        pair = ir.IntType(64)
        data = context.make_array(array)(context, builder, arguments[0]).data
        start = builder.gep(data, [arguments[1]])
        pairs = ir.VectorType(pair, LANES)(None)
        for lane in map(index, range(LANES)):
            element_index = builder.zext(builder.extract_element(arguments[2], lane), pair)
            address = builder.bitcast(builder.gep(start, [element_index]), pair.as_pointer())
            pairs = builder.insert_element(pairs, builder.load(address, align=4), lane)
        values = builder.bitcast(pairs, ir.VectorType(ir.FloatType(), 2 * LANES))
        masks = [ir.VectorType(index, LANES)([*range(first, 2 * LANES, 2)]) for first in (0, 1)]
        vectors = [builder.shuffle_vector(values, values, mask) for mask in masks]
        return context.make_tuple(builder, result, vectors)

    return result(array, types.intp, Vector(types.int32)), build


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return `array[index : index + LANES]`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, arguments), align=4)

    return Vector(array.dtype)(array, types.intp), build


@intrinsic
def load_masked(_: Any, array: Any, index: Any, stop: Any) -> Any:
    """Return `array[index : min(index + LANES, stop)]`, padded with zeros."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lane = ir.IntType(32)
        count = builder.trunc(builder.sub(arguments[2], arguments[1]), lane)
        lanes = ir.VectorType(lane, LANES)([*range(LANES)])
        mask = builder.icmp_signed("<", lanes, _emit_broadcast(builder, count))
        zeros = context.get_value_type(signature.return_type)(None)
        operands = [_get_address(context, builder, signature, arguments), lane(4), mask, zeros]
        function_type = ir.FunctionType(zeros.type, [operand.type for operand in operands])
        name = f"llvm.masked.load.v{LANES}f{array.dtype.bitwidth}.p0"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, operands)

    return Vector(array.dtype)(array, types.intp, types.intp), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. An index past the end is harmless."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _get_address(context, builder, signature, arguments)
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # read, keep, data
        function_type = ir.FunctionType(
            ir.VoidType(), [cgutils.voidptr_t, *(flag.type for flag in flags)]
        )
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], function_type)
        builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), *flags])

    return types.void(array, types.intp), build


@intrinsic
def broadcast(_: Any, array: Any, index: Any) -> Any:
    """Return `array[index]` in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return _emit_broadcast(builder, builder.load(builder.gep(data, [arguments[1]])))

    return Vector(array.dtype)(array, types.intp), build


@intrinsic
def broadcast_constant(_: Any, like: Any, value: Any) -> Any:
    """Return `value` in every lane, in the precision of the array `like`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(builder, arguments[1])

    return Vector(like.dtype)(like, like.dtype), build


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Set `array[index : index + LANES] = vector`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _get_address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, vector), build


@intrinsic
def add_product(_: Any, total: Any, left: Any, right: Any) -> Any:
    """Return `total + left * right`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(arguments[1], arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return total(total, total, total), build


@intrinsic
def subtract_product(_: Any, total: Any, left: Any, right: Any) -> Any:
    """Return `total - left * right`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(arguments[1], arguments[2], flags=["contract"])
        return builder.fsub(arguments[0], product, flags=["contract"])

    return total(total, total, total), build


@intrinsic
def compare_equal(_: Any, left: Any, right: Any) -> Any:
    """Return 1.0 in the lanes where `left == right`, and 0.0 in the others."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.uitofp(builder.fcmp_ordered("==", *arguments), arguments[0].type)

    return left(left, left), build


@intrinsic
def any_nonzero(_: Any, vector: Any) -> Any:
    """Return whether any lane is nonzero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.fcmp_unordered("!=", arguments[0], arguments[0].type(None))
        return cgutils.is_not_null(builder, builder.bitcast(lanes, ir.IntType(LANES)))

    return types.boolean(vector), build


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    """Return the sum over lanes of `left * right`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(*arguments)
        element = product.type.element
        name = f"llvm.vector.reduce.fadd.v{LANES}f{left.dtype.bitwidth}"
        function_type = ir.FunctionType(element, [element, product.type])
        reduce = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(reduce, [element(0), product], fastmath=["reassoc"])

    return left.dtype(left, left), build


@intrinsic
def transpose(_: Any, source: Any, start: Any, target: Any) -> Any:
    """Write the transpose of the square block at `source[start]` to the start of `target`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        half = LANES // 2
        index = ir.IntType(32)
        rows = _get_address(context, builder, signature, arguments)
        output = _get_address(context, builder, signature, (arguments[2], index(0)))
        block = [builder.load(builder.gep(rows, [index(i)]), align=4) for i in range(LANES)]
        shuffles = [
            ir.VectorType(index, LANES)([offset + k // 2 + k % 2 * LANES for k in range(LANES)])
            for offset in (0, half)
        ]
        # Each perfect shuffle moves one bit of the row index into the column index.
        for _ in range(half.bit_length()):
            pairs = zip(block[:half], block[half:], strict=True)
            block = [
                builder.shuffle_vector(a, b, shuffle) for a, b in pairs for shuffle in shuffles
            ]
        for i, row in enumerate(block):
            builder.store(row, builder.gep(output, [index(i)]), align=4)

    return types.void(source, types.intp, source), build

# mypy: allow-untyped-defs
"""A Numba type for LLVM's float32 vectors, of any length, with the few operations that the kernels need.

Numba does not vectorise short inner loops well. A value of this type lives in registers, and LLVM cuts it to the
processor's own vector width. Arrays of uint16 are read and written as bfloat16.
"""

import functools
import math
import operator

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

_F32, _I16, _I32 = ir.FloatType(), ir.IntType(16), ir.IntType(32)
_FUSE = ("contract",)  # multiplies and adds may fuse; NaN and infinity keep their meaning


class Vector(types.Type):
    """``lanes`` float32 values."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, vector):
        super().__init__(manager, vector, ir.VectorType(_F32, vector.lanes))


def _constant(element, values):
    values = list(values)
    return ir.Constant(ir.VectorType(element, len(values)), values)


def _shuffle(builder, vector, lanes, second=None):
    return builder.shuffle_vector(vector, vector if second is None else second, _constant(_I32, lanes))


def _broadcast(builder, scalar, lanes):
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _I32(0))
    return _shuffle(builder, single, [0] * lanes)


def _as_vector(context, builder, value, kind, lanes):
    if isinstance(kind, Vector):
        return value
    return _broadcast(builder, context.cast(builder, value, kind, types.float32), lanes)


def _address(context, builder, kind, value, row, column):
    """The address of ``array[row, column]``, with no bounds check. Columns must be adjacent in memory."""
    array = context.make_array(kind)(context, builder, value)
    row_start = cgutils.pointer_add(builder, array.data, builder.mul(row, builder.extract_value(array.strides, 0)))
    return builder.gep(row_start, [column])


@intrinsic(prefer_literal=True)
def zeros(_, lanes):
    """A vector of a length known at compile time."""
    if isinstance(lanes, types.IntegerLiteral):
        return Vector(lanes.literal_value)(lanes), lambda *_: _constant(_F32, [0.0] * lanes.literal_value)


@intrinsic
def load(_, like, array, row, column):
    """As many values as ``like`` has lanes, from ``array[row, column:]``."""

    def generate(context, builder, _, args):
        pointer = _address(context, builder, array, *args[1:])
        element = _F32 if array.dtype == types.float32 else _I16
        values = builder.load(builder.bitcast(pointer, ir.VectorType(element, like.lanes).as_pointer()), align=2)
        if element is _F32:
            return values
        wide = builder.zext(values, ir.VectorType(_I32, like.lanes))
        return builder.bitcast(builder.shl(wide, _constant(_I32, [16] * like.lanes)), args[0].type)

    return like(like, array, types.intp, types.intp), generate


@intrinsic
def store(_, vector, array, row, column):
    """Write a vector to ``array[row, column:]``."""

    def generate(context, builder, _, args):
        values = args[0]
        if array.dtype != types.float32:
            sixteen, half = (_constant(_I32, [number] * vector.lanes) for number in (16, 0x8000))
            rounded = builder.add(builder.bitcast(values, sixteen.type), half)
            is_nan = builder.fcmp_unordered("uno", values, values)
            rounded = builder.select(is_nan, _constant(_I32, [0x7FC00000] * vector.lanes), rounded)
            values = builder.trunc(builder.lshr(rounded, sixteen), ir.VectorType(_I16, vector.lanes))
        pointer = _address(context, builder, array, *args[1:])
        builder.store(values, builder.bitcast(pointer, values.type.as_pointer()), align=2)

    return types.void(vector, array, types.intp, types.intp), generate


def _masked(builder, name, result, pointer, lanes, count):
    """LLVM's masked load or store of float32 ``lanes``, and its arguments from the pointer to the mask."""
    limit = _broadcast(builder, builder.trunc(count, _I32), lanes)
    mask = builder.icmp_signed("<", _constant(_I32, range(lanes)), limit)
    vector = ir.VectorType(_F32, lanes)
    arguments = [builder.bitcast(pointer, vector.as_pointer()), _I32(4), mask]
    kinds = [each.type for each in arguments]
    signature = (
        ir.FunctionType(vector, [*kinds, vector]) if result else ir.FunctionType(ir.VoidType(), [vector, *kinds])
    )
    return cgutils.get_or_insert_function(builder.module, signature, f"llvm.masked.{name}.v{lanes}f32.p0"), arguments


@intrinsic
def load_first(_, like, array, row, column, count):
    """``load`` of float32 that reads only ``count`` values. The other lanes are zero."""

    def generate(context, builder, _, args):
        pointer = _address(context, builder, array, *args[1:4])
        function, arguments = _masked(builder, "load", True, pointer, like.lanes, args[4])
        return builder.call(function, [*arguments, _constant(_F32, [0.0] * like.lanes)])

    return like(like, array, *[types.intp] * 3), generate


@intrinsic
def store_first(_, vector, array, row, column, count):
    """``store`` of float32 that writes only ``count`` values."""

    def generate(context, builder, _, args):
        pointer = _address(context, builder, array, *args[1:4])
        function, arguments = _masked(builder, "store", False, pointer, vector.lanes, args[4])
        builder.call(function, [args[0], *arguments])

    return types.void(vector, array, *[types.intp] * 3), generate


@intrinsic
def prefetch(_, like, array, row, column):
    """Ask for the cache lines that ``load`` would read."""

    def generate(context, builder, _, args):
        start = builder.bitcast(_address(context, builder, array, *args[1:]), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        for offset in range(0, like.lanes * array.dtype.bitwidth // 8, 64):
            builder.call(function, [builder.gep(start, [_I32(offset)]), _I32(0), _I32(3), _I32(1)])

    return types.void(like, array, types.intp, types.intp), generate


def _lanewise(emit):
    """An intrinsic of two operands, of which one may be a scalar."""

    @intrinsic
    def operation(_, left, right):
        result = left if isinstance(left, Vector) else right

        def generate(context, builder, signature, args):
            operands = zip(args, signature.args, strict=True)
            return emit(builder, *(_as_vector(context, builder, *operand, result.lanes) for operand in operands))

        return result(left, right), generate

    return operation


def _overload_operator(operators, instruction):
    operation = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSE))

    def choose(left, right):
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: operation(left, right)

    for each in operators:
        overload(each)(choose)


_overload_operator((operator.add, operator.iadd), "fadd")
_overload_operator((operator.sub, operator.isub), "fsub")
_overload_operator((operator.mul, operator.imul), "fmul")
_overload_operator((operator.truediv,), "fdiv")

# Each of these passes on a NaN in its first operand.
maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), b, a))
greater = _lanewise(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), a.type))


@intrinsic
def group_sums(_, vector, like):
    """Cut a vector into as many equal runs as ``like`` has lanes, and add up each run."""

    def generate(_, builder, __, args):
        values, groups, run = args[0], like.lanes, vector.lanes // like.lanes
        while run > 1:  # add the two halves of every run; an odd run is padded with a zero
            half, zero = (run + 1) // 2, ir.Constant(values.type, None)
            low = [group * run + lane for group in range(groups) for lane in range(half)]
            high = [at + half if at % run + half < run else groups * run for at in low]
            values = builder.fadd(_shuffle(builder, values, low), _shuffle(builder, values, high, zero), flags=_FUSE)
            run = half
        return values

    return like(vector, like), generate


@intrinsic
def spread(_, vector, like):
    """Repeat each lane, to the length of ``like``: the reverse of ``group_sums``."""
    lanes = [lane // (like.lanes // vector.lanes) for lane in range(like.lanes)]
    return like(vector, like), lambda _, builder, __, args: _shuffle(builder, args[0], lanes)


@intrinsic
def fold(_, vector, like):
    """Cut a vector into pieces as long as ``like``, and add them up."""

    def generate(_, builder, __, args):
        pieces = [_shuffle(builder, args[0], range(at, at + like.lanes)) for at in range(0, vector.lanes, like.lanes)]
        while len(pieces) > 1:
            pieces = [*pieces[2:], builder.fadd(*pieces[:2], flags=_FUSE)]
        return pieces[0]

    return like(vector, like), generate


@intrinsic
def tile(_, vector, like):
    """Repeat the whole vector, to the length of ``like``: the reverse of ``fold``."""
    lanes = [lane % vector.lanes for lane in range(like.lanes)]
    return like(vector, like), lambda _, builder, __, args: _shuffle(builder, args[0], lanes)


def _pieces_and_factors(context, builder, args, kind, lanes):
    """The pieces of ``lanes`` in ``args[0]``, each with the next value from ``array[row, column:]`` in all lanes."""
    pointer = _address(context, builder, kind, *args[-3:])
    for place in range(args[0].type.count // lanes):
        piece = _shuffle(builder, args[0], range(place * lanes, (place + 1) * lanes))
        yield piece, _broadcast(builder, builder.load(builder.gep(pointer, [_I32(place)])), lanes)


@intrinsic
def dots(_, matrix, like, array, row, column):
    """``array[row, column:] @ matrix``, for a matrix whose rows are as long as ``like`` and lie end to end."""

    def generate(context, builder, _, args):
        sums = []
        for piece, factor in _pieces_and_factors(context, builder, args, array, like.lanes):
            product = builder.fmul(piece, factor, flags=_FUSE)
            sums.append(builder.fadd(sums.pop(0), product, flags=_FUSE) if len(sums) == 2 else product)
        return functools.reduce(builder.fadd, sums)

    return like(matrix, like, array, types.intp, types.intp), generate


@intrinsic
def add_outer(_, matrix, vector, array, row, column):
    """Such a matrix, plus the outer product of ``array[row, column:]`` and a vector."""

    def generate(context, builder, _, args):
        pieces = [
            builder.fadd(piece, builder.fmul(args[1], factor, flags=_FUSE), flags=_FUSE)
            for piece, factor in _pieces_and_factors(context, builder, args, array, vector.lanes)
        ]
        while len(pieces) > 1:  # join them in pairs. An odd one is doubled, and its copy is cut off at the end
            pairs = zip(pieces[::2], [*pieces[1::2], pieces[-1]], strict=False)
            pieces = [_shuffle(builder, low, range(2 * low.type.count), high) for low, high in pairs]
        return _shuffle(builder, pieces[0], range(matrix.lanes))

    return matrix(matrix, vector, array, types.intp, types.intp), generate


@intrinsic
def where_bits(_, bits, vector, other):
    """The lanes of a vector whose bits are set in an integer, and a number in the others."""

    def generate(context, builder, _, args):
        chosen = builder.bitcast(
            builder.trunc(args[0], ir.IntType(vector.lanes)), ir.VectorType(ir.IntType(1), vector.lanes)
        )
        return builder.select(chosen, args[1], _broadcast(builder, args[2], vector.lanes))

    return vector(types.uint64, vector, types.float32), generate


@intrinsic
def first(_, vector):
    """The first lane."""
    return types.float32(vector), lambda _, builder, __, args: builder.extract_element(args[0], _I32(0))


@intrinsic
def log(_, vector):
    """The natural logarithm, from the C library: for work done once a row."""

    def generate(_, builder, __, args):
        signature = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, f"llvm.log.v{vector.lanes}f32"), args
        )

    return vector(vector), generate


@intrinsic
def exp(_, vector):
    """``e^x`` for ``x`` up to about zero, to float32 precision. Below -60 it is ``e^-60``, which avoids subnormals."""

    def generate(_, builder, __, args):
        def number(value):
            return _constant(_F32, [value] * vector.lanes)

        def multiply_add(a, b, c):
            return builder.fadd(builder.fmul(a, b, flags=_FUSE), c, flags=_FUSE)

        x = builder.select(builder.fcmp_ordered("<", args[0], number(-60.0)), number(-60.0), args[0])
        shifted = multiply_add(x, number(1 / math.log(2)), number(1.5 * 2**23 + 127))  # its low bits: 127 + n
        whole = builder.fsub(shifted, number(1.5 * 2**23 + 127))
        rest = multiply_add(whole, number(-math.log(2)), x)  # e^x = 2^n e^rest, with |rest| < 0.35
        series = number(1 / 720)
        for power in range(5, -1, -1):
            series = multiply_add(series, rest, number(1 / math.factorial(power)))
        places = _constant(_I32, [23] * vector.lanes)
        return builder.fmul(series, builder.bitcast(builder.shl(builder.bitcast(shifted, places.type), places), x.type))

    return vector(vector), generate


@intrinsic
def keep_mask(_, like, seed, row, first_column, threshold):
    """1 where dropout keeps entry ``(row, first_column + lane)``, else 0. ``reference.keep_mask`` defines it."""

    def generate(_, builder, __, args):
        def mix(x):
            def number(value):
                return _I32(value) if x.type == _I32 else _constant(_I32, [value] * like.lanes)

            x = builder.mul(builder.xor(x, builder.lshr(x, number(16))), number(0x21F0AAAD))
            x = builder.mul(builder.xor(x, builder.lshr(x, number(15))), number(0x735A2D97))
            return builder.xor(x, builder.lshr(x, number(15)))

        seed, row, column, threshold = (builder.trunc(arg, _I32) for arg in args[1:])
        start = mix(builder.add(seed, builder.mul(row, _I32(0x9E3779B1))))
        start = _broadcast(builder, builder.add(start, builder.mul(column, _I32(0x85EBCA6B))), like.lanes)
        bits = mix(builder.add(start, _constant(_I32, [lane * 0x85EBCA6B % 2**32 for lane in range(like.lanes)])))
        top = builder.lshr(bits, _constant(_I32, [8] * like.lanes))
        return builder.uitofp(builder.icmp_signed(">=", top, _broadcast(builder, threshold, like.lanes)), args[0].type)

    return like(like, *[types.int64] * 4), generate


inlined = numba.njit(inline="always", error_model="numpy")
"""Decorates a helper that kernels share."""

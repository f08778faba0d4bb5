"""Eight float64 values as one value of a compiled loop, which LLVM maps to the CPU's registers.

LLVM vectorises a long loop by itself, but not a loop over a few classes or clusters. A vector
supports arithmetic and comparisons, also with numbers, so most formulas serve both kinds of value.

Most of this file is Numba's intrinsics. An intrinsic is called with the *types* of its arguments,
at compile time. It returns its signature, and a function that writes its LLVM instructions.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.cpu import CPUContext
from numba.core.typing import Context, Signature
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

WIDTH = 8
_CACHE_LINE = 64  # bytes

Intrinsic = tuple[Signature, Callable[..., ir.Value]]

Real = Any
"""In annotations: a float, or a vector of them."""


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line. A vector that lies across two is slow to store and load."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


class _Vector(types.Type):
    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"jaxcount.vector({element})")

    def unify(self, context: Context, other: types.Type) -> types.Type | None:
        return self if isinstance(other, types.Number) else None


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, WIDTH))


_FLOATS = _Vector(types.float64)
_MASK = _Vector(types.boolean)
_INDEX = ir.IntType(32)


def _packed(builder: ir.IRBuilder, elements: list[ir.Value]) -> ir.Value:
    vector = ir.VectorType(elements[0].type, WIDTH)(ir.Undefined)
    for lane, element in enumerate(elements):
        vector = builder.insert_element(vector, element, _INDEX(lane))
    return vector


@lower_cast(types.Number, _Vector)
def _broadcast(
    context: CPUContext, builder: ir.IRBuilder, source: types.Type, target: _Vector, value: ir.Value
) -> ir.Value:
    return _packed(builder, [context.cast(builder, value, source, target.element)] * WIDTH)


def kind_of(*kinds: types.Type) -> types.Type:
    """The type of a result: a vector if any argument is one, and otherwise a float."""
    return _FLOATS if _FLOATS in kinds else types.float64


def cast_all(
    context: CPUContext,
    builder: ir.IRBuilder,
    kinds: Sequence[types.Type],
    values: Sequence[ir.Value],
    target: types.Type,
) -> list[ir.Value]:
    return [context.cast(builder, x, kind, target) for x, kind in zip(values, kinds, strict=True)]


def _define(
    function: Callable[..., object],
    operand: _Vector,
    result: _Vector,
    emit: Callable[..., ir.Value],
) -> None:
    """Define a binary operator on two vectors, or on a vector and a number, in either order."""

    def result_type(x: types.Type, y: types.Type) -> _Vector | None:
        return result if operand in (x, y) else None

    def lower(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        return emit(builder, *cast_all(context, builder, signature.args, values, operand))

    type_callable(function)(lambda _: result_type)
    for pair in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *pair)(lower)


def _define_operators() -> None:
    for name, instruction in {
        "add": "fadd",
        "sub": "fsub",
        "mul": "fmul",
        "truediv": "fdiv",
    }.items():
        emit = getattr(ir.IRBuilder, instruction)
        _define(getattr(operator, name), _FLOATS, _FLOATS, emit)
        _define(getattr(operator, f"i{name}"), _FLOATS, _FLOATS, emit)  # as in +=

    def compare(sign: str, builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
        return builder.fcmp_ordered(sign, x, y)

    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        _define(getattr(operator, name), _FLOATS, _MASK, partial(compare, sign))
    _define(operator.and_, _MASK, _MASK, ir.IRBuilder.and_)
    _define(operator.or_, _MASK, _MASK, ir.IRBuilder.or_)

    def negated_type(x: types.Type) -> _Vector | None:
        return x if x == _FLOATS else None

    def negate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        return builder.fneg(values[0])

    type_callable(operator.neg)(lambda _: negated_type)
    lower_builtin(operator.neg, _Vector)(negate)


_define_operators()


@intrinsic
def full(context: Context, value: types.Type) -> Intrinsic:
    """A vector with this value in every lane."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        return context.cast(builder, values[0], value, _FLOATS)

    return _FLOATS(value), generate


@intrinsic
def where(
    context: Context, condition: types.Type, first: types.Type, second: types.Type
) -> Intrinsic:
    """``first if condition else second`` in each lane, or for floats, with no branch."""
    result = _FLOATS if condition == _MASK else kind_of(first, second)

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        choices = cast_all(context, builder, (first, second), values[1:], result)
        return builder.select(values[0], *choices)

    return result(condition, first, second), generate


@intrinsic
def any_of(context: Context, mask: types.Type) -> Intrinsic:
    """Whether a comparison holds in any lane."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        bits = builder.bitcast(values[0], ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_MASK), generate


@intrinsic
def count_of(context: Context, mask: types.Type) -> Intrinsic:
    """The number of lanes in which a comparison holds."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        bits = builder.bitcast(values[0], ir.IntType(WIDTH))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return types.int64(_MASK), generate


@intrinsic
def lane(context: Context, vector: types.Type, index: types.Type) -> Intrinsic:
    """One element of a vector."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        return builder.extract_element(*values)

    return types.float64(_FLOATS, types.int64), generate


@intrinsic
def lane_sum(context: Context, vector: types.Type) -> Intrinsic:
    """The sum of a vector's elements. Each of three steps adds lanes in pairs."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        sums = values[0]
        step = WIDTH // 2
        while step:
            partners = ir.VectorType(_INDEX, WIDTH)([lane ^ step for lane in range(WIDTH)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
            step = step // 2
        return builder.extract_element(sums, _INDEX(0))

    return types.float64(_FLOATS), generate


@intrinsic
def earlier_lanes(context: Context, vector: types.Type) -> Intrinsic:
    """In each lane, the sum of the lanes before it."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        def shifted(sums: ir.Value, step: int) -> ir.Value:
            # A shuffle's indices count the lanes of the zeros first.
            sources = ir.VectorType(_INDEX, WIDTH)([WIDTH + lane - step for lane in range(WIDTH)])
            return builder.shuffle_vector(sums.type(None), sums, sources)

        sums = shifted(values[0], 1)
        step = 1
        while step < WIDTH:
            sums = builder.fadd(sums, shifted(sums, step))
            step *= 2
        return sums

    return _FLOATS(_FLOATS), generate


def _address(
    context: CPUContext,
    builder: ir.IRBuilder,
    kind: types.Type,
    array: ir.Value,
    index: ir.Value,
    length: int,
) -> ir.Value:
    """A pointer to ``length`` elements of a contiguous array, from a flat index on."""
    assert kind.layout == "C"
    array = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for end in 0, length - 1:
            position = builder.add(index, index.type(end))
            # The check allows Python's negative indices, so it is given the unsigned value.
            position = builder.and_(position, index.type(2**63 - 1))
            cgutils.do_boundscheck(context, builder, position, array.nitems)
    pointer = builder.gep(array.data, [index])
    element = context.get_data_type(kind.dtype)
    return builder.bitcast(pointer, ir.VectorType(element, length).as_pointer())


def _widened(builder: ir.IRBuilder, dtype: types.Type, vector: ir.Value) -> ir.Value:
    """The vector in float64."""
    if dtype == types.float64:
        return vector
    convert = builder.sitofp if isinstance(dtype, types.Integer) else builder.fpext
    return convert(vector, ir.VectorType(ir.DoubleType(), WIDTH))


@intrinsic
def load(context: Context, array: types.Type, start: types.Type) -> Intrinsic:
    """``array.flat[start : start + WIDTH]``, from floats or signed integers."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        pointer = _address(context, builder, array, values[0], values[1], WIDTH)
        return _widened(builder, array.dtype, builder.load(pointer, align=4))

    return _FLOATS(array, types.int64), generate


@intrinsic
def gather(
    context: Context, array: types.Type, indices: types.Type, start: types.Type
) -> Intrinsic:
    """``array[indices.flat[start : start + WIDTH]]``, for 32-bit unsigned indices."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        def element(kind: types.Type, source: ir.Value, index: ir.Value) -> ir.Value:
            single = builder.load(_address(context, builder, kind, source, index, 1), align=4)
            return builder.extract_element(single, _INDEX(0))

        elements = []
        for offset in range(WIDTH):
            position = builder.add(values[2], values[2].type(offset))
            index = builder.zext(element(indices, values[1], position), position.type)
            elements.append(element(array, values[0], index))
        return _widened(builder, array.dtype, _packed(builder, elements))

    return _FLOATS(array, indices, types.int64), generate


@intrinsic
def store(context: Context, array: types.Type, start: types.Type, vector: types.Type) -> Intrinsic:
    """``array.flat[start : start + WIDTH] = vector``, for an array of floats."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        pointer = _address(context, builder, array, values[0], values[1], WIDTH)
        stored = values[2]
        if array.dtype == types.float32:
            stored = builder.fptrunc(stored, ir.VectorType(ir.FloatType(), WIDTH))
        builder.store(stored, pointer, align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, _FLOATS), generate


@intrinsic
def prefetch(context: Context, array: types.Type, index: types.Type) -> Intrinsic:
    """Start to bring ``array.flat[index]`` into the cache. Any index is harmless."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        data = context.make_array(array)(context, builder, values[0]).data
        pointer = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # The three constants ask for a read, of data, into every level of the cache.
        builder.call(function, [pointer, _INDEX(0), _INDEX(3), _INDEX(1)])
        return context.get_dummy_value()

    return types.none(array, types.int64), generate

"""Eight float64 values as one value of a compiled loop, which LLVM maps to the CPU's registers.

LLVM vectorises a long loop by itself, but not a loop over a few classes or clusters. A vector
supports arithmetic and comparisons, also with numbers, so most formulas serve both kinds of value.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

WIDTH = 8

Real = Any
"""In annotations: a float, or a vector of them."""


class _Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"jaxcount.vector({element})")

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Number) else None


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, WIDTH))


_FLOATS = _Vector(types.float64)
_MASK = _Vector(types.boolean)
_INDEX = ir.IntType(32)


def _packed(builder: Any, elements: list[Any]) -> Any:
    vector = ir.VectorType(elements[0].type, WIDTH)(ir.Undefined)
    for lane, element in enumerate(elements):
        vector = builder.insert_element(vector, element, _INDEX(lane))
    return vector


@lower_cast(types.Number, _Vector)
def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return _packed(builder, [context.cast(builder, value, source, target.element)] * WIDTH)


def kind_of(*kinds: Any) -> Any:
    """The type of a result: a vector if any argument is one, and otherwise a float."""
    return _FLOATS if _FLOATS in kinds else types.float64


def cast_all(context: Any, builder: Any, kinds: Any, values: Any, target: Any) -> list[Any]:
    return [context.cast(builder, x, kind, target) for x, kind in zip(values, kinds, strict=True)]


def _define(function: Any, operand: _Vector, result: _Vector, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda x, y: result if operand in (x, y) else None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *cast_all(context, builder, signature.args, values, operand))

    for pair in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(function, *pair)(lower)


for _name, _emit in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in "", "i":
        _define(getattr(operator, _prefix + _name), _FLOATS, _FLOATS, getattr(ir.IRBuilder, _emit))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(
        getattr(operator, _name),
        _FLOATS,
        _MASK,
        lambda builder, x, y, sign=_sign: builder.fcmp_ordered(sign, x, y),
    )
_define(operator.and_, _MASK, _MASK, ir.IRBuilder.and_)
type_callable(operator.neg)(lambda _: lambda x: x if x == _FLOATS else None)
lower_builtin(operator.neg, _Vector)(lambda _, builder, __, values: builder.fneg(values[0]))


@intrinsic
def full(context: Any, value: Any) -> Any:
    """A vector with this value in every lane."""
    return _FLOATS(value), lambda context, builder, _, x: context.cast(
        builder, x[0], value, _FLOATS
    )


@intrinsic
def where(context: Any, condition: Any, first: Any, second: Any) -> Any:
    """``first if condition else second`` in each lane, or for floats, with no branch."""
    result = _FLOATS if condition == _MASK else kind_of(first, second)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = cast_all(context, builder, (first, second), values[1:], result)
        return builder.select(values[0], *choices)

    return result(condition, first, second), generate


@intrinsic
def any_of(context: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_MASK), generate


@intrinsic
def lane(context: Any, vector: Any, index: Any) -> Any:
    signature = types.float64(_FLOATS, types.int64)
    return signature, lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def lane_sum(context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = values[0]
        step = WIDTH // 2
        while step:
            partners = ir.VectorType(_INDEX, WIDTH)([lane ^ step for lane in range(WIDTH)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
            step = step // 2
        return builder.extract_element(sums, _INDEX(0))

    return types.float64(_FLOATS), generate


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, length: int) -> Any:
    """A pointer to ``length`` elements of a contiguous array, from a flat index on."""
    assert kind.layout == "C"
    array = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for end in 0, length - 1:
            place = builder.add(index, index.type(end))
            # The check allows Python's negative indices, so it is given the unsigned value.
            place = builder.and_(place, index.type(2**63 - 1))
            cgutils.do_boundscheck(context, builder, place, array.nitems)
    pointer = builder.gep(array.data, [index])
    element = context.get_data_type(kind.dtype)
    return builder.bitcast(pointer, ir.VectorType(element, length).as_pointer())


def _widened(builder: Any, dtype: Any, vector: Any) -> Any:
    convert = builder.sitofp if isinstance(dtype, types.Integer) else builder.fpext
    return (
        vector if dtype == types.float64 else convert(vector, ir.VectorType(ir.DoubleType(), WIDTH))
    )


@intrinsic
def load(context: Any, array: Any, start: Any) -> Any:
    """``array.flat[start : start + WIDTH]``, from floats or signed integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values[0], values[1], WIDTH)
        return _widened(builder, array.dtype, builder.load(pointer, align=4))

    return _FLOATS(array, types.int64), generate


@intrinsic
def gather(context: Any, array: Any, indices: Any, start: Any) -> Any:
    """``array[indices.flat[start : start + WIDTH]]``, for 32-bit unsigned indices."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def element(kind: Any, source: Any, index: Any) -> Any:
            single = builder.load(_address(context, builder, kind, source, index, 1), align=4)
            return builder.extract_element(single, _INDEX(0))

        places = (builder.add(values[2], values[2].type(lane)) for lane in range(WIDTH))
        chosen = (builder.zext(element(indices, values[1], i), i.type) for i in places)
        elements = [element(array, values[0], index) for index in chosen]
        return _widened(builder, array.dtype, _packed(builder, elements))

    return _FLOATS(array, indices, types.int64), generate


@intrinsic
def store(context: Any, array: Any, start: Any, vector: Any) -> Any:
    """``array.flat[start : start + WIDTH] = vector``, for an array of floats."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values[0], values[1], WIDTH)
        stored = values[2]
        if array.dtype == types.float32:
            stored = builder.fptrunc(stored, ir.VectorType(ir.FloatType(), WIDTH))
        builder.store(stored, pointer, align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, _FLOATS), generate


@intrinsic
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start to bring ``array.flat[index]`` into the cache. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        pointer = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INDEX(0), _INDEX(3), _INDEX(1)])
        return context.get_dummy_value()

    return types.none(array, types.int64), generate

"""Special functions of a float or a vector, without branches or library calls.

The differences of log-gamma and digamma functions are those of `numerics.special`, and the
tabulated curves are those of `numerics.curves`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from jaxcount.runtime.compiling import helper, reduction
from jaxcount.runtime.vectors import Real, cast_all, kind_of, where

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_LOG_GAMMA_SERIES = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1))
_DIGAMMA_SERIES = (0.0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)))
_TRIGAMMA_SLOPES = tuple(b * (2 * k + 1) for k, b in enumerate(_BERNOULLI, 1))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(10))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(14))
_REMAINDER_SERIES = _EXP_SERIES[2:]
_SHIFT = 8  # from this argument on, the asymptotic series are exact to rounding
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
LN2 = math.log(2)
_LN2_HIGH = 0.6931471803691238
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52  # adding it rounds to an integer, which the low bits of the sum then hold


def _alike(value: Any, element: Any) -> Any:
    """The LLVM type with this element and the shape of ``value``."""
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element, value.type.count) if is_vector else element


@intrinsic
def from_bits(context: Any, bits: Any) -> Any:
    return types.float64(bits), lambda _, builder, __, x: builder.bitcast(x[0], ir.DoubleType())


@intrinsic
def split_exponent(context: Any, x: Any) -> Any:
    """(e, m) such that x = m·2ᵉ with m in [√½, √2), for a positive normal x."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = _alike(values[0], ir.IntType(64))
        bits = builder.bitcast(values[0], integer)
        exponent = builder.ashr(builder.sub(bits, integer(_SQRT_HALF_BITS)), integer(52))
        mantissa = builder.sub(bits, builder.shl(exponent, integer(52)))
        # AVX2 converts 32-bit integers to floats, but not 64-bit ones.
        exponent = builder.trunc(exponent, _alike(bits, ir.IntType(32)))
        parts = builder.sitofp(exponent, values[0].type), builder.bitcast(mantissa, values[0].type)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(kind_of(x), 2)(kind_of(x)), generate


@intrinsic
def _power_of_two(context: Any, rounded: Any) -> Any:
    """2ⁿ, from n + `_ROUNDER`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = _alike(values[0], ir.IntType(64))
        biased = builder.add(builder.bitcast(values[0], integer), integer(1023))
        return builder.bitcast(builder.shl(biased, integer(52)), values[0].type)

    return rounded(rounded), generate


@intrinsic
def sqrt(context: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        name = f"llvm.sqrt.v{kind.count}f64" if isinstance(kind, ir.VectorType) else "llvm.sqrt.f64"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind]), name
        )
        return builder.call(function, values)

    return kind_of(x)(kind_of(x)), generate


def _terms(context: Any, builder: Any, signature: Any, coefficients: Any) -> list[Any]:
    terms = cgutils.unpack_tuple(builder, coefficients)
    return cast_all(context, builder, signature.args[0], terms, signature.return_type)


@intrinsic
def polynomial(context: Any, coefficients: Any, x: Any) -> Any:
    """P(x), for a tuple of coefficients with the constant term first.

    Estrin's scheme joins neighbouring terms, so its chain of dependent steps is short.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms = _terms(context, builder, signature, arguments[0])
        power = arguments[1]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            joined = [builder.fadd(low, builder.fmul(high, power)) for low, high in pairs]
            terms = joined + terms[2 * len(joined) :]
            power = builder.fmul(power, power)
        return terms[0]

    return x(coefficients, x), generate


@intrinsic
def _divided_difference(context: Any, coefficients: Any, x: Any, y: Any) -> Any:
    """(P(x) − P(y))/(x − y), with no subtraction. If y is a vector, x must be one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *terms, value = _terms(context, builder, signature, arguments[0])
        (y,) = cast_all(context, builder, signature.args[2:], arguments[2:], x)
        slope = value.type(0.0)
        for term in reversed(terms):
            slope = builder.fadd(builder.fmul(slope, y), value)
            value = builder.fadd(builder.fmul(value, arguments[1]), term)
        return slope

    return x(coefficients, x, y), generate


@reduction
def total(values: np.ndarray) -> float:
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


@helper
def maximum(x: Real, y: Real) -> Real:
    return where(x < y, y, x)


@helper
def _log_with_excess(x: Real, excess: Real) -> Real:
    """ln x, given also ``excess`` = x − 1. A subnormal x counts as the least normal number."""
    exponent, mantissa = split_exponent(x)
    fraction = where(exponent == 0, excess, mantissa - 1)
    s = fraction / (2 + fraction)
    value = exponent * LN2 + s * polynomial(_ATANH_SERIES, s * s)
    return where((x > 0) & (x < np.inf), value, where(x == 0, -np.inf, where(x < 0, np.nan, x)))


@helper
def log(x: Real) -> Real:
    return _log_with_excess(x, x - 1)


@helper
def log1p(x: Real) -> Real:
    return _log_with_excess(1 + x, x)


@helper
def exp(x: Real) -> Real:
    rounded = x * (1 / LN2) + _ROUNDER
    power = rounded - _ROUNDER
    value = polynomial(_EXP_SERIES, x - power * _LN2_HIGH - power * _LN2_LOW)
    value *= _power_of_two(rounded)
    return where(x < -708, 0.0, where(x > 709, np.inf, value))


@helper
def softplus(x: Real) -> Real:
    return where(x > 0, x, 0.0) + log1p(exp(where(x > 0, -x, x)))


@helper
def exp_remainder(x: Real) -> Real:
    """eˣ − 1 − x."""
    return where(x * x < 0.12, x * x * polynomial(_REMAINDER_SERIES, x), exp(x) - 1 - x)


@helper
def large_log_rising(x: Real, n: Real) -> Real:
    """ln Γ(x + n) − ln Γ(x), for x ≥ 8."""
    low = 1 / x
    high = 1 / (x + n)
    slope = low * (low + high) * _divided_difference(_LOG_GAMMA_SERIES, high * high, low * low)
    slope += polynomial(_LOG_GAMMA_SERIES, high * high)
    return (x - 0.5) * log1p(n * low) + n * (log(x + n) - 1 - low * high * slope)


@helper
def log_rising(x: Real, n: Real) -> Real:
    """ln Γ(x + n) − ln Γ(x), for x > 0 and n ≥ 0."""
    small = x < _SHIFT
    y = where(small, x + _SHIFT, x)
    high = 1 / (y + n)
    log_high = log(y + n)
    shifted = large_log_rising(y, n)

    # Undo the shift: divide by Π (x+n+i)/(x+i). Near 1 that ratio needs its excess; far from 1
    # its numerator needs scaling.
    below = x
    excess = n
    scaled = (x + n) * high
    for i in range(1, _SHIFT):
        excess = excess * (x + n + i) + n * below
        below *= x + i
        scaled *= (x + n + i) * high
    close = excess < below
    ratio = where(close, excess, scaled) / below
    undo = _log_with_excess(where(close, 1 + ratio, ratio), where(close, ratio, ratio - 1))
    return shifted - where(small, undo + where(close, 0.0, _SHIFT * log_high), 0.0)


@helper
def log_rising_ratio(x: Real, step: Real, n: Real) -> Real:
    """ln[(x + step)ₙ / (x)ₙ]. It is symmetric in ``step`` and n, so the shorter product serves."""
    low = where(step < n, step, n)
    high = where(step < n, n, step)
    return log_rising(x + high, low) - log_rising(x, low)


@helper
def large_digamma_difference(x: Real, n: Real) -> Real:
    """ψ(x + n) − ψ(x), for x ≥ 8."""
    low = 1 / x
    high = 1 / (x + n)
    slope = _divided_difference(_DIGAMMA_SERIES, high * high, low * low)
    return log1p(n * low) + n * high * low * (0.5 + (low + high) * slope)


@helper
def digamma_difference(x: Real, n: Real) -> Real:
    """ψ(x + n) − ψ(x), for x > 0 and n ≥ 0."""
    undo = n / (x + n) / x
    for i in range(1, _SHIFT):
        undo += n / (x + n + i) / (x + i)
    return large_digamma_difference(x + _SHIFT, n) + undo


@helper
def digamma_derivatives(x: Real) -> tuple[Real, Real]:
    """ψ′(x) and ψ″(x)."""
    u = 1 / (x + _SHIFT)
    first = u + u * u * (0.5 + u * polynomial(_BERNOULLI, u * u))
    second = -u * u * (1 + u + u * u * polynomial(_TRIGAMMA_SLOPES, u * u))
    for i in range(_SHIFT):
        u = 1 / (x + i)
        first = first + u * u
        second = second - 2 * u * u * u
    return first, second


@helper
def log_gamma_peak(shape: Real) -> Real:
    """a ln a − a − ln Γ(a): the log density of ln X at its mode, for X ~ Gamma(a)."""
    small = shape < _SHIFT
    y = where(small, shape + _SHIFT, shape)
    shifted = 0.5 * log(y / (2 * math.pi)) - polynomial(_LOG_GAMMA_SERIES, 1 / (y * y)) / y
    product = shape / y
    for i in range(1, _SHIFT):
        product *= (shape + i) / y
    return shifted + where(small, shape * log(shape / y) + _SHIFT + log(product), 0.0)


@helper
def log_gamma_of_log(x: Real, shape: Real) -> Real:
    """The log density of x = ln X, where X has a gamma distribution of mean 1."""
    return log_gamma_peak(shape) - shape * exp_remainder(x)


class CurveTables(NamedTuple):
    """`numerics.curves.Curves`, in the types that loops take."""

    coefficients: np.ndarray
    at_zero: np.ndarray
    at_infinity: np.ndarray
    num_panels: int
    panels_per_unit: float
    reach: float
    knee: float


@helper
def curve_position(curves: CurveTables, x: float) -> float:
    """Where x lies along the panels, each of which has length 1."""
    return log((1 + x) / (1 + x / curves.reach)) * curves.panels_per_unit


@helper
def curve_ends(curves: CurveTables, index: int, x: float) -> float:
    """The part of a curve that is straight in ln x at both ends."""
    low = log(x / (1 + x / curves.knee))
    high = log1p(x / curves.knee)
    return curves.at_zero[index] * low + curves.at_infinity[index] * high


@helper
def curve_middle(curves: CurveTables, index: int, position: float) -> tuple[float, float, float]:
    """The rest of the curve, and its two derivatives in the position."""
    last = curves.num_panels - 1
    panel = int(position) if 0 <= position < last else (last if position > 0 else 0)
    terms = curves.coefficients[index * curves.num_panels + panel]
    local = 2 * (position - panel) - 1
    value = slope = half_bend = 0.0
    for power in range(len(terms)):
        half_bend = half_bend * local + slope
        slope = slope * local + value
        value = value * local + terms[np.uint64(len(terms) - 1 - power)]
    return value, 2 * slope, 8 * half_bend


@helper
def curve_derivatives(curves: CurveTables, index: int, x: float) -> tuple[float, float, float]:
    """A curve's value at x, and its first and second derivatives in ln x."""
    value, slope, bend = curve_middle(curves, index, curve_position(curves, x))
    near = x / (1 + x)
    far = x / (curves.reach + x)
    past = x / (curves.knee + x)
    speed = curves.panels_per_unit * (near - far)
    acceleration = curves.panels_per_unit * (near * (1 - near) - far * (1 - far))
    turn = curves.at_infinity[index] - curves.at_zero[index]
    return (
        value + curve_ends(curves, index, x),
        slope * speed + curves.at_zero[index] + turn * past,
        bend * speed * speed + slope * acceleration + turn * past * (1 - past),
    )

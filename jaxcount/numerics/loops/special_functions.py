"""Special functions of a float or a vector, without branches or library calls.

The differences of log-gamma and digamma functions are those of `numerics.special`, and the
tabulated curves are those of `numerics.curves`.
"""

import math
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.cpu import CPUContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from jaxcount.runtime.compiling import helper, reduction
from jaxcount.runtime.vectors import Intrinsic, Real, cast_all, kind_of, where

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


def _alike(value: ir.Value, element: ir.Type) -> ir.Type:
    """The LLVM type with this element and the shape of ``value``."""
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element, value.type.count) if is_vector else element


@intrinsic
def from_bits(context: Context, bits: types.Type) -> Intrinsic:
    """The float that has these 64 bits."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        return builder.bitcast(values[0], ir.DoubleType())

    return types.float64(bits), generate


@intrinsic
def split_exponent(context: Context, x: types.Type) -> Intrinsic:
    """(e, m) such that x = m·2ᵉ with m in [√½, √2), for a positive normal x."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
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
def _power_of_two(context: Context, rounded: types.Type) -> Intrinsic:
    """2ⁿ, from n + `_ROUNDER`."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        integer = _alike(values[0], ir.IntType(64))
        biased = builder.add(builder.bitcast(values[0], integer), integer(1023))
        return builder.bitcast(builder.shl(biased, integer(52)), values[0].type)

    return rounded(rounded), generate


@intrinsic
def sqrt(context: Context, x: types.Type) -> Intrinsic:
    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        kind = values[0].type
        name = f"llvm.sqrt.v{kind.count}f64" if isinstance(kind, ir.VectorType) else "llvm.sqrt.f64"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind]), name
        )
        return builder.call(function, values)

    return kind_of(x)(kind_of(x)), generate


def _terms(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, coefficients: ir.Value
) -> list[ir.Value]:
    """The coefficients of a polynomial, each in the type of its result."""
    terms = cgutils.unpack_tuple(builder, coefficients)
    return cast_all(context, builder, signature.args[0], terms, signature.return_type)


@intrinsic
def polynomial(context: Context, coefficients: types.Type, x: types.Type) -> Intrinsic:
    """P(x), for a tuple of coefficients with the constant term first.

    Estrin's scheme joins neighbouring terms, so its chain of dependent steps is short.
    """

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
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
def _divided_difference(
    context: Context, coefficients: types.Type, x: types.Type, y: types.Type
) -> Intrinsic:
    """(P(x) − P(y))/(x − y), with no subtraction. If y is a vector, x must be one."""

    def generate(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> ir.Value:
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
    """The sum, in an order that vectorises."""
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


@helper
def maximum(x: Real, y: Real) -> Real:
    return where(x < y, y, x)


@helper
def floor(x: Real) -> Real:
    """For |x| below 2⁵¹."""
    nearest = (x + _ROUNDER) - _ROUNDER
    return where(nearest > x, nearest - 1, nearest)


@helper
def _log_with_excess(x: Real, excess: Real) -> Real:
    """ln x, given also ``excess`` = x − 1. A subnormal x counts as the least normal number."""
    exponent, mantissa = split_exponent(x)
    # ln(1 + f) = 2 atanh(s) for s = f/(2 + f), and that series converges quickly.
    fraction = where(exponent == 0, excess, mantissa - 1)
    s = fraction / (2 + fraction)
    value = exponent * LN2 + s * polynomial(_ATANH_SERIES, s * s)
    special_value = where(x == 0, -np.inf, where(x < 0, np.nan, x))
    return where((x > 0) & (x < np.inf), value, special_value)


@helper
def log(x: Real) -> Real:
    return _log_with_excess(x, x - 1)


@helper
def log1p(x: Real) -> Real:
    return _log_with_excess(1 + x, x)


@helper
def exp(x: Real) -> Real:
    # eˣ = 2ⁿ exp(x − n ln 2), for the nearest whole n. With ln 2 in two parts, n ln 2 is exact.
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
    # The tails of the two Stirling series differ by −n × low × high × slope.
    low = 1 / x
    high = 1 / (x + n)
    slope = low * (low + high) * _divided_difference(_LOG_GAMMA_SERIES, high * high, low * low)
    slope += polynomial(_LOG_GAMMA_SERIES, high * high)
    return (x - 0.5) * log1p(n * low) + n * (log(x + n) - 1 - low * high * slope)


@helper
def log_rising(x: Real, n: Real) -> Real:
    """ln Γ(x + n) − ln Γ(x), for x > 0 and n ≥ 0."""
    is_small = x < _SHIFT
    y = where(is_small, x + _SHIFT, x)
    high = 1 / (y + n)
    log_high = log(y + n)
    shifted = large_log_rising(y, n)

    # Undo the shift: divide by Π (x + n + i)/(x + i). ``excess`` is that ratio's numerator less its
    # denominator, which keeps the digits of a ratio near 1. A large ratio could overflow, so
    # ``scaled`` is the numerator with each factor divided by y + n.
    denominator = x
    excess = n
    scaled = (x + n) * high
    for i in range(1, _SHIFT):
        excess = excess * (x + n + i) + n * denominator
        denominator *= x + i
        scaled *= (x + n + i) * high
    is_near_one = excess < denominator
    quotient = where(is_near_one, excess, scaled) / denominator
    ratio = where(is_near_one, 1 + quotient, quotient)
    log_ratio = _log_with_excess(ratio, where(is_near_one, quotient, quotient - 1))
    log_scale = where(is_near_one, 0.0, _SHIFT * log_high)
    return shifted - where(is_small, log_ratio + log_scale, 0.0)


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
    # The recurrence ψ(x + 1) = ψ(x) + 1/x gives a term for each unit of the shift.
    head = n / (x + n) / x
    for i in range(1, _SHIFT):
        head += n / (x + n + i) / (x + i)
    return large_digamma_difference(x + _SHIFT, n) + head


@helper
def digamma_derivatives(x: Real) -> tuple[Real, Real]:
    """ψ′(x) and ψ″(x)."""
    # The asymptotic series hold at x + 8, and the recurrence brings them down.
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
    # Undo the shift, by Γ(a + 8) = Γ(a) × Π (a + i).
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
    # A position outside the panels, or a NaN, takes the nearest panel or the first.
    panel = 0
    if position > 0:
        panel = int(position) if position < last else last
    terms = curves.coefficients[index * curves.num_panels + panel]
    local = 2 * (position - panel) - 1
    # Horner's rule gives the derivatives too. The factors 2 and 8 take them back to the position.
    value = slope = half_curvature = 0.0
    for power in range(len(terms)):
        half_curvature = half_curvature * local + slope
        slope = slope * local + value
        value = value * local + terms[np.uint64(len(terms) - 1 - power)]
    return value, 2 * slope, 8 * half_curvature


@helper
def curve_derivatives(curves: CurveTables, index: int, x: float) -> tuple[float, float, float]:
    """A curve's value at x, and its first and second derivatives in ln x."""
    middle, middle_slope, middle_curvature = curve_middle(curves, index, curve_position(curves, x))
    # Each of these is the derivative of some ln(1 + x/k) in ln x. Its own derivative is s(1 − s).
    past_one = x / (1 + x)
    past_reach = x / (curves.reach + x)
    past_knee = x / (curves.knee + x)
    # The chain rule needs the position's two derivatives in ln x.
    speed = curves.panels_per_unit * (past_one - past_reach)
    acceleration = curves.panels_per_unit * (
        past_one * (1 - past_one) - past_reach * (1 - past_reach)
    )
    # At the knee, the slope of the ends turns from its value at 0 to that at infinity.
    turn = curves.at_infinity[index] - curves.at_zero[index]
    value = middle + curve_ends(curves, index, x)
    slope = middle_slope * speed + curves.at_zero[index] + turn * past_knee
    curvature = middle_curvature * speed * speed + middle_slope * acceleration
    return value, slope, curvature + turn * past_knee * (1 - past_knee)

"""Differences of log-gamma and digamma functions, free of cancellation.

Each shifts a small argument up by the recurrence, then takes the difference of two Stirling series
term by term. Arguments are floating-point arrays of one dtype, and they broadcast.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma

from jaxcount.numerics.elementary import Values, log, log1p, log_with_excess, polynomial
from jaxcount.runtime.promotion import usual_promotion

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_LOG_GAMMA_SERIES = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1))
DIGAMMA_SERIES = (0.0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)))


def _series_threshold(x: Array) -> int:
    """The argument from which the series are exact to rounding."""
    return 8 if x.dtype == jnp.float64 else 4


def _divided_difference(coefficients: tuple[float, ...], x: Array, y: Array) -> Array:
    """(P(x) − P(y)) / (x − y), with no subtraction."""
    value = jnp.full_like(x, coefficients[-1])
    slope = jnp.zeros_like(x)
    for coefficient in coefficients[-2::-1]:
        slope = slope * y + value
        value = value * x + coefficient
    return slope


def stirling_series(inverse: Values) -> Values:
    """ln Γ(x) − (x − ½) ln x + x − ½ ln 2π for large \\|x\\|, from ``inverse`` = 1/x."""
    return inverse * polynomial(_LOG_GAMMA_SERIES, inverse * inverse)


@jax.custom_jvp
@jax.jit
def log_rising(x: Array, n: Array) -> Array:
    """ln Γ(x + n) − ln Γ(x), for x > 0 and real n ≥ 0."""
    x, n = jnp.broadcast_arrays(x, n)
    shift = _series_threshold(x)
    is_small = x < shift
    y = jnp.where(is_small, x + shift, x)

    # Stirling's series at y + n less that at y. The difference of their tails is −n × low × high
    # times ``slope``, which is found with no subtraction.
    low = 1 / y
    high = 1 / (y + n)
    log_high = log(y + n)
    slope = polynomial(_LOG_GAMMA_SERIES, high * high)
    slope += low * (low + high) * _divided_difference(_LOG_GAMMA_SERIES, high * high, low * low)
    shifted = (y - 0.5) * log1p(n * low) + n * (log_high - 1 - low * high * slope)

    # Undo the shift: divide by Π (x + n + i)/(x + i). ``excess`` is that ratio's numerator less its
    # denominator, which keeps the digits of a ratio near 1. A large ratio could overflow, so
    # ``scaled`` is the numerator with each factor divided by y + n.
    denominator = x
    excess = n
    scaled = (x + n) * high
    for i in range(1, shift):
        excess = excess * (x + n + i) + n * denominator
        denominator = denominator * (x + i)
        scaled = scaled * ((x + n + i) * high)
    is_near_one = excess < denominator
    quotient = jnp.where(is_near_one, excess, scaled) / denominator
    ratio = jnp.where(is_near_one, 1 + quotient, quotient)
    log_ratio = log_with_excess(ratio, jnp.where(is_near_one, quotient, quotient - 1))
    log_scale = jnp.where(is_near_one, 0, shift * log_high)
    return shifted - jnp.where(is_small, log_ratio + log_scale, 0)


@usual_promotion
def _log_rising_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    x, n = primals
    dx, dn = tangents
    value = log_rising(x, n)
    tangent = jnp.zeros_like(value)
    if not isinstance(dx, jax.custom_derivatives.SymbolicZero):
        tangent += dx * digamma_difference(x, n)
    if not isinstance(dn, jax.custom_derivatives.SymbolicZero):
        tangent += dn * digamma(x + n)
    return value, tangent


log_rising.defjvp(_log_rising_jvp, symbolic_zeros=True)


def large_digamma_difference(x: Array, n: Array) -> Array:
    """ψ(x + n) − ψ(x), for x ≥ 8."""
    low, high = jnp.broadcast_arrays(1 / x, 1 / (x + n))
    slope = 0.5 + (low + high) * _divided_difference(DIGAMMA_SERIES, high * high, low * low)
    return log1p(n * low) + n * high * low * slope


@jax.jit
def digamma_difference(x: Array, n: Array) -> Array:
    """ψ(x + n) − ψ(x), for x > 0 and real n ≥ 0."""
    shift = _series_threshold(x)
    is_small = x < shift
    # The recurrence ψ(x + 1) = ψ(x) + 1/x gives a term for each unit of the shift. In the first,
    # XLA would merge two divisions, and their product can underflow.
    head = n / (x + n) * (1 / x)
    for i in range(1, shift):
        head += n / ((x + i) * (x + n + i))
    tail = large_digamma_difference(jnp.where(is_small, x + shift, x), n)
    return tail + jnp.where(is_small, head, 0)


def log_factorial(n: Array) -> Array:
    """ln Γ(n + 1), for real n ≥ 0."""
    return log_rising(jnp.ones((), n.dtype), n)


def _ordered(a: Array, b: Array) -> tuple[Array, Array]:
    return jnp.where(a < b, a, b), jnp.where(a < b, b, a)


@jax.jit
def log_rising_ratio(x: Array, step: Array, n: Array) -> Array:
    """ln[(x + step)ₙ / (x)ₙ]. It is symmetric in ``step`` and n, so the shorter product serves."""
    low, high = _ordered(step, n)
    return log_rising(x + high, low) - log_rising(x, low)


def log_binomial(a: Array, b: Array) -> Array:
    """ln[(a + b)! / (a! b!)], for real a, b ≥ 0."""
    return log_rising_ratio(jnp.ones((), a.dtype), a, b)


def log_multichoose(r: Array, n: Array) -> Array:
    """ln[(r)ₙ / n!], for r > 0."""
    return log_binomial(r, n) + log(r / (r + n))


def log_gamma_peak(shape: Array) -> Array:
    """a ln a − a − ln Γ(a): the log density of ln X at its mode, for X ~ Gamma(a)."""
    threshold = _series_threshold(shape)
    # Each formula is given an argument in its own range, so that neither spoils a gradient.
    small, large = _ordered(shape, jnp.full_like(shape, threshold))
    return jnp.where(
        shape < threshold,
        (small + 1) * log(small) - small - log_factorial(small),
        0.5 * log(large / (2 * math.pi)) - stirling_series(1 / large),
    )


def log_gamma_of_log(x: Array, shape: Array) -> Array:
    """The log density of x = ln X, where X has a gamma distribution of mean 1."""
    return log_gamma_peak(shape) - shape * (jnp.expm1(x) - x)


def two_derivatives(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array, Array]:
    """An elementwise function at x, and its first and second derivatives."""
    ones = (jnp.ones_like(x),)

    def value_and_slope(x: Array) -> tuple[Array, Array]:
        return jax.jvp(function, (x,), ones)

    (value, slope), (_, curvature) = jax.jvp(value_and_slope, (x,), ones)
    return value, slope, curvature

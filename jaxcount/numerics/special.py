"""Differences of log-gamma and digamma functions, free of cancellation.

Each shifts a small argument up by the recurrence, then takes the difference of two Stirling series
term by term. Arguments are floating-point arrays of one dtype, and they broadcast.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma

from jaxcount.numerics.elementary import log, log1p, log_with_excess, polynomial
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


def stirling_series(inverse: Any) -> Any:
    """ln Γ(x) − (x − ½) ln x + x − ½ ln 2π for large \\|x\\|, from ``inverse`` = 1/x."""
    return inverse * polynomial(_LOG_GAMMA_SERIES, inverse * inverse)


@jax.custom_jvp
@jax.jit
def log_rising(x: Array, n: Array) -> Array:
    """ln Γ(x + n) − ln Γ(x), for x > 0 and real n ≥ 0."""
    x, n = jnp.broadcast_arrays(x, n)
    shift = _series_threshold(x)
    small = x < shift
    y = jnp.where(small, x + shift, x)
    low = 1 / y
    high = 1 / (y + n)
    log_high = log(y + n)
    slope = polynomial(_LOG_GAMMA_SERIES, high * high) + low * (low + high) * _divided_difference(
        _LOG_GAMMA_SERIES, high * high, low * low
    )
    shifted = (y - 0.5) * log1p(n * low) + n * (log_high - 1 - low * high * slope)

    # Undo the shift: divide by Π (x+n+i)/(x+i). Near 1 that ratio needs its excess; far from 1
    # its numerator needs scaling.
    below = x
    excess = n
    scaled = (x + n) * high
    for i in range(1, shift):
        excess = excess * (x + n + i) + n * below
        below = below * (x + i)
        scaled = scaled * ((x + n + i) * high)
    close = excess < below
    ratio = jnp.where(close, excess, scaled) / below
    undo = log_with_excess(jnp.where(close, 1 + ratio, ratio), jnp.where(close, ratio, ratio - 1))
    return shifted - jnp.where(small, undo + jnp.where(close, 0, shift * log_high), 0)


@usual_promotion
def _log_rising_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (x, n) = primals
    (dx, dn) = tangents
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
    small = x < shift
    # XLA would merge two divisions, and their product can underflow.
    undo = n / (x + n) * (1 / x)
    for i in range(1, shift):
        undo += n / ((x + i) * (x + n + i))
    return large_digamma_difference(jnp.where(small, x + shift, x), n) + jnp.where(small, undo, 0)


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
    (value, slope), (_, bend) = jax.jvp(lambda x: jax.jvp(function, (x,), ones), (x,), ones)
    return value, slope, bend

"""Logarithms that vectorise.

XLA's CPU back end calls the C library once for each float64 logarithm, which also stops the rest
of a fused loop from using SIMD. These versions are plain arithmetic, good to a few ulp. Other
dtypes and back ends use XLA's own.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcount.runtime.promotion import usual_promotion

Values = TypeVar("Values", Array, np.ndarray)
"""An array of JAX's or of NumPy's, for a formula that serves both."""

_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MANTISSA_BITS = 52
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(10))


def polynomial(coefficients: tuple[float, ...], x: Values) -> Values:
    """Horner's rule, with the constant term first."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _arithmetic_log(x: Array, excess: Array) -> Array:
    # Write x as mantissa × 2^exponent, with the mantissa in [√½, √2).
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), jnp.float64)
    # ln(1 + f) = 2 atanh(s) for s = f/(2 + f), and that series converges quickly.
    fraction = jnp.where(exponent == 0, excess, mantissa - 1)
    s = fraction / (2 + fraction)
    # AVX2 converts 32-bit integers to floats, but not 64-bit ones.
    power = exponent.astype(jnp.int32).astype(x.dtype)
    value = power * math.log(2) + s * polynomial(_ATANH_SERIES, s * s)
    special_value = jnp.where(x == 0, -jnp.inf, jnp.where(x < 0, jnp.nan, x))
    return jnp.where((x > 0) & (x < jnp.inf), value, special_value)


def _from_value(x: Array, excess: Array) -> Array:
    return jnp.log(x)


def _from_excess(x: Array, excess: Array) -> Array:
    return jnp.log1p(excess)


def _from_either(x: Array, excess: Array) -> Array:
    return jnp.where(jnp.abs(excess) < 0.5, jnp.log1p(excess), jnp.log(x))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
@partial(jax.jit, static_argnums=0)
def _log(native: Callable[[Array, Array], Array], x: Array, excess: Array) -> Array:
    """Only a CPU's float64 needs the arithmetic logarithm. Elsewhere ``native`` gives it."""
    if x.dtype != jnp.float64:
        return native(x, excess)
    return lax.platform_dependent(x, excess, cpu=_arithmetic_log, default=native)


@_log.defjvp
@usual_promotion
def _log_jvp(
    native: Callable[[Array, Array], Array],
    primals: tuple[Array, Array],
    tangents: tuple[Array, Array],
) -> tuple[Array, Array]:
    return _log(native, *primals), tangents[0] / primals[0]


def log_with_excess(x: Array, excess: Array) -> Array:
    """ln x, given also ``excess`` = x − 1, from which a value near 0 takes its digits."""
    return _log(_from_either, x, excess)


def log(x: Array) -> Array:
    return _log(_from_value, x, x - 1) if x.dtype == jnp.float64 else jnp.log(x)


def log1p(x: Array) -> Array:
    return _log(_from_excess, 1 + x, x) if x.dtype == jnp.float64 else jnp.log1p(x)


@jax.custom_jvp
def softplus(x: Array) -> Array:
    return jnp.maximum(x, 0) + log1p(jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def log_sigmoid(x: Array) -> Array:
    return -softplus(-x)


def log_sigmoid_power(x: Array, count: Array) -> Array:
    """ln σ(x)ⁿ, which is 0 for a count of 0 even at x = −inf."""
    return jnp.where(count > 0, count * log_sigmoid(x), 0)

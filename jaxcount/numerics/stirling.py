"""Unsigned Stirling numbers of the first kind, scaled as h(n, l) = s(n, l) / (n − 1)!."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcount.numerics.elementary import log
from jaxcount.numerics.special import (
    digamma_difference,
    log_binomial,
    log_factorial,
    stirling_series,
)
from jaxcount.runtime.sharded import fori_loop, scan

TABLE_LIMIT = 64
"""Up to this n, the numbers come from a table."""

_HORNER_STEPS = 4  # between two rescalings
_NUM_BISECTIONS = 32
_NUM_ANGLES = 24
_SHIFT = 16
_SERIES_RADIUS = 8  # Stirling's series holds outside this distance from the gamma function's poles


@cache
def _table(most_customers: int = TABLE_LIMIT, most_tables: int = TABLE_LIMIT) -> np.ndarray:
    """h(n, l) at [n, l], by the recurrence s(n + 1, l) = n s(n, l) + s(n, l − 1)."""
    table = np.zeros((most_customers + 1, most_tables + 1))
    table[0, 0] = table[1, 1] = 1
    for n in range(1, most_customers):
        table[n + 1, 1:] = table[n, 1:] + table[n, :-1] / n
    return table


def stirling_ratios(most_customers: int, most_tables: int) -> np.ndarray:
    """s(n, l + 1)/s(n, l) at [n, l], for l below ``most_tables``."""
    table = _table(most_customers, most_tables)
    return table[:, 1:] / np.where(table > 0, table, 1)[:, :-1]


def _saddle(n: Array, tables: Array) -> tuple[Array, Array]:
    """The r at which n customers fill ``tables`` tables on average, and the variance there."""

    def mean_tables(log_r: Array) -> Array:
        r = jnp.exp(log_r)
        return 1 + r * digamma_difference(r + 1, n - 1)

    def bisect(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        above = mean_tables(middle) > tables
        return jnp.where(above, low, middle), jnp.where(above, middle, high)

    log_r, _ = fori_loop(0, _NUM_BISECTIONS, bisect, (jnp.full_like(n, -5), 2 * log(n)))
    # The table count is an exponential family in ln r, so its variance is the slope of its mean.
    _, variance = jax.jvp(mean_tables, (log_r,), (jnp.ones_like(n),))
    return jnp.exp(log_r), jnp.maximum(variance, 0.25)


def _log_characteristic(r: Array, n: Array, angle: Array) -> Array:
    """ln[(r e^{iθ})ₙ / (r)ₙ], up to a multiple of 2πi."""
    # This is r e^{iθ} − r, without the cancellation of cos θ − 1.
    step = r * lax.complex(-2 * jnp.sin(angle / 2) ** 2, jnp.sin(angle))
    # The series are taken at r + 16, and these products undo that shift.
    offsets = r[..., None] + jnp.arange(_SHIFT, dtype=r.dtype)
    undo = jnp.prod((offsets + n[..., None] + step[..., None]) / (offsets + n[..., None]), -1)
    undo /= jnp.prod((offsets + step[..., None]) / offsets, -1)

    def shifted(y: Array) -> Array:
        """ln (y)ₙ, without its terms n ln(y + n) − n."""
        series = stirling_series(1 / (y + n)) - stirling_series(1 / y)
        return (y - 0.5) * jnp.log1p(n / y) + series

    y = r + _SHIFT
    moved = y + step
    value = shifted(moved) - shifted(y) + n * jnp.log1p(step / (y + n)) - jnp.log(undo)
    # The series fails among the zeros of the product, where for n > 64 it is below 1e-20 anyway.
    among_zeros = (
        (moved.real < _SERIES_RADIUS)
        & (moved.real + n > -_SERIES_RADIUS - _SHIFT)
        & (jnp.abs(moved.imag) < _SERIES_RADIUS)
    )
    return jnp.where(among_zeros, -jnp.inf, value)


def _log_by_contour(n: Array, tables: Array) -> Array:
    """Invert the characteristic function of the table count at its saddle point."""
    r, variance = _saddle(n, tables)
    # A sum over evenly spaced angles also picks up the table counts a whole period away, so the
    # period spans many standard deviations. The angles beyond the first few add nothing.
    period = jnp.maximum(2 * _NUM_ANGLES - 1, 11 * jnp.sqrt(variance))
    angle = 2 * jnp.pi * jnp.arange(1, _NUM_ANGLES, dtype=n.dtype) / period[..., None]
    exponent = _log_characteristic(r[..., None], n[..., None], angle)
    terms = jnp.exp(exponent.real) * jnp.cos(exponent.imag - angle * tables[..., None])
    probability = (1 + 2 * terms.sum(-1)) / period
    # That is the CRT's probability s(n, l) rˡ/(r)ₙ, from which the Stirling number follows.
    return log(probability) - (tables - 1) * log(r) + log_binomial(r, n - 1)


@jax.jit
def log_scaled_stirling(n: Array, tables: Array) -> Array:
    """ln h(n, l) for whole numbers, in constant time: −inf outside min(n, 1) ≤ l ≤ n.

    h(0, 0) is taken as 1.
    """
    n, tables = lax.stop_gradient(jnp.broadcast_arrays(n, tables))
    with np.errstate(divide="ignore"):
        log_table = jnp.asarray(np.log(_table()), n.dtype)
    row, column = (jnp.clip(x, 0, TABLE_LIMIT).astype(jnp.int32) for x in (n, tables))
    # Past the table, l = 1 and l = n have closed forms. Elements that need no contour are given
    # harmless arguments.
    inner = (n > TABLE_LIMIT) & (tables > 1) & (tables < n)
    contour = lax.cond(
        inner.any(),
        lambda: _log_by_contour(jnp.where(inner, n, 100), jnp.where(inner, tables, 10)),
        lambda: jnp.zeros_like(n),
    )
    large = jnp.where(inner, contour, jnp.where(tables == 1, 0, -log_factorial(n - 1)))
    value = jnp.where(n > TABLE_LIMIT, large, log_table[row, column])
    return jnp.where((tables >= jnp.minimum(n, 1)) & (tables <= n), value, -jnp.inf)


def mean_rising(shape: Array, rate: Array, n: Array, max_n: int) -> Array:
    """E (r + 1)ₙ₋₁ / (n − 1)! over r ~ Gamma(shape, rate), for 1 ≤ n ≤ ``max_n``.

    It grows like (shape/rate)ⁿ⁻¹, so this is for small n in float64.
    """
    n = n.astype(jnp.int32)
    inverse = 1 / rate
    columns = _table()[: max_n + 1].T.astype(shape.dtype)
    # The mean is Σ h(n, l) (shape)ₗ₋₁ / rateˡ⁻¹, which Horner's rule sums from the top.
    value = jnp.asarray(columns[max_n]).at[n].get(mode="clip")
    for tables in range(max_n - 1, 0, -1):
        coefficient = jnp.asarray(columns[tables]).at[n].get(mode="clip")
        value = coefficient + (shape + (tables - 1)) * inverse * value
    return value


def log_mean_rising_by_table(shape: Array, rate: Array, n: Array, max_n: int) -> Array:
    """The logarithm of the same mean, for 1 ≤ n ≤ ``max_n`` ≤ 64, in either precision.

    Horner's rule takes the ratios of the coefficients, which are moderate, and is rescaled as it
    goes. The first coefficient is 1.
    """
    n = n.astype(jnp.int32)
    inverse = 1 / rate
    ratios = jnp.asarray(stirling_ratios(TABLE_LIMIT, TABLE_LIMIT).T, shape.dtype)

    top = jnp.int32(max_n - 1)
    zeros = jnp.zeros(jnp.broadcast_shapes(shape.shape, rate.shape, n.shape), shape.dtype)

    def descend(carry: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], None]:
        # The sum so far has been scaled to 1. So ``one`` is what Horner's constant 1 has become.
        one, log_scale = carry
        value = jnp.ones_like(zeros)
        for i in range(_HORNER_STEPS):
            tables = top - step * _HORNER_STEPS - i
            ratio = jnp.where((tables > 0) & (tables < n), ratios.at[tables, n].get(mode="clip"), 0)
            later = one + ratio * (shape + (tables - 1).astype(shape.dtype)) * inverse * value
            value = jnp.where(tables > 0, later, value)
        return (one / value, log_scale + log(value)), None

    steps = jnp.arange(max_n // _HORNER_STEPS, dtype=jnp.int32)
    (_, log_sum), _ = scan(descend, (zeros + 1, zeros), steps)
    return log_sum
